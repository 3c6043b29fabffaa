"""The settings of noise and lesions in the tests."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from gridood.errors import SpecError, UnusedSettingWarning
from gridood.nn.damage import damaged, random_cells
from gridood.nn.embedding import Embedding
from gridood.runs.settings import CommaList, Fraction, Seed, Settings
from gridood.tasks.rng import stream_key

_RANGE = re.compile(r"(\d{1,18})(?:\s*-\s*(\d{1,18}))?", re.ASCII)
_KINDS = ("test_noise", "lesion", "lesion_bands", "lesion_cells")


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
