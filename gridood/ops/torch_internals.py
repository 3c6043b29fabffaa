"""The private names of torch that the ops use, each beside a public way to the same result.

The private ones cost less per call, and let a native kernel run under `torch.func.grad`. If any one
is gone, the public ways are taken for all.
"""

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

PRIVATE_NAMES = (
    "torch._C._AutoDispatchBelowAutograd",
    "torch._C._ExcludeDispatchKeyGuard",
    "torch._C._after_autograd_keyset",
    "torch._C._any_requires_grad",
    "torch._C._are_functorch_transforms_active",
    "torch._check",
    "torch._functorch.utils.enable_single_level_autograd_function",
    "torch._unpack_dual",
    "torch.autograd.forward_ad._set_fwd_grad_enabled",
    "torch.autograd.function._SingleLevelFunction",
    "torch.cuda._lazy_call",
)
try:
    _private = {name.rpartition(".")[2]: pkgutil.resolve_name(name) for name in PRIVATE_NAMES}
except (AttributeError, ImportError):
    _private = {}
AVAILABLE = bool(_private)

_Key = torch.DispatchKey


class _Probe(torch.autograd.Function):
    """`torch.func` refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _probe_for_transform() -> bool:
    try:
        _Probe.apply()
    except RuntimeError:
        return True
    return False


def _any_requires_grad(*args: Any) -> bool:
    return any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)


def _remove_autograd_keys(keyset: Any) -> Any:
    # Every backend that has an autograd key of its own shares AutogradCPU's bit.
    keys = (_Key.AutogradCPU, _Key.AutogradOther, _Key.AutogradNestedTensor)
    return functools.reduce(torch.DispatchKeySet.remove, keys, keyset)


def _remove_backend_select_too(keyset: Any) -> Any:
    return _remove_autograd_keys(keyset).remove(_Key.BackendSelect)


@contextlib.contextmanager
def _autocast_disabled() -> Iterator[None]:
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


def _check(holds: bool, message: Callable[[], str]) -> None:
    if not holds:
        raise RuntimeError(message())


Function: Any = _private.get("_SingleLevelFunction", torch.autograd.Function)
inside_transform = _private.get("_are_functorch_transforms_active", _probe_for_transform)
any_requires_grad = _private.get("_any_requires_grad", _any_requires_grad)
without_autograd = _private.get("_AutoDispatchBelowAutograd", torch.no_grad)
check = _private.get("_check", _check)
unpack_dual = _private.get("_unpack_dual", lambda x, level: forward_ad.unpack_dual(x, level=level))
keys_after_autograd: Callable[[Any], Any] = _remove_autograd_keys
keys_of_backend: Callable[[Any], Any] = _remove_backend_select_too
without_autocast: Callable[[], Any] = _autocast_disabled
if AVAILABLE:
    keys_after_autograd = _private["_after_autograd_keyset"].__and__
    keys_of_backend = _private["_after_autograd_keyset"].remove(_Key.BackendSelect).__and__
    _autocast_keys = torch.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastCUDA)
    without_autocast = functools.partial(_private["_ExcludeDispatchKeyGuard"], _autocast_keys)

# These have no public form, and their callers do without them.
allow_rules_in_transform: Any = _private.get("enable_single_level_autograd_function")
set_forward_grad_enabled: Any = _private.get("_set_fwd_grad_enabled")
when_cuda_starts: Any = _private.get("_lazy_call")
