"""Means cover what lies outside the training range, beside their flags and blind baselines."""

import csv
import io
from dataclasses import replace

import pytest

import gridood
from gridood.cli.run import print_result
from gridood.report.curves import Curve
from gridood.report.entries import mean_scores, render_csv, score_rows
from gridood.report.plots import draw_overlay, draw_trend
from gridood.report.presenter import presenter_of
from gridood.runs.results import Result, Score, Validation
from gridood.studies.relations.figures.extensions import draw_tests
from gridood.studies.sweep import SweepResult
from gridood.tasks.blind import blind_accuracy
from gridood.tasks.problems import Split

ANALOGY = gridood.spec("analogy", regions=3, test_problems=2000)
INSIDE = "(in the training range)"


def made_up(spec, inside=(), trained=0.99):
    """It scores 100% in these regions, and 20% in the others."""
    scores = [Score(split, None, "accuracy", trained) for split in ("train", "validation")]
    for split in spec.parts.task.build().test_splits:
        value = 1.0 if (split.kind, split.k) in inside else 0.2
        scores.append(Score(split.name, split.k, "accuracy", value))
    return Result(spec.config, spec.seed, [8], [], scores, [Validation(1, 1.0, trained)])


def csv_rows(*curves):
    return list(csv.DictReader(io.StringIO(render_csv([("", curve) for curve in curves]))))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize(
    ("task", "settings", "inside"),
    [
        ("analogy", {}, {("scale", 1)}),
        ("analogy", {"scale": "3"}, {("scale", k) for k in range(1, 5)}),
        ("analogy", {"scale": "-9"}, set()),
        ("analogy", {"shift": "360"}, {("scale", 1), ("translation", 1), ("translation", 2)}),
        ("analogy", {"shift": "10,-3000", "regions": 1, "scale": "5"}, set()),
        ("arithmetic", {"shift": "450"}, {("addition", 1)}),
        ("arithmetic", {"shift": "-450"}, set()),
        ("rotation", {}, set()),
        ("raven", {"ranges": "20,50,100,1000"}, {("range", 20), ("range", 50)}),
    ],
)
def test_every_summary_leaves_out_the_training_range(task, settings, inside):
    spec = gridood.spec(task, **settings)
    result = made_up(spec, inside)
    curve = Curve("a", (result,))
    means = {name: score.mean for name, score in mean_scores(curve).items()}
    assert [means[split] for split in curve.regions] == pytest.approx([0.2] * len(curve.regions))
    assert {n: mean for n, mean in means.items() if INSIDE in n} == {
        f"{kind} {INSIDE}": 1 for kind, _ in inside
    }
    for name, _, _, mean, *_ in presenter_of(result).rows()[3:]:
        assert mean == ("100.00%" if INSIDE in name else "20.00%")
    for panel in result.plot().axes[1:]:
        assert panel.get_title().endswith("20.0% to 20.0%")
    for panel in draw_trend("", "steps", {"a": {1: curve, 2: curve}}).axes[1:]:
        assert list(panel.containers[0][0].get_ydata()) == pytest.approx([0.2, 0.2])

    outside = [score.value == 0.2 for score in result.scores]
    assert SweepResult((), {}, {spec: result}).to_frame().outside.tolist() == outside
    assert [row["outside"] == "true" for row in csv_rows(curve)] == outside


def test_a_test_that_never_leaves_the_training_range_gets_no_mean_under_its_plain_name():
    inside = Curve("a", (made_up(ANALOGY.replace(regions=1), {("scale", 1)}),))
    beyond = Curve("b", (made_up(ANALOGY),))
    assert ("scale" in mean_scores(inside), f"scale {INSIDE}" in mean_scores(inside)) == (0, 1)
    alone, mixed = (draw_trend("", "k", {"": {1: inside, 2: c}}).axes[2] for c in (inside, beyond))
    assert alone.get_title() == f"scale {INSIDE}"
    assert list(mixed.containers[0][0].get_xdata()) == [2]


@pytest.mark.slow
@pytest.mark.parametrize(("trained", "is_flagged"), [(0.82, True), (0.84, False)])
def test_every_summary_flags_a_line_that_kept_a_fifth_of_the_error(trained, is_flagged, capsys):
    result = made_up(ANALOGY, trained=trained)
    curve, sweep = Curve("a", (result,)), SweepResult((), {}, {ANALOGY: result})
    print_result(result, None)
    shown = [
        repr(result),
        result._repr_html_(),
        capsys.readouterr().out,
        result.plot().get_suptitle(),
        repr(sweep),
        score_rows([curve])[1],
        legend(draw_overlay("", [curve]))[0],
        legend(draw_trend("", "steps", {"a": {1: curve, 2: curve}})),
    ]
    assert ["under-trained" in each for each in shown] == [is_flagged] * len(shown)
    assert {row["under_trained"] == "true" for row in csv_rows(curve)} == {is_flagged}
    assert set(sweep.to_frame().under_trained) == {is_flagged}


def test_noise_in_the_tests_does_not_make_a_line_under_trained():
    noisy = made_up(ANALOGY.replace(test_noise=0.4), trained=0.5)
    assert Curve("a", (noisy,)).under_trained
    assert not Curve("a", (noisy,), can_learn=False).under_trained
    assert not Curve("a", (replace(noisy, history=[Validation(1, 0.1, 0.99)]),)).under_trained


def test_a_wide_axis_has_numbers_and_not_the_source_of_formulas():
    curve = Curve("a", (made_up(ANALOGY),))
    figure = draw_trend("", "steps", {"a": dict.fromkeys((10, 11, 1000), curve)})
    figure.draw_without_rendering()
    assert "100" in [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_the_blind_rule_is_at_chance_unless_the_foils_form_a_pattern():
    task = gridood.spec("arithmetic", foils="all", shift="1e9").parts.task.build()
    names = ("addition", "addition/near", "addition/lattice")
    found = [blind_accuracy(task, Split(name, 9), 4000) for name in names]
    assert found == pytest.approx([1 / 7, 1 / 7, 0.32], abs=0.025)


@pytest.mark.slow
def test_lattice_and_relation_foils_have_their_blind_baseline_beside_the_score(capsys):
    small = {"budget": "smoke", "steps": 1, "hidden_size": 2, "method": "fixed-band"}
    spec = ANALOGY.replace(**small, regions=1, scale="9", foils="all")
    result = gridood.run(spec, device="cpu", progress=False)[1]
    blind = result.details["blind"]
    assert blind.keys() == {
        f"{kind}/{foils}" for kind in ("translation", "scale") for foils in ("lattice", "relation")
    }
    value = blind["translation/lattice"]["1"]
    assert value == pytest.approx(0.32, abs=0.03)
    assert blind["translation/relation"]["1"] == pytest.approx(0.49, abs=0.03)

    # A result that was stored without them gets the same ones.
    for shown in (result, replace(result, details={})):
        curve = Curve("a", (shown,))
        rows = {row[0]: row[-1] for row in presenter_of(shown).rows()}
        assert (rows["translation/lattice"], rows["translation/near"]) == (f"{value:.2%}", "")
        assert mean_scores(curve)["translation/lattice (blind)"].mean == value
        assert next(r["value"] for r in csv_rows(curve) if "blind" in r["metric"]) == str(value)
    print_result(result, None)
    assert f"{value:.2%}" in capsys.readouterr().out
    trend = draw_trend("", "steps", {"a": {1: curve, 2: curve}})
    for figure in (result.plot(), draw_overlay("", [curve]), trend):
        drawn = [n for p in figure.axes for n in p.lines if n.get_label().startswith("blind")]
        assert (len(drawn), drawn[0].get_ydata()[0]) == (4, value)
    assert f"{value:.2%}" in [text.get_text() for text in draw_tests("", [curve]).axes[0].texts]
