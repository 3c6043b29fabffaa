"""Whether a fused path may stand in for a module, which a user may have changed."""

from torch import nn

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def runs_as(base: type[nn.Module], module: nn.Module, *methods: str) -> bool:
    """Whether a call runs these methods of `base`, with no override, hook or compiler."""
    if any(
        getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS
    ):
        return False
    return getattr(module, "_compiled_call_impl", None) is None and all(
        name not in vars(module) and getattr(type(module), name, None) is getattr(base, name)
        for name in ("__call__", *methods)
    )
