"""Counts the ops in a GPU's training step of `gridood run analogy`. It needs no GPU.

The CPU takes a GPU's route through the code, and the step that a GPU would capture is traced: the
batch, its codes, the forward and backward passes and the optimiser. Every op counts once, except
views and empty allocations, which launch nothing.
"""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gridood
from gridood._runtime import graphs
from gridood.ops import lstm_forms
from gridood.studies.relations.trainer import RelationsTrainer

BAND = 8
_NO_WORK = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "_unsafe_view",
}


class _Trace(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.ops: Counter[str] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        if not (is_view or name in _NO_WORK or op.namespace == "profiler"):
            self.ops[name] += 1
        return op(*args, **(kwargs or {}))


def step_ops(spec: gridood.Spec) -> Counter[str]:
    """How often each op runs in one captured step."""
    traces: list[_Trace] = []

    def traced(step: Callable[[], None]) -> Callable[[], None]:
        def call() -> None:
            with _Trace() as trace:
                step()
            traces.append(trace)

        return call

    # The first step also makes the optimiser's state.
    spec = spec.replace(steps=2, validation_problems=1)
    with (
        mock.patch.object(lstm_forms, "uses_torch_products", return_value=True),
        mock.patch.object(graphs, "enabled", return_value=True),
        mock.patch.object(graphs, "side_stream", return_value=contextlib.nullcontext()),
        mock.patch.object(graphs, "Replayed", traced),
    ):
        RelationsTrainer(spec, spec.build_model([BAND])).train()
    return traces[-1].ops
