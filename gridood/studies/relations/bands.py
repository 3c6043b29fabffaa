"""A choice of bands, and the kernel V and fitted gates by which bands are scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gridood import dpp
from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood.codes import Code
from gridood.codes.base import count_cells
from gridood.dpp.bands import tied_with_best
from gridood.errors import SpecError
from gridood.profiling import phase
from gridood.runs.spec import Spec
from gridood.tasks.task import Task

_RATES_PER_CHUNK = 2**24


@dataclass(frozen=True)
class BandChoice:
    """The bands that a method has chosen, and what it measured on the way."""

    bands: tuple[int, ...]  # the numbers of the chosen bands
    scores: tuple[float, ...] = ()  # every band's score, if the method scores them
    cells: tuple[int, ...] = ()  # the cells kept from the chosen bands, if it keeps only some
    # (F, P), from 0 to 1, where the rule fits them. A bool tensor is a set of cells in each band.
    gates: Tensor | None = field(default=None, compare=False, repr=False)


def locations_for(code: Code, task: Task) -> Iterator[Tensor]:
    """The training locations, in chunks whose codes take little memory."""
    chunk = min(2048, max(16, _RATES_PER_CHUNK // code.out_features))
    chunks = task.training_locations(code.frequencies.device, chunk)
    # The problems of a file may keep to the part of their region that the code covers.
    return (points[code.covers(points)] for points in chunks) if code.has_gaps else chunks


@torch.no_grad()
def region_kernel(code: Code, task: Task, scaled: bool = True) -> Tensor:
    """V (F, P, P) over the training region, where `scaled` is as the setting `scale_kernel`."""
    with phase("kernel"):
        counts = [len(points) for points in locations_for(code, task)]
        own = [points[ranks.share(len(points))] for points in locations_for(code, task)]
        kernel = dpp.dpp_kernel_of_chunks(
            map(code.by_band, own),
            repeats=map(code.by_band_again, own) if code.has_repeats else None,
            summed=ranks.all_reduce,
        )
        if scaled:
            kernel.mul_(dpp.kernel_scale(locations=sum(counts), cells=count_cells(code)))
        else:
            points = task.region_size ** max(2, task.dimensions)
            kernel.mul_(min(points, dpp.REFERENCE_LOCATIONS) / task.location_count)
        if (absent := code.absent_cells) is not None:
            # A row of the identity adds nothing to a log-det, whatever its gate.
            kernel.masked_fill_(absent[:, :, None] | absent[:, None], 0)
            kernel.diagonal(dim1=1, dim2=2).masked_fill_(absent, 1)
        return kernel


@torch.no_grad()
def tie_breakers(code: Code, task: Task) -> list[float]:
    """Of bands that tie, the highest here wins: the finest, or of noisy ones the most reliable.

    A band's reliability is the share of its cells' variance that a second measurement repeats.
    """
    if not code.has_repeats:
        return code.frequencies.tolist()
    count, sums = 0, torch.zeros((), dtype=torch.float64)
    for points in locations_for(code, task):
        first, second = code.by_band(points).double(), code.by_band_again(points).double()
        terms = (first + second) / 2, (first.square() + second.square()) / 2, first * second
        count, sums = count + len(points), sums + torch.stack(terms).sum(1)
    mean, square, product = sums / count
    repeated, whole = ((moment - mean.square()).sum(-1) for moment in (product, square))
    return ranks.on_rank_zero((repeated / whole).nan_to_num(0, 0, 0).tolist)


def fit_bands(
    code: Code, task: Task, spec: Spec[Any], progress: Progress
) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel V (F, P, P), the gates fitted to it (F, P) and their scores (F,)."""
    kernel = region_kernel(code, task, spec.parts.inputs.scale_kernel)
    with phase("fit gates"):
        gates, scores = dpp.fit_gates(
            kernel,
            seed=spec.seed,
            steps=spec.gate_steps,
            learning_rate=spec.gate_learning_rate,
            on_step=lambda done: progress("gates", done, spec.gate_steps),
        )
    # Ranks on unlike machines could round their way to different bands.
    return kernel, gates, scores.new_tensor(ranks.on_rank_zero(scores.tolist))


def refuse_shut_gates(scores: Sequence[float], spec: Spec[Any]) -> None:
    """Shutting every gate scores 0, so a choice among bands that do no better means nothing."""
    if max(scores) > 0:
        return
    why = f"no band scores above 0 (the best has {max(scores):.3g}), so none can be chosen"
    if "gate_steps" in spec.settings and spec.settings.get("scale_kernel", True):
        raise SpecError("gate_steps", f"enough for the gates to settle, as {why}", spec.gate_steps)
    raise SpecError("scale_kernel", f"true, as {why}", spec.parts.inputs.scale_kernel)


def tied_bands(choice: BandChoice, spec: Spec[Any]) -> list[int]:
    """Every band whose score ties with the best, or the chosen ones where none was scored."""
    if not choice.scores:
        return list(choice.bands)
    return tied_with_best(choice.scores, spec.band_tolerance)
