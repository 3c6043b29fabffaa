"""Counter-based random numbers: a draw depends on its key and index alone, on any device."""

import hashlib
import math

import torch
from torch import Tensor

# SplitMix64's constants as signed integers. Products of int64 tensors wrap, as it needs.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64
_LOW_63_BITS = 2**63 - 1


def stream_key(*labels: int | str | None) -> int:
    """A 63-bit key for the stream that the labels name, such as (seed, "train")."""
    digest = hashlib.blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def _xor_shift(bits: Tensor, shift: int) -> Tensor:
    # The mask turns torch's arithmetic shift into a logical one.
    return (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1).bitwise_xor_(bits)


def scramble(bits: Tensor) -> Tensor:
    """SplitMix64's output function: a bijection of int64 in which every bit affects all."""
    bits = _xor_shift(bits, 30).mul_(_FIRST_MULTIPLIER)
    bits = _xor_shift(bits, 27).mul_(_SECOND_MULTIPLIER)
    return _xor_shift(bits, 31)


def random_words(key: int, indices: Tensor, count: int) -> Tensor:
    """`count` uniform integers in [0, 2^63) for each index: (N,) -> (N, count)."""
    starts = scramble(indices * _INCREMENT + key)
    strides = torch.arange(1, count + 1, device=indices.device) * _INCREMENT
    return scramble(starts[:, None] + strides) & _LOW_63_BITS


def hash_rows(key: int, rows: Tensor) -> Tensor:
    """A uniform integer in [0, 2^63) that depends on the whole row: (N, W) -> (N,)."""
    state = torch.full_like(rows[:, 0], key)
    for column in rows.unbind(1):
        state = scramble(state + column * _INCREMENT)
    return state & _LOW_63_BITS


def indices_of_steps(
    seed: int, steps: range, batch_size: int, problems: int, device: torch.device
) -> Tensor:
    """The problems (S, batch_size) of some steps. Each epoch visits all of them in a new order.

    An epoch's last batch is filled up from its first. `problems` must be below 2^31.
    """
    per_epoch = math.ceil(problems / batch_size)
    shuffles = {e: _shuffle(seed, e, problems) for e in {step // per_epoch for step in steps}}
    terms = [(step % per_epoch * batch_size, *shuffles[step // per_epoch]) for step in steps]
    # A blocking copy would wait for every step that a GPU still has queued.
    first, stride, start = torch.tensor(terms).to(device, non_blocking=True).split(1, dim=1)
    places = first + torch.arange(batch_size, device=device)
    return (places * stride + start) % problems


def _shuffle(seed: int, epoch: int, problems: int) -> tuple[int, int]:
    """The stride and start of an affine permutation, which is enough as problems are hashed."""
    stride = stream_key(seed, "stride", epoch) % problems
    while math.gcd(stride, problems) != 1:
        stride += 1
    return stride, stream_key(seed, "start", epoch) % problems
