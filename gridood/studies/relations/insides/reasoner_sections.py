"""The page's sections on the reasoner: what its units are tuned to, and where it attends."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gridood.nn.reasoner import Reasoner
from gridood.report.sections import Gallery, Section, Table, Tile
from gridood.studies.relations.batches import rows_of
from gridood.studies.relations.insides.maps import Bins, projection_note
from gridood.studies.relations.insides.probe import CHOICE, Probe, Trace, states_by_step
from gridood.studies.relations.insides.selection import Selection
from gridood.studies.relations.insides.states import attention_weights
from gridood.tasks.problems import Problems

TUNING, ATTENTION = "Tuning of the hidden units", "The reasoner's attention"
_UNITS, _PER_BIN, _MOST_BINS, _PROBLEMS_FOR_ATTENTION = 6, 6, 32, 256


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
    members = (name for name, member in vars(parts[0]).items() if member is not None)
    joined = {name: torch.cat([vars(part)[name].cpu() for part in parts]) for name in members}
    return Trace(values, trace.labels, points, trace.tokens), Problems(**joined)


def _traces(selection: Selection, probe: Probe) -> Iterator[tuple[Trace, Problems]]:
    for chunk in selection.chunks():
        start = 0
        for trace in probe(chunk.problems):
            yield trace, rows_of(chunk.problems, slice(start, start := start + len(trace.values)))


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
    bins = Bins.of(points, _PER_BIN * (1 + centred), _MOST_BINS * (1 + centred), centred)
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
