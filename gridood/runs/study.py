"""What the runner needs to know of a study. Each paper's experiments are one study."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import nn

from gridood._runtime.progress import Progress
from gridood.runs.checkpoints import Checkpoint
from gridood.runs.results import Details, Result, Score, Validation
from gridood.runs.spec import Spec

# Given the step, the numbers of the validation that has just ended, and the model.
Callback = Callable[[int, Mapping[str, float], Any], object]
# Given what makes a checkpoint and what to tell of a stop, it yields what to call between steps.
Autosave = Callable[
    [Callable[[], Checkpoint], Callable[[int], None]],
    contextlib.AbstractContextManager[Callable[[], None]],
]
_Spec = TypeVar("_Spec", bound=Spec[Any])


class Trainer(ABC):
    """One run under way: a model, and how far its training has come."""

    model: nn.Module
    step: int  # how many are done
    steps: int  # in all
    history: list[Validation]

    @abstractmethod
    def checkpoint(self, **notes: Any) -> Checkpoint: ...

    @abstractmethod
    def restore(self, checkpoint: Checkpoint) -> None: ...

    @abstractmethod
    def train(self, progress: Progress, between_steps: Callable[[], None]) -> int:
        """Take the steps that are left, and return the step of the weights that are kept.

        Raises FloatingPointError if training diverges.
        """

    def selection(self) -> tuple[list[int], list[float]]:
        """The bands that the model sees, and every band's score, where a study has bands."""
        return [], []

    def fitted(self) -> dict[str, Any]:
        """What was fitted but is no weight of the model, as JSON. It is saved with the weights."""
        return {}


class Study(ABC, Generic[_Spec]):
    spec_type: ClassVar[type[Spec[Any]]]
    # The settings whose values do not change how long a run takes.
    cost_free_settings: ClassVar[tuple[str, ...]] = ()

    def read_inputs(self, spec: _Spec) -> tuple[_Spec, Any]:
        """Read the files that a spec names. Returns the completed spec, and their contents."""
        return spec, None

    def read_test_inputs(
        self, spec: _Spec, asked: Collection[str], is_saved: bool
    ) -> tuple[_Spec, Any]:
        """As `read_inputs`, to test a trained model with new values of the `asked` settings."""
        return self.read_inputs(spec)

    def check_parts(self, spec: _Spec, inputs: Any) -> None:
        """Quickly refuse outside parts under which new scores would mean nothing."""

    def check_device(self, spec: _Spec, device: torch.device) -> None:
        """Refuse a run that this device, or this number of ranks, cannot do."""

    @abstractmethod
    def start(
        self,
        spec: _Spec,
        inputs: Any,
        device: torch.device,
        progress: Progress,
        resumed: Checkpoint | None,
        autosave: Autosave,
    ) -> Trainer:
        """All that comes before the first step. The runner then restores `resumed` into it.

        A long stage of this saves itself through `autosave`, in checkpoints that name their
        `stage`. Such a checkpoint is this method's to restore.
        """

    @abstractmethod
    def test(
        self, spec: _Spec, inputs: Any, model: Any, progress: Progress
    ) -> tuple[list[Score], Details]:
        """A trained model's scores, and any further measurements."""

    @abstractmethod
    def untrained(self, spec: _Spec, result: Result) -> nn.Module:
        """A model that the result's weights fit."""

    @abstractmethod
    def splits(self, spec: _Spec) -> set[str]:
        """Those that a finished run has scores for."""

    @abstractmethod
    def estimate_seconds(self, spec: _Spec, device: str, trains: bool = True) -> float:
        """How long the run will take, from a few of its own steps, or else its tests alone."""


_S = TypeVar("_S", bound=type[Study[Any]])
_studies: dict[type[Spec[Any]], Study[Any]] = {}


def register_study(study: _S) -> _S:
    """Make the decorated class carry out every spec of its `spec_type`."""
    _studies[study.spec_type] = study()
    return study


def study_of(spec: _Spec) -> Study[_Spec]:
    return _studies[type(spec)]
