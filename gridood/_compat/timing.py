"""The released estimates of how long a run will take."""

from gridood._compat.conversion import changed, to_core
from gridood._compat.specs import BindingSpec, FlatSpec, RunSpec


def cost_class(spec: RunSpec) -> RunSpec:
    """One spec for all those that differ only in settings that cost nothing."""
    return changed(spec, seed=0, penalty_weight=0.01, smoothing=10.0, fixed_band=0)


def binding_cost_class(spec: BindingSpec) -> BindingSpec:
    return changed(spec, seed=0, hebbian_share=0.001)


def estimate_seconds(spec: FlatSpec, device: str) -> float:
    core = to_core(spec)
    return core.study.estimate_seconds(core, device)


estimate_binding_seconds = estimate_seconds
