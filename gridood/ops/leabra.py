"""`kwta_settle` and `leabra_update`: signatures, fake and vmap rules."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridood._runtime.profiling import marked
from gridood.ops import checks, reference, usage
from gridood.ops.registry import declare, register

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
    senders: Tensor  # (..., S): as clamped, with the free layers filled in
    hidden: Tensor  # (..., H)
    cycles: Tensor  # (...) int32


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
    """Settle Leabra's point neurons from rest under k-winners-take-all inhibition.

    A hidden layer of H units hears S senders. The last V senders form L visible layers, which hear
    the hidden layer in turn. The results carry no gradient.

    Args:
        clamped: (..., S) activities, float32 or float64. Those of free layers are not read.
        free: (..., L) bool: the visible layers that settle. With none, the hidden layer goes
            straight to its fixed point.
        up: (S, H) weights into the hidden layer, already scaled.
        down: (V, H) weights out of it.
        hidden_bias: (H,)
        visible_bias: (V,)
        curve: (T,) the activity at potentials evenly spaced from 0 to 1.
        sizes: Of the L visible layers, at most 8.
        winners: k of each visible layer, and then of the hidden layer.
        top, rest, tonic: The hidden inhibition is `top` times the winners' mean threshold
            conductance, plus `rest` times the other units', plus `tonic`.
        share: A visible layer's inhibition lies this far from the best loser's threshold
            conductance to the last winner's.
        min_cycles, max_cycles, tolerance: Between these counts, a trial stops once no activity
            moves by more than the tolerance.
        instant: Put each potential at its fixed point in every cycle, and take no Euler step.
            This settles in far fewer cycles.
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
    """New `up`, `down` and biases, after Leabra's changes for B trials. They carry no gradient.

    Each trial's error-driven change is soft-bounded by its own sign before the changes are summed.

    Args:
        senders: (2, B, S) activities in the minus and the plus phase, float32 or float64.
        hidden: (2, B, H)
        up: (S, H) weights in [0, 1], before any contrast or scaling.
        down: (V, H), from the hidden layer to the last V senders.
        hidden_bias: (H,)
        visible_bias: (V,)
        sizes: Of all the layers of senders, at most 16.
        rate: For one trial.
        hebbian_share: The Hebbian part of each change. The rest is error-driven.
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
