"""Codes: how a point becomes the rates of cells."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from gridood._runtime.progress import Progress
from gridood._runtime.torch_modes import shapes_only
from gridood.codes import Code, GridCode, preset_ladder
from gridood.codes.learned import AscentCode, PlaceLearnedCode
from gridood.codes.one_hot import EncodedCode, OneHotCode, SmoothedCode
from gridood.codes.place import PlaceCode
from gridood.codes.raw import RawCode
from gridood.codes.warps import AxisGridCode
from gridood.codes.waves import band_cells, fourier_features, sinusoids
from gridood.errors import SpecError
from gridood.report.sections import Section
from gridood.runs.registry import Part, declare_kind, register
from gridood.runs.settings import TAKES_MEMORY
from gridood.studies.relations.ladders import Bands, Ladder, OrientedLadder
from gridood.studies.relations.reasoners.lstm import InputWeights

MAX_WEIGHTS_LOG2 = 29
CODE_IN_STATE = "network.embedding.code."  # begins the keys of a code in a model's state dict
CODE_STAGE = "learn code"  # as a checkpoint and the progress name it


class CodeLearner(ABC):
    """Trains a code's weights before bands are chosen. A run saves it between steps."""

    step: int  # how many are done
    steps: int  # in all

    @abstractmethod
    def learn(self, progress: Progress, between_steps: Callable[[], None]) -> None:
        """Take the steps that are left, and leave the code frozen."""

    @abstractmethod
    def state(self) -> Mapping[str, Tensor]:
        """All that the steps to come depend on, apart from the code's own state dict."""

    @abstractmethod
    def restore(self, step: int, state: Mapping[str, Tensor]) -> None: ...


@declare_kind("code")
@dataclass(frozen=True)
class CodePart(Part, ABC):
    """The base class of codes, which turn a point into cells' rates. A subclass defines `build`."""

    # Whether the cells are rates from about 0 to 1, and not a point's own coordinates.
    has_rates: ClassVar[bool] = True
    # Whether its weights stand in for the reasoner's input weights.
    drives_gates: ClassVar[bool] = False
    # Whether it takes the float coordinates that a warp makes, with minus infinity among them.
    takes_warps: ClassVar[bool] = False
    # Whether it is itself fitted to the kernel V.
    fits_kernel: ClassVar[bool] = False

    @abstractmethod
    def build(self, bands: Bands) -> Code:
        """Return a `Code` with only these bands, or with all its bands if `bands` is None."""

    def learner(self, code: Code) -> CodeLearner | None:
        """Return what trains this code of all bands, if it must be learned before the task."""
        return None

    def learning_in(self, steps: int) -> Mapping[str, Any]:
        """Return the settings that cut its learner to this many steps, by which a run is timed."""
        return {}

    def notes(self, code: Code) -> Iterable[str]:
        """Return any notes on this trained code that a reader of the scores needs."""
        return ()

    def sections(self, code: Code) -> Iterable[Section]:
        """Return any sections that this trained code adds to the page of `gridood inspect`."""
        return ()

    @functools.cached_property
    def on_meta_device(self) -> Code:
        """The code with all its bands on torch's meta device, where it has shapes but no memory."""
        with shapes_only():
            return self.build(None)

    def check(self) -> None:
        spec, code = self.spec, self.on_meta_device
        if self.drives_gates:
            spec.require("method", lambda m: not (m.selects_bands or m.changes_cells), "code")
            spec.require("reasoner", lambda reasoner: reasoner.takes_gate_terms, "code")
        if code.learned:
            # Cells that are still to be learned can be neither scored in advance nor regressed on.
            spec.require("method", lambda method: not method.selects_bands, "code")
            spec.require("readout", lambda readout: readout.takes_learned_codes, "code")
        if code.extent is not None:
            for name in ("dimensions", "shift", "scale", "space_size", "spread", "foils"):
                spec.require_value(name, spec.declared_defaults()[name], "code")
        if not self.has_rates:
            for kind in ("method", "readout"):
                spec.require(kind, lambda part: not part.needs_rates, "code")


@dataclass(frozen=True)
class _BandsOfCells(Ladder, CodePart):
    phase_count: Annotated[int, Field(ge=1, le=4096), TAKES_MEMORY] = 100
    """The number of cells in each band."""

    @property
    def _fitted_side(self) -> float | None:
        return box.side if (box := self.spec.parts.task.fitted) else None


@register("code", "grid")
class Grid(OrientedLadder, _BandsOfCells):
    """Grid cells, as in the paper."""

    takes_warps = True

    def build(self, bands: Bands) -> Code:
        inputs, readout = self.spec.parts.inputs, self.spec.parts.readout
        # Warped, stretched and fractional points are float64, which would make the rates so too.
        floats = (
            inputs.warp != "none" or readout.stretches_points or self.spec.parts.task.float_points
        )
        return (AxisGridCode if inputs.may_take_logarithms else GridCode)(
            self.frequencies(),
            bands=bands,
            orientations=self.angles(),
            phase_count=self.phase_count,
            dimensions=self.spec.dimensions,
            dtype=torch.float32 if floats else None,
        )

    def check(self) -> None:
        if self.spec.parts.inputs.may_take_logarithms and any(self.angles()):
            expected = f"none with warp {self.spec.warp}, whose waves lie along the axes"
            raise SpecError("orientations", expected, self.orientations)
        super().check()


@dataclass(frozen=True)
class _Table(CodePart):
    one_hot_regions: Annotated[int, Field(ge=2, le=10), TAKES_MEMORY] = 3
    """The code covers this many training regions on each axis, and is tested only within them."""

    only_dimensions = 2

    def memory_settings(self) -> Iterable[str]:
        return (*super().memory_settings(), "region_size")

    @property
    def _extent(self) -> int:
        # Far past the limit on weights, even the meta device cannot hold the table's shape.
        if (side := self.one_hot_regions * self.spec.region_size) ** 2 > 2**MAX_WEIGHTS_LOG2:
            expected = f"at most 2^{MAX_WEIGHTS_LOG2} points in a one-hot code, not {side:,}²"
            raise SpecError("region_size", expected, self.spec.region_size)
        return side

    def _table(self, width: int, bound: float) -> OneHotCode:
        return OneHotCode(self._extent, width, bound)


@dataclass(frozen=True)
class _SmoothedTable(_Table):
    smoothing: Annotated[float, Field(ge=0.01, le=1000)] = 10.0
    """The standard deviation of the Gaussian that smooths each one-hot."""

    def _table(self, width: int, bound: float) -> OneHotCode:
        return SmoothedCode(self._extent, width, self.smoothing, self.spec.standardize, bound)


@register("code", "one-hot")
class OneHot(InputWeights, _Table):
    """One input for each point of a bounded plane."""

    lstm_init: bool = False
    """Initialise the one-hots' weights like an LSTM's input weights, scaled by the input gain.
    Otherwise they start like a linear layer's, and the input gain has no effect on them."""

    drives_gates = True

    def build(self, bands: Bands) -> Code:
        bound = self.input_gain / self.hidden_size**0.5 if self.lstm_init else 1 / self._extent
        return self._table(4 * self.hidden_size, bound)

    def unused(self) -> Iterable[str]:
        return () if self.lstm_init else ("input_gain",)


@register("code", "smoothed")
class Smoothed(_SmoothedTable, OneHot):
    """One-hots that are blurred by a Gaussian."""


@register("code", "one-hot-encoded")
class OneHotEncoded(_Table):
    """One-hots that pass through an encoder of three layers."""

    encoder_size: Annotated[int, Field(ge=1, le=4096), TAKES_MEMORY] = 256
    """The width of each layer of the encoder."""
    encoder_gain: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """The weights of the encoder's first layer start this many times as large as torch's
    default."""

    def build(self, bands: Bands) -> Code:
        return EncodedCode(self._table(self.encoder_size, self.encoder_gain / self._extent))


@register("code", "smoothed-encoded")
class SmoothedEncoded(_SmoothedTable, OneHotEncoded):
    """Blurred one-hots that pass through an encoder of three layers."""


@register("code", "learned")
class Learned(OrientedLadder, _BandsOfCells):
    """Grid cells whose frequencies are learned from the DPP objective."""

    fits_kernel = True

    def check(self) -> None:
        if self.has_own_ladder:
            expected = "a named one with code learned, which starts from random frequencies"
            raise SpecError("ladder", expected, self.ladder)
        super().check()

    def build(self, bands: Bands) -> Code:
        code = AscentCode(
            self.frequencies(),
            bands,
            self.phase_count,
            self.spec.dimensions,
            self.spec.seed,
            self.angles(),
            self._fitted_side,
        )
        code.scale_kernel = self.spec.parts.inputs.scale_kernel
        return code


@register("code", "place-learned")
class PlaceLearned(_BandsOfCells):
    """Grid cells whose waves are learned from place cells."""

    only_dimensions = 2

    def build(self, bands: Bands) -> Code:
        replaced = preset_ladder("paper", self.band_count)
        return PlaceLearnedCode(
            replaced,
            bands,
            self.phase_count,
            self.spec.dimensions,
            self.spec.seed,
            side=self._fitted_side,
        )

    def unused(self) -> Iterable[str]:
        return ("ladder",)

    def check(self) -> None:
        self.spec.require_value("dimensions", 2, "code")
        super().check()


@register("code", "place")
class Place(_BandsOfCells):
    """Place cells, which have Gaussian fields. Each band has fields of one width."""

    def build(self, bands: Bands) -> Code:
        return PlaceCode(
            self.frequencies(bands),
            self.phase_count,
            self.spec.dimensions,
            self.spec.parts.task.region_origin,
        )


@register("code", "band")
class Band(OrientedLadder, _BandsOfCells):
    """Band cells, which fire in stripes along one of a grid's three directions."""

    def build(self, bands: Bands) -> Code:
        return band_cells(
            self.frequencies(bands), self.phase_count, self.spec.dimensions, self.angles(bands)
        )


@register("code", "sinusoid")
class Sinusoid(OrientedLadder, CodePart):
    """A sine and a cosine along each axis, as in a transformer's position code."""

    def build(self, bands: Bands) -> Code:
        return sinusoids(self.frequencies(bands), self.spec.dimensions, self.angles(bands))


@register("code", "fourier")
class Fourier(OrientedLadder, _BandsOfCells):
    """Random Fourier features."""

    def build(self, bands: Bands) -> Code:
        ladder, angles = self.frequencies(bands), self.angles(bands)
        return fourier_features(
            ladder, self.phase_count, self.spec.dimensions, self.spec.seed, angles
        )


@register("code", "raw")
class Raw(CodePart):
    """No cells: the reasoner sees a point's own coordinates."""

    has_rates = False

    def build(self, bands: Bands) -> Code:
        return RawCode(self.spec.dimensions, self.spec.parts.task.region_origin)
