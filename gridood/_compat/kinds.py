"""The released kinds of run. Today they are the studies."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from gridood._compat import budgets, checks, storage, timing, training
from gridood._compat.specs import TASK, BindingSpec, RunSpec
from gridood._runtime.progress import Progress, silent
from gridood.runs import folder as folders
from gridood.runs.results import Result

Spec = RunSpec | BindingSpec
_S = TypeVar("_S", RunSpec, BindingSpec)


class Kind(ABC, Generic[_S]):
    spec_type: type[_S]
    variant: tuple[str, ...]

    @abstractmethod
    def budget_spec(self, like: _S) -> _S: ...

    @abstractmethod
    def check(self, spec: _S) -> None: ...

    @abstractmethod
    def run(
        self, spec: _S, device: str | torch.device, progress: Progress, **options: Any
    ) -> tuple[nn.Module, Result]: ...

    @abstractmethod
    def cost_class(self, spec: _S) -> _S: ...

    def untrained(self, spec: _S, result: Result) -> nn.Module:
        return spec.study.untrained(spec, result)

    def splits(self, spec: _S) -> set[str]:
        return spec.study.splits(spec)

    def estimate_seconds(self, spec: _S, device: str) -> float:
        return timing.estimate_seconds(spec, device)

    def plot(self, result: Result) -> bytes:
        from gridood.report.style import png  # matplotlib is slow to import

        return png(result.plot())


class _OnGridCodes(Kind[RunSpec]):
    spec_type, variant = RunSpec, ("reasoner", "method")
    check = staticmethod(checks.check_spec)
    run = staticmethod(training.run)  # type: ignore[assignment]
    cost_class = staticmethod(timing.cost_class)

    def budget_spec(self, like: RunSpec) -> RunSpec:
        return budgets.budget_spec(like.task, like.budget, like.reasoner, like.method)


class _Binding(Kind[BindingSpec]):
    spec_type, variant = BindingSpec, ("rule",)
    check = staticmethod(checks.check_binding_spec)
    run = staticmethod(training.run_binding)  # type: ignore[assignment]
    cost_class = staticmethod(timing.binding_cost_class)

    def budget_spec(self, like: BindingSpec) -> BindingSpec:
        return budgets.binding_spec(like.budget, like.rule)


_GRID_CODES, _BINDING = _OnGridCodes(), _Binding()


def kind_of(spec: object) -> Kind[Any]:
    return _BINDING if getattr(spec, "task", None) == TASK else _GRID_CODES


def cost_class(spec: Spec) -> Spec:
    return kind_of(spec).cost_class(spec)


def run(
    spec: Spec, device: str | torch.device = "auto", progress: Progress = silent, **options: Any
) -> tuple[nn.Module, Result]:
    return kind_of(spec).run(spec, device, progress, **options)


def save(folder: Path, model: nn.Module, result: Result) -> None:
    folders.save(folder, model, result)


def stored_spec(result: Result) -> Spec:
    """The spec of a stored run. Raises SpecError if this release cannot build it."""
    kind: Kind[Any] = _BINDING if result.config.get("task") == TASK else _GRID_CODES
    spec = storage.released_spec(kind.spec_type, result)
    kind.check(spec)
    return spec
