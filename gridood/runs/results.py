"""The run folder and its result.json, read and written here only.

A format's keys never change meaning. Keys may be added, and readers skip those they do not know.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import filelock
from pydantic import Field, GetPydanticSchema, StrictFloat, StrictInt, TypeAdapter, ValidationError

from gridood._runtime.files import write_files
from gridood.errors import RunError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FORMAT = 1
RESULT_FILE = "result.json"
WEIGHTS_FILE = "weights.safetensors"
PLOT_FILE = "plot.png"
_LOCK_FILE = ".lock"


@dataclass(frozen=True)
class Score:
    """The `value` of one `metric`, such as accuracy, on one `split` of the problems."""

    split: str
    k: StrictInt | None  # the region, where the split has regions
    metric: str
    value: StrictFloat


@dataclass(frozen=True)
class Validation:
    step: int
    loss: float  # the mean training loss since the previous validation
    value: float  # of the run's metric


class Details(TypedDict, total=False):
    """The further measurements that gridood's own parts store. A task may add others."""

    notes: list[str]  # what could make a score mislead
    # Of runs on relations:
    band_names: list[str]
    blind: dict[str, dict[str, float]]  # by split and region: the accuracy from the choices alone
    chances: dict[str, float]  # by further measure, such as "exact": its level of chance
    k_is: str  # what a region's number K stands for, if it is a size
    left_out: dict[str, list[int]]  # by split: the regions in which the code lacks a point
    operations: dict[str, dict[str, float]]  # by split and operation: the score
    test_files: dict[str, dict[str, Any]]  # by split: its size, and its overlap with training
    warps: list[str]  # one for each operation
    # Of binding runs:
    errors: dict[str, dict[str, float]]  # by split, and by kind of question or of mistake
    hidden_units: Any  # what `describe_units` found
    trained_swapped: dict[str, float]  # by split: the share of displays trained with roles swapped


# Any keys are read, since a plugin or a later release may have added its own.
_ANY_KEYS = GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))


@dataclass(frozen=True, repr=False)
class Result:
    """What a run found. It prints as a short table, and `result.json` has the same fields.

    Attributes:
        config: the run's settings, as one flat table.
        bands: the bands that the reasoner saw.
        band_scores: each band's fitted log-det, if the method scores bands.
        scores: a score for each split and region. `to_frame` gives them as a table.
        history: the step, the training loss and the score at each validation.
        best_step: the step whose weights were kept.
        backends: the backend of each op that the run called.
        wall_seconds: the time from band selection to the end of the tests.
        diverged_step: the step by which training had diverged, or None if it did not.
        details: further measurements. Any "notes" here say what could make a score mislead.
        in_use: the keys of `config` that the run used.
        plugins: the file or module that defined each of your own parts, by kind of part.
    """

    config: dict[str, Any]
    seed: StrictInt
    bands: list[StrictInt]
    band_scores: list[float]
    scores: list[Score]
    history: list[Validation] = field(default_factory=list)
    best_step: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    device: str = ""
    hardware: str = ""
    backends: dict[str, str] = field(default_factory=dict)
    wall_seconds: float | None = None
    weights_sha256: str | None = None
    diverged_step: int | None = None
    details: Annotated[Details, _ANY_KEYS] = field(default_factory=Details)
    in_use: list[str] = field(default_factory=list)
    plugins: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return _presenter_of(self).as_text()

    def _repr_html_(self) -> str:
        return _presenter_of(self).as_html()

    def to_frame(self) -> "DataFrame":
        """The scores as a table, with the columns split, k, metric and value."""
        import pandas

        columns = [member.name for member in dataclasses.fields(Score)]
        rows = map(dataclasses.astuple, self.scores)
        return pandas.DataFrame(rows, columns=columns).astype({"k": "Int64"})

    def plot(self) -> "Figure":
        """Plot the run as a matplotlib figure, which a notebook shows and `savefig` saves."""
        return _presenter_of(self).draw()

    def refuse_if_diverged(self) -> None:
        """Raise `RunError` if training diverged, in which case the run has no scores."""
        if self.diverged_step is not None:
            raise RunError(
                f"training diverged by step {self.diverged_step}, so the run has no scores; "
                "try a lower learning rate"
            )

    def by_split(self) -> dict[str, list[Score]]:
        """The scores under the name of their split, such as "validation" or "translation"."""
        grouped: dict[str, list[Score]] = {}
        for score in self.scores:
            grouped.setdefault(score.split, []).append(score)
        return grouped


def _presenter_of(result: Result) -> Any:
    # The one import from a layer above, so that a result can show itself in a notebook.
    from gridood.report.presenter import presenter_of

    return presenter_of(result)


def read_result(folder: Path) -> Result:
    path = folder / RESULT_FILE
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a run folder: there is no {path}")
    return read_result_file(path)


def read_result_file(path: Path) -> Result:
    try:
        document = json.loads(path.read_bytes())
        version = _decoder(_Header).validate_python(document).format
        if version < 1:
            raise ValueError(f"there is no format {version}")
        if version <= FORMAT:
            return _decoder(Result).validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, ("result", *fault["loc"])))
        raise RunError(f"{path} is damaged: {place}: {fault['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path} is damaged: {error}") from error
    raise RunError(
        f"{path} has format {version}, newer than this release's {FORMAT}: upgrade gridood"
    )


def read_weights(folder: Path, result: Result) -> bytes:
    path = folder / WEIGHTS_FILE
    if not path.is_file():
        raise FileNotFoundError(f"the run in {folder} has lost its weights: there is no {path}")
    weights = path.read_bytes()
    if result.weights_sha256 not in (None, hashlib.sha256(weights).hexdigest()):
        raise RunError(f"{path} is damaged: its checksum is not the one in {RESULT_FILE}")
    return weights


def files_in_the_way(folder: Path) -> list[str]:
    """The files that writing a run into the folder would replace."""
    names = (RESULT_FILE, WEIGHTS_FILE, PLOT_FILE)
    return [name for name in names if os.path.lexists(folder / name)]


@contextlib.contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Create the folder, prove that it can be written, and keep other runs out of it."""
    lock = filelock.FileLock(folder / _LOCK_FILE, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"{folder} is in use by another run") from None
    except FileExistsError:
        raise RunError(f"cannot write to {folder}: it is not a folder") from None
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        # A lock file left by an earlier run can be opened even in a read-only folder.
        if not os.access(folder, os.W_OK):
            raise RunError(f"cannot write to {folder}: it is read-only")
        for name in files_in_the_way(folder):
            if (folder / name).is_dir():
                raise RunError(f"cannot write to {folder}: its {name} is a folder")
        yield
    finally:
        lock.release()


def write_run(folder: Path, result: Result, weights: bytes, plot: bytes) -> None:
    result = dataclasses.replace(result, weights_sha256=hashlib.sha256(weights).hexdigest())
    text = json.dumps({"format": FORMAT, **dataclasses.asdict(result)}, indent=1, allow_nan=False)
    # result.json comes last, since it marks the run as finished.
    write_files(folder, {WEIGHTS_FILE: weights, PLOT_FILE: plot, RESULT_FILE: f"{text}\n".encode()})


@dataclass(frozen=True)
class _Header:
    format: Annotated[StrictInt, Field(default=None, validate_default=True)]


_decoder = functools.cache(TypeAdapter)
