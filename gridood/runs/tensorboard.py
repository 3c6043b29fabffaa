"""A run's curves and scores as TensorBoard events, in tensorboard/DIGEST under its folder."""

import contextlib
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridood._runtime import ranks
from gridood.errors import RunError
from gridood.runs.checkpoints import Checkpoint
from gridood.runs.results import Result
from gridood.runs.spec import Spec, digest
from gridood.runs.study import Callback

_FOLDER, _SUFFIX = "tensorboard", ".gridood"
_OUR_EVENTS = f"events.out.tfevents.*{_SUFFIX}"


def log_folder(folder: Path, spec: Spec[Any]) -> Path | None:
    """One for each run, so that a run and the one that it overwrites never share a curve.

    Only the first rank has one.
    """
    if not importlib.util.find_spec("tensorboard"):
        raise RunError("logging for TensorBoard needs its package: pip install tensorboard")
    path = folder / _FOLDER / digest(spec.identity)
    if os.fsencode(path).decode(errors="replace") != str(path):
        raise RunError(f"TensorBoard cannot write to {folder}, whose name is not UTF-8")
    return path if ranks.rank() == 0 else None


def discard_others(folder: Path, spec: Spec[Any]) -> None:
    """Delete the events of the runs that this one has replaced."""
    for events in list(folder.glob(f"{_FOLDER}/*/{_OUR_EVENTS}")):
        if events.parent.name != digest(spec.identity):
            events.unlink()
            with contextlib.suppress(OSError):
                events.parent.rmdir()


class Log:
    """It writes the whole curve afresh, so a resumed run has each point once.

    Without a folder, it does nothing.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._writer: Any = None
        self._last_step = -1

    def begin(self, resumed: Checkpoint | None = None) -> None:
        if self._folder is None or self._writer:
            return
        from torch.utils.tensorboard import SummaryWriter

        for events in list(self._folder.glob(_OUR_EVENTS)):
            events.unlink()
        # `purge_step` makes a TensorBoard that is already watching forget the earlier points.
        self._writer = SummaryWriter(str(self._folder), purge_step=0, filename_suffix=_SUFFIX)
        if resumed:
            for entry in resumed.notes.get("history", ()):
                self._add(entry["step"], entry["loss"], entry["value"])

    def before(self, callback: Callback | None) -> Callback | None:
        """A callback that logs each validation, and then calls this one."""

        def log_and_call(step: int, numbers: Mapping[str, float], model: Any) -> None:
            self._add(step, numbers["loss"], numbers["validation"])
            self._writer.flush()
            if callback:
                callback(step, numbers, model)

        return log_and_call if self._folder else callback

    def finish(self, result: Result) -> None:
        """Log what is missing of the curves, and the scores at the last step."""
        if self._folder is None:
            return
        self.begin()
        for entry in result.history:
            self._add(entry.step, entry.loss, entry.value)
        for score in result.scores:
            region = "" if score.k is None else f"/{score.k}"
            tag = f"final {score.metric}/{score.split}{region}"
            self._writer.add_scalar(tag, score.value, max(self._last_step, 0))

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _add(self, step: int, loss: float, validation: float) -> None:
        if step > self._last_step:
            self._writer.add_scalar("loss", loss, step)
            self._writer.add_scalar("validation", validation, step)
            self._last_step = step
