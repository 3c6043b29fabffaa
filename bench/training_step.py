"""A step of `gridood run analogy` on the CPU: against the core's limit, PyTorch, and one thread.

The step passes over the choices that the model rules out, so it gets faster as the model learns.
It is timed before training, when nothing is ruled out, and halfway through the run.
"""

import argparse
import contextlib
import copy
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gridood._runtime.openmp import passive_waiting

with passive_waiting():  # as in the `gridood` command
    import torch

from run import hardware
from timing import Contender, on_threads, race
from torch_step import TorchModel, points_of, step_of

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


def measure(model: Model, spec: gridood.Spec, rounds: int, compiles: bool) -> dict[str, Any]:
    with our_step(model, spec) as ours:
        products, contenders = matrix_products(), {}
        for threads in 1, 2:
            torch.set_num_threads(threads)  # Compiled code keeps the count that it was made with.
            peers = pytorch_steps(model, spec, compiles)
            calls = {"gridood": ours, **peers, **products}
            for name, call in calls.items():
                contenders[f"{name}, {threads}"] = functools.partial(on_threads, threads, call)
                call()
        seconds = {name: t.median for name, t in race(contenders, CPU, rounds, 0.15).items()}
    limit = 2 * SIDE**3 / min(seconds[f"{name}, 1"] for name in products)
    figures = {
        "share of the fastest product": (
            step_flops(model, spec) / seconds["gridood, 1"] / limit,
            0.65,
        ),
        "two threads against one": (seconds["gridood, 1"] / seconds["gridood, 2"], 1.6),
    }
    for threads in 1, 2:
        best = min(seconds[f"{name}, {threads}"] for name in peers)
        figures[f"against PyTorch on {threads}"] = best / seconds[f"gridood, {threads}"], 3
    return {
        "ms, by threads": {name: round(1e3 * time, 2) for name, time in seconds.items()},
        "GFLOP/s of the fastest product": round(limit / 1e9),
        "that product on two threads against one": round(
            2 * SIDE**3 / min(seconds[f"{name}, 2"] for name in products) / limit, 2
        ),
        **{
            name: {"measured": round(value, 2), "at least": target, "met": value >= target}
            for name, (value, target) in figures.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--budget", default="quick", choices=["smoke", "quick"])
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--out", type=Path, default=Path("reports/training_step.json"))
    args = parser.parse_args()
    spec = gridood.spec("analogy", budget=args.budget)
    found: dict[str, Any] = {"hardware": hardware(CPU), "torch": torch.__version__}
    for stage, model in stages(spec).items():
        found[stage] = measure(model, spec, args.rounds, not args.no_compile)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(found, indent=1) + "\n")
    print(args.out.read_text())


if __name__ == "__main__":
    main()
