"""The budgets, as released specs."""

from gridood._compat.conversion import core_type, from_values
from gridood._compat.specs import TASK, BindingSpec, RunSpec
from gridood._compat.tables import METHODS, TASKS
from gridood.errors import SpecError
from gridood.runs.spec import BUDGETS

# So that `budget_spec` returns the very members of `SPECS`.
_MADE: dict[RunSpec, RunSpec] = {}


def budget_spec(
    task: str, budget: str = "quick", reasoner: str = "lstm", method: str = "dpp"
) -> RunSpec:
    """The spec that a budget stands for. Vary it with `dataclasses.replace`."""
    if task not in TASKS:
        raise SpecError("task", " or ".join(TASKS), task)
    # A method could be named before it was put in its table.
    known = method if method in METHODS else "dpp"
    values = _values(RunSpec, task=task, budget=budget, reasoner=reasoner, method=known)
    spec = from_values(RunSpec, values | {"method": method})
    return _MADE.setdefault(spec, spec)


def binding_spec(budget: str = "quick", rule: str = "leabra") -> BindingSpec:
    """The spec that a budget stands for under a rule. Vary it with `dataclasses.replace`."""
    return from_values(BindingSpec, _values(BindingSpec, task=TASK, budget=budget, rule=rule))


def _values(kind: type, **chosen: str) -> dict[str, object]:
    if chosen["budget"] not in BUDGETS:
        raise SpecError("budget", " or ".join(BUDGETS), chosen["budget"])
    return core_type(kind).budget_values(chosen)


_PAPERS, _ALL = ("analogy", "arithmetic"), ("analogy", "arithmetic", "rotation")
SPECS = tuple(
    budget_spec(task, budget, reasoner)
    for tasks, reasoners in (
        (_PAPERS, ("lstm", "transformer")),
        (("rotation",), ("lstm", "transformer")),
        (_ALL, ("mlp", "linear")),
    )
    for reasoner in reasoners
    for task in tasks
    for budget in BUDGETS
)
