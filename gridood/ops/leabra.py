"""`kwta_settle` and `leabra_update`: signatures, fake and vmap rules."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridood.ops import checks, reference, usage
from gridood.ops.registry import declare, register
from gridood.profiling import marked

_settle = declare(
    "kwta_settle(Tensor clamped, Tensor free, Tensor up, Tensor down, Tensor hidden_bias, "
    "Tensor visible_bias, Tensor curve, int[] sizes, int[] winners, float top, float rest, "
    "float tonic, float share, int min_cycles, int max_cycles, float tolerance, "
    "bool instant) "
    "-> (Tensor, Tensor, Tensor)"
)
_update = declare(
    "leabra_update(Tensor senders, Tensor hidden, Tensor up, Tensor down, Tensor hidden_bias, "
    "Tensor visible_bias, int[] sizes, float rate, float hebbian_share) "
    "-> (Tensor, Tensor, Tensor, Tensor)"
)
_SETTINGS = ("top", "rest", "tonic", "share", "min_cycles", "max_cycles", "tolerance", "instant")


class Settled(NamedTuple):
    """The result of `kwta_settle`.

    Attributes:
        senders: The senders' activities with the free layers filled in, of shape `(..., S)`.
        hidden: The hidden activities, of shape `(..., H)`.
        cycles: How many cycles each trial took, as int32 of shape `(...)`.
    """

    senders: Tensor
    hidden: Tensor
    cycles: Tensor


@marked("kwta_settle")
def kwta_settle(
    clamped: Tensor,
    free: Tensor,
    up: Tensor,
    down: Tensor,
    hidden_bias: Tensor,
    visible_bias: Tensor,
    curve: Tensor,
    sizes: Sequence[int],
    winners: Sequence[int],
    *,
    top: float = 0.6,
    rest: float = 0.4,
    tonic: float = 0.0,
    share: float = 0.25,
    min_cycles: int = 15,
    max_cycles: int = 60,
    tolerance: float = 0.005,
    instant: bool = False,
) -> Settled:
    """Let a Leabra network settle from rest, under k-winners-take-all inhibition.

    A hidden layer of H units receives input from S units, the senders. The last V senders form L
    visible layers, which in turn receive input from the hidden layer. The results have no gradient.

    Args:
        clamped: The senders' activities, of shape `(..., S)`, in float32 or float64. Those of free
            layers are not read.
        free: Booleans of shape `(..., L)`, true for the visible layers that settle. If none does,
            the hidden layer goes straight to its fixed point.
        up: The weights into the hidden layer, already scaled, of shape `(S, H)`.
        down: The weights from the hidden layer to the visible units, of shape `(V, H)`.
        hidden_bias: The hidden units' biases, of shape `(H,)`.
        visible_bias: The visible units' biases, of shape `(V,)`.
        curve: The activation function, as its values at evenly spaced potentials from 0 to 1.
        sizes: The size of each visible layer. There may be up to 8 layers.
        winners: The number of winners, k, in each visible layer and then in the hidden layer.
        top: The weight, in the hidden layer's inhibition, of the winners' mean threshold
            conductance.
        rest: The weight, in that inhibition, of the other units' mean threshold conductance.
        tonic: A constant added to that inhibition.
        share: Where a visible layer's inhibition lies between the threshold conductance of the best
            loser, at 0, and that of the last winner, at 1.
        min_cycles: The fewest cycles that a trial with a free layer takes.
        max_cycles: The most cycles that a trial takes.
        tolerance: Between those counts, a trial stops once no activity moves by more than this.
        instant: Whether each cycle puts every potential at its fixed point, in place of an Euler
            step. This settles in far fewer cycles.
    """
    usage.note("kwta_settle", clamped)
    tensors = (clamped, free, up, down, hidden_bias, visible_bias, curve)
    limits = (min_cycles, max_cycles, tolerance, instant)
    return Settled(*_settle(*tensors, sizes, winners, top, rest, tonic, share, *limits))


@marked("leabra_update")
def leabra_update(
    senders: Tensor,
    hidden: Tensor,
    up: Tensor,
    down: Tensor,
    hidden_bias: Tensor,
    visible_bias: Tensor,
    sizes: Sequence[int],
    rate: float,
    hebbian_share: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Apply Leabra's learning rule for a batch of B trials.

    Every trial sees the old weights. Its error-driven change is soft-bounded according to its own
    sign, and then the trials' changes are summed.

    Args:
        senders: The senders' activities in the minus and the plus phase, of shape `(2, B, S)`, in
            float32 or float64.
        hidden: The hidden activities in both phases, of shape `(2, B, H)`.
        up: The weights into the hidden layer, of shape `(S, H)`. They lie in [0, 1], before any
            contrast enhancement or scaling.
        down: The weights from the hidden layer to the last V senders, of shape `(V, H)`.
        hidden_bias: The hidden units' biases, of shape `(H,)`.
        visible_bias: The visible units' biases, of shape `(V,)`.
        sizes: The size of each layer of senders. There may be up to 16 layers.
        rate: The learning rate for one trial.
        hebbian_share: The fraction of each change that is Hebbian. The rest is error-driven.

    Returns:
        The new `up`, `down`, `hidden_bias` and `visible_bias`, without gradients.
    """
    usage.note("leabra_update", senders)
    weights = (up, down, hidden_bias, visible_bias)
    return _update(senders, hidden, *weights, sizes, rate, hebbian_share)


def _fake_settle(clamped: Tensor, free: Tensor, up: Tensor, *args: Any) -> tuple[Tensor, ...]:
    checks.kwta_settle(clamped, free, up, *args[:-1])
    batch = clamped.shape[:-1]
    return (
        clamped.new_empty(clamped.shape),
        clamped.new_empty((*batch, up.shape[1])),
        clamped.new_empty(batch, dtype=torch.int32),
    )


def _fake_update(*args: Any) -> tuple[Tensor, ...]:
    checks.leabra_update(*args)
    return tuple(old.new_empty(old.shape) for old in args[2:6])


def _reference_settle(*args: Any) -> tuple[Tensor, ...]:
    settings = dict(zip(_SETTINGS, args[-len(_SETTINGS) :], strict=True))
    return reference.kwta_settle(*args[: -len(_SETTINGS)], **settings)


def _vmap_one_by_one(op: Any, info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
    """The kernels serve one network at a time."""
    pairs = list(zip(args, in_dims, strict=True))
    each = [
        op(*(arg.select(dim, i) if isinstance(dim, int) else arg for arg, dim in pairs))
        for i in range(info.batch_size)
    ]
    return tuple(map(torch.stack, zip(*each, strict=True))), (0,) * len(each[0])


for _op, _reference, _fake in (
    (_settle, _reference_settle, _fake_settle),
    (_update, reference.leabra_update, _fake_update),
):
    _vmap = functools.partial(_vmap_one_by_one, _op)
    register(_op, reference=_reference, fake=_fake, vmap=_vmap, rule=None)
