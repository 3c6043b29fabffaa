"""The sections of a relations run's page, in order. One that cannot be made says why."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from gridood._runtime.progress import Progress
from gridood.errors import DataError, RunError
from gridood.nn.model import Model
from gridood.nn.reasoner import Reasoner
from gridood.report.drawing import legible, new_figure
from gridood.report.palette import MUTED, ORANGE
from gridood.report.presenter import presenter_of
from gridood.report.sections import Gallery, Section, Table, Tile
from gridood.runs.loading import OpenedRun
from gridood.studies.relations.figures.run_plot import draw_band_scores
from gridood.studies.relations.insides.gates import Gates, cell_numbers, gates_of
from gridood.studies.relations.insides.maps import Bins, projection_note, spans
from gridood.studies.relations.insides.predictions import Selection, every_split, predicted_points
from gridood.studies.relations.insides.states import (
    CHOICE,
    Probe,
    Trace,
    attention_weights,
    states_by_step,
)
from gridood.tasks.problems import TRAIN, VALIDATION, Problems, Split
from gridood.tasks.task import Task

GATES, RATE_MAPS = "The gates", "Rate maps of the cells"
TUNING, ATTENTION = "Tuning of the hidden units", "The reasoner's attention"
ERRORS, MISSES = "Where the errors lie", "What it answered instead"
_NEED_PROBLEMS = (TUNING, ERRORS)
_CELLS, _PIXELS, _RATES_PER_CHUNK = 12, 100, 2**22
_KINDS = {
    "fitted": "Each gate was fitted so that the gated cells of its band span the largest volume. "
    "A cell with an open gate adds something that its band's other cells do not. The gates only "
    "score the bands: the reasoner sees every cell of a chosen band.",
    "learned": "These gates were learned with the task. Each multiplies its cell on the way to the "
    "reasoner.",
    "MAP set": "This method fits no gates. A cell has 1 if greedy MAP kept it, and 0 if not.",
}
_UNITS, _STATES_PER_BIN, _BINS_FOR_STATES, _PROBLEMS_FOR_ATTENTION = 6, 6, 32, 256
_ERRORS_PER_BIN, _BINS_FOR_ERRORS, _BINS_FOR_MISSES = 12, 24, 41


def sections(run: OpenedRun, problems: int, progress: Progress) -> Iterator[Section]:
    yield band_scores(run)
    try:
        gates = gates_of(run, progress)
        yield gate_values(run, gates)
    except (RunError, DataError) as error:
        gates = None
        yield Section(GATES, f"There are none to show: {error}.")
    if run.model is None:
        yield from _left_out((RATE_MAPS, *_NEED_PROBLEMS), run.why_no_model)
        return
    yield from run.spec.parts.code.sections(run.model.network.embedding.code)
    yield rate_maps(run, gates)
    try:
        every, gone = every_split(run.model, run.spec)
    except DataError as error:
        yield from _left_out(_NEED_PROBLEMS, str(error))
        return

    def first_of(*splits: Split) -> Selection:
        return replace(every, rows={split: every.rows[split][:problems] for split in splits})

    if not every.rows:
        yield from _left_out(_NEED_PROBLEMS, gone[TRAIN.name])
        return
    with every.testing():
        try:
            if TRAIN.name in gone:
                raise RunError(gone[TRAIN.name])
            familiar = first_of(VALIDATION, TRAIN)
            found = [tuning(familiar, 2 * problems), attention(familiar)]
        except RunError as error:
            found = [*_left_out((TUNING,), str(error))]
        notes = [f"Some maps are left out: {why}." for why in dict.fromkeys(gone.values())]
        found += errors(first_of(*splits_to_map(every.rows)), progress, notes)
    yield from found


def _left_out(titles: tuple[str, ...], why: str) -> Iterator[Section]:
    return (Section(title, f"This is left out: {why}.") for title in titles)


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
        best = "most reliable" if _is_measured_twice(run) else "finest"
        outcome = "one reasoner serves them all" if shared else f"the {best} of them wins"
        caption += f" Bands within {100 * tolerance:g}% of the best tie, and {outcome}."
    return Section(title, caption, [figure])


def _is_measured_twice(run: OpenedRun) -> bool:
    return run.model is not None and run.model.network.embedding.code.has_repeats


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


def tuning(selection: Selection, most_sequences: int) -> Section:
    model = selection.model
    if next(model.network.reasoner.parameters(), None) is None:
        return Section(TUNING, "This reasoner has no weights, and so no hidden units.")
    trace, problems = _sample(selection, most_sequences)
    galleries = []
    for place, name in enumerate(model.task.operations or ("",)):
        own = torch.ones_like(problems.correct, dtype=torch.bool)
        if problems.operation is not None:
            own = problems.operation == place
        if own.any():
            part = Trace(trace.values[own], trace.labels, trace.points[own], trace.tokens)
            galleries += _tuning_maps(part, problems.take(own.nonzero()[:, 0]), name)
    caption = (
        "Each map is one unit's mean state, by the quantity in its heading, over "
        f"{len(problems.correct):,} training and validation problems. The best-tuned units are "
        "shown. R² is the share of a unit's variance that its map explains: near 0, the map is "
        f"noise. {projection_note(trace.points.shape[-1])}"
    )
    return Section(TUNING, caption, galleries)


def _two_states(
    reasoner: Reasoner, context: Tensor, choices: Tensor, tokens: Sequence[str]
) -> tuple[Tensor, Sequence[str]]:
    """The state before the choice is read, if the reasoner has one, and the last."""
    values, steps = states_by_step(reasoner, context, choices, tokens)
    before = steps.index(tokens[-2]) if tokens[-1] == CHOICE and tokens[-2] in steps else -1
    return values[:, :, [before, -1]], (steps[before], steps[-1])


def _sample(selection: Selection, most_sequences: int) -> tuple[Trace, Problems]:
    """What the probe sees of the first problems, on the CPU."""
    traces, parts, sequences = [], [], 0
    for trace, problems in _traces(selection, Probe(selection.model, _two_states)):
        traces.append(trace)
        parts.append(problems)
        if (sequences := sequences + trace.values.shape[:2].numel()) >= most_sequences:
            break
    values, points = (torch.cat([vars(s)[n].cpu() for s in traces]) for n in ("values", "points"))
    joined = {name: torch.cat([p.members[name].cpu() for p in parts]) for name in parts[0].members}
    return Trace(values, trace.labels, points, trace.tokens), Problems(**joined)


def _traces(selection: Selection, probe: Probe) -> Iterator[tuple[Trace, Problems]]:
    for chunk in selection.chunks():
        start = 0
        for trace in probe(chunk.problems):
            yield trace, chunk.problems.take(slice(start, start := start + len(trace.values)))


def _tuning_maps(trace: Trace, problems: Problems, operation: str) -> list[Gallery]:
    states, points = trace.values.flatten(0, 1), trace.points.flatten(0, 1)
    rows, tokens = torch.arange(len(states)), [name for name in trace.tokens if name != CHOICE]
    context, choices = points[:, : len(tokens)], points[:, len(tokens) :]
    correct = problems.correct.repeat_interleave(trace.values.shape[1])
    is_offered = choices.shape[1] == problems.choices.shape[1]
    early = states[rows, correct if is_offered else 0, 0]  # (n, H)
    when = "The last state"
    if trace.labels[0] != trace.labels[1]:
        when = f"The state after {trace.labels[0]}"
    elif is_offered:
        when += ", given the right choice"
    when = f"{operation}: {when.replace('T', 't', 1)}" if operation else when

    given = {f"the position of {name}": context[:, place] for place, name in enumerate(tokens)}
    for place in range(1, len(tokens)):
        step = context[:, place] - context[:, place - 1]
        given[f"{tokens[place]} \N{MINUS SIGN} {tokens[place - 1]}"] = step
    rivals = [_best_units(f"{when}, by {name}", where, early) for name, where in given.items()]
    galleries = [max(rivals, key=lambda rival: rival[0])[1]]

    answers = choices[rows, correct] if is_offered else problems.answers
    by_axis = problems.context.mT[..., None]
    if not is_offered and torch.equal(by_axis, trace.points):  # Each axis is read as a sequence.
        answers = answers.reshape(-1, 1)
    if answers.shape == context[:, 0].shape:
        galleries.append(_best_units(f"{when}, by the answer's position", answers, early)[1])
    if is_offered:
        heading = f"{operation}: the" if operation else "The"
        heading += " last state, by the step from the answer to the choice"
        misses = (choices - answers[:, None]).flatten(0, 1)
        galleries.append(_best_units(heading, misses, states[:, :, 1].flatten(0, 1), True)[1])
    return galleries


def _best_units(
    heading: str, points: Tensor, states: Tensor, centred: bool = False
) -> tuple[float, Gallery]:
    """The mean R² of the best-tuned units, and their maps."""
    times = 2 if centred else 1  # Steps from a centre span twice what points do.
    bins = Bins.of(points, times * _STATES_PER_BIN, times * _BINS_FOR_STATES, centred)
    shares, units = bins.explained(states).topk(min(_UNITS, states.shape[1]))
    maps = zip(bins.means(states[:, units]), units.tolist(), shares.tolist(), strict=True)
    tiles = [Tile(means, f"unit {unit}", [f"R² {share:.2f}"]) for means, unit, share in maps]
    ends = ("its lowest mean", "its highest")
    return float(shares.mean()), Gallery(f"{heading} ({', '.join(bins.spans)})", tiles, ends)


def attention(selection: Selection) -> Section:
    if type(selection.model.network.reasoner).attention_maps is Reasoner.attention_maps:
        return Section(ATTENTION, "This reasoner has no attention between tokens.")
    parts, count = [], 0
    for trace, _ in _traces(selection, Probe(selection.model, attention_weights)):
        parts.append(trace.values[..., 0, :].mean((1, 2)))  # (n, layers, heads, L)
        if (count := count + len(trace.values)) >= _PROBLEMS_FOR_ATTENTION:
            break
    rows = [
        [str(layer), str(head), *(f"{weight:.0%}" for weight in weights)]
        for layer, heads in enumerate(torch.cat(parts).mean(0).tolist(), start=1)
        for head, weights in enumerate(heads, start=1)
    ]
    caption = (
        f"How the {trace.labels[0]} token divides its attention among the tokens, in each layer "
        f"and head. It is the mean over {count:,} problems and their choices, and a row sums to "
        "100%."
    )
    return Section(ATTENTION, caption, [Table([["layer", "head", *trace.labels], *rows])])


@dataclass(frozen=True)
class _Marked:
    answers: Tensor  # (N, D)
    errors: Tensor  # (N,) from 0 to 1 under accuracy, and otherwise the metric itself
    misses: Tensor  # (M, D) from the answer to the model's, where they differ


def splits_to_map(splits: Iterable[Split]) -> list[Split]:
    """The first and the last region of each split."""
    by_name: dict[str, list[Split]] = {}
    for split in splits:
        by_name.setdefault(split.name, []).append(split)
    return list(dict.fromkeys(end for own in by_name.values() for end in (own[0], own[-1])))


def errors(selection: Selection, progress: Progress, notes: Iterable[str]) -> Iterator[Section]:
    marked, metric = _mark(selection, progress), selection.model.readout.metric
    name, style = ("error", ".1%") if metric == "accuracy" else (metric, ".3g")
    tiles = []
    for split, own in marked.items():
        bins = Bins.of(own.answers, _ERRORS_PER_BIN, _BINS_FOR_ERRORS)
        mean = f"{name} {own.errors.mean():{style}} of {len(own.errors):,}"
        tiles.append(Tile(bins.means(own.errors[:, None])[0], _label(split), [mean, *bins.spans]))
    means = torch.cat([tile.values.flatten() for tile in tiles]).nan_to_num(0, 0, 0)
    low, high = float(means.min().clamp(max=0)), float(means.max()) or 1
    ends = (f"{name} {low:{style}}", f"{high:{style}}")
    dimensions = next(iter(marked.values())).answers.shape[1]
    caption = (
        "Each map bins a split's problems by where the right answer lies, and shows the mean "
        f"{name} in each bin. An even map, or a few scattered specks, means that the place does "
        "not matter. A split with several regions has a map of its first and its last. "
        f"{projection_note(dimensions)}"
    )
    gallery = Gallery(f"The {name} by the answer's position", tiles, ends, (low, high), "YlOrRd")
    yield Section(ERRORS, caption, [gallery, *notes])
    yield _misses(marked, dimensions)


def _misses(marked: dict[Split, _Marked], dimensions: int) -> Section:
    tiles = []
    for split, own in marked.items():
        if len(own.misses):
            bins = Bins.of(own.misses, 0.5, _BINS_FOR_MISSES, centred=True, fewest=31)
            counts = bins.counts().double()
            notes = [f"{len(own.misses):,} wrong", *bins.spans]
            tiles.append(Tile(counts / counts.max(), _label(split), notes))
    if not tiles:
        return Section(MISSES, "The model gave the right answer to all of these problems.")
    caption = (
        "Each map counts the wrong answers by where they lie from the right one, which is at the "
        "centre. A spot there means near misses. Spots on a lattice mean points that the cells "
        f"cannot tell apart, and a broad cloud means guessing. {projection_note(dimensions)}"
    )
    gallery = Gallery("Wrong answers by their step", tiles, ("none", "the most"), (0, 1), "Blues")
    return Section(MISSES, caption, [gallery])


def _mark(selection: Selection, progress: Progress) -> dict[Split, _Marked]:
    model, done = selection.model, 0
    parts: dict[Split, list[tuple[Tensor, Tensor, Tensor]]] = {}
    for chunk in selection.chunks():
        values, doubtful = model.measure(chunk.problems).double(), chunk.problems
        if model.readout.metric == "accuracy":
            values = 1 - values
            doubtful = doubtful.take(values.nonzero()[:, 0])
        misses = doubtful.answers.double()
        if len(misses):
            misses = predicted_points(model, doubtful) - misses
        found = chunk.problems.answers.cpu(), values.cpu(), misses[misses.any(1)].cpu()
        parts.setdefault(chunk.split, []).append(found)
        progress("errors", done := done + len(values), len(selection))
    return {s: _Marked(*map(torch.cat, zip(*own, strict=True))) for s, own in parts.items()}


def _label(split: Split) -> str:
    return split.name if split.k is None else f"{split.name} {split.k:,}"
