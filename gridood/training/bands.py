"""Rules for which bands of a code the reasoner is trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gridood import dpp, ranks
from gridood.codes import Code
from gridood.profiling import phase
from gridood.tasks.counter import stream_key
from gridood.tasks.task import Task
from gridood.training.progress import Progress
from gridood.training.spec import RunSpec


@dataclass(frozen=True)
class BandChoice:
    bands: tuple[int, ...]
    scores: tuple[float, ...] = ()  # of every band, where the rule scores them


BandRule = Callable[[Code, Task, RunSpec, Progress], BandChoice]


def all_bands(code: Code, task: Task, spec: RunSpec, progress: Progress) -> BandChoice:
    return BandChoice(tuple(range(len(code.frequencies))))


def fixed_band(code: Code, task: Task, spec: RunSpec, progress: Progress) -> BandChoice:
    return BandChoice((spec.fixed_band,))


def random_band(code: Code, task: Task, spec: RunSpec, progress: Progress) -> BandChoice:
    return BandChoice((stream_key(spec.seed, "band") % len(code.frequencies),))


def dpp_band(code: Code, task: Task, spec: RunSpec, progress: Progress) -> BandChoice:
    """The band, or top bands, whose cells span the largest volume over the training region."""
    _, _, fitted = fit_bands(code, task, spec, progress)
    scores = tuple(fitted.tolist())
    ranked = dpp.rank_bands(scores, code.frequencies.tolist(), tolerance=spec.band_tolerance)
    chosen = ranked[: spec.top_bands]
    progress("gates", spec.gate_steps, spec.gate_steps, f"chose band {', '.join(map(str, chosen))}")
    return BandChoice(tuple(chosen), scores)


def fit_bands(
    code: Code, task: Task, spec: RunSpec, progress: Progress
) -> tuple[Tensor, Tensor, Tensor]:
    """Step 1: the kernel V (F, P, P), the gates fitted to it (F, P) and their scores (F,)."""
    with phase("kernel"), torch.no_grad():
        locations = task.training_locations(code.frequencies.device)
        own = (points[ranks.share(len(points))] for points in locations)
        kernel = dpp.dpp_kernel_of_chunks(map(code.by_band, own), summed=ranks.summed)
    with phase("fit gates"):
        gates, scores = dpp.fit_gates(
            kernel,
            seed=spec.seed,
            steps=spec.gate_steps,
            learning_rate=spec.gate_learning_rate,
            on_step=lambda done: progress("gates", done, spec.gate_steps),
        )
    # Ranks on unlike machines could round their way to different bands.
    return kernel, gates, scores.new_tensor(ranks.on_first(scores.tolist))


def measured_band(
    choice: BandChoice, code: Code, task: Task, spec: RunSpec, progress: Progress
) -> int:
    """The place, among the chosen bands, of the one that DPP attention ranks first."""
    if len(choice.bands) == 1:
        return 0
    scores = choice.scores or fit_bands(code, task, spec, progress)[2].tolist()
    ranked = dpp.rank_bands(scores, code.frequencies.tolist(), tolerance=spec.band_tolerance)
    return choice.bands.index(next(band for band in ranked if band in choice.bands))
