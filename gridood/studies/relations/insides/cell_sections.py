"""The page's sections on band selection: the bands' scores, the gates and the cells."""

import itertools
from collections.abc import Iterator

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from gridood.nn.model import Model
from gridood.report.canvas import legible, new_figure
from gridood.report.palette import MUTED, ORANGE
from gridood.report.presenter import presenter_of
from gridood.report.sections import Gallery, Section, Tile
from gridood.runs.loading import OpenedRun
from gridood.studies.relations.figures.run_plot import draw_band_scores
from gridood.studies.relations.insides.gates import Gates, cell_numbers
from gridood.studies.relations.insides.maps import spans
from gridood.tasks.task import Task

GATES, RATE_MAPS = "The gates", "Rate maps of the cells"
_CELLS, _PIXELS, _RATES_PER_CHUNK = 12, 100, 2**22
_KINDS = {
    "fitted": "Each gate was fitted so that the gated cells of its band span the largest volume. "
    "A cell with an open gate adds something that its band's other cells do not. The gates only "
    "score the bands: the reasoner sees every cell of a chosen band.",
    "learned": "These gates were learned with the task. Each multiplies its cell on the way to the "
    "reasoner.",
    "MAP set": "This method fits no gates. A cell has 1 if greedy MAP kept it, and 0 if not.",
}


def _band_name(run: OpenedRun, band: int) -> str:
    names = run.result.details.get("band_names")
    return names[band] if names else str(band)


def band_scores(run: OpenedRun) -> Section:
    result, title = run.result, "The bands' scores"
    named = ", ".join(_band_name(run, band) for band in result.bands)
    if not result.band_scores:
        seen = f"bands {named}" if len(result.bands) > 1 else f"band {named}"
        return Section(title, f"Method {run.spec.method} scores no bands. The reasoner saw {seen}.")
    names = result.details.get("band_names", [])
    figure = new_figure(6, 2.7 + min(4, 0.05 * max(map(len, names), default=0)))
    panel = figure.subplots()
    shared = presenter_of(result).shared_bands
    draw_band_scores(panel, result.band_scores, result.bands, names, shared)
    panel.set_ylabel("log-determinant")
    panel.spines[["top", "right"]].set_visible(False)
    caption = (
        "A band is a group of cells. Its bar is high when its cells vary strongly and unlike each "
        "other over the training region. "
    )
    caption += (
        "The reasoner was trained on the bands of the blue bars."
        if shared
        else "The reasoner saw only the cells of the blue bars."
    )
    if tolerance := run.spec.settings.get("band_tolerance"):
        outcome = "one reasoner serves them all" if shared else "the finest of them wins"
        caption += f" Bands within {100 * tolerance:g}% of the best tie, and {outcome}."
    return Section(title, caption, [figure])


def gate_values(run: OpenedRun, gates: Gates) -> Section:
    caption = f"{_KINDS[gates.kind]} A row is a band and a column is a cell; dark is open."
    if gates.bands != gates.chosen:
        caption += " The chosen bands are outlined."
    if gates.values.isnan().any():
        caption += " Grey is past the end of a smaller band."
    if gates.mismatch:
        caption += f" Take care: {gates.mismatch}."
    elif gates.refitted:
        caption += " The run lacks them, so they were refitted, and gave its stored scores."
    return Section(GATES, caption, [_draw_gates(run, gates)])


def _draw_gates(run: OpenedRun, gates: Gates) -> Figure:
    bands, cells = gates.values.shape
    figure = new_figure(6.4, min(1.1 + 0.25 * bands, 6))
    panel = figure.subplots()
    image = panel.imshow(
        gates.values.numpy(), "Blues", vmin=0, vmax=1, aspect="auto", origin="lower"
    )
    for row, band in enumerate(gates.bands):
        if band in gates.chosen and gates.bands != gates.chosen:
            box = Rectangle((-0.5, row - 0.5), cells, 1, fill=False, ec=ORANGE, lw=2)
            panel.add_patch(box).set(clip_on=False, zorder=3)
    rows = range(0, bands, 1 + bands // 20)
    panel.set_yticks(rows, [legible(_band_name(run, gates.bands[row])) for row in rows])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set(xlabel="place in the band", ylabel="band", facecolor=MUTED)
    figure.colorbar(image, label="gate", aspect=max(6, min(20, 2 * bands)))
    return figure


def rate_maps(run: OpenedRun, gates: Gates | None) -> Section:
    title, model = RATE_MAPS, run.model
    if not run.spec.parts.code.has_rates:
        return Section(title, f"Code {run.spec.code} has no cells: it passes on the coordinates.")
    low, high = _box(model.task, model.device)
    points, shape = _slice(low, high)
    numbers = cell_numbers(run)[run.result.bands]
    shown, ranges = _cells_to_show(run, numbers, gates), ", ".join(spans(low, high, len(low)))
    columns = [row * numbers.shape[1] + place for row, place, _ in shown]

    galleries = []
    for heading, operation in _warped_alike(model):
        tiles, maps = [], _rates(model, points, operation, columns).T.unflatten(1, shape)
        for (row, place, notes), rates in zip(shown, maps, strict=True):
            label = f"band {_band_name(run, run.result.bands[row])}, cell {numbers[row, place]}"
            known = rates[rates.isfinite()]
            extremes = [f"rate {known.min():.2g} to {known.max():.2g}"] if len(known) else []
            tiles.append(Tile(rates, label, [*notes, *extremes]))
        galleries.append(Gallery(heading + ranges, tiles, ("its lowest rate", "its highest")))
    caption = (
        f"Each map is one cell's rate over the training region. Shown are {len(shown)} of the "
        f"{int((numbers >= 0).sum()):,} cells that the reasoner saw"
        + (": those with the most open gates in each band." if gates else ", evenly spaced.")
    )
    if model.network.embedding.code.has_gaps:
        caption += " Where the code has no rates, a map is grey."
    if model.network.embedding.code.learned:
        caption += " This code was trained with the task, so its cells are learned features."
    if len(low) > 2:
        caption += " A map is a slice along the first two axes, through the region's centre."
    return Section(title, caption, galleries)


def _box(task: Task, device: torch.device) -> tuple[Tensor, Tensor]:
    """The lowest and highest corners (D,) of what the code is given in training."""
    ends = [torch.stack(chunk.aminmax(dim=0)) for chunk in task.training_locations(device)]
    low, high = torch.cat(ends).aminmax(dim=0)
    return low, high


def _slice(low: Tensor, high: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """Points (n, D) on a grid over the first two axes, and its shape (Y, X) or (X,)."""
    lines = []
    for axis, (first, last) in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        count = _PIXELS * (4 if len(low) == 1 else 1)
        line = torch.linspace(first, last, count, dtype=torch.float64)
        line = line if axis < 2 else line[count // 2, None]
        lines.append(line if low.is_floating_point() else line.round().long().unique())
    points = torch.stack(torch.meshgrid(*reversed(lines), indexing="ij")[::-1], dim=-1)
    return points.flatten(0, -2).to(low.device), tuple(map(len, lines[:2]))[::-1]


def _cells_to_show(
    run: OpenedRun, numbers: Tensor, gates: Gates | None
) -> list[tuple[int, int, list[str]]]:
    """Each cell's row and place in the `numbers` (F, P) of the chosen bands, and its gate."""
    bands, by_band = run.result.bands, []
    for row, size in enumerate((numbers >= 0).sum(1).tolist()):
        count = min(size, -(-_CELLS // len(bands)))
        own: list[tuple[int, int, list[str]]] = [(row, n * size // count, []) for n in range(count)]
        if gates is not None:
            values = gates.values[gates.bands.index(bands[row]), :size]
            places = values.argsort(descending=True, stable=True)[:count].tolist()
            own = [(row, place, [f"gate {values[place]:.2f}"]) for place in places]
        by_band.append(own)
    # The bands take turns, so that each has a cell.
    turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_band)))
    return sorted(itertools.islice(turns, max(_CELLS, len(bands))), key=lambda cell: cell[0])


def _warped_alike(model: Model) -> Iterator[tuple[str, int | None]]:
    """A heading for each warp that the model has, and an operation that uses it."""
    names = model.network.warps.names if model.network.warps else ("none",)
    for name in dict.fromkeys(names):
        place = names.index(name)
        heading = "" if name == "none" else f"Under warp {name}: "
        yield heading, place if model.task.operations else None


@torch.no_grad()
def _rates(model: Model, points: Tensor, operation: int | None, columns: list[int]) -> Tensor:
    network, parts = model.network, []
    for chunk in points.split(max(1, _RATES_PER_CHUNK // network.embedding.width)):
        tags = None if operation is None else torch.full_like(chunk[:, 0], operation).long()
        places = network.coordinates(chunk[:, None], tags, None)[:, 0]
        covered = network.embedding.code.covers(places)
        parts.append(
            rates := torch.full((len(chunk), len(columns)), torch.nan, device=model.device)
        )
        if covered.any():
            rates[covered] = network.embedding.code(places[covered])[:, columns].float()
    return torch.cat(parts)
