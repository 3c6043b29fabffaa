"""`--code views`: its settings, its photograph, and what it goes with."""

import functools
import hashlib
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from gridood.codes import Code
from gridood.errors import DataError, SpecError
from gridood.report.sections import Section
from gridood.runs.loading import stored_state
from gridood.runs.registry import register
from gridood.runs.settings import HIDDEN, TAKES_MEMORY
from gridood.studies.relations.codes import CODE_IN_STATE, CodeLearner, CodePart
from gridood.studies.relations.ladders import Bands
from gridood.studies.relations.views.code import ViewCode
from gridood.studies.relations.views.walking import FRAMES, WALKS, Walker
from gridood.studies.relations.views.world import BORDER, RIM, World

_SAMPLE, _CREDIT = "grace_hopper.jpg", "United States Navy, public domain"
_IN_STATE = f"{CODE_IN_STATE}world.picture"
_REGION, _LONGEST_SIDE = 16, 1024
_LOST_TO_WARN, _LOST_TO_REFUSE = 0.02, 0.25
_MISPLACED_TO_NOTE = 0.005  # So few places can fill much of one test region.

_TESTS = {"readout": "module-vote", "region_size": _REGION, "regions": 5, "scale": "6"}
_TESTS |= {"foils": "uniform,near"}
_QUICK = {
    **_TESTS,
    "standardize": True,
    "gate_steps": 600,
    "gate_learning_rate": 0.1,
    "input_gain": 4.0,
    "decay_fraction": 0.8,
    "hidden_size": 64,
    "steps": 2000,
    "batch_size": 128,
    "weight_decay": 0.01,
    "learning_rate": 0.02,
    "validate_every": 500,
    "train_problems": 40_000,
    "validation_problems": 2000,
    "test_problems": 2000,
}


@register("code", "views")
class Views(CodePart):
    """Grid cells that are learned from walks over a photograph. No network sees a coordinate."""

    world: str = ""
    """The photograph to walk over, in any format that Pillow reads. Its central square is used. To
    reuse the one that a run has stored, give that run's folder. By default it is the United States
    Navy's portrait of Grace Hopper, which matplotlib ships."""
    world_sha256: Annotated[str, HIDDEN] = ""
    """The digest of the world's pixels. It is filled in when the photograph is read."""
    world_regions: Annotated[int, Field(ge=2, le=64), TAKES_MEMORY] = 6
    """The world has this many training regions on each axis, and is tested only within them.
    With --data, its side is 16 times this."""
    walk_visits: Annotated[float, Field(gt=0, le=1e6)] = 120.0
    """The encoder learns until it has seen each place this many times, on average."""
    walk_learning_rate: Annotated[float, Field(gt=0, le=1)] = 7e-3
    """The encoder's learning rate."""
    walk_everywhere: bool = True
    """Let the encoder walk the whole world, without labels. Otherwise it keeps to the training
    region, as the reasoner does."""
    encoder_size: Annotated[int, Field(ge=1, le=4096), TAKES_MEMORY] = 256
    """The width of each layer of the encoder."""

    stored_files = ("world",)
    only_dimensions = 2
    budgets: ClassVar = {
        "smoke": {**_TESTS, "world_regions": 2, "regions": 1, "scale": "2", "walk_visits": 2.0},
        "quick": _QUICK,
        "paper": {**_QUICK, "walk_visits": 1000.0, "encoder_size": 512, "steps": 10_000},
    }

    @property
    def side(self) -> int:
        # A file's points must mean the same pixels, whatever region is fitted to them.
        return self.world_regions * (_REGION if self.spec.data else self.spec.region_size)

    def build(self, bands: Bands) -> ViewCode:
        shape = (self.side + BORDER, self.side + BORDER, 3)
        is_meta = torch.get_default_device().type == "meta"
        picture = torch.empty(shape, dtype=torch.uint8) if is_meta else self._picture()
        return ViewCode(World(picture, self.spec.seed), self.encoder_size, bands)

    def learner(self, code: Code) -> CodeLearner:
        assert isinstance(code, ViewCode)
        steps, rate = math.ceil(self.walk_visits * self._steps_per_visit), self.walk_learning_rate
        return Walker(code.world, code.encoder, self._walked_side, steps, rate, self.spec.seed)

    def learning_in(self, steps: int) -> Mapping[str, Any]:
        return {"walk_visits": steps / self._steps_per_visit}

    def notes(self, code: Code) -> Iterable[str]:
        assert isinstance(code, ViewCode)
        if (share := code.misplaced_share()) > _MISPLACED_TO_NOTE:
            cure = "more --walk-visits" if self.walk_everywhere else "--walk-everywhere"
            yield (
                f"the encoder is off by over a pixel in {share:.1%} of the world, which lowers the "
                f"scores there. gridood inspect shows where, and {cure} may help"
            )

    def sections(self, code: Code) -> Iterable[Section]:
        from gridood.studies.relations.views.sections import sections

        assert isinstance(code, ViewCode)
        source, task = self.world or f"{_SAMPLE} ({_CREDIT})", self.spec.parts.task
        return sections(code, source, task.region_origin or (0, 0), task.region_side)

    def parsed(self) -> Mapping[str, Any]:
        # Once the photograph has been read, its pixels name it, and its path does not.
        unread = self.world and not self.world_sha256
        return {"world": os.path.realpath(self.world) if unread else None}

    def check(self) -> None:
        spec = self.spec
        spec.require_value("dimensions", 2, "code")
        if self.side > _LONGEST_SIDE:
            expected = f"a world with a side of at most {_LONGEST_SIDE}, not {self.side:,}"
            raise SpecError("region_size", expected, spec.region_size)
        if spec.data:
            spec.require_value("walk_everywhere", True, "data")
        spec.require("readout", lambda r: not (r.stretches_points or r.predicts_points), "code")
        super().check()

    def read_files(self) -> Mapping[str, Any]:
        picture = self._picture()
        self.spec.file_contents[self.world, _digest(picture)] = picture
        for where, share in self._lost_shares(picture).items():
            if share > _LOST_TO_REFUSE:
                raise DataError(
                    f"{self._name} is too blank or repetitive to locate oneself in: in {where}, "
                    f"{share:.0%} of the views look like those of another place. Crop the "
                    "photograph to a part with more detail, or choose another"
                )
        return {"world_sha256": _digest(picture)}

    def recover_files(self, state: Mapping[str, Tensor]) -> None:
        self.spec.file_contents[self.world, self.world_sha256] = self._in_state(state)

    def cautions(self) -> Iterable[str]:
        for where, share in self._lost_shares(self._picture()).items():
            if share > _LOST_TO_WARN:
                yield (
                    f"{self._name} is partly blank or repetitive: in {where}, {share:.0%} of the "
                    "views look like those of another place, which lowers the scores there"
                )

    @property
    def _walked_side(self) -> int:
        return self.side if self.walk_everywhere else self.spec.region_size

    @property
    def _steps_per_visit(self) -> float:
        return (self._walked_side + 2 * RIM) ** 2 / (WALKS * FRAMES)

    @property
    def _name(self) -> str:
        return self.world or _SAMPLE

    def _lost_shares(self, picture: Tensor) -> dict[str, float]:
        sides = {"the world": self.side}
        if not self.spec.data:
            sides["the training region"] = self.spec.region_size
        pixels = picture.numpy().tobytes()
        return {where: _lost_share(pixels, side) for where, side in sides.items()}

    def _picture(self) -> Tensor:
        known = self.spec.file_contents.get((self.world, self.world_sha256))
        return self._as_named(self._read() if known is None else known)

    def _read(self) -> Tensor:
        from gridood.studies.relations.views.photograph import read_photograph

        if not self.world:
            import matplotlib

            sample = Path(matplotlib.get_data_path(), "sample_data", _SAMPLE)
            return read_photograph(sample, self.side + BORDER)
        path = Path(self.world).expanduser()
        if not path.exists():
            raise DataError(
                f"there is no photograph {path.absolute()}; "
                "to use the one that a run has stored, give that run's folder as --world"
            )
        if path.is_dir():
            return self._in_state(stored_state(path))
        return read_photograph(path, self.side + BORDER)

    def _in_state(self, state: Mapping[str, Tensor]) -> Tensor:
        if _IN_STATE not in state:
            raise DataError(f"{self._name}: that run has stored no world")
        return self._as_named(state[_IN_STATE].cpu())

    def _as_named(self, picture: Tensor) -> Tensor:
        if (side := len(picture) - BORDER) != self.side:
            raise DataError(f"{self._name} holds a world of side {side}, and not {self.side}")
        if self.world_sha256 not in ("", _digest(picture)):
            raise DataError(f"{self._name} does not hold the world whose digest the run names")
        return picture


def _digest(picture: Tensor) -> str:
    return hashlib.sha256(picture.numpy().tobytes()).hexdigest()


# A run asks several times, and a sweep checks many runs.
@functools.lru_cache(maxsize=16)
def _lost_share(pixels: bytes, side: int) -> float:
    length = math.isqrt(len(pixels) // 3)
    picture = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(length, length, 3)
    return World(picture).lost_share(side)
