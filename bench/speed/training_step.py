"""A step of `gridood run analogy` on the CPU: against the core's limit, PyTorch, and one thread.

The step passes over the choices that the model rules out, so it gets faster as the model learns.
It is timed before training, when nothing is ruled out, and halfway through the run.
"""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import torch
from harness import OURS, CannotRunError, Case, Options, Row
from speed.torch_step import TorchModel, points_of, step_of
from timing import Contender, on_threads, race

import gridood
from gridood.nn.model import Model
from gridood.studies.relations.trainer import RelationsTrainer
from gridood.tasks.problems import TRAIN

CPU = torch.device("cpu")
SIDE = 1024  # of the matrices whose product sets the limit


def step_flops(model: Model, spec: gridood.Spec) -> int:
    """Of a step's matrix products, as they are written, with the context read once."""
    gates, inputs = model.network.reasoner.weight_ih.shape
    steps = model.task.context_length
    per_problem = 2 * (steps + spec.choices) * inputs + 3 * steps * spec.hidden_size
    return 2 * spec.batch_size * gates * per_problem


def matrix_products() -> dict[str, Contender]:
    left, right, out = torch.randn(3, SIDE, SIDE)
    products: dict[str, Contender] = {"BLAS": lambda: torch.mm(left, right, out=out)}
    if torch.backends.mkldnn.is_available():
        packed = left.to_mkldnn(), right.to_mkldnn()
        products["oneDNN"] = lambda: torch.nn.functional.linear(*packed)
    return products


def stages(spec: gridood.Spec) -> dict[str, Model]:
    """The run's model at its start and halfway through it."""
    kept = []

    def keep(step: int, _: object, model: Model) -> None:
        if step <= spec.steps // 2:
            kept[:] = [copy.deepcopy(model)]

    gridood.run(spec.replace(test_problems=1), device="cpu", callback=keep, progress=False)
    untrained = spec.build_model(kept[0].network.embedding.band_indices)
    untrained.network.embedding = kept[0].network.embedding
    return {"untrained": untrained, "halfway": kept[0]}


@contextlib.contextmanager
def our_step(model: Model, spec: gridood.Spec) -> Iterator[Contender]:
    """At a learning rate of 0, so that the model stays as it is. It makes its own batches."""
    trainer = RelationsTrainer(spec.replace(steps=2**30), model)
    trainer.learning_rate = lambda _: 0.0
    with contextlib.closing(trainer.take_steps()) as steps:
        yield lambda: next(steps)


def pytorch_steps(model: Model, spec: gridood.Spec, compiles: bool) -> dict[str, Contender]:
    problems = model.task.problems(TRAIN, torch.arange(spec.batch_size))
    peers: dict[str, Any] = {form: TorchModel(model, form) for form in TorchModel.FORMS[1:]}
    with torch.no_grad():
        scores = model(problems.context, problems.choices)
        for peer in peers.values():
            torch.testing.assert_close(peer(*points_of(problems)), scores, rtol=1e-3, atol=1e-3)
    if compiles:
        torch.compiler.reset()
        peers["cells, compiled"] = torch.compile(TorchModel(model, "cells"), dynamic=False)
    return {form: step_of(peer, problems, spec) for form, peer in peers.items()}


def measure(model: Model, spec: gridood.Spec, options: Options) -> Iterator[Row]:
    with our_step(model, spec) as ours:
        products, contenders = matrix_products(), {}
        for threads in 1, 2:
            torch.set_num_threads(threads)  # Compiled code keeps the count that it was made with.
            peers = pytorch_steps(model, spec, compiles=not options.quick)
            calls = {OURS: ours, **peers, **products}
            for name, call in calls.items():
                contenders[f"{name}, {threads}"] = functools.partial(on_threads, threads, call)
                call()
        timings = race(contenders, CPU, options.rounds(15), options.pick(0.15, tiny=0))
    seconds = {name: timing.median for name, timing in timings.items()}
    for name, timing in timings.items():
        yield Row(name, "ms, by threads", 1e3 * timing.median, 1e3 * timing.low, 1e3 * timing.high)

    def best(names: dict[str, Any], threads: int) -> float:
        return min(seconds[f"{name}, {threads}"] for name in names)

    one, two, limit = seconds[f"{OURS}, 1"], seconds[f"{OURS}, 2"], 2 * SIDE**3 / best(products, 1)
    yield Row("the fastest product", "GFLOP/s", limit / 1e9)
    yield Row("the fastest product", "two threads over one", best(products, 1) / best(products, 2))
    yield Row(OURS, "share of that rate", step_flops(model, spec) / one / limit, at_least=0.65)
    yield Row(OURS, "two threads over one", one / two, at_least=1.6)
    yield Row("PyTorch, one thread", "speed-up", best(peers, 1) / one, at_least=3)
    yield Row("PyTorch, two threads", "speed-up", best(peers, 2) / two, at_least=3)


def cases(options: Options) -> Iterator[Case]:
    if options.device != CPU:
        raise CannotRunError("it is for the CPU; `ops --only LSTM` times a step on a GPU")
    spec = gridood.spec("analogy", budget=options.pick("quick", tiny="smoke"))
    models = functools.cache(functools.partial(stages, spec))
    for stage in options.pick(("untrained", "halfway"), tiny=("halfway",)):
        yield Case(stage, lambda stage=stage: measure(models()[stage], spec, options))
