from dataclasses import replace

from gridood.runs.results import Result, Score, Validation
from gridood.studies.relations.figures.run_plot import draw_run

RESULT = Result(
    config={
        "task": "analogy",
        "method": "dpp",
        "reasoner": "lstm",
        "budget": "quick",
        "choices": 4,
    },
    seed=0,
    bands=[1],
    band_scores=[3.0, 5.0],
    scores=[
        Score("validation", None, "accuracy", 0.9),
        Score("scale", 1, "accuracy", 0.8),
        Score("scale", 2, "accuracy", 0.6),
    ],
    history=[Validation(10, 1.0, 0.9), Validation(20, 0.5, 0.7)],
    best_step=10,
)


def test_the_panels_show_the_results_numbers():
    bands, learning, scale = draw_run(RESULT).axes
    assert [bar.get_height() for bar in bands.patches] == [3, 5]
    curve, kept, _ = (line.get_xydata().tolist() for line in learning.lines)
    assert (curve, kept) == ([[10, 0.9], [20, 0.7]], [[10, 0.9]])
    regions, chance = scale.lines
    assert regions.get_xydata().tolist() == [[1, 0.8], [2, 0.6]]
    assert set(chance.get_ydata()) == {0.25}


def test_a_run_without_band_scores_has_no_panel_for_them():
    titles = [panel.get_title() for panel in draw_run(replace(RESULT, band_scores=[])).axes]
    assert titles == ["validation", "scale: 60.0% to 60.0%"]  # Scale 1 is no test outside.
