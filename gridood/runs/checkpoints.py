"""The checkpoint of an unfinished run: one safetensors file, so reading it runs no code.

Its metadata holds `format`, a JSON `document` (config, step, notes) and a `sha256` of the rest.
"""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gridood._runtime import ranks, signals
from gridood._runtime.files import write_files
from gridood.errors import RunError, one_line

FORMAT = 1
CHECKPOINT_FILE = "checkpoint.safetensors"
SAVED = "saved; the same command resumes"  # what a run says when it is stopped
# Unless told how often, save as often as costs a hundredth of the time, within these bounds.
_WORK_PER_SAVE, _FEWEST_SECONDS, _MOST_SECONDS = 100, 2.0, 600.0


@dataclass(frozen=True)
class Checkpoint:
    step: int  # how many are done
    tensors: dict[str, Tensor]
    notes: dict[str, Any] = field(default_factory=dict)  # anything that JSON holds

    @property
    def stage(self) -> str:
        """The name of the stage before training that it was saved in, if any. `step` is its own."""
        return self.notes.get("stage", "")

    def group(self, name: str) -> dict[str, Tensor]:
        """The tensors that `grouped` put under this name."""
        prefix = f"{name}/"
        return {k.removeprefix(prefix): t for k, t in self.tensors.items() if k.startswith(prefix)}


def grouped(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{name}/{key}": groups[name][key] for name in groups for key in groups[name]}


@contextlib.contextmanager
def fitting_checkpoint() -> Iterator[None]:
    """A block that restores a checkpoint, whose failure is put in a user's terms."""
    try:
        yield
    except (KeyError, RuntimeError, ValueError) as error:
        raise RunError(
            f"the checkpoint does not fit this model ({one_line(error)}); delete it to start again"
        ) from error


class Checkpoints:
    """The checkpoints of one config in one folder, each of which replaces the last.

    Under torchrun all ranks make the same calls, and only the first touches the disk.

    Args:
        config: the settings that decide the run's result.
        name: of the file.
        compare: gives the settings by which a stored config is another run.
        seconds: between saves. By default, enough for saving to take 1% of the time.
    """

    def __init__(
        self,
        folder: Path,
        config: Mapping[str, Any],
        *,
        compare: Callable[[dict[str, Any]], dict[str, Any]],
        seconds: float | None = None,
        name: str = CHECKPOINT_FILE,
    ) -> None:
        self.path = Path(folder) / name
        self._compare = compare
        self._config = dict(config)
        self._seconds = seconds
        self._saved: tuple[str, int] | None = None  # its stage and step
        self._next_save = 0.0

    def load(self) -> Checkpoint | None:
        """The stored checkpoint. Raises RunError if it is damaged, too new or another run's."""
        checkpoint = ranks.on_rank_zero(self._read)
        self._saved = (checkpoint.stage, checkpoint.step) if checkpoint else None
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        started = time.monotonic()
        if (checkpoint.stage, checkpoint.step) != self._saved:
            ranks.on_rank_zero(lambda: self._write(checkpoint))
            self._saved = checkpoint.stage, checkpoint.step
        now = time.monotonic()
        affordable = min(max(_WORK_PER_SAVE * (now - started), _FEWEST_SECONDS), _MOST_SECONDS)
        self._next_save = now + (affordable if self._seconds is None else self._seconds)

    def discard(self) -> None:
        ranks.on_rank_zero(lambda: self.path.unlink(missing_ok=True))
        self._saved = None

    @contextlib.contextmanager
    def autosave(
        self,
        snapshot: Callable[[], Checkpoint],
        on_signal: Callable[[int], None] = lambda step: None,
    ) -> Iterator[Callable[[], None]]:
        """Save at the start and the end, and yield a function to call between steps.

        That function saves when it is time, and before a stop signal takes effect. Then it
        tells `on_signal` the step that is saved.
        """
        with signals.held() as held:

            def between_steps() -> None:
                waiting = held.waiting[0] if held.waiting else 0
                due, number = ranks.all_reduce_max(
                    int(time.monotonic() >= self._next_save), waiting
                )
                if due or number:
                    self.save(checkpoint := snapshot())
                if number:
                    on_signal(checkpoint.step)
                    held.deliver(number)

            self.save(snapshot())
            yield between_steps
            self.save(snapshot())

    def _write(self, checkpoint: Checkpoint) -> None:
        document = json.dumps(
            {"config": self._config, "step": checkpoint.step, "notes": checkpoint.notes}
        )
        # Copies, since safetensors refuses tensors that share memory.
        tensors = {
            name: tensor.detach().to("cpu", copy=True).contiguous()
            for name, tensor in checkpoint.tensors.items()
        }
        metadata = {"format": str(FORMAT), "document": document}
        metadata["sha256"] = _digest(document, tensors)
        contents = safetensors.torch.save(tensors, metadata)
        write_files(self.path.parent, {self.path.name: contents})

    def _read(self) -> Checkpoint | None:
        if not self.path.exists():
            return None
        document, tensors = read_file(self.path)
        if changes := self._compare(document["config"]):
            listed = ", ".join(f"{name} {value}" for name, value in list(changes.items())[:3])
            raise RunError(f"{self.path.parent} holds another, unfinished run (with {listed})")
        return Checkpoint(document["step"], tensors, document["notes"])


def stored_config(folder: Path) -> dict[str, Any] | None:
    """The config of the folder's checkpoint, unchecked. Only the file's header is read."""
    path = folder / CHECKPOINT_FILE
    if not path.is_file():
        return None
    with _opened(path) as file:
        return json.loads(file.metadata()["document"])["config"]


def read_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with _opened(path) as file:
        metadata = file.metadata() or {}
        version = int(metadata["format"])
        if version <= FORMAT:
            # Copied, or they would stay mapped from a file that the next save replaces.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            if version < 1 or metadata["sha256"] != _digest(metadata["document"], tensors):
                raise ValueError("its checksum does not match")
            return json.loads(metadata["document"]), tensors
    raise RunError(
        f"{path} has format {version}, newer than this release's {FORMAT}: upgrade gridood"
    )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # By its descriptor, since safetensors takes no path that is not UTF-8.
        with path.open("rb") as raw, safetensors.safe_open(f"/dev/fd/{raw.fileno()}", "pt") as file:
            yield file
    except KeyError as error:
        raise RunError(f"{path} is damaged: it has no {error}") from error
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise RunError(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise RunError(f"cannot read {path}: {error}") from error


def _digest(document: str, tensors: Mapping[str, Tensor]) -> str:
    state = hashlib.sha256(document.encode())
    for name, tensor in sorted(tensors.items()):
        state.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            state.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()
