"""What the runner needs to know of a study. Each paper's experiments are one study."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import torch
from torch import nn

from gridood._runtime.progress import Progress
from gridood.runs.checkpoints import Checkpoint
from gridood.runs.exhibits import Exhibit
from gridood.runs.results import Result, Score, Validation
from gridood.runs.spec import Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gridood.runs.loading import OpenedRun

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
    # By kind of part and then by name. A run has the colour of the first of its parts here.
    colours: ClassVar[Mapping[str, Mapping[str, str]]] = {}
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
    ) -> Trainer:
        """All that comes before the first step. The runner then restores `resumed` into it."""

    @abstractmethod
    def test(
        self, spec: _Spec, inputs: Any, model: Any, progress: Progress
    ) -> tuple[list[Score], dict[str, Any]]:
        """A trained model's scores, and any further measurements."""

    @abstractmethod
    def untrained(self, spec: _Spec, result: Result) -> nn.Module:
        """A model that the result's weights fit."""

    @abstractmethod
    def splits(self, spec: _Spec) -> set[str]:
        """Those that a finished run has scores for."""

    @abstractmethod
    def estimate_seconds(self, spec: _Spec, device: str) -> float:
        """How long the run will take, from a few of its own steps."""

    def estimate_test_seconds(self, spec: _Spec, device: str) -> float:
        """How long its tests alone will take. A study with `test_settings` should say."""
        return self.estimate_seconds(spec, device)

    def chance(self, spec: _Spec) -> float | None:
        """The accuracy of guessing, where there are choices to guess among."""
        return None

    def guess_error(self, spec: _Spec, metric: str) -> float | None:
        """How far from a perfect score guessing is, where that is known."""
        return {"accuracy": 1 - (self.chance(spec) or 0), "error": 1.0}.get(metric)

    def repeats_training(self, spec: _Spec, split: str, k: int | None) -> bool:
        """Whether this test region lies in the training range, and so belongs in no mean."""
        return False

    def blind_scores(self, result: Result) -> Mapping[tuple[str, int | None], float]:
        """By split and region, where the choices give clues: the accuracy from those alone."""
        return {}

    def training_score(self, result: Result, test: str) -> float:
        """How well the run learned what this test asks for."""
        own = self.operation_score(result, "train", test)
        return result.by_split()["train"][0].value if own is None else own

    def asks_one_operation(self, spec: _Spec, test: str) -> bool:
        """Whether this test has only one of several operations that are trained together."""
        return False

    def operation_score(self, result: Result, split: str, test: str) -> float | None:
        """The training or validation score of that test's operation, if the run recorded it."""
        return None

    def aids(self, result: Result) -> list[str]:
        """Any help that the run was given, which its label in a plot must own up to."""
        return []

    def shared_bands(self, result: Result) -> list[int]:
        """The bands that one reasoner was trained to serve in turn, if there are several."""
        return []

    def notes(self, result: Result) -> list[str]:
        """What must be known to read the run's scores rightly."""
        return list(result.details.get("notes", ()))

    def measurements(self, result: Result) -> list[Score]:
        """The numbers of a run that go into a report's table."""
        return result.scores

    @abstractmethod
    def draw(self, result: Result) -> "Figure":
        """The picture of one run. matplotlib is slow to import, so import it only here."""

    def exhibits(self, run: "OpenedRun", problems: int, progress: Progress) -> Iterable[Exhibit]:
        """The sections of the run's page, from at most this many problems of each split."""
        return [Exhibit("The run", "This study shows only its plot.", [self.draw(run.result)])]
