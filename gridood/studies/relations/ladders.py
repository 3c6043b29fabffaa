"""The settings of a ladder, which the codes share with the lattice foils."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from gridood.codes import PRESETS, fitting_ladder, preset_ladder
from gridood.errors import SpecError
from gridood.runs.settings import TAKES_MEMORY, CommaList, Settings

Bands = Sequence[int] | None

_NAMED, _MOST_BANDS = (*PRESETS, "fit"), 64
_LOWEST, _HIGHEST = 1e-15, 1e9


def _numbers(text: str) -> list[float]:
    """Anything but numbers with commas gives a NaN, which is in no range."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return [math.nan]


def _ladder(text: str) -> str:
    found = _numbers(text)
    in_range = len(found) <= _MOST_BANDS and all(_LOWEST <= f <= _HIGHEST for f in found)
    if text not in _NAMED and not in_range:
        raise ValueError(
            f"{' or '.join(_NAMED)}, or up to {_MOST_BANDS} frequencies "
            f"from {_LOWEST:g} to {_HIGHEST:g} with commas, such as 0.01,0.02"
        )
    return text


def _angles(text: str) -> str:
    if text and not all(abs(angle) <= math.tau for angle in _numbers(text)):
        raise ValueError("angles within ±2π with commas, in radians and not degrees")
    return text


@dataclass(frozen=True)
class Ladder(Settings):
    ladder: Annotated[CommaList, AfterValidator(_ladder)] = "paper"
    """The frequencies of the bands. Name a ladder (paper or bicanski-burgess), or list your own in
    cycles per unit, such as 0.01,0.02. fit scales the paper's to the training region, and is the
    default if you change the region's size."""
    band_count: Annotated[int, Field(ge=1, le=_MOST_BANDS), TAKES_MEMORY] = 9
    """The number of bands to take from a named ladder. If the ladder has too few, each further
    band has 1.41 times the frequency of the one before."""

    @property
    def has_own_ladder(self) -> bool:
        return self.ladder not in _NAMED

    def frequencies(self, bands: Bands = None) -> list[float]:
        ladder: Sequence[float]
        if self.has_own_ladder:
            ladder = _numbers(self.ladder)
        elif self.ladder == "fit":
            ladder = fitting_ladder(self.spec.parts.task.region_side, self.band_count)
        else:
            ladder = preset_ladder(self.ladder, self.band_count)
        return list(ladder) if bands is None else [ladder[band] for band in bands]

    def unused(self) -> Iterable[str]:
        return ("band_count",) if self.has_own_ladder else ()

    def parsed(self) -> Mapping[str, Any]:
        return {"ladder": ",".join(map(str, _numbers(self.ladder)))} if self.has_own_ladder else {}


@dataclass(frozen=True)
class OrientedLadder(Ladder):
    orientations: Annotated[CommaList, AfterValidator(_angles)] = ""
    """Rotate the bands by these angles in radians. Give one for all bands, or one for each,
    separated by commas."""

    @classmethod
    def ruled_out_by(cls, task: type[Any]) -> Iterable[str]:
        return ("orientations",) if task.only_dimensions == 1 else ()

    def angles(self, bands: Bands = None) -> list[float]:
        given, count = _numbers(self.orientations or "0"), len(self.frequencies())
        if len(given) not in (1, count):
            expected = f"one angle, or one for each of the {count} bands"
            raise SpecError("orientations", expected, self.orientations)
        if any(given) and self.spec.dimensions == 1:
            raise SpecError("orientations", "none in one dimension", self.orientations)
        angles = given * (count // len(given))
        return angles if bands is None else [angles[band] for band in bands]

    def unused(self) -> Iterable[str]:
        return (*super().unused(), *self.left_alone("orientations"))

    def parsed(self) -> Mapping[str, Any]:
        given = _numbers(self.orientations or "0")
        form = ",".join(map(str, given[: 1 if len(set(given)) == 1 else None]))
        return {**super().parsed(), "orientations": form if any(given) else None}
