"""The kinds of run. Commands, sweeps and reports reach a run's own code only through here."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from gridood import binding, results
from gridood.binding import BindingModel, BindingSpec
from gridood.binding.model import check_spec as check_binding_spec
from gridood.binding.spec import TASK as BINDING
from gridood.binding.task import SPLITS
from gridood.experiments import timing
from gridood.experiments.binding_budgets import binding_spec
from gridood.experiments.budgets import budget_spec
from gridood.results import Result
from gridood.tasks.task import TRAIN, VALIDATION
from gridood.training import parts, storage
from gridood.training.progress import Progress, silent
from gridood.training.run import run as run_on_grid_codes
from gridood.training.spec import RunSpec

Spec = RunSpec | BindingSpec
_S = TypeVar("_S", RunSpec, BindingSpec)


class Kind(ABC, Generic[_S]):
    spec_type: type[_S]
    # The settings that choose among a budget's specs. The last is what a run is known by.
    variant: tuple[str, ...]

    @abstractmethod
    def budget_spec(self, like: _S) -> _S:
        """What the budget stands for, given the task, budget and variant of `like`."""

    @abstractmethod
    def check(self, spec: _S) -> None:
        """Raises SpecError."""

    @abstractmethod
    def run(
        self, spec: _S, device: str | torch.device, progress: Progress, **options: Any
    ) -> tuple[nn.Module, Result]:
        """Every kind takes the options `checkpoints` and `resumed`."""

    @abstractmethod
    def untrained(self, spec: _S, result: Result) -> nn.Module:
        """A model that the result's weights fit."""

    @abstractmethod
    def splits(self, spec: _S) -> set[str]:
        """Those that a finished run has scores for."""

    @abstractmethod
    def cost_class(self, spec: _S) -> _S:
        """One spec for all those that take the same time."""

    @abstractmethod
    def estimate_seconds(self, spec: _S, device: str) -> float: ...

    @abstractmethod
    def plot(self, result: Result) -> bytes:
        """A PNG. matplotlib is slow to import, so it is imported only now."""


class _OnGridCodes(Kind[RunSpec]):
    spec_type = RunSpec
    variant = ("reasoner", "method")
    check = staticmethod(parts.check_spec)
    run = staticmethod(run_on_grid_codes)  # type: ignore[assignment]
    cost_class = staticmethod(timing.cost_class)
    estimate_seconds = staticmethod(timing.estimate_seconds)

    def budget_spec(self, like: RunSpec) -> RunSpec:
        return budget_spec(like.task, like.budget, like.reasoner, like.method)

    def untrained(self, spec: RunSpec, result: Result) -> nn.Module:
        return parts.build_model(spec, result.bands)

    def splits(self, spec: RunSpec) -> set[str]:
        tests = parts.TASKS[spec.task](spec).test_splits
        return {split.name for split in (TRAIN, VALIDATION, *tests)}

    def plot(self, result: Result) -> bytes:
        from gridood.figures.run_plot import run_png

        return run_png(result)


class _Binding(Kind[BindingSpec]):
    spec_type = BindingSpec
    variant = ("rule",)
    check = staticmethod(check_binding_spec)
    run = staticmethod(binding.run)  # type: ignore[assignment]
    cost_class = staticmethod(timing.binding_cost_class)
    estimate_seconds = staticmethod(timing.estimate_binding_seconds)

    def budget_spec(self, like: BindingSpec) -> BindingSpec:
        return binding_spec(like.budget, like.rule)

    def untrained(self, spec: BindingSpec, result: Result) -> nn.Module:
        return BindingModel(spec)

    def splits(self, spec: BindingSpec) -> set[str]:
        return set(SPLITS)

    def plot(self, result: Result) -> bytes:
        from gridood.figures.binding_plots import run_png

        return run_png(result)


_GRID_CODES, _BINDING = _OnGridCodes(), _Binding()


def kind_of(spec: object) -> Kind[Any]:
    return _BINDING if isinstance(spec, BindingSpec) else _GRID_CODES


def _kind_stored(result: Result) -> Kind[Any]:
    return _BINDING if result.config.get("task") == BINDING else _GRID_CODES


def cost_class(spec: Spec) -> Spec:
    return kind_of(spec).cost_class(spec)


def run(
    spec: Spec, device: str | torch.device = "auto", progress: Progress = silent, **options: Any
) -> tuple[nn.Module, Result]:
    return kind_of(spec).run(spec, device, progress, **options)


def save(folder: Path, model: nn.Module, result: Result) -> None:
    plot = _kind_stored(result).plot(result)
    results.write_run(folder, result, storage.serialize_weights(model), plot)


def stored_spec(result: Result) -> Spec:
    """The spec of a stored run. Raises SpecError if this release cannot build it."""
    kind = _kind_stored(result)
    spec = storage.spec_from(kind.spec_type, result.config)
    kind.check(spec)
    return spec


def load(run_dir: str | os.PathLike[str], device: str | torch.device = "cpu") -> Any:
    """The trained model of a run folder, in eval mode: a `Model`, or for binding a `BindingModel`.

    Raises FileNotFoundError if the run or one of its files is missing, and `results.RunError`
    (a ValueError) if it is damaged, diverged or comes from a newer release.
    """

    def untrained(result: Result) -> nn.Module:
        return _kind_stored(result).untrained(stored_spec(result), result)

    return storage.load_with(untrained, run_dir, device)
