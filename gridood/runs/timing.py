"""How long runs take."""

from typing import Any

from gridood.runs.spec import Spec


def cost_class(spec: Spec[Any]) -> Spec[Any]:
    """One spec for all those that differ only in settings that cost nothing."""
    free = ("seed", *spec.study.cost_free_settings)
    return spec.stored({name: v for name, v in spec.settings.items() if name not in free})


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
