"""The page's sections on errors: where they lie, and what the model answered instead."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gridood._runtime.progress import Progress
from gridood.report.sections import Gallery, Section, Tile
from gridood.studies.relations.insides.maps import Bins, projection_note
from gridood.studies.relations.insides.predictions import predicted_points
from gridood.studies.relations.insides.selection import Selection
from gridood.tasks.problems import Split

ERRORS, MISSES = "Where the errors lie", "What it answered instead"
_PER_BIN, _MOST_BINS, _BINS_FOR_MISSES = 12, 24, 41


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
        bins = Bins.of(own.answers, _PER_BIN, _MOST_BINS)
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
