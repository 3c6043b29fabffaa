"""The settings that every run on relations has, whatever its parts."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from gridood.codes import lattices
from gridood.dpp.kernel import REFERENCE_CELLS, REFERENCE_LOCATIONS
from gridood.errors import SpecError, UnusedSettingWarning
from gridood.nn.damage import damaged, random_cells
from gridood.nn.embedding import Embedding
from gridood.ops.reach import MAX_COORDINATE
from gridood.runs.settings import (
    TAKES_MEMORY,
    CommaList,
    Count,
    Fraction,
    Seed,
    Settings,
    whole_number,
)
from gridood.studies.relations.ladders import Ladder, OrientedLadder
from gridood.tasks.foils import FOILS, LATTICE
from gridood.tasks.problems import Split
from gridood.tasks.regions import Regions
from gridood.tasks.rng import stream_key

_MAX_CHOICES_PER_BATCH = 2**17
_COARSEST_LATTICE, _FINEST_LATTICE = 1e-8, 0.25
_OF_REGIONS = ("regions", "space_size", "shift", "scale", "spread", "foils")
_RANGE = re.compile(r"(\d{1,18})(?:\s*-\s*(\d{1,18}))?", re.ASCII)
_KINDS = ("test_noise", "lesion", "lesion_bands", "lesion_cells")


@dataclass(frozen=True)
class Inputs(Settings):
    """How the points and the cells are prepared for the reasoner."""

    standardize: bool = True
    """Centre and scale the cells, so that over the training region they have a mean of 0 and a
    standard deviation of 1 divided by the number of bands."""
    warp: Literal["none", "log", "log-polar", "auto"] = "none"
    """Change the coordinates before the code. log suits multiplication, and log-polar suits
    rotation. auto picks the warp that fits the training problems best."""
    scale_kernel: bool = False
    """Scale the kernel V to the paper's 10,000 locations and 900 cells. Every budget turns this on.
    It is off in runs that release 0.2.0 stored, whose V was only ever scaled down."""

    def unused(self) -> Iterable[str]:
        parts = self.spec.parts
        has_kernel = parts.method.kernel_blocks(1) or parts.readout.kernel_blocks(1)
        if not (has_kernel or parts.code.fits_kernel):
            return ("scale_kernel",)
        # With the paper's cells and at least its locations, V is the same either way.
        task, code = parts.task, parts.code
        sides = task.fitted.counts if task.fitted else [task.region_size] * task.dimensions
        is_large = min(math.prod(sides), task.kernel_locations) >= REFERENCE_LOCATIONS
        cells = (
            len(code.frequencies()) * vars(code).get("phase_count", 0)
            if isinstance(code, Ladder)
            else 0
        )
        return ("scale_kernel",) if is_large and cells == REFERENCE_CELLS else ()

    @property
    def may_take_logarithms(self) -> bool:
        return self.warp in ("log", "auto")

    def warped_splits(self) -> Iterator[tuple[Split, str, tuple[int, int]]]:
        """Each test split whose points are warped, with its warp and its range of coordinates."""
        part = self.spec.parts.task
        task = part.build()
        for split in task.test_splits:
            warp = part.expected_warps.get(split.kind, "none") if self.warp == "auto" else self.warp
            if warp != "none" and split.kind not in part.unwarped_kinds:
                yield split, warp, task.bounds(split)

    def check(self) -> None:
        if self.warp == "none":
            return
        for kind in ("code", "readout"):
            self.spec.require(kind, lambda part: part.takes_warps, "warp")
        if self.warp == "log-polar":
            self.spec.require_value("dimensions", 2, "warp")
        for split, warp, (least, bound) in self.warped_splits():
            if warp == "log" and least < 0:
                found = f"{split.kind} {split.k} has {least:,} to {bound - 1:,}"
                raise SpecError("warp", f"none: a logarithm has no sign, and {found}", self.warp)


@dataclass(frozen=True)
class Training(Settings):
    """How the reasoner is trained."""

    steps: Count = 3000
    """The number of training steps."""
    batch_size: Annotated[Count, TAKES_MEMORY] = 256
    """The number of problems in each step."""
    learning_rate: Annotated[float, Field(gt=0, le=100)] = 6e-3
    """Adam's learning rate."""
    decay_fraction: Fraction = 0.8
    """The learning rate falls linearly to zero over this last fraction of the steps."""
    weight_decay: Annotated[float, Field(ge=0, le=100)] = 0.1
    """The strength of weight decay, which is decoupled as in AdamW."""
    validate_every: Count = 250
    """The number of steps between validations. The weights that validate best are kept."""
    train_problems: Count = 653_216
    """The number of problems in the training set."""
    validation_problems: Count = 10_000
    """The number of problems in the validation set."""
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    """The precision of the reasoner's matrix products in training. tf32 needs a GPU."""

    def check(self) -> None:
        choices = self.spec.choices
        if self.batch_size > (most := _MAX_CHOICES_PER_BATCH // choices):
            raise SpecError("batch_size", f"at most {most} at {choices} choices", self.batch_size)


# Lattice foils lie on the ladder's lattice, even where the code has no ladder.
@dataclass(frozen=True)
class Testing(OrientedLadder):
    """Where the trained model is tested, and against which wrong choices (foils)."""

    test_problems: Count = 10_000
    """The number of problems in each test region."""
    regions: Annotated[int, Field(ge=1, le=100)] = 9
    """The number of test regions of each kind. They are evenly spaced out to the farthest."""
    space_size: Annotated[int, Field(ge=0, le=2**31)] = 0
    """Spread the test regions across a space with this side. 0 keeps the paper's spacing."""
    shift: CommaList = ""
    """How far away the farthest translated problems or sums lie. Give one number, such as 1e9,
    or one for each axis, such as 500,-3000."""
    scale: CommaList = ""
    """The largest factor by which test problems are scaled. Give one number, such as 1000, or one
    for each axis, such as 5,-20. Products and radii are tested up to this many times the training
    region's side."""
    spread: Annotated[int, Field(ge=0, le=2**31)] = 0
    """Also test analogies whose points lie far apart, in regions with sides up to this length. 0
    leaves these tests out."""
    foils: CommaList = "uniform"
    """How the wrong choices in the tests are drawn: from the whole region (uniform), close to the
    answer (near), whole periods from it (lattice), or by wrong relations (relation). List several
    with commas, or give all. The last two get a blind baseline beside their scores."""

    def test_regions(self) -> Regions:
        side, foils = self.spec.region_size, self._foils
        shift, scale = self._numbers("shift"), self._numbers("scale")
        if 0 in scale:
            raise SpecError("scale", "no 0", self.scale)
        if self.space_size:
            if self.space_size < 2 * side:
                expected = f"0, or at least two regions: {2 * side}"
                raise SpecError("space_size", expected, self.space_size)
            reach = min(self.space_size, self.spec.parts.task.largest_scaled_side)
            shift = shift or (self.space_size - side,)
            scale = scale or (max(1, int(reach) // side - 1),)
        periods = self._lattice() if LATTICE in foils else ()
        return Regions(self.regions, shift, scale, self.spread, foils, periods)

    @classmethod
    def ruled_out_by(cls, task: type[Any]) -> Iterable[str]:
        return (*super().ruled_out_by(task), *(() if task.takes_test_regions else _OF_REGIONS))

    def unused(self) -> Iterable[str]:
        task = self.spec.parts.task
        if not task.takes_test_regions:
            yield from _OF_REGIONS
        if self.scale and (self.shift or not task.shifted_kinds):
            yield "space_size"
        if LATTICE not in self._foils or not task.takes_test_regions:
            yield from ("ladder", "band_count", "orientations")
        yield from super().unused()

    def parsed(self) -> Mapping[str, Any]:
        forms = {"foils": ",".join(name for name in FOILS if name in self._foils)}
        for name in ("shift", "scale"):
            numbers = self._numbers(name)
            forms[name] = ",".join(map(str, numbers[: 1 if len(set(numbers)) == 1 else None]))
        return {**super().parsed(), **forms}

    @property
    def _foils(self) -> tuple[str, ...]:
        names = FOILS if self.foils == "all" else [name.strip() for name in self.foils.split(",")]
        if not set(names) <= set(FOILS):
            raise SpecError("foils", f"all, or any of {', '.join(FOILS)} with commas", self.foils)
        return tuple(dict.fromkeys(names))

    def _numbers(self, name: str) -> tuple[int, ...]:
        text, axes = getattr(self, name), self.spec.dimensions
        refusal = SpecError(name, f"a whole number within ±2^31, or {axes} with commas", text)
        try:
            numbers = tuple(whole_number(name, part) for part in text.split(",")) if text else ()
        except SpecError:
            raise refusal from None
        if len(numbers) not in (0, 1, axes) or any(abs(n) > MAX_COORDINATE for n in numbers):
            raise refusal
        return numbers

    def _lattice(self) -> tuple[tuple[float, ...], ...]:
        """That of the ladder's finest band whose period is long enough to round well."""
        bands = zip(self.frequencies(), self.angles(), strict=True)
        usable = [band for band in bands if band[0] <= _FINEST_LATTICE]
        frequency, angle = max(usable, default=(_FINEST_LATTICE, self.angles()[0]))
        if self.has_own_ladder and not (usable and frequency >= _COARSEST_LATTICE):
            expected = f"a frequency from {_COARSEST_LATTICE:g} to {_FINEST_LATTICE}"
            raise SpecError("ladder", f"{expected} for lattice foils", self.ladder)
        waves = lattices.simplex_waves(frequency, angle, self.spec.dimensions)
        free = [waves[wave] for wave in lattices.free_waves(self.spec.dimensions)]
        basis = math.tau * torch.tensor(free, dtype=torch.float64, device="cpu").inverse().T
        return tuple(map(tuple, basis.tolist()))


@dataclass(frozen=True)
class Damage(Settings):
    """Noise and lesions of the cells. They apply to every final score, and never to training."""

    test_noise: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """The standard deviation of Gaussian noise added to each rate. A grid cell peaks at 1."""
    lesion: Fraction = 0.0
    """Silence this share of the cells in the bands that the model sees."""
    lesion_bands: CommaList = ""
    """Silence these bands, such as 0,6-8, or these groups of a table by name."""
    lesion_cells: CommaList = ""
    """Silence these cells, such as 5,800-849. They are counted from 0 through the whole code."""
    damage_seed: Seed = 0
    """The seed of the noise, and of the random choice of cells to silence."""

    def unused(self) -> Iterable[str]:
        yield from self.left_alone(*_KINDS, "damage_seed")
        if not (self.test_noise or self.lesion):
            yield "damage_seed"

    def parsed(self) -> Mapping[str, Any]:
        names = ("lesion_bands", "lesion_cells")
        return {name: ",".join(sorted(set(self._entries(name)))) for name in names}

    @property
    def in_effect(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _KINDS if getattr(self, name)}

    def check(self) -> None:
        if not (name := next(iter(self.in_effect), None)):
            return
        part = self.spec.parts.code
        if not part.has_rates or part.on_meta_device.learned:
            expected = f"none with code {self.spec.code}, which has no cells with fixed rates"
            raise SpecError(name, expected, getattr(self, name))
        self._named_bands()
        self._ranges("lesion_cells", int(self._cell_numbers().max()) + 1)

    def applied_to(self, embedding: Embedding) -> contextlib.AbstractContextManager[None]:
        """A block in which the embedding's cells are damaged."""
        if not self.in_effect:
            return contextlib.nullcontext()
        seen, numbers = list(embedding.band_indices), self._cell_numbers()
        whole_bands = torch.zeros_like(numbers, dtype=torch.bool)
        single_cells = whole_bands.clone()
        whole_bands[self._named_bands()] = True
        for cells in self._ranges("lesion_cells", int(numbers.max()) + 1):
            single_cells |= (numbers >= cells.start) & (numbers < cells.stop)
        seed = stream_key(self.spec.seed, self.damage_seed)
        masks = {
            "lesion": random_cells(embedding, self.lesion, seed),
            "lesion_bands": whole_bands[seen].flatten(),
            "lesion_cells": single_cells[seen].flatten(),
        }
        for name, mask in masks.items():
            if getattr(self, name) and not mask.any():
                message = (
                    f"{name} {getattr(self, name)} silences none of the cells that this model "
                    f"sees, which are those of band {', '.join(map(str, seen))}"
                )
                warnings.warn(message, UnusedSettingWarning, stacklevel=2)
        return damaged(embedding, self.test_noise, torch.stack([*masks.values()]).any(0), seed)

    def _cell_numbers(self) -> Tensor:
        return self.spec.parts.code.on_meta_device.cell_numbers()

    def _named_bands(self) -> list[int]:
        code = self.spec.parts.code.on_meta_device
        found = self._ranges("lesion_bands", len(code.frequencies), code.band_names)
        return [band for bands in found for band in bands]

    def _entries(self, name: str) -> list[str]:
        return [entry.strip() for entry in getattr(self, name).split(",") if getattr(self, name)]

    def _ranges(self, name: str, count: int, labels: tuple[str, ...] = ()) -> list[range]:
        """A label wins over the number that it may look like."""
        ranges = []
        for entry in self._entries(name):
            match = _RANGE.fullmatch(str(labels.index(entry)) if entry in labels else entry)
            first, last = (int(match[1]), int(match[2] or match[1])) if match else (count, count)
            if not first <= last < count:
                expected = f"numbers from 0 to {count - 1} or ranges A-B, with commas"
                names = f", or any of {', '.join(labels)}" if labels else ""
                raise SpecError(name, expected + names, entry)
            ranges.append(range(first, last + 1))
        return ranges
