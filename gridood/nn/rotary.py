"""Rotary position embedding whose angles are exact far from the origin."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, overload

import torch
from torch import Tensor, nn

from gridood.codes import arguments
from gridood.ops.checks import whole_number
from gridood.ops.grid import grid_code_in_reach


class Rotations(NamedTuple):
    """The angles of some positions, as `GridRotary.rotations` returns them.

    Pass them to a `GridRotary` in place of the positions, so that layers share the work.
    """

    # Cosines and sines: (..., head_size / 2, 2) if interleaved, and otherwise (..., 2, head_size).
    table: Tensor


class GridRotary(nn.Module):
    """Rotary position embedding (RoPE) that stays accurate far from the origin.

    It rotates pairs of features of the queries and keys, so that an attention score depends only on
    the offset between two tokens. Pair i follows axis i mod D of the position, and each axis has
    the same range of periods. The module has no parameters or buffers, so neither a cast nor a
    checkpoint can round its frequencies.

    Args:
        head_size: The number of features in one head. It must be even, and at least twice
            `dimensions`.
        dimensions: The number of coordinates in a position, D.
        base: If an axis has n pairs, pair j rotates by `base ** (-j / n)` radians per unit length.
            The default is the Dth root of 10,000.
        min_period: The shortest period. Give it with `max_period`, in place of `base`.
        max_period: The longest period. The periods between the two are in equal ratios.
        interleaved: If true, a pair is features 2i and 2i + 1. If false, it is features i and i +
            head_size / 2, as in Hugging Face's Llama.
    """

    def __init__(
        self,
        head_size: int,
        dimensions: int = 1,
        *,
        base: float | None = None,
        min_period: float | None = None,
        max_period: float | None = None,
        interleaved: bool = True,
    ) -> None:
        super().__init__()
        self.head_size = whole_number("head_size", head_size, least=1)
        self.dimensions = whole_number("dimensions", dimensions, least=1)
        self.interleaved = interleaved
        if self.head_size % 2 or self.head_size < 2 * self.dimensions:
            raise ValueError(
                f"head_size: expected an even number of at least {2 * self.dimensions}, which "
                f"gives each axis a pair of features, got {head_size}"
            )
        pairs, axes = self.head_size // 2, range(self.dimensions)
        speeds = _speeds(pairs, self.dimensions, base, min_period, max_period)
        waves = [[[speed * (i % len(axes) == d) for d in axes]] for i, speed in enumerate(speeds)]
        # A pair is a band of one wave and two cells, the cosine and the sine.
        self._waves = torch.tensor(waves, dtype=torch.float64, device="cpu")
        self._phases = self._waves.new_tensor([[[0.0], [-math.pi / 2]]] * pairs)
        self._move(torch.get_default_device())

    @property
    def wavevectors(self) -> Tensor:
        """Each pair's radians per unit length along each axis, of shape `(head_size / 2, D)`."""
        return self._waves[:, 0].clone()

    def rotations(self, positions: Tensor, dtype: torch.dtype = torch.float32) -> Rotations:
        """Compute the angles of some positions once, to share among layers.

        Args:
            positions: The tokens' positions, as for `forward`.
            dtype: Pass `torch.float64` if the features are float64. All other features are rotated
                in float32.
        """
        if not isinstance(positions, Tensor) or positions.dtype == torch.bool:
            kind = getattr(positions, "dtype", type(positions).__name__)
            raise TypeError(f"positions: expected a tensor of integers or floats, got {kind}")
        if self.dimensions == 1:
            positions = positions[..., None]  # Only x can tell whether this axis was there.
        if positions.dim() < 2 or positions.shape[-1] != self.dimensions:
            raise ValueError(
                f"positions: expected shape (..., T, {self.dimensions}), "
                f"got {tuple(positions.shape[: -1 if self.dimensions == 1 else None])}"
            )
        waves, phases = self._waves, self._phases
        if waves.device != positions.device:
            waves, phases = waves.to(positions.device), phases.to(positions.device)
        dtype = dtype if dtype == torch.float64 else torch.float32
        table = grid_code_in_reach(
            "positions", positions, waves, phases, rectify=False, dtype=dtype
        )
        if not self.interleaved:
            cos, sin = table.unbind(-1)
            table = torch.stack((cos, cos, -sin, sin), -2).view(*cos.shape[:-1], 2, self.head_size)
        return Rotations(table)

    @overload
    def forward(self, x: Tensor, positions: Tensor | Rotations) -> Tensor: ...
    @overload
    def forward(self, x: Sequence[Tensor], positions: Tensor | Rotations) -> tuple[Tensor, ...]: ...
    def forward(
        self, x: Tensor | Sequence[Tensor], positions: Tensor | Rotations
    ) -> Tensor | tuple[Tensor, ...]:
        """Rotate queries or keys according to their positions.

        Args:
            x: A tensor of shape `(..., T, head_size)` for T tokens, or several such as `(q, k)`.
            positions: Integers or floats of shape `(..., T, D)`, or the result of `rotations`. In
                one dimension, `(..., T)` will do. The leading axes line up with the first axes of
                x, so `(B, T, D)` serves every head of `(B, H, T, head_size)`.

        Returns:
            The rotated tensor, or a tuple of them, with the same shapes and dtypes.
        """
        several = (x,) if isinstance(x, Tensor) else tuple(x)
        for one in several:
            if not isinstance(one, Tensor) or not one.is_floating_point():
                kind = getattr(one, "dtype", type(one).__name__)
                raise TypeError(f"x: expected a tensor of floats, got {kind}")
            if one.dim() < 2 or one.shape[-1] != self.head_size:
                raise ValueError(
                    f"x: expected shape (..., T, {self.head_size}), got {tuple(one.shape)}"
                )
        if not isinstance(positions, Rotations):
            double = any(one.dtype == torch.float64 for one in several)
            positions = self.rotations(positions, torch.float64 if double else torch.float32)
        turned = [self._turn(one, self._lined_up(positions.table, one)) for one in several]
        return turned[0] if isinstance(x, Tensor) else tuple(turned)

    def _lined_up(self, table: Tensor, x: Tensor) -> Tensor:
        """The table, with its positions' axes placed to broadcast against those of x."""
        *given, rows, columns = table.shape
        *leading, length, size = x.shape
        if (rows, columns) != ((size // 2, 2) if self.interleaved else (2, size)):
            raise ValueError("positions: these rotations are for another head size or layout")
        *batch, count = given
        if self.dimensions == 1 and batch and count == 1 and batch[-1] == length:
            table, count = table.squeeze(-3), batch.pop()
        sizes = zip(batch, leading, strict=False)
        if count != length or len(batch) > len(leading) or any(a != b and a != 1 for a, b in sizes):
            shape = (*given, self.dimensions) if self.dimensions > 1 else tuple(given)
            raise ValueError(
                f"positions: shape {shape} does not fit x of shape {tuple(x.shape)}. Expected "
                f"(..., {length}, {self.dimensions}), whose leading axes match the first axes of "
                "x or have size 1. The tokens of x must be on its last axis but one"
            )
        for _ in range(len(leading) - len(batch) if batch else 0):
            table = table.unsqueeze(-4)
        return table if table.device == x.device else table.to(x.device)

    def _turn(self, x: Tensor, table: Tensor) -> Tensor:
        if x.dtype == torch.float64 and table.dtype != x.dtype:
            raise TypeError("positions: float64 features need rotations(positions, torch.float64)")
        turn = _turn_pairs if self.interleaved else _turn_halves
        return turn(x, table) if x.dtype == table.dtype else turn(x.to(table), table).to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.head_size}, dimensions={self.dimensions}, interleaved={self.interleaved}"

    def _move(self, device: torch.device) -> None:
        if device.type != "meta":  # No checkpoint would bring the values back.
            self._waves, self._phases = self._waves.to(device), self._phases.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GridRotary":
        # Every cast or move arrives here. Following a move spares a copy in each call.
        self._move(fn(self._waves.new_empty(0)).device)
        return super()._apply(fn, recurse)


def _traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def _turn_pairs(x: Tensor, table: Tensor) -> Tensor:
    if _traced():  # Neither Inductor nor ONNX has complex numbers.
        (a, b), (cos, sin) = x.unflatten(-1, (-1, 2)).unbind(-1), table.unbind(-1)
        return torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2)
    *steps, last = x.stride()
    if last != 1 or math.gcd(x.storage_offset(), *steps) % 2:  # A complex view needs aligned pairs.
        x = x.clone(memory_format=torch.contiguous_format)
    pairs = torch.view_as_complex(torch.unflatten(x, -1, (-1, 2)))
    return torch.view_as_real(pairs * torch.view_as_complex(table)).flatten(-2)


def _turn_halves(x: Tensor, table: Tensor) -> Tensor:
    cos, signed_sin = table.unbind(-2)
    return torch.addcmul(x.roll(x.shape[-1] // 2, -1) * signed_sin, x, cos)


def _speeds(
    pairs: int, dimensions: int, base: float | None, shortest: float | None, longest: float | None
) -> list[float]:
    """Radians per unit for each pair. The first axes have one more pair if some are left over."""
    places = [
        (i // dimensions, len(range(i % dimensions, pairs, dimensions))) for i in range(pairs)
    ]
    if shortest is None and longest is None:
        base = 10_000 ** (1 / dimensions) if base is None else float(base)
        if not 1 <= base < math.inf:
            raise ValueError(f"base: expected a finite number of at least 1, got {base}")
        return [base ** (-step / count) for step, count in places]
    if base is not None or shortest is None or longest is None:
        raise ValueError("expected either base, or both min_period and max_period")
    shortest = arguments.length("min_period", shortest)
    longest = arguments.length("max_period", longest)
    if shortest > longest:
        raise ValueError(f"expected min_period <= max_period, got {shortest} and {longest}")
    if shortest < longest and pairs < 2 * dimensions:
        raise ValueError(f"head_size: a range of periods needs at least {4 * dimensions} features")
    ratio = shortest / longest
    return [math.tau / shortest * ratio ** (step / max(count - 1, 1)) for step, count in places]
