"""`gridood.hidden_states` and `gridood.attention_maps`.

They watch a reasoner while the model's own read-out drives it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gridood._runtime.devices import problems_at_once
from gridood.errors import RunError, SpecError
from gridood.nn.model import Model
from gridood.nn.network import Network
from gridood.nn.reasoner import Reasoner
from gridood.runs.loading import ModelOrFolder
from gridood.studies.relations.insides.predictions import Selection, select
from gridood.tasks.problems import Problems, term_names

_MOST_BYTES = 2**32
CHOICE = "choice"
_BYTES_PER_CHUNK = 2**25
# Given a reasoner, its inputs and its tokens' names, returns values (B, C, ...) and their labels.
TraceFn = Callable[[Reasoner, Tensor, Tensor, Sequence[str]], tuple[Tensor, Sequence[str]]]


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
    """A transformer's attention in each layer and head. It takes what `hidden_states` takes.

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


@dataclass(frozen=True)
class Trace:
    """What was seen of N problems. The read-out made R sequences of each, most often one."""

    values: Tensor  # (N, R, C, ...)
    labels: tuple[str, ...]
    points: Tensor  # (N, R, T + C, D): the context and the choices that the network was given
    tokens: tuple[str, ...]  # the T names of that context, and the name of what follows it


def point_names(count: int) -> tuple[str, ...]:
    """Those of a problem's context, and then of its answer."""
    return tuple(name.upper() for name in term_names(count))


def states_by_step(
    reasoner: Reasoner, context: Tensor, choices: Tensor, tokens: Sequence[str]
) -> tuple[Tensor, Sequence[str]]:
    """A `TraceFn` that gives (B, C, steps, H)."""
    # A subclass with a `forward` of its own is not described by the `trace` that it inherits.
    nearest = next(c for c in type(reasoner).__mro__ if vars(c).keys() & {"forward", "trace"})
    trace = type(reasoner).trace if "trace" in vars(nearest) else Reasoner.trace
    states = trace(reasoner, context, choices, tokens)
    return torch.stack(list(states.values()), dim=2), list(states)


class Probe:
    """By default the read-out asks as it does in training, and with `as_tested`, as in a test."""

    def __init__(self, model: Model, trace_fn: TraceFn, as_tested: bool = False) -> None:
        self._model, self._trace_fn, self._as_tested = model, trace_fn, as_tested
        self._chunk = 0
        self._calls: list[int] = []  # the size of each call to the reasoner, for one problem

    def __call__(self, problems: Problems) -> Iterator[Trace]:
        """The problems in order, in pieces of a bounded size."""
        self._chunk = self._chunk or self._chunk_size(problems)
        for start in range(0, len(problems.correct), self._chunk):
            part = problems.take(slice(start, start + self._chunk))
            count, recorder = len(part.correct), self._record(part)
            if count == 1 or self._is_batched(recorder, count):
                yield recorder.traced(count)
            else:
                rows = (part.take(slice(row, row + 1)) for row in range(count))
                yield from (self._record(row).traced(1) for row in rows)

    def _chunk_size(self, problems: Problems) -> int:
        """1 unless the read-out keeps each problem's sequences together in its batches."""
        alone = self._record(problems.take(slice(1)))
        first, self._calls = alone.traced(1), [len(call) for call in alone.values]
        if len(problems.correct) == 1:
            return 1
        pair = self._record(problems.take(slice(2)))
        if not (self._is_batched(pair, 2) and torch.equal(pair.traced(2).points[:1], first.points)):
            return 1
        at_once = problems_at_once(self._model.device, first.values.shape[1:3].numel())
        return max(1, min(at_once, _BYTES_PER_CHUNK // first.values.nbytes))

    def _is_batched(self, recorder: "_Recorder", count: int) -> bool:
        return [len(call) for call in recorder.values] == [count * size for size in self._calls]

    def _record(self, problems: Problems) -> "_Recorder":
        network, readout = self._model.network, self._model.readout
        names = (*point_names(problems.context.shape[1])[:-1], CHOICE)
        with _Recorder(network, self._trace_fn, names).installed() as recorder:
            (readout.scores if self._as_tested else readout.loss)(network, problems)
        return recorder


class _Recorder(Reasoner):
    """Stands in for a network's reasoner. A hook would miss the calls to `gated`."""

    def __init__(self, network: Network, trace_fn: TraceFn, names: Sequence[str]) -> None:
        super().__init__()
        self.inner = network.reasoner
        self.width, self.takes_float64 = self.inner.width, self.inner.takes_float64
        self._networks, self._trace_fn, self._names = [network], trace_fn, names  # no submodule
        self.values: list[Tensor] = []
        self.points: list[Tensor] = []
        self.labels: tuple[str, ...] = ()
        self.tokens: tuple[str, ...] = ()

    @contextlib.contextmanager
    def installed(self) -> Iterator["_Recorder"]:
        (network,) = self._networks
        network.reasoner = self
        try:
            with network.register_forward_pre_hook(self._note_points, with_kwargs=True):
                yield self
        finally:
            network.reasoner = self.inner

    def traced(self, count: int) -> Trace:
        """Of `count` problems, each of whose sequences lie together in every call."""
        if len({call.shape[1:] for call in self.values}) != 1:
            raise RunError("this read-out does not give the reasoner sequences of one shape")
        values, points = (
            torch.cat([call.unflatten(0, (count, -1)) for call in calls], dim=1)
            for calls in (self.values, self.points)
        )
        return Trace(values, self.labels, points, self.tokens)

    def forward(self, context: Tensor, choices: Tensor) -> Tensor:
        # A read-out that needs no choices offers the context's last point as the only one.
        length = context.shape[2] + 1
        fits = len(self._names) - 1 <= length <= len(self._names)
        self.tokens = tuple(self._names[:length] if fits else point_names(length - 1))
        values, labels = self._trace_fn(self.inner, context, choices, self.tokens)
        self.values.append(values)
        self.labels = tuple(labels)
        return self.inner(context, choices)

    def _note_points(self, _: object, args: tuple[Tensor, ...], named: dict[str, Tensor]) -> None:
        given = dict(zip(("context", "choices"), args, strict=False)) | named
        self.points.append(torch.cat((given["context"], given["choices"]), dim=1))
