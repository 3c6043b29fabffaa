import csv
from dataclasses import replace

import pytest

import gridood
from gridood.cli import main
from gridood.report.claims import Highest, Lag, Lead, Lowest, Mean, Ratio
from gridood.report.palette import BLUE
from gridood.report.plans import find_curves, judge_figure, runs_needed
from gridood.report.plots import draw_comparison
from gridood.runs import results
from gridood.runs.folder import sweep_folder
from gridood.runs.results import Result, Score
from gridood.studies.catalogue import all_plans
from gridood.studies.relations.figures.controls import control_plans
from gridood.studies.relations.figures.lines import SCOPES
from gridood.studies.relations.figures.paper import figure_plans
from gridood.studies.relations.figures.vector_length import draw_lengths

FIGURE_3 = figure_plans("quick")["3"]


def made_up(spec, validation, test):
    scores = [Score(split, None, "accuracy", validation) for split in ("train", "validation")]
    tests = ("translation", "scale") if spec.task == "analogy" else ("addition", "multiplication")
    scores += [Score(split, k, "accuracy", test) for split in tests for k in (1, 2)]
    return Result(spec.config, spec.seed, [8], [], scores)


def runs_of(plan):
    tests = {"dpp": 0.99, "none": 0.3}
    return {spec: made_up(spec, 0.9, tests.get(spec.method, 0.2)) for spec in runs_needed([plan])}


def verdicts(plan, runs, budget="quick"):
    return judge_figure(plan, find_curves(plan, runs), budget)


def plain_verdicts(runs):
    """Those of Figure 3 that are about no variant of a line."""
    return [verdict for verdict in verdicts(FIGURE_3, runs) if not verdict.claim.endswith(")")]


def store(folder, result):
    folder.mkdir(parents=True)
    results.write_run(folder, result, b"", b"")
    (folder / results.WEIGHTS_FILE).unlink()
    (folder / results.PLOT_FILE).unlink()


@pytest.mark.parametrize("budget", SCOPES)
def test_every_figure_is_planned_with_valid_runs_and_claims_about_its_own_lines(budget):
    plans = figure_plans(budget) | control_plans(budget)
    assert set(map(str, range(3, 20))) < plans.keys()
    for spec in runs_needed(plans.values(), seeds=1):
        spec.check()
    assert all(plans[str(number)].claims for number in range(3, 20))
    for plan in plans.values():
        labels = {line.label for line in plan.lines}
        assert len(labels) == len(plan.lines)
        assert all(set(claim.quantity.lines) <= labels for claim in plan.claims)


def test_figures_share_their_runs():
    plans = figure_plans("quick")
    assert len(runs_needed([plans["16"]])) == len(runs_needed([plans["18"]])) == 1 + 3
    assert len(runs_needed([plans["16"], plans["18"]])) == 1 + 3 + 3


def test_figure_3_has_the_runs_of_gridood_run():
    methods = ("dpp", "none", "tcn", "dropout")
    usual = {gridood.spec("analogy", method=m, seed=seed) for m in methods for seed in range(3)}
    assert usual < set(runs_needed([FIGURE_3]))
    assert len(runs_needed([FIGURE_3], seeds=2)) == 2 * len(FIGURE_3.lines)


def test_the_claims_about_baselines_are_judged_at_each_length_of_vector():
    plan = control_plans("quick")["vector-length"]
    runs = {
        spec: made_up(spec, 0.9, 0.4 if spec.max_vector_length == 10 else 0.2)
        for spec in runs_needed([plan])
    }
    found = [v for v in verdicts(plan, runs) if v.claim.startswith("Without attention, the grid")]
    assert [v.claim.partition(" (")[2] for v in found if v.status == "held"] == ["within ±10)"]
    assert len(found) == 3
    assert "figure vector-length" in plain_verdicts(runs_of(FIGURE_3))[1].note

    panel = draw_lengths("", find_curves(plan, runs)).axes[0]
    assert [label.get_text() for label in panel.get_xticklabels()][::2] == ["within ±10", "any"]
    assert list(panel.containers[1][0].get_ydata()) == [0.4, 0.2, 0.2]
    (nearest,) = (line for line in panel.lines if "nearest to C" in line.get_label())
    assert list(nearest.get_ydata()[::2]) == pytest.approx([0.88, 1 / 7], abs=0.04)


@pytest.mark.usefixtures("blank_pictures")
@pytest.mark.slow
def test_a_figure_depends_on_its_budget_and_recipe_and_not_on_the_folder(tmp_path, capsys):
    store(tmp_path / "stray", made_up(gridood.spec("arithmetic"), 0.9, 0.97))
    reproduce = ["reproduce", "5", "--out", str(tmp_path), "--dry-run"]
    assert main(reproduce) == 0
    printed = capsys.readouterr()
    assert "18 run(s) at the quick budget, 18 to do" in printed.out
    assert main([*reproduce, "--recipe", "full"]) == 0
    assert "24 run(s) at the quick budget, 23 to do" in capsys.readouterr().out

    assert main(["report", str(tmp_path)]) == 0
    report = capsys.readouterr()
    assert ("Figure" in report.out, report.err) == (False, printed.err)
    assert main(report.err.partition("there: gridood ")[2].split()) == 0
    assert "LSTM (quick budget, full recipe, 1 of 24 runs, incomplete)" in capsys.readouterr().out


def test_quantities():
    evidence = {"a": {"x": [8, 6], "y": [1, 1]}, "b": {"x": [2, 4]}, "c": {"x": [1, 1]}}
    kinds = (Mean, Lowest, Highest, Ratio)
    assert [kind("a", ("x", "y")).value(evidence) for kind in kinds] == [4, 1, 8, 7]
    assert Lead("a", ("x",), ("b", "c")).value(evidence) == 4
    assert Lag("c", ("x",), ("a", "b")).value(evidence) == 2


def test_claims_are_held_or_not_by_the_numbers():
    assert [(v.status, v.ours) for v in plain_verdicts(runs_of(FIGURE_3))] == [
        ("held", "99.0%"),
        ("held", "69.0 points"),
        ("held", "69.0 points"),
        ("not held", "-10.0 points"),
        ("not held", "0.0 points"),
    ]


def test_one_missing_run_withholds_the_verdicts_that_rest_on_it():
    runs = runs_of(FIGURE_3)
    del runs[next(spec for spec in runs if (spec.method, spec.seed) == ("l1", 0))]
    found = [(v.status, v.ours) for v in plain_verdicts(runs)]
    assert found == [("held", "99.0%"), *[("not run", "")] * 4]


def test_the_smoke_budget_gives_no_verdict():
    plan = figure_plans("smoke")["3"]
    assert {v.status for v in verdicts(plan, runs_of(plan), "smoke")} == {"not run"}


def test_a_baseline_that_never_learned_gets_no_verdict():
    runs = runs_of(FIGURE_3)
    runs.update({spec: made_up(spec, 0.15, 0.15) for spec in runs if spec.method == "tcn"})
    found = plain_verdicts(runs)
    assert [verdict.status for verdict in found] == ["held", *["under-trained"] * 4]
    assert found[1].note.startswith("The training set's accuracy is 15.0% for “TCN”.")


def test_figure_8_judges_the_lead_over_each_code_that_learned():
    plan = figure_plans("quick")["8"]
    runs = {s: made_up(s, 0.15 if "one-hot" in s.code else 0.9, 0.15) for s in runs_needed([plan])}
    leads = [v.status for v in verdicts(plan, runs) if "by about 25 points" in v.claim]
    assert leads == 2 * ["under-trained", "not held"]


def test_figure_9_names_its_lines_by_their_bands():
    plan = figure_plans("quick")["9"]
    found = [(line.label, line.candidates[0].top_bands) for line in plan.lines]
    assert found[:2] == [("top band", 1), ("top 2 bands", 2)]
    assert len(plan.claims) == len(plan.lines)


@pytest.mark.parametrize(
    ("name", "values"), [("3", [1]), ("8", [0.4, *4 * [0.15]]), ("baselines", [0.4])]
)
def test_the_papers_value_is_marked_once_for_a_line_and_its_variants(name, values):
    plan = all_plans("quick")[name]
    panel = draw_comparison("", find_curves(plan, runs_of(plan))).axes[0]
    assert [line.get_ydata()[0] for line in panel.lines if line.get_marker() == "*"] == values


def test_the_points_of_few_regions_stand_apart_but_near_their_ticks():
    plan = figure_plans("quick")["8"]
    panel = draw_comparison("", find_curves(plan, runs_of(plan))).axes[0]
    places = [line.get_xdata()[0] for line, *_ in panel.containers[::2]]
    assert places == pytest.approx([0.88, 0.94, 1, 1.06, 1.12])


def test_lambda_is_chosen_on_validation_and_not_on_the_test_regions():
    plan = figure_plans("quick", recipe="full")["3"]
    candidates = plan.lines[-1].candidates
    scores = [(0.5, 0.9), (0.8, 0.1), (0.7, 0.95)]
    runs = {spec: made_up(spec, *pair) for spec, pair in zip(candidates, scores, strict=True)}
    (curve,) = find_curves(plan, runs)
    assert curve.summary("scale").mean == 0.1
    assert curve.choice.startswith(f"λ = {candidates[1].penalty_weight}, best of 3")


def test_the_plot_shows_mean_sem_chance_and_the_methods_colour():
    specs = [FIGURE_3.lines[0].candidates[0].replace(seed=seed) for seed in range(3)]
    runs = {spec: made_up(spec, 0.9, v) for spec, v in zip(specs, (0.5, 0.6, 1.0), strict=True)}
    panel = draw_comparison("", find_curves(FIGURE_3, runs)).axes[1]
    line, _, (bars,) = panel.containers[0]
    assert list(line.get_ydata()) == pytest.approx([0.7, 0.7])
    sem = (0.14 / 2 / 3) ** 0.5
    assert bars.get_segments()[-1][:, 1] == pytest.approx([0.7 - sem, 0.7 + sem])
    assert line.get_color() == BLUE
    assert set(panel.lines[-1].get_ydata()) == {1 / 7}


@pytest.mark.slow
@pytest.mark.usefixtures("blank_pictures")
def test_a_report_needs_only_result_files_and_keeps_text_as_text(tmp_path, capsys):
    first, second = figure_plans("quick")["4"].lines
    for seed in range(3):
        spec = first.candidates[0].replace(seed=seed)
        store(sweep_folder(tmp_path, spec), made_up(spec, 0.9, 0.97))
    store(tmp_path / "<i>mine", made_up(second.candidates[0].replace(steps=7), 0.5, 0.25))
    (tmp_path / "<b>broken").mkdir()
    (tmp_path / "<b>broken" / "result.json").write_text("{")

    store(tmp_path / "unscored", replace(made_up(second.candidates[0], 0, 0), scores=[]))

    assert main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().err.count("result.json is damaged") == 2
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert '"not-held">not held</span><span>With DPP-A, the transformer is near perfect' in page
    assert "Ours is 97.0%." in page
    assert "That is a worse score than the paper&#39;s." in page
    assert "<code>gridood reproduce 4 --budget quick</code>" in page
    assert "3 of 6 runs, incomplete" in page
    assert ("&lt;i&gt;mine" in page, "&lt;b&gt;broken" in page) == (True, True)
    assert ("<i>" in page, "<b>" in page) == (False, False)
    assert page.count(" src=") == page.count(' src="data:image/png') == 4
    drawn = {path.stem for path in tmp_path.glob("*.png")}
    assert drawn == {"figure-4", "figure-10", "figure-long-transformer"}
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["figure"] == "4" and row["k"] == "2"]
    found = [(row["line"], row["seed"], row["split"], row["value"]) for row in rows]
    assert found == [
        ("DPP-A", s, split, "0.97") for s in "012" for split in ("translation", "scale")
    ]

    assert main(["reproduce", "4", "--out", str(tmp_path), "--dry-run"]) == 0
    assert "6 run(s) at the quick budget, 3 to do" in capsys.readouterr().out


def test_the_long_recipe_trains_the_transformer_of_a_single_run_for_three_times_the_steps():
    for line in figure_plans("quick", recipe="long")["4"].lines:
        (long,) = line.candidates
        single = gridood.spec("analogy", reasoner="transformer", method=long.method)
        tests = {"validate_every": 3000, "validation_problems": 4000, "test_problems": 5000}
        assert long == single.replace(steps=3 * single.steps, **tests)
