"""`gridood.hidden_states` and `gridood.attention_maps`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gridood.errors import RunError, SpecError
from gridood.nn.reasoner import Reasoner
from gridood.runs.loading import ModelOrFolder
from gridood.studies.relations.insides.probe import Probe, TraceFn, states_by_step
from gridood.studies.relations.insides.selection import Selection, select

_MOST_BYTES = 2**32


@dataclass(frozen=True, repr=False)
class HiddenStates:
    """A reasoner's states. `states["C"]` is those of one step.

    Attributes:
        values: (problem, choice, step, unit), on the CPU. The read-out sees the last step.
        steps: the name of each step.
        axes: the names of the axes of `values`. Where the read-out makes several sequences of a
            problem, "sequence" comes after "problem". A problem with fewer of them ends in NaN.
    """

    values: Tensor
    steps: tuple[str, ...]
    axes: tuple[str, ...]

    def __getitem__(self, step: str) -> Tensor:
        if step not in self.steps:
            raise KeyError(f"expected one of the steps {self.steps}, got {step!r}")
        return self.values[..., self.steps.index(step), :]

    def __repr__(self) -> str:
        return f"HiddenStates({_sizes(self.axes, self.values)}, steps={self.steps})"


@dataclass(frozen=True, repr=False)
class AttentionMaps:
    """How much each token (the query) takes from each token (the key). Rows sum to 1.

    Attributes:
        values: (problem, choice, layer, head, query, key), on the CPU.
        tokens: the names of the queries, which are also those of the keys.
        axes: as for `HiddenStates`.
    """

    values: Tensor
    tokens: tuple[str, ...]
    axes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"AttentionMaps({_sizes(self.axes, self.values)}, tokens={self.tokens})"


def hidden_states(
    run: ModelOrFolder,
    split: str | None = None,
    k: int | None = None,
    *,
    every_scale: bool = False,
    **which: Any,
) -> HiddenStates:
    """The reasoner's state at each step, for each choice of each problem.

    It takes the arguments of `gridood.predictions`, and has its problems in the same order.
    A read-out that votes or decodes asks at many scales. The states are those of a scale that
    it was trained at, unless `every_scale` is set.
    """
    selection = select(run, split, k, **which)
    return HiddenStates(*_gather(selection, states_by_step, every_scale, "step", "unit"))


def attention_maps(
    run: ModelOrFolder,
    split: str | None = None,
    k: int | None = None,
    *,
    every_scale: bool = False,
    **which: Any,
) -> AttentionMaps:
    """A transformer's attention in each layer and head. The arguments are `hidden_states`'.

    Raises:
        RunError: the reasoner has no attention.
    """
    selection, axes = select(run, split, k, **which), ("layer", "head", "query", "key")
    return AttentionMaps(*_gather(selection, attention_weights, every_scale, *axes))


def attention_weights(
    reasoner: Reasoner, context: Tensor, choices: Tensor, tokens: Sequence[str]
) -> tuple[Tensor, Sequence[str]]:
    if (found := reasoner.attention_maps(context, choices, tokens)) is None:
        name = type(reasoner).__name__
        raise RunError(f"{name} has no attention maps; train with --reasoner transformer")
    return found


def _gather(
    selection: Selection, trace_fn: TraceFn, as_tested: bool, *axes: str
) -> tuple[Tensor, tuple[str, ...], tuple[str, ...]]:
    probe, values, done = Probe(selection.model, trace_fn, as_tested), torch.empty(0), 0
    with selection.testing():
        for chunk in selection.chunks():
            for trace in probe(chunk.problems):
                count, sequences = trace.values.shape[:2]
                if not done or sequences > values.shape[1]:
                    earlier, values = values, _room_for(len(selection), trace.values)
                    if done:
                        values[:done, : earlier.shape[1]] = earlier[:done]
                values[done : done + count, :sequences] = trace.values
                done, labels = done + count, trace.labels
    if values.shape[1] == 1:
        return values[:, 0], labels, ("problem", "choice", *axes)
    return values, labels, ("problem", "sequence", "choice", *axes)


def _room_for(count: int, first: Tensor) -> Tensor:
    if count * (each := first[0].nbytes) > _MOST_BYTES:
        expected = f"at most {_MOST_BYTES // each:,} at a time, which take 4 GiB"
        raise SpecError("rows", f"{expected}; a range picks any of them", count)
    return torch.full((count, *first.shape[1:]), torch.nan, dtype=first.dtype, device="cpu")


def _sizes(axes: Sequence[str], values: Tensor) -> str:
    return ", ".join(f"{axis}: {size}" for axis, size in zip(axes, values.shape, strict=True))
