"""Counts the ops that the host issues for each training step on a GPU, outside the step's graph."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gridood
from gridood.studies.relations.batches import problems_per_block

WARM_STEPS = 12  # The last of them captures the graph.
# These sizes change the work inside the graph, and not the number of ops outside it.
SMALL = {"hidden_size": 4, "phase_count": 4, "method": "fixed-band", "regions": 1}


class OpCounter(TorchDispatchMode):
    """Counts every op, views and those on the CPU included. A graph's replay dispatches none."""

    count = 0

    def __torch_dispatch__(
        self, op: torch._ops.OpOverload, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        self.count += 1
        return op(*args, **(kwargs or {}))


def ops_during(spec: gridood.Spec, steps: int) -> int:
    """The ops of so many steps after the capture, with any validation that falls among them."""
    counter = OpCounter()
    with contextlib.ExitStack() as counting:

        def progress(stage: str, done: int, total: int, note: str = "") -> None:
            if (stage, done, note) == ("train", WARM_STEPS, ""):
                counting.enter_context(counter)
            elif (stage, done) == ("train", total):
                counting.close()

        brief = spec.replace(**SMALL, steps=WARM_STEPS + steps, test_problems=1)
        gridood.run(brief, device="cuda", progress=progress)
    return counter.count


def training_ops_per_step(spec: gridood.Spec) -> float:
    """Over the steps that one block of problems lasts, and so with the making of one block."""
    steps = problems_per_block(spec.parts.task.build(), torch.device("cuda")) // spec.batch_size
    unvalidated = spec.replace(validate_every=WARM_STEPS + steps, validation_problems=1)
    return ops_during(unvalidated, steps) / steps


def validation_ops_per_step(spec: gridood.Spec) -> float:
    return ops_during(spec.replace(validate_every=WARM_STEPS + 1), 2) / spec.validate_every
