"""Keeps a code's tables in float64 through casts and checkpoints.

An error in a frequency is multiplied by the position, so a rounded table is another code.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gridood.codes.base import Code

_HALVES = (torch.float16, torch.bfloat16)
# How far rounding may move a wave, in turns. The rates then stay within about 0.001.
_MOST_SLIP = 1e-4
_CURE = (
    "Leave a code's tensors out of the cast. To accept the rounded code, load it with .double()."
)


class Float64Code(Code):
    """A code with float64 tensors. A cast sets the dtype of its output and rounds nothing."""

    output_dtype: torch.dtype | None = None
    # Each table as it was constructed. Lists are out of reach of casts and of the meta device.
    _first_values: dict[str, Any] = {}  # noqa: RUF012  (replaced, never changed)
    # The most that a cast may have changed a learned frequency, as a share, or orientation.
    _learned_error = 0.0
    _is_sharded = False  # Then float32 parameters are the code's own, and not a rounding of it.

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        if dtype not in (None, *_HALVES, torch.float32, torch.float64):
            raise TypeError(f"dtype: expected float16, bfloat16, float32 or float64, got {dtype}")
        if dtype is None and torch.get_default_dtype() != torch.float32:
            dtype = torch.get_default_dtype()
        self.output_dtype = dtype

    def __setattr__(self, name: str, value: Any) -> None:
        # `fully_shard` puts its shards in place through here, and needs one dtype for a model's
        # parameters. It adopts a parameter that is replaced before the first forward pass.
        is_shard = isinstance(value, nn.Parameter) and hasattr(value, "device_mesh")
        if is_shard and value.dtype == torch.float64 and self.output_dtype != torch.float64:
            if name != "phases":
                self._note_sharding(name, value.detach().to_local())
            self._is_sharded = True
            value = nn.Parameter(value.detach().float(), value.requires_grad)
        super().__setattr__(name, value)

    def _note_sharding(self, name: str, exact: Tensor) -> None:
        if not exact.is_meta and not exact.equal(exact.float().to(exact.dtype)):
            cause = f"{name}: sharding rounds these learned values to float32"
            cure = "To keep them, call .double() on the code and shard it apart from the model."
            self._note_rounding(exact.float(), cause, cure)

    def _note_rounding(self, values: Tensor, cause: str, cure: str) -> None:
        """Nothing can restore what was learned, so the points that would show it are refused."""
        error = torch.finfo(values.dtype).eps / 2 * values.abs().max().item()
        self._learned_error = max(self._learned_error, error)
        warnings.warn(
            f"{cause}, so the code now takes only points within {trusted_turns(error):.2g} of its "
            f"shortest wavelengths from the origin. {cure}",
            stacklevel=3,
        )

    def _register_tables(self, **tables: Tensor) -> None:
        self._first_values = {}
        for name, table in tables.items():
            self.register_buffer(name, table.double())
            if not table.is_meta:
                self._first_values[name] = table.tolist()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Return to the code that was constructed. Call this after `to_empty`."""
        self._learned_error = 0.0
        for name, values in self._first_values.items():
            if (tensor := getattr(self, name)) is None:
                continue
            _widen(tensor, _exact_dtype(tensor))
            first = torch.tensor(values, dtype=tensor.dtype, device="cpu").expand(tensor.shape)
            if hasattr(tensor, "device_mesh"):  # sharded by FSDP
                from torch.distributed.tensor import distribute_tensor

                first = distribute_tensor(first.contiguous(), tensor.device_mesh, tensor.placements)
            tensor.copy_(first)

    def _refuse_rounded(self, name: str, table: Tensor, learned: bool = False) -> None:
        """For the forward pass, since a wrapper can cast a tensor without telling its module."""
        if table.dtype != torch.float64 and not (learned and table.dtype == torch.float32):
            expected = "float32 or float64" if learned else "float64"
            raise TypeError(
                f"{name}: expected {expected}, got {table.dtype}, which has "
                "rounded the code. Cast the module with .to(), not its tensors, and under FSDP's "
                "mixed precision wrap it apart, with the default policy. load_state_dict() or "
                "reset_parameters() repairs it."
            )

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        pairs = {
            name: (own, saved)
            for name in self._first_values
            if isinstance(saved := state.get(prefix + name), Tensor)
            and (own := getattr(self, name)) is not None
            and own.shape == saved.shape
        }
        was_cast = not any(saved.dtype == torch.float64 for _, saved in pairs.values())
        for name, (own, saved) in pairs.items():
            if isinstance(own, nn.Parameter):
                state[prefix + name] = _learned_values(prefix + name, saved)
            else:
                state[prefix + name] = self._fixed_values(prefix, name, own, saved)
        learned = [name for name, (own, _) in pairs.items() if _moves_waves(name, own)]
        if learned:
            self._learned_error = 0.0
        for name in learned:
            own, saved = pairs[name]
            values = saved.to_local() if hasattr(saved, "to_local") else saved
            if was_cast and not values.is_meta and values.any():
                cause = f"{prefix}{name}: the checkpoint was cast to {saved.dtype}"
                self._note_rounding(values, cause, _CURE)
            elif self._is_sharded and own.dtype == torch.float32:
                self._note_sharding(name, values)
        for name, (own, _) in pairs.items():
            _widen(own, state[prefix + name].dtype)
        super()._load_from_state_dict(state, prefix, *args)

    def _fixed_values(self, prefix: str, name: str, own: Tensor, saved: Tensor) -> Tensor:
        """The exact table that `saved` is, or that it was rounded from."""
        dtype = _exact_dtype(own)
        if saved.is_meta:
            return saved.to(dtype)
        first = torch.tensor(self._first_values[name], dtype=dtype, device=saved.device)
        known = [first.expand_as(saved).contiguous()]
        if own.dtype == dtype and not own.is_meta:
            known.insert(0, own.to(saved.device, copy=True))
        if saved.dtype == dtype and any(torch.equal(saved, exact) for exact in known):
            return saved
        for exact in known:
            if _is_rounded_from(saved, exact):
                return exact
        # An error in a phase does not grow with the position.
        harmless = name == "phases" and saved.dtype == torch.float32
        if saved.dtype == dtype or harmless or not dtype.is_floating_point:
            return saved.to(dtype)
        raise TypeError(
            f"{prefix}{name}: expected float64, got {saved.dtype}, which has rounded the code, and "
            "this module holds other values. Build it with the saved code's arguments, or save "
            "this tensor in float64. To accept the rounded code, load it with .double()."
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # Every cast or move, a parent's too, arrives here. A cast sends two dtypes to one.
        probe = next(self.buffers())
        single, double = (
            fn(probe.new_empty(0, dtype=dtype)).dtype for dtype in (torch.float32, torch.float64)
        )
        if single == double:
            self.output_dtype = single
        # A table that is already rounded stays narrow, so that the forward pass sees it.
        shards = {id(shard) for shard in self.parameters() if self._is_sharded}

        def without_rounding(tensor: Tensor) -> Tensor:
            applied = fn(tensor)
            widened = (tensor.dtype, applied.dtype) == (torch.float32, torch.float64)
            if applied.dtype == tensor.dtype or (widened and id(tensor) in shards):
                return applied
            return tensor.to(applied.device)

        return super()._apply(without_rounding, recurse)


def _exact_dtype(own: Tensor) -> torch.dtype:
    return torch.float64 if own.is_floating_point() else own.dtype


def _widen(own: Tensor, dtype: torch.dtype) -> None:
    """In place, since an optimizer may hold the tensor."""
    if own.dtype.itemsize < dtype.itemsize and not hasattr(own, "device_mesh"):
        own.grad = None
        own.data = own.data.to(dtype)


def _is_rounded_from(saved: Tensor, exact: Tensor) -> bool:
    """Also if it has been widened again since."""
    casts = (exact.to(dtype).double() for dtype in (torch.float32, *_HALVES))
    return any(torch.equal(saved.double(), cast) for cast in casts)


def _moves_waves(name: str, own: Tensor) -> bool:
    """An error in a learned phase does not grow with the position."""
    return isinstance(own, nn.Parameter) and name != "phases"


def _learned_values(key: str, saved: Tensor) -> Tensor:
    """In float64, unless sharded. Half precision moves the waves within a period or two."""
    if saved.dtype in _HALVES and not key.endswith("phases") and not saved.is_meta and saved.any():
        raise TypeError(
            f"{key}: the checkpoint was cast to {saved.dtype}, which has rounded these learned "
            f"values and changes the rates. {_CURE}"
        )
    is_sharded = hasattr(saved, "device_mesh")
    return saved.to(
        torch.promote_types(saved.dtype, torch.float32) if is_sharded else torch.float64
    )


def trusted_turns(error: float) -> float:
    """For how many wavelengths a wave stays right, if its frequency has this relative error."""
    return _MOST_SLIP / error if error else math.inf
