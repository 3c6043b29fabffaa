"""What the figures on relations show, and what the page says beside them."""

from dataclasses import replace

import pytest

import gridood
from gridood.report.claims import Lead, ahead, near_perfect
from gridood.report.curves import Curve
from gridood.report.drawing import line_styles, new_figure, picture_of
from gridood.report.entries import Entry, mean_scores, render_report
from gridood.report.page import write_beside_others
from gridood.report.palette import PALETTE
from gridood.report.plans import (
    COMPARISON,
    FigurePlan,
    Line,
    find_curves,
    judge_figure,
    runs_needed,
)
from gridood.report.plots import draw_comparison
from gridood.runs.results import Result, Score
from gridood.runs.study import study_of
from gridood.studies.catalogue import all_plans
from gridood.studies.relations.figures.controls import draw_bands, draw_headline
from gridood.studies.relations.figures.extensions import draw_tests
from gridood.studies.relations.figures.paper import GUESS_MSE
from gridood.studies.relations.presenter import guess_mse

PLANS = all_plans("quick")
ANALOGY, ARITHMETIC = gridood.spec("analogy"), gridood.spec("arithmetic")
OWN = {split: {"add": 1.0, "multiply": 0.8} for split in ("train", "validation")}


def made_up(spec, tests=(0.9, 0.2, 0.4), trained=0.9, metric="accuracy", **fields):
    scores = [Score(split, None, metric, trained) for split in ("train", "validation")]
    for split in sorted(study_of(spec).splits(spec) - {"train", "validation"}):
        scores += [Score(split, k, metric, value) for k, value in enumerate(tests, start=1)]
    return replace(Result(spec.config, spec.seed, [8], [], scores), **fields)


def curve(spec, label="a", **fields):
    return Curve(label, (made_up(spec, **fields),))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_only_a_scale_of_1_is_left_out_of_a_mean():
    means = {name: score.mean for name, score in mean_scores(curve(ANALOGY)).items()}
    tests = {"translation": 0.5, "scale": 0.3, "scale (in the training range)": 0.9}
    assert means == pytest.approx({"train": 0.9, "validation": 0.9, **tests})
    assert curve(ANALOGY.replace(regions=1, scale="1000")).repeats_training("scale") == []
    assert curve(ARITHMETIC).repeats_training("multiplication") == []


def test_a_verdict_says_if_it_rests_on_scale_1():
    plan = PLANS["18"]
    runs = {spec: made_up(spec, (0.9, 0.1, 0.1)) for spec in runs_needed([plan])}
    verdicts = judge_figure(plan, find_curves(plan, runs), "quick")
    verdict = next(v for v in verdicts if v.claim.endswith("40% on scale"))
    assert (verdict.status, verdict.ours) == ("held", "36.7%")
    assert "is 10.0% without it. The claim would then not hold." in verdict.note


def test_a_lead_that_rests_on_scale_1_alone_is_none():
    plan = FigurePlan("", (), 1, (ahead("", Lead("a", ("scale",), ("b",))),))
    curves = [curve(ANALOGY, "a", tests=(1.0, 0.2)), curve(ANALOGY, "b", tests=(0.9, 0.2))]
    (verdict,) = judge_figure(plan, curves, "quick")
    assert (verdict.status, verdict.ours) == ("not held", "0.0 points")


def test_each_panel_shows_its_own_operation_or_says_that_it_is_pooled():
    def shown(details):
        figure = draw_comparison("", [curve(ARITHMETIC, details=details)])
        values = [panel.containers[1][0].get_ydata()[1] for panel in figure.axes]
        return values, any("pooled" in text for text in legend(figure))

    assert shown({"operations": OWN}) == ([1.0, 0.8], False)
    assert shown({}) == ([0.9, 0.9], True)


def test_a_line_is_under_trained_only_for_the_operation_that_it_did_not_learn():
    claims = tuple(near_perfect("", "a", (split,)) for split in ("addition", "multiplication"))
    plan = FigurePlan("", (Line("a", (ARITHMETIC,)),), 1, claims)
    curves = find_curves(
        plan, {ARITHMETIC: made_up(ARITHMETIC, (1.0,), details={"operations": OWN})}
    )
    assert [v.status for v in judge_figure(plan, curves, "quick")] == ["held", "under-trained"]


def test_a_squared_error_is_set_against_that_of_guessing():
    spec = ANALOGY.replace(readout="regression")
    assert guess_mse(spec) == pytest.approx(GUESS_MSE, rel=0.01)
    flags = [curve(spec, trained=at, metric="mse").under_trained for at in (0.015, 0.016)]
    assert flags == [False, True]


def test_a_warp_is_named_and_the_papers_value_is_marked():
    warped = curve(ARITHMETIC.replace(warp="auto"), details={"warps": ["none", "log"]})
    figure = draw_comparison("", [replace(warped, stated={"multiplication": (0.65, 0.65)})])
    assert legend(figure)[0] == "a, with a log warp for multiplication"
    stars = [[s.get_ydata()[0] for s in p.lines if s.get_marker() == "*"] for p in figure.axes]
    assert stars == [[], [0.65]]


@pytest.mark.parametrize("name", [name for name, p in PLANS.items() if p.plot is COMPARISON])
def test_the_lines_of_a_figure_differ_in_colour_and_in_form(name):
    styles = line_styles([curve(line.candidates[0]) for line in PLANS[name].lines])
    colours = {s["color"] for s in styles}
    assert colours <= set(PALETTE)
    assert len(colours) == min(len(styles), len(PALETTE))
    assert len({(s["marker"], s["linestyle"]) for s in styles}) == len(styles)


def test_the_band_figure_has_a_point_for_each_band_and_marks_both_choices():
    fixed = [
        curve(ANALOGY.replace(method="fixed-band", fixed_band=b), tests=(0.9, b / 10), bands=[b])
        for b in (8, 0, 4)
    ]
    chosen = curve(ANALOGY, band_scores=[0, 1, 2, 3, 9, 8.9, 8.9, 8.9, 8.9])
    figure = draw_bands("", [*fixed, chosen])
    (panel,), place = figure.axes, legend(figure).index("scale")
    assert list(panel.containers[place][0].get_ydata()) == pytest.approx([0, 0.4, 0.8])
    marks = {m.get_mfc(): m.get_xdata()[0] for m in panel.lines if m.get_marker() == "v"}
    assert marks == {"white": 4, "black": 8}


def test_the_headline_starts_in_the_training_region_and_needs_no_runs_of_its_own():
    assert set(runs_needed([PLANS["headline"]])) < set(runs_needed([PLANS["3"]]))
    moved = draw_headline("", [curve(ANALOGY, trained=0.95)]).axes[0].containers[0][0]
    assert moved.get_xydata().tolist() == [[0, 0.95], [100, 0.9], [200, 0.2], [300, 0.4]]


def test_the_far_figure_gives_the_farthest_region():
    panel = draw_tests("", [curve(ANALOGY.replace(shift="1e9", scale="1000"))]).axes[1]
    assert (panel.get_title(), panel.texts[0].get_text()) == ("shifted by 1,000,000,000", "40.00%")


@pytest.mark.slow
def test_vector_files_keep_text_repeat_their_bytes_and_spare_a_users_own(tmp_path):
    def files():
        figure = new_figure(2, 2)
        figure.add_subplot(title="λ & <b>", xticks=[], yticks=[]).plot([0, 1], marker="o")
        vectors = picture_of(figure, "", "", "").files
        return {f"figure.{suffix}": contents for suffix, contents in vectors.items()}

    first = files()
    assert files() == first
    assert "λ &amp; &lt;b&gt;</text>" in first["figure.svg"].decode()
    assert (b"/FontFile2" in first["figure.pdf"], b"Date" in first["figure.pdf"]) == (True, False)
    for _ in range(2):
        assert write_beside_others(tmp_path, first, "report") == {name: name for name in first}
    for name in first:
        new_figure(1, 1).savefig(tmp_path / name)
    names = write_beside_others(tmp_path, first, "report")
    assert set(names.values()) == {f"figure-gridood.{end}" for end in ("png", "svg", "pdf")}


def test_the_page_says_where_its_runs_came_from():
    runs = tuple(
        made_up(ANALOGY.replace(seed=seed, steps=7), versions=versions, hardware="a <CPU>")
        for seed, versions in enumerate(({"torch": "2"}, {"torch": "2", "commit": "abc"}))
    )
    page = render_report("", [Entry("3", "", "", curves=[Curve("a", runs)])])
    assert "<dd>not recorded (1 of 2 runs); abc (1 of 2 runs)</dd>" in page
    assert ("<dd>torch 2</dd>" in page, "<dd>a &lt;CPU&gt;</dd>" in page) == (True, True)
    assert " --steps 7" in page.partition("<code>gridood run analogy")[2]
    assert "section > dl {" in page  # The style sheet is no text to escape.
