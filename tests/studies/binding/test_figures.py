from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

import gridood
from gridood.report.curves import Curve
from gridood.report.plans import find_curves, judge_figure, runs_needed
from gridood.runs.results import Result, Score
from gridood.studies.binding.figures import scene_table
from gridood.studies.binding.figures.paper import SCOPES, binding_plans
from gridood.studies.binding.figures.plots import draw_bars, draw_training_sets, draw_units
from gridood.sweeps.store import read_store

PLANS = binding_plans("quick")


def made_up(spec, error):
    errors = {"train": 0.0, "validation": 0.5, "familiar": error, "novel": 2 * error}
    scores = [
        Score(split, None, metric, value)
        for split, at in errors.items()
        for metric, value in (("error", at), ("accuracy", 0.99))
    ]
    return Result(spec.config, spec.seed, [], [], scores)


@pytest.mark.parametrize("budget", SCOPES)
def test_every_planned_run_is_possible(budget):
    for spec in runs_needed(binding_plans(budget).values()):
        spec.check()


def test_figure_4_has_twelve_training_sets_and_judges_their_errors():
    plan = PLANS["binding-4"]
    runs = {spec: made_up(spec, 3.2 / spec.patients) for spec in runs_needed([plan])}
    curves = find_curves(plan, runs)
    found = [(v.status, v.ours) for v in judge_figure(plan, curves, "quick")]
    assert found == [("not held", "8.0%"), ("held", "16.0%"), ("held", "16.0%")]
    novel = draw_training_sets("", curves).axes[1].containers
    assert [line.get_label() for line in novel] == [f"{n} agent-locations" for n in (200, 300, 400)]
    assert novel[2][0].get_xydata().T.tolist() == [
        pytest.approx([4, 10, 20, 40], abs=0.5),
        pytest.approx([1.6, 0.64, 0.32, 0.16]),
    ]


def test_figure_5_compares_rules_and_leaves_a_diverged_one_unjudged():
    plan = PLANS["binding-5"]
    runs = {spec: made_up(spec, 0.2 if spec.rule == "chl" else 0.1) for spec in runs_needed([plan])}
    for spec, result in runs.items():
        if spec.rule.endswith("symmetric") and (spec.seed == 0 or spec.patients == 20):
            runs[spec] = replace(result, scores=[], diverged_step=9)
    curves = find_curves(plan, runs)
    verdicts = judge_figure(plan, curves, "quick")
    assert [(v.status, v.ours) for v in verdicts] == 2 * [
        ("held", "2.00"),
        ("not held", "0.0%"),
        ("not run", ""),
    ]
    assert verdicts[2].note.startswith("Training diverged")
    assert [c.stated for c in curves if c.stated] == 2 * [{"familiar": pytest.approx((0.2, 0.2))}]
    labels = [text.get_text() for text in draw_bars("", curves).axes[1].texts]
    assert labels[3::5] == ["10.0%\n1 diverged", "3 diverged", "3 diverged"]


def test_figure_5_keeps_its_numbers_and_its_stars_clear_of_the_seeds():
    plan = PLANS["binding-5"]
    runs = {spec: made_up(spec, 0.2 if spec.rule == "chl" else 0.1) for spec in runs_needed([plan])}
    panel = draw_bars("", find_curves(plan, runs)).axes[1]
    assert {(text.xy[0], text.get_ha()) for text in panel.texts} == {(0, "right")}
    stars = [line.get_ydata()[0] for line in panel.lines if line.get_marker() == "*"]
    assert stars == pytest.approx([0.7, 5.7])


def test_an_ablation_is_judged_on_familiar_and_on_novel_objects():
    plan = PLANS["binding-ablations"]
    runs = {s: made_up(s, 0.1 if s.hebbian_share else 0.115) for s in runs_needed([plan])}
    familiar, novel, *_ = judge_figure(plan, find_curves(plan, runs), "quick")
    assert (familiar.status, familiar.ours) == ("not held", "1.5 points")
    assert (novel.status, novel.ours) == ("held", "3.0 points")
    assert novel.claim.startswith("On novel objects")


def test_an_ablation_that_never_learned_gets_no_verdict():
    plan = PLANS["binding-ablations"]
    runs = {spec: made_up(spec, 0.1) for spec in runs_needed([plan])}
    for spec, result in runs.items():
        if spec.inhibition == "fixed":
            runs[spec] = replace(result, scores=[replace(s, value=0.9) for s in result.scores])
    verdicts = judge_figure(plan, find_curves(plan, runs), "quick")
    assert [verdict.status for verdict in verdicts] == 4 * ["not held"] + 2 * ["under-trained"]
    assert verdicts[4].note == "The training set's error is 90.0% for “no kWTA: fixed inhibition”."


def test_an_error_far_below_the_papers_is_called_better_and_not_held():
    plan = PLANS["binding-4"]
    runs = {spec: made_up(spec, 0.029) for spec in runs_needed([plan])}
    verdict = judge_figure(plan, find_curves(plan, runs), "quick")[0]
    assert verdict.status == "not held"
    assert verdict.note.endswith("allows. That is a better score than the paper's.")


def test_figure_3_draws_the_weights_of_the_units_that_it_names():
    spec = gridood.spec("binding", trials=1, patients=2, test_items=8)
    model, result = gridood.run(spec, device="cpu")
    found = result.details["hidden_units"]
    assert sum(found["trained"].values()) == sum(found["untrained"].values()) == 200
    weights = model.rule.effective(model.network.up)[:, found["examples"][0]["unit"]]
    location = draw_units("", [Curve("", (result,))]).axes[0].collections[0].get_array()
    assert location.flatten().tolist() == pytest.approx(weights[132:148].tolist(), abs=0.006)


@pytest.fixture(scope="module")
def unit_curves():
    stored = read_store(Path(__file__).parents[3] / "results/runs")
    return find_curves(PLANS["binding-3"], stored.runs)


@pytest.mark.slow
def test_figure_3_names_each_network_and_shows_the_best_object_unit(unit_curves):
    panels = [axes for axes in draw_units("", unit_curves).axes if "R²" in axes.get_title()]
    networks = [panel.get_title().splitlines()[0] for panel in panels]
    assert networks == [*3 * ["tuned Leabra, seed 0"], "untuned Leabra, seed 0"]
    unit = unit_curves[2].runs[0].details["hidden_units"]["examples"][3]
    assert panels[3].collections[1].get_array().flatten().tolist() == unit["weights"]["object"]


def test_figure_3_counts_each_lines_units_by_activity_and_by_weights(unit_curves):
    (panel,) = (axes for axes in draw_units("", unit_curves).axes if axes.get_legend())
    assert panel.get_xlabel() == "units, mean ± SEM of 3 seeds"
    bars = {found.get_label(): found for found in panel.containers}
    for curve in unit_curves:
        units = [run.details["hidden_units"] for run in curve.runs]
        assert bars[curve.label].datavalues[[2, 7]].tolist() == pytest.approx(
            [
                fmean(seed["trained"]["object"] for seed in units),
                fmean(seed["by_weights"]["object"]["units"] for seed in units),
            ]
        )


def test_table_1_lists_look_alikes_that_only_the_last_unit_parts():
    _, *rows = scene_table.rows()
    for first, second in zip(rows[::2], rows[1::2], strict=True):
        assert (first[1:7], {first[7], second[7]}) == (second[1:7], {"0", "1"})
    assert [(v.status, v.ours) for v in scene_table.verdicts()] == [("held", "18"), ("held", "0")]
