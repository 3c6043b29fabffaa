"""Pictures of the code itself."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from gridood.report.lines import legend_below, line_style
from gridood.report.marks import draw_stated, stated_entries
from gridood.report.style import draw_band_scores, new_figure
from gridood.studies.relations.figures.code_statistics import PAPERS_DISTANCES, Survey


def draw_code(title: str, survey: Survey) -> Figure:
    """A column for each band: a cell's rate map, the band's block of V, and its fitted gates."""
    bands, cells = survey.gates.shape
    figure = new_figure(1.25 * bands + 1.2, 6.4)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 1))[:, 0]
    rows = {
        "cell 0 over the\ntraining region": (survey.rate_maps, "viridis", "lower"),
        # The root keeps the fine bands visible beside the large entries of the coarse ones.
        "√V": (survey.kernel**0.5, "magma", "upper"),
        # The cells of a band form a square lattice of phases.
        "fitted gates,\nby phase": (
            survey.gates.reshape(bands, -1, round(cells**0.5)),
            "Blues",
            "lower",
        ),
    }
    grid = top.subplots(len(rows), bands, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for panels, (label, (images, colours, origin)) in zip(grid, rows.items(), strict=True):
        for panel, image in zip(panels, images.astype(float), strict=True):
            drawn = panel.imshow(image, colours, origin=origin, vmin=0, vmax=float(images.max()))
        panels[0].set_ylabel(label)
        top.colorbar(drawn, ax=panels, aspect=8, pad=0.01)
    for band, panel in enumerate(grid[0]):
        panel.set_title(f"band {band}")
    scores = bottom.subplots()
    scores.spines[["top", "right"]].set_visible(False)
    draw_band_scores(scores, survey.band_scores.tolist(), [int(survey.band)])
    figure.suptitle(title)
    return figure


def draw_distances(title: str, distances: Mapping[str, Sequence[float]]) -> Figure:
    figure = new_figure(7.5, 3.9)
    panel, entries = figure.subplots(), []
    regions = range(1, max(map(len, distances.values())) + 1)
    paper = regions[-1] + 1.2
    for place, (operation, values) in enumerate(distances.items()):
        style = line_style(place)
        entries.append((panel.plot(regions, values, **style)[0], operation))
        if stated := PAPERS_DISTANCES.get(operation):
            draw_stated(panel, paper, (stated, stated), style["color"])
    panel.set_xticks([*regions, paper], [*map(str, regions), "paper"])
    panel.set(xlabel="test region K", ylabel="cosine distance from training", ylim=(0, None))
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(axis="y", alpha=0.25)
    legend_below(figure, entries + stated_entries([(0, 0)]), "one seed")
    figure.suptitle(title)
    return figure
