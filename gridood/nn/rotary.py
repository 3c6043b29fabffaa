"""Rotary position embedding whose angles are exact far from the origin."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor, nn

from gridood.codes import arguments
from gridood.ops.checks import whole_number
from gridood.ops.grid import grid_code_in_reach
from gridood.ops.rotary import rotary, rotary_each


class Rotations(NamedTuple):
    """The angles of some positions, as `GridRotary.rotations` returns them.

    Pass them to a `GridRotary` in place of the positions, so that layers share the work.
    """

    # Cosines and sines, times the attention factor: (..., rotary_size / 2, 2).
    table: Tensor


class GridRotary(nn.Module):
    """Rotary position embedding (RoPE) that stays accurate far from the origin.

    It rotates pairs of features of the queries and keys, so that an attention score depends only on
    the offset between two tokens. Pair i follows axis i mod D of the position, and each axis has
    the same range of periods. No cast of the module rounds its frequencies, and its `state_dict` is
    empty unless they are learned.

    Args:
        head_size: The number of features in one head.
        dimensions: The number of coordinates in a position, D.
        base: If an axis has n pairs, pair j rotates by `base ** (-j / n)` radians per unit length.
            The default is the Dth root of 10,000.
        min_period: The shortest period. Give it with `max_period`, in place of `base`.
        max_period: The longest period. The periods between the two are in equal ratios.
        frequencies: Each pair's radians per unit length, in place of `base` or the periods. The
            shape is `(rotary_size / 2,)`, or `(rotary_size / 2, D)` for waves in any direction.
            An `nn.Parameter` is learned.
        rotary_size: How many of a head's first features are rotated. The default is all of them.
            It must be even, and at least twice `dimensions`.
        attention_factor: What the rotated features are multiplied by, as in YaRN.
        interleaved: If true, a pair is features 2i and 2i + 1. If false, it is features i and i +
            rotary_size / 2, as in Hugging Face's Llama.
        token_axis: The axis of the features that holds the tokens, such as 1 for `(B, T, H,
            head_size)`. By default it is the last but one, and the first call is refused if it
            could as well mean the axis before that.
    """

    def __init__(
        self,
        head_size: int,
        dimensions: int = 1,
        *,
        base: float | None = None,
        min_period: float | None = None,
        max_period: float | None = None,
        frequencies: Tensor | Sequence[float] | Sequence[Sequence[float]] | None = None,
        rotary_size: int | None = None,
        attention_factor: float = 1.0,
        interleaved: bool = True,
        token_axis: int | None = None,
    ) -> None:
        super().__init__()
        self.head_size = whole_number("head_size", head_size, least=1)
        self.dimensions = whole_number("dimensions", dimensions, least=1)
        self.rotary_size = _rotary_size(rotary_size, self.head_size, self.dimensions)
        if getattr(attention_factor, "requires_grad", False):
            raise ValueError("attention_factor: expected a fixed number, since it is not learned")
        self.attention_factor = arguments.length("attention_factor", attention_factor)
        self.interleaved = interleaved
        self.token_axis = None if token_axis is None else whole_number("token_axis", token_axis)
        if self.token_axis == -1:
            raise ValueError("token_axis: expected an axis before the features' own, got -1")
        self._knows_axis = False

        pairs = self.rotary_size // 2
        if frequencies is None:
            frequencies = _speeds(pairs, self.dimensions, base, min_period, max_period)
        elif (base, min_period, max_period) != (None, None, None):
            raise ValueError("frequencies: expected no base, min_period or max_period beside them")
        speeds = _checked_frequencies(frequencies, pairs, self.dimensions)
        self.learned_frequencies = speeds if isinstance(speeds, nn.Parameter) else None

        # A pair is a band of one wave and two cells, the cosine and the sine. If the frequencies
        # are learned, these waves hold only the axes that each may follow.
        axes = torch.eye(self.dimensions, dtype=torch.float64, device="cpu")
        waves = axes.repeat(pairs, 1)[:pairs] if speeds.dim() == 1 else axes.new_ones(speeds.shape)
        if self.learned_frequencies is None:
            waves = waves * speeds.reshape(pairs, -1)
        self._waves = waves[:, None]
        self._phases = waves.new_tensor([[[0.0], [-math.pi / 2]]] * pairs)
        self._move(torch.get_default_device())

    @property
    def wavevectors(self) -> Tensor:
        """Each pair's radians per unit length along each axis, of shape `(rotary_size / 2, D)`."""
        return self._current_waves()[:, 0].clone()

    def _current_waves(self) -> Tensor:
        learned = self.learned_frequencies
        if learned is None:
            return self._waves
        return self._waves.to(learned.device) * learned.reshape(len(learned), 1, -1)

    def rotations(self, positions: Tensor, dtype: torch.dtype = torch.float32) -> Rotations:
        """Compute the angles of some positions once, to share among layers.

        Args:
            positions: The tokens' positions, as for `forward`.
            dtype: Pass `torch.float64` if the features are float64. All other features are rotated
                in float32.
        """
        if not isinstance(positions, Tensor) or positions.dtype == torch.bool:
            kind = positions.dtype if isinstance(positions, Tensor) else type(positions).__name__
            raise TypeError(f"positions: expected a tensor of integers or floats, got {kind}")
        if self.dimensions == 1:
            positions = positions[..., None]  # Only x can tell whether this axis was there.
        if positions.dim() < 2 or positions.shape[-1] != self.dimensions:
            raise ValueError(
                f"positions: expected shape (..., T, {self.dimensions}), "
                f"got {tuple(positions.shape[: -1 if self.dimensions == 1 else None])}"
            )
        waves, phases, device = self._current_waves(), self._phases, positions.device
        if waves.device != device or phases.device != device:
            waves, phases = waves.to(device), phases.to(device)
        dtype = dtype if dtype == torch.float64 else torch.float32
        table = grid_code_in_reach(
            "positions", positions, waves, phases, rectify=False, dtype=dtype
        )
        return Rotations(table if self.attention_factor == 1 else table * self.attention_factor)

    @overload
    def forward(self, x: Tensor, positions: Tensor | Rotations) -> Tensor: ...
    @overload
    def forward(self, x: Sequence[Tensor], positions: Tensor | Rotations) -> tuple[Tensor, ...]: ...
    def forward(
        self, x: Tensor | Sequence[Tensor], positions: Tensor | Rotations
    ) -> Tensor | tuple[Tensor, ...]:
        """Rotate queries or keys according to their positions.

        Args:
            x: A tensor of shape `(..., head_size)` with T tokens on its `token_axis`, or several
                such as `(q, k)`.
            positions: Integers or floats of shape `(..., T, D)`, or the result of `rotations`. In
                one dimension, `(..., T)` will do. The leading axes line up with the first of the
                other axes of x, so `(B, T, D)` serves every head of `(B, H, T, head_size)`.

        Returns:
            The rotated tensor, or a tuple of them, with the same shapes and dtypes.
        """
        several = (x,) if isinstance(x, Tensor) else tuple(x)
        for one in several:
            if not isinstance(one, Tensor) or not one.is_floating_point():
                kind = one.dtype if isinstance(one, Tensor) else type(one).__name__
                raise TypeError(f"x: expected a tensor of floats, got {kind}")
        if not isinstance(positions, Rotations):
            double = any(one.dtype == torch.float64 for one in several)
            positions = self.rotations(positions, torch.float64 if double else torch.float32)
        table, traced = positions.table, _traced()
        sizes = self.dimensions, self.head_size, self.rotary_size, self.token_axis
        forms = []
        for one in several:
            has_plain_sizes = not traced and type(one) is type(table) is Tensor
            place = _remembered_placement if has_plain_sizes else _placement
            forms.append((place(table.shape, one.shape, *sizes), one.dtype, one.device))
        # A graph must not depend on `_knows_axis`, which may change.
        if self.token_axis is None and (traced or not self._knows_axis):
            self._settle_axis(several, [_lined_up(table, *form) for form in forms])
        if len(forms) == 1 or (len(forms) == 2 and forms[0] == forms[1]):
            turned = rotary_each(several, _lined_up(table, *forms[0]), self.interleaved)
        else:
            turned = [
                rotary(one, _lined_up(table, *form), self.interleaved)
                for one, form in zip(several, forms, strict=True)
            ]
        return turned[0] if isinstance(x, Tensor) else tuple(turned)

    def _settle_axis(self, several: Sequence[Tensor], tables: Sequence[Tensor]) -> None:
        """Refuse to guess. One call that shows the layout vouches for those that follow it."""
        if not several:
            return
        if all(map(_has_two_readings, several, tables)) and not self._knows_axis:
            raise ValueError(
                f"token_axis: x of shape {tuple(several[0].shape)} has as many heads as tokens. "
                "Pass GridRotary token_axis=-2 if it is (B, H, T, head_size), or token_axis=-3 "
                "if it is (B, T, H, head_size)"
            )
        if not _traced():  # A checkpointed graph may not change a module.
            self._knows_axis = True

    def extra_repr(self) -> str:
        shown = f"{self.head_size}, dimensions={self.dimensions}, interleaved={self.interleaved}"
        defaults = {"rotary_size": self.head_size, "attention_factor": 1, "token_axis": None}
        for name, default in defaults.items():
            if getattr(self, name) != default:
                shown += f", {name}={getattr(self, name)}"
        return shown

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "rotary_size" not in state:  # A model that was saved whole by 0.2.0.
            state = state | {"rotary_size": state["head_size"], "attention_factor": 1.0}
            state |= {"token_axis": -2, "_knows_axis": True, "learned_frequencies": None}
        super().__setstate__(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        key = f"{prefix}learned_frequencies"
        saved = state_dict.get(key)
        if isinstance(saved, Tensor) and saved.dtype in (torch.float16, torch.bfloat16):
            raise TypeError(
                f"{key}: the checkpoint was cast to {saved.dtype}, which has rounded the "
                "frequencies and changes the angles. Cast the model and not its state_dict, or "
                "widen this entry with .float() to load it as it is"
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _move(self, device: torch.device) -> None:
        if device.type != "meta":  # No checkpoint would bring the values back.
            self._waves, self._phases = self._waves.to(device), self._phases.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GridRotary":
        def without_rounding(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            is_narrower = changed.dtype.itemsize < tensor.dtype.itemsize
            return tensor.to(changed.device) if is_narrower else changed

        # Every cast or move arrives here. Following a move spares a copy in each call.
        self._move(fn(self._waves.new_empty(0)).device)
        return super()._apply(without_rounding, recurse)


def _traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]


class _Placement(NamedTuple):
    """How a table comes to broadcast against some features."""

    new_axes: tuple[slice | int | None, ...] = ()  # An index, which leaves the tokens last.
    token_axis: int | None = None  # Where they then move.


def _placement(
    table: torch.Size,
    x: torch.Size,
    dimensions: int,
    head_size: int,
    rotary_size: int,
    token_axis: int | None,
) -> _Placement:
    if len(x) < 2 or x[-1] != head_size:
        raise ValueError(f"x: expected shape (..., T, {head_size}), got {tuple(x)}")
    if token_axis is not None and not -len(x) <= token_axis < len(x) - 1:
        raise ValueError(
            f"token_axis: expected an axis before the last of x, whose shape is {tuple(x)}, "
            f"got {token_axis}"
        )
    *given, pairs, _ = table
    if 2 * pairs != rotary_size:
        raise ValueError(
            f"positions: these rotations are for another head size or layout, with {2 * pairs} "
            f"rotated features and not {rotary_size}"
        )
    axis = (-2 if token_axis is None else token_axis) % len(x)
    *others, _ = x
    length = others.pop(axis)
    *batch, count = given
    has_coordinate_axis = dimensions == 1 and len(batch) > 0 and count == 1 and batch[-1] == length
    if has_coordinate_axis:
        count = batch.pop()
    sizes = zip(batch, others, strict=False)
    if count != length or len(batch) > len(others) or any(a != b and a != 1 for a, b in sizes):
        shape = (*given, dimensions) if dimensions > 1 else tuple(given)
        raise ValueError(
            f"positions: shape {shape} does not fit x of shape {tuple(x)}. Expected "
            f"(..., {length}, {dimensions}), whose leading axes match the first of x's other axes "
            f"or have size 1. If the tokens are not on axis {axis}, pass token_axis"
        )
    moves = axis < len(others)
    # An exporter's size of 1 is not an int, and may stand for any other.
    is_shared = all(type(size) is int and size == 1 for size in given[:-1])
    if is_shared and not moves and len(given) < len(x):
        return _Placement()
    index: tuple[slice | int | None, ...] = (slice(None),) * len(batch)
    index += (None,) * (len(others) - len(batch))
    if has_coordinate_axis:
        index += (slice(None), 0)
    return _Placement(index, axis if moves else None)


# Every layer asks the same, and for one token the answer would cost more than the rotation.
_remembered_placement = functools.lru_cache(maxsize=256)(_placement)


def _lined_up(table: Tensor, place: _Placement, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The table as the op takes it, for features of this dtype on this device."""
    if place.new_axes:
        table = table[place.new_axes]
    if place.token_axis is not None:
        table = torch.movedim(table, -3, place.token_axis)
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    if table.dtype == wide and table.device == device:
        return table
    if wide == torch.float64 and table.dtype != wide:
        raise TypeError("positions: float64 features need rotations(positions, torch.float64)")
    return table.to(device, wide)


def _has_two_readings(x: Tensor, table: Tensor) -> bool:
    """Whether x could as well be (B, T, H, head_size), for all that its sizes and strides show."""
    if x.dim() < 4:
        return False
    signs = [
        x.shape[-3] == x.shape[-2],
        x.shape[-2] > 1,
        x.stride(-3) > x.stride(-2),  # Transposing a projection leaves the heads inside the tokens.
    ]
    if table.dim() > x.dim():
        signs.append(table.shape[-4] == 1)  # Otherwise each head has its own positions.
    if torch.compiler.is_compiling():
        # It is slow to import. Reading a dynamic size would tie the graph to the answer.
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        return all(statically_known_true(sign) for sign in signs)
    return all(signs)


def _rotary_size(given: int | None, head_size: int, dimensions: int) -> int:
    name = "head_size" if given is None else "rotary_size"
    size = head_size if given is None else whole_number(name, given)
    if size % 2 or size < 2 * dimensions:
        raise ValueError(
            f"{name}: expected an even number of at least {2 * dimensions}, which gives each axis "
            f"a pair of features, got {size}"
        )
    if size > head_size:
        raise ValueError(f"rotary_size: expected at most head_size = {head_size}, got {size}")
    return size


def _checked_frequencies(given: Any, pairs: int, dimensions: int) -> Tensor:
    """A parameter as it is, and anything else in float64 on the CPU."""
    if not isinstance(given, Tensor):
        try:
            numbers = given.tolist() if hasattr(given, "tolist") else given
            given = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"frequencies: expected numbers, got {given!r}") from None
    speeds: Tensor = given
    if not isinstance(speeds, nn.Parameter) and (speeds.requires_grad or speeds.is_meta):
        kind = "one on the meta device" if speeds.is_meta else "one that requires a gradient"
        raise ValueError(f"frequencies: expected a tensor of values or an nn.Parameter, got {kind}")
    if speeds.dtype not in (torch.float32, torch.float64, torch.int32, torch.int64):
        raise TypeError(f"frequencies: expected float32, float64 or integers, got {speeds.dtype}")
    if speeds.shape not in ((pairs,), (pairs, dimensions)):
        raise ValueError(
            f"frequencies: expected shape ({pairs},) or ({pairs}, {dimensions}), one for each pair "
            f"of features, got {tuple(speeds.shape)}. To rotate part of a head, pass rotary_size"
        )
    if not speeds.is_meta and not speeds.isfinite().all():
        raise ValueError(f"frequencies: expected finite numbers, got {speeds.tolist()}")
    return speeds if isinstance(speeds, nn.Parameter) else speeds.to("cpu", torch.float64)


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
        raise ValueError(f"a range of periods needs at least {4 * dimensions} rotated features")
    ratio = shortest / longest
    return [math.tau / shortest * ratio ** (step / max(count - 1, 1)) for step, count in places]
