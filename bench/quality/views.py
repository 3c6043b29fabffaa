"""Analogies on a grid code that is learned from views of a photograph, beside its controls.

"gridood" is the command `gridood run analogy --code views --world PHOTO`, with `--region-size 32`
for the larger world. The controls that differ only in the reasoner share its encoder. A score is a
mean over five test regions, and its range is over photographs and seeds. Every setting was chosen
on gridood's default photograph, outside its test regions. Needs scikit-image, for these:

    astronaut.png    NASA, public domain
    coffee.png       Rachel Michetti, CC0
    chelsea.png      Stefan van der Walt, CC0
"""

import functools
import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import OURS, Case, Options, Row
from processes import two_cores, whole_run
from torch import Tensor, nn
from torch.nn import functional

import gridood
from gridood._runtime.progress import silent
from gridood.dpp.bands import tied_with_best
from gridood.nn import ties
from gridood.nn.model import Model
from gridood.studies.relations.code_learning import load_code
from gridood.studies.relations.setup import untrained_model
from gridood.studies.relations.trainer import RelationsTrainer
from gridood.studies.relations.views.code import ViewBackbone, ViewCode
from gridood.studies.relations.views.walking import Walker
from gridood.studies.relations.views.world import RIM, WINDOW
from gridood.tasks.problems import Problems

PHOTOGRAPHS, SEEDS = ("astronaut.png", "coffee.png", "chelsea.png"), (0, 1, 2)
TESTS = ("translation", "translation/near", "scale", "scale/near")
ALONE = "DPP's module alone"
TARGETS = {
    (96, OURS): (0.995, 0.97, 0.995, 0.97),
    (96, ALONE): (0.95, None, 0.95, None),
    (192, OURS): (0.98, 0.9, 0.98, 0.9),
}
TINY = {"budget": "smoke", "region_size": 6, "encoder_size": 8, "steps": 2, "gate_steps": 30}
TINY |= {"walk_visits": 1, "hidden_size": 4, "validation_problems": 2, "test_problems": 2}
# The controls' own settings, each the best of several trials.
JOINED = {"method": "none", "learning_rate": 0.005}
TCN = {"method": "tcn", "readout": "choice", "learning_rate": 0.006, "batch_size": 64}
LINEAR_GAIN, LINEAR_RATE, LINEAR_TRUSTED_PATH, LINEAR_BEND = 5.0, 7e-3, 10.0, 2.0
LEAST_OVERLAP, OVERLAP_POWER = 72, 0.1
CELL_GROUPS = ("the coarse module", "the strong module", "the weak module", "the untuned cells")

Scorer = Callable[[Problems], Tensor]  # a score (N, C) for each choice


@dataclass(frozen=True)
class Trial:
    photograph: str  # of scikit-image. A tiny trial has none, and uses the default world.
    side: int
    seed: int

    def spec(self, **changes: Any) -> Any:
        settings = TINY
        if self.photograph:
            path = resources.files("skimage") / "data" / self.photograph
            settings = {"world": str(path), "region_size": self.side // 6}
        return gridood.spec("analogy", code="views", seed=self.seed, **settings).replace(**changes)


@functools.cache
def trained(trial: Trial) -> Model:
    return gridood.run(trial.spec(), device="cpu", progress=False)[0]


def code_of(trial: Trial) -> ViewCode:
    return trained(trial).network.embedding.code


def at_every_place(trial: Trial, read: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A table of what `read` gives for the tests' view of each place, as a function of points."""
    world = code_of(trial).world
    rows = world.places(world.side + 2 * RIM) - RIM
    table = torch.stack([read(world.see(row)) for row in rows])
    return lambda points: table[points[..., 0] + RIM, points[..., 1] + RIM]


@functools.cache
def phasor_table(trial: Trial) -> Callable[[Tensor], Tensor]:
    return at_every_place(trial, code_of(trial).phasors)


def on_the_same_encoder(trial: Trial, on_any_module: bool = False, **changes: Any) -> Model:
    """With `on_any_module`, each training problem is shown in a module of its own, at random."""
    spec, state = trial.spec(**changes).with_files(), trained(trial).state_dict()
    torch.manual_seed(trial.seed)
    task, device = spec.parts.task.build(), torch.device("cpu")
    model, choice = untrained_model(
        spec, task, device, silent, learn=lambda code, _: load_code(code, state)
    )
    if on_any_module:
        model.readout.loss = functools.partial(_loss_in_any_module, model.readout)
    RelationsTrainer(spec, model, choice).train()
    return model


def _loss_in_any_module(readout: Any, network: Any, problems: Problems) -> Tensor:
    phasors = network.embedding.code.phasors(problems.terms)
    modules = torch.randint(phasors.shape[2], (len(phasors), 1, 1, 1, 1))
    phasors = phasors.take_along_dim(modules, dim=2)
    predicted = readout.predict_each(network, phasors[:, :-1])
    return functional.mse_loss(predicted, phasors[:, -1].flatten(-2))


def asking(trial: Trial, model: Model, voting: bool | None = None) -> Scorer:
    """The model's scores, without running the shared encoder again."""
    table = phasor_table(trial)
    model.network.embedding.code.phasors_at = lambda points, look: table(points)

    def scores(problems: Problems) -> Tensor:
        if voting is not None:
            model.readout.voting = voting
        return model.eval().scores_of(problems)

    return scores


@functools.cache
def on_a_module(trial: Trial, module: int) -> Model:
    return on_the_same_encoder(trial, method="fixed-band", fixed_band=module)


def on_a_random_module(trial: Trial, voting: bool) -> Scorer:
    """The trials take the modules in turn, so that their mean is near that of a random one."""
    turn = len(SEEDS) * ("", *PHOTOGRAPHS).index(trial.photograph) + trial.seed
    return asking(trial, on_a_module(trial, turn % len(code_of(trial).encoder.periods)), voting)


def on_the_finest_tied_module(trial: Trial) -> Scorer:
    finest = max(tied_with_best(trained(trial).result.band_scores, trial.spec().band_tolerance))
    return asking(trial, on_a_module(trial, finest), voting=False)


def without_dpp(trial: Trial) -> Scorer:
    return asking(trial, on_the_same_encoder(trial, on_any_module=True, method="random-band"))


def within_the_training_region(trial: Trial) -> Scorer:
    """It sees each of its places five times as often as the others do."""
    spec = trial.spec(walk_everywhere=False, walk_visits=5 * trial.spec().walk_visits)
    return gridood.run(spec, device="cpu", progress=False)[0].scores_of


class LinearEncoder(nn.Module):
    """The same backbone and the same idea, but the actions add to two plain outputs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.backbone, self.head = ViewBackbone(width), nn.Linear(width, 2)

    def forward(self, views: Tensor) -> Tensor:
        features = self.backbone(views)
        with torch.autocast("cpu", enabled=False):
            return LINEAR_GAIN * self.head(features.float())

    def loss(self, views: Tensor, actions: Tensor) -> Tensor:
        steps = functional.pad(actions, (0, 0, 1, 0))
        starts = self(views.flatten(0, 1)).view_as(steps) - steps.cumsum(1)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            path = steps.norm(dim=-1).cumsum(1)
            weights = 1 / (1 + (path[:, :, None] - path[:, None]).abs() / LINEAR_TRUSTED_PATH)
            weights.diagonal(dim1=1, dim2=2).zero_()
            agreed = weights @ starts / weights.sum(-1, keepdim=True)
        return functional.smooth_l1_loss(starts, agreed, beta=LINEAR_BEND)


def linear_code(trial: Trial) -> Scorer:
    """It has the same walks and steps, and is handed the rule D = C + B - A."""
    torch.manual_seed(trial.seed)
    spec, code = trial.spec(), code_of(trial)
    encoder, steps = LinearEncoder(spec.encoder_size), spec.parts.code.learner(code).steps
    walker = Walker(code.world, encoder, code.world.side, steps, LINEAR_RATE, trial.seed)
    walker.learn(silent, lambda: None)
    table = at_every_place(trial, encoder)

    def scores(problems: Problems) -> Tensor:
        a, b, c = table(problems.context).unbind(1)
        return -(table(problems.choices) - (c + b - a)[:, None]).norm(dim=-1)

    return scores


def template_matching(trial: Trial) -> Scorer:
    """Nothing is learned. It finds the shift that lays A on B, and tries it on C and a choice."""
    world = code_of(trial).world

    def scores(problems: Problems) -> Tensor:
        a, b, c = world.see(problems.context).split(1, dim=1)
        shift = _likeness(a, b).argmax(-1, keepdim=True)
        return _likeness(c, world.see(problems.choices)).take_along_dim(shift, dim=-1)[..., 0]

    return scores


def _likeness(first: Tensor, second: Tensor) -> Tensor:
    """Views (..., 24, 24, 3) -> (..., shifts). It grows with correlation and with overlap."""

    def spectrum(pixels: Tensor) -> Tensor:
        return torch.fft.rfft2(pixels.movedim(-1, -3), (2 * WINDOW,) * 2)

    def overlaid(one: Tensor, other: Tensor) -> Tensor:
        return torch.fft.irfft2(spectrum(one).conj() * spectrum(other)).flatten(-2)

    ones = torch.ones(WINDOW, WINDOW, 1)
    overlap = overlaid(ones, ones).round().clamp(min=1)
    left, right = overlaid(first, ones), overlaid(ones, second)
    shared = (overlaid(first, second) - left * right / overlap).sum(-2)
    left_spread = (overlaid(first.square(), ones) - left.square() / overlap).sum(-2)
    right_spread = (overlaid(ones, second.square()) - right.square() / overlap).sum(-2)
    correlation = (shared / (left_spread * right_spread).sqrt()).nan_to_num().clamp(0, 0.9999)
    return (correlation.atanh() * overlap**OVERLAP_POWER).where(overlap >= LEAST_OVERLAP, 0)


# Each has its number of seeds in the smaller world. In the larger, the controls have one.
# --rounds sets them all.
CONTENDERS: dict[str, tuple[Callable[[Trial], Scorer], int]] = {
    OURS: (lambda trial: asking(trial, trained(trial), voting=True), 3),
    ALONE: (lambda trial: asking(trial, trained(trial), voting=False), 3),
    "the finest tied module alone": (on_the_finest_tied_module, 3),
    "a random module alone": (functools.partial(on_a_random_module, voting=False), 3),
    "a random module, then a vote": (functools.partial(on_a_random_module, voting=True), 3),
    "any module, then a vote": (without_dpp, 3),
    "all modules joined": (lambda trial: asking(trial, on_the_same_encoder(trial, **JOINED)), 1),
    "all modules joined, TCN": (lambda trial: asking(trial, on_the_same_encoder(trial, **TCN)), 1),
    "a learned linear code": (linear_code, 1),
    "template matching": (template_matching, 1),
    "walks in the training region": (within_the_training_region, 1),
}


def accuracies(trial: Trial, contender: str) -> list[float]:
    """For each of `TESTS`: its mean over translations by 1 to 5 regions, or scales from 2 to 6."""
    scorer, spec = CONTENDERS[contender][0](trial), trial.spec()
    regions, found = spec.world_regions, {name: [] for name in TESTS}
    task = spec.replace(regions=regions).parts.task.build()
    count = min(spec.test_problems, 250 if contender == "template matching" else 1000)
    for split in task.test_splits:
        if split.k != (regions if split.kind == "translation" else 1):
            problems = task.problems(split, torch.arange(count))
            with torch.no_grad():
                right = ties.credit(scorer(problems), problems.correct, problems.choices)
            found[split.name].append(right.mean().item())
    return [statistics.mean(found[name]) for name in TESTS]


def rows_of(trials: list[Trial], contender: str) -> Iterator[Row]:
    found = {trial: accuracies(trial, contender) for trial in trials}
    targets = TARGETS.get((trials[0].side, contender), [None] * len(TESTS))
    for place, (test, target) in enumerate(zip(TESTS, targets, strict=True)):
        own = [scores[place] for scores in found.values()]
        yield Row(contender, test, statistics.mean(own), min(own), max(own), at_least=target)
        for photograph in PHOTOGRAPHS:
            if own := [s[place] for trial, s in found.items() if trial.photograph == photograph]:
                measure = f"{test} on {photograph}"
                yield Row(contender, measure, statistics.mean(own), min(own), max(own))


def spiking_cells(path: Path, seed: int, with_repeat: bool) -> None:
    """Rate maps from the Poisson spikes of two half sessions, in an arena of 48 × 48 bins.

    There are three grid modules, of which the finest fires least, and a group with no tuning.
    """
    torch.manual_seed(seed)
    places = torch.cartesian_prod(torch.arange(48), torch.arange(48))
    grids = gridood.GridCode([0.02, 0.075, 0.11], phase_count=36).by_band(places)
    tuning = torch.cat((grids, torch.full_like(grids[:, :1], 0.3)), dim=1)
    peak_counts = torch.tensor([40.0, 40.0, 3.0, 3.0])[:, None]
    first, second = (torch.poisson(peak_counts * tuning).view(48, 48, -1) for _ in range(2))
    maps = {"rates": first, "repeat": second} if with_repeat else {"rates": (first + second) / 2}
    np.savez(path, groups=np.repeat(CELL_GROUPS, 36), **maps)


def on_spiking_cells(options: Options) -> Iterator[Row]:
    settings = {"code": "table", "region_size": 16, "regions": 2, "scale": "2", "steps": 1000}
    settings |= {"hidden_size": 64, "batch_size": 128, "test_problems": 1000}
    settings |= options.pick({}, tiny={"budget": "smoke", "steps": 2, "test_problems": 2})
    for contender, with_repeat in (("the halves averaged", False), ("the halves apart", True)):
        results = []
        for seed in options.pick(SEEDS, tiny=(0,)):
            with tempfile.TemporaryDirectory() as folder:
                spiking_cells(path := Path(folder, "cells.npz"), seed, with_repeat)
                spec = gridood.spec("analogy", table=path, seed=seed, **settings)
                results.append(gridood.run(spec, device="cpu", progress=False)[1])
        for band, name in enumerate(CELL_GROUPS):
            yield Row(contender, f"runs that chose {name}", sum(r.bands == [band] for r in results))
        own = [statistics.mean(s.value for s in r.by_split()["translation"]) for r in results]
        yield Row(contender, "translation", statistics.mean(own), min(own), max(own))


def quick_run() -> Iterator[Row]:
    with two_cores():
        run = whole_run("analogy --code views --device cpu")
    yield Row(OURS, "seconds", run.seconds, at_most=120)
    yield Row(OURS, "peak MB", run.megabytes, at_most=1500)


def cases(options: Options) -> Iterator[Case]:
    if not options.tiny:
        yield Case("the quick run on two cores", quick_run)
    yield Case("spiking cells", functools.partial(on_spiking_cells, options))
    for side, contender in itertools.product(options.pick((96, 192), tiny=(12,)), CONTENDERS):
        has_all_seeds = side == 96 or contender in (OURS, ALONE)
        seeds = range(options.rounds(CONTENDERS[contender][1] if has_all_seeds else 1))
        trials = [Trial(name, side, seed) for name in PHOTOGRAPHS for seed in seeds]
        trials = options.pick(trials, tiny=[Trial("", side, 0)])
        rows = functools.partial(rows_of, trials, contender)
        yield Case(f"{side} × {side}, {contender}", rows)
