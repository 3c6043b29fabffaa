"""Table 1 of the binding paper, and the verdicts on it. It needs no training."""

from matplotlib.figure import Figure

from gridood.report.canvas import new_figure
from gridood.report.claims import HELD, NOT_HELD, Verdict
from gridood.report.palette import MUTED
from gridood.studies.binding import scenes

NAME = "binding-table-1"
TITLE = "Binding, Table 1. One conjunctive unit tells the confusable scenes apart"
CAPTION = (
    "Each shaded pair of scenes has the same colours and shapes, and so the same code in the "
    "first six units. The last unit tells them apart."
)


def rows() -> list[list[str]]:
    """The headings, and then each confusable scene with its code. Look-alikes are neighbours."""
    headings = ["scene", *scenes.COLOURS, *scenes.SHAPES, "/".join(scenes.PAPERS_UNIT)]
    return [headings] + [
        [" ".join(scene), *map(str, scenes.encode(scene, scenes.PAPERS_UNIT))]
        for scene in scenes.confusable()
    ]


def verdicts() -> list[Verdict]:
    others = f"{len(list(scenes.separating_units()))} of the 512 possible units do so."
    counts = (
        ("Features alone confuse 18 scenes", scenes.confusable(), 18, ""),
        ("One added unit confuses none", scenes.confusable(scenes.PAPERS_UNIT), 0, others),
    )
    return [
        Verdict(
            claim,
            f"the number of scenes that share a code must be {claimed}",
            HELD if len(found) == claimed else NOT_HELD,
            str(len(found)),
            note,
            "Table 1",
        )
        for claim, found, claimed, note in counts
    ]


def draw() -> Figure:
    """Rows come in pairs that the feature units confuse. Each pair shares a shade."""
    figure = new_figure(7.6, 5.6)
    panel = figure.subplots()
    panel.set_axis_off()
    headings, *cells = rows()
    shades = [["#e6eef6" if row // 2 % 2 else "white"] * len(headings) for row in range(len(cells))]
    widths = [0.2, *[0.1] * (len(headings) - 2), 0.2]
    table = panel.table(cells, shades, "center", widths, colLabels=headings, bbox=(0, 0, 1, 1))  # type: ignore[arg-type]
    for cell in table.get_celld().values():
        cell.set_edgecolor(MUTED)
    figure.suptitle(TITLE)
    figure.supxlabel(
        "Red, Green, Blue; Square, Circle, Triangle. The last unit fires for any of three objects.",
        fontsize=9,
    )
    return figure
