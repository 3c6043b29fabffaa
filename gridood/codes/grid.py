"""Grid codes as an nn.Module."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gridood import ops
from gridood.codes import arguments, ladders, lattices, spanning
from gridood.codes.float64 import Float64Code, trusted_turns
from gridood.ops import grid_onnx
from gridood.ops.checks import whole_number
from gridood.ops.grid import grid_code_in_reach
from gridood.ops.native import has_kernel

# What the `learn` argument of a `GridCode` can name.
LEARNABLE = ("frequencies", "orientations", "phases")


class GridCode(Float64Code):
    """A module that turns points into the rates of grid cells.

    It maps points of shape `(..., D)` to rates of shape `(..., F * P)`, for F bands of P cells. The
    cells of a band share one period and differ in phase. In the plane, each cell peaks on a
    hexagonal lattice. The defaults give the DPP attention paper's code, and `GridCode.spanning`
    makes one to suit your own model.

    A cast such as `.half()` sets the dtype of the output. It never rounds the module's own tensors,
    because an error in a frequency is multiplied by the position. A point so far out that its dtype
    is too coarse for the finest band raises a `ValueError`, or gives NaN on a GPU and in compiled
    code.

    Args:
        ladder: The bands' frequencies in cycles per unit length, or the name of a preset, which is
            `"paper"` or `"bicanski-burgess"`.
        bands: Which of the ladder's bands to compute, as indices in output order or as one boolean
            for each band. The default is all of them.
        orientations: The angle of a band's first wave, in radians. Give one for all the bands, or
            one for each band of the ladder.
        phases_per_axis: The number of phases along each axis. A band has this number to the power D
            of cells.
        phase_count: The number of cells in a band, in place of `phases_per_axis`. Their phases are
            spread evenly, whatever the number.
        dimensions: The number of coordinates in a point, D.
        learn: What to make trainable, out of `"frequencies"`, `"orientations"` and `"phases"`.
        rectify: Whether negative rates become zero.
        dtype: The dtype of the output. By default it is torch's default dtype when the module is
            built, or float64 for float64 points.
        device: The device on which the module's tensors are made.
    """

    band_indices: Tensor  # (F,)
    base_wavevectors: Tensor  # (F, D + 1, D)
    phases: Tensor  # (F, P, D + 1)
    log_stretch: Tensor | None  # (F,)
    rotation: Tensor | None  # (F,)
    _table: Tensor | None = None  # (F, P, D + 1, 4)

    def __init__(
        self,
        ladder: str | Sequence[float] = "paper",
        *,
        bands: Iterable[int] | None = None,
        orientations: float | Sequence[float] = 0.0,
        phases_per_axis: int = 10,
        phase_count: int | None = None,
        dimensions: int = 2,
        learn: str | Collection[str] = (),
        rectify: bool = True,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(dtype)
        frequencies = ladders.checked_ladder(ladder)
        angles = arguments.orientations(orientations, len(frequencies))
        kept = arguments.bands(bands, len(frequencies))
        learned = (
            set(learn) if isinstance(learn, Iterable) and not isinstance(learn, str) else {learn}
        )
        if not learned <= set(LEARNABLE):
            raise ValueError(f"learn: expected any of {', '.join(LEARNABLE)}, got {learn!r}")
        dimensions = whole_number("dimensions", dimensions, least=1)
        cells = whole_number("phases_per_axis", phases_per_axis, least=1) ** dimensions
        if phase_count is not None:
            cells = whole_number("phase_count", phase_count, least=1)
        if dimensions == 1 and ("orientations" in learned or any(angles)):
            raise ValueError("orientations: a code in one dimension has none")

        self.rectify = rectify

        self._first_values = {
            "band_indices": kept,
            "base_wavevectors": [self._waves(frequencies[f], angles[f], dimensions) for f in kept],
            "phases": lattices.cell_phases(cells, dimensions),
            "log_stretch": 0.0,
            "rotation": 0.0,
        }

        def exact(*shape: int) -> Tensor:
            return torch.empty(len(kept), *shape, dtype=torch.float64, device=device)

        def parameter(name: str, *shape: int) -> nn.Parameter | None:
            return nn.Parameter(exact(*shape)) if name in learned else None

        self.register_buffer(
            "band_indices", torch.empty(len(kept), dtype=torch.int64, device=device)
        )
        self.register_buffer("base_wavevectors", exact(dimensions + 1, dimensions))
        # Learning a relative change lets one learning rate suit frequencies octaves apart.
        self.register_parameter("log_stretch", parameter("frequencies"))
        self.register_parameter("rotation", parameter("orientations"))
        if (phases := parameter("phases", cells, dimensions + 1)) is not None:
            self.phases = phases
        else:
            self.register_buffer("phases", exact(cells, dimensions + 1))
        self.reset_parameters()

    _waves = staticmethod(lattices.simplex_waves)

    @staticmethod
    def spanning(
        min_period: float,
        max_period: float,
        out_features: int,
        dimensions: int = 2,
        *,
        phase_count: int | None = None,
        learn: str | Collection[str] = (),
        rectify: bool = False,
        seed: int = 0,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> "GridCode":
        """Make a code of any width, with many small bands that span a range of periods.

        A period is the distance between neighbouring peaks of a cell, in the points' units. The
        periods are in equal ratios, and each band has its own orientation and shift. A code with
        only one band takes the geometric mean of the two periods.

        Args:
            min_period: The period of the finest band.
            max_period: The period of the coarsest band.
            out_features: The total number of cells.
            dimensions: The number of coordinates in a point, D. Above 2, the orientations are
                uniformly random.
            phase_count: The number of cells in a band, which must divide `out_features`. The
                default is at most 2 (D + 1).
            learn: As for `GridCode`.
            rectify: Whether negative rates become zero.
            seed: The seed of the orientations and shifts. Torch's global generator is not used.
            dtype: As for `GridCode`.
            device: As for `GridCode`.
        """
        min_period = arguments.length("min_period", min_period)
        max_period = arguments.length("max_period", max_period)
        if max_period < min_period:
            raise ValueError(
                f"max_period: expected at least min_period, {min_period}, got {max_period}"
            )
        width = whole_number("out_features", out_features, least=1)
        dimensions = whole_number("dimensions", dimensions, least=1)
        if phase_count is None:
            phase_count = spanning.default_cells(width, dimensions)
        cells = whole_number("phase_count", phase_count, least=1)
        if width % cells:
            raise ValueError(f"phase_count: expected a divisor of the width, {width}, got {cells}")
        generator = arguments.generator(seed)

        ladder = spanning.ladder(min_period, max_period, width // cells, dimensions)
        code = GridCode(
            ladder,
            phase_count=cells,
            dimensions=dimensions,
            learn=learn,
            rectify=rectify,
            dtype=dtype,
            device=device,
        )
        code._start_from(
            base_wavevectors=spanning.wavevectors(ladder, dimensions, generator),
            phases=spanning.phases(len(ladder), cells, dimensions, generator),
        )
        return code

    def frozen(self) -> "GridCode":
        """Return a copy that gives the same rates but has no trainable parameters."""
        code = copy.deepcopy(self)
        code.log_stretch = code.rotation = None
        del code.phases
        code.register_buffer("phases", self.phases.detach().to(torch.float64, copy=True))
        code._start_from(
            band_indices=self.band_indices, base_wavevectors=self.wavevectors, phases=self.phases
        )
        code._learned_error = self._learned_error
        return code

    def _start_from(self, **tables: Tensor) -> None:
        self._first_values = self._first_values | {name: t.tolist() for name, t in tables.items()}
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Return the code to the values that it was built with. Call this after `to_empty`."""
        super().reset_parameters()
        self._tabulate()

    @property
    def phase_table(self) -> Tensor | None:
        """The cached cosines and sines of fixed phases, or `None` if there is no such cache.

        The kernels check each entry against its phase, so it is safe to edit `phases`.
        """
        return self._table_of(self.phases)

    def _table_of(self, phases: Tensor) -> Tensor | None:
        table = self._table
        # Learned phases, and the stand-ins that tracing puts in their place, are subclasses.
        if table is None or type(phases) is not Tensor:
            return None
        return table if table.device == phases.device and table.shape[:3] == phases.shape else None

    @torch.inference_mode(False)
    def _tabulate(self) -> None:
        """Called wherever the phases are set or moved, so that the forward pass keeps no state."""
        phases = self.phases
        usable = type(phases) is Tensor and phases.dtype.itemsize >= 4
        if not usable or not has_kernel("grid_code", phases.device):
            self._table = None
        elif (table := self.phase_table) is not None:
            table.copy_(ops.grid_phase_table(phases))  # A CUDA graph may hold its address.
        else:
            self._table = ops.grid_phase_table(phases)

    @property
    def bands(self) -> tuple[int, ...]:
        """The index in the ladder of each band that is computed."""
        return tuple(self.band_indices.tolist())

    @property
    def out_features(self) -> int:
        return self.phases.shape[0] * self.phases.shape[1]

    @property
    def wavevectors(self) -> Tensor:
        """The waves in radians per unit length, of shape `(F, D + 1, D)`, as learned so far."""
        waves = self.base_wavevectors
        self._refuse_rounded("base_wavevectors", waves)
        if (log_stretch := self.log_stretch) is not None:
            self._refuse_rounded("log_stretch", log_stretch, learned=True)
            waves = waves * log_stretch.double().exp()[:, None, None]
        if (rotation := self.rotation) is not None:
            self._refuse_rounded("rotation", rotation, learned=True)
            angles = rotation.double()[:, None]
            cos, sin = angles.cos(), angles.sin()
            x, y, *rest = waves.unbind(-1)
            waves = torch.stack((cos * x - sin * y, sin * x + cos * y, *rest), dim=-1)
        return waves

    @property
    def frequencies(self) -> Tensor:
        """Each band's frequency in cycles per unit length, of shape `(F,)`."""
        if self.phases.is_meta:  # Arithmetic there makes torch import its compiler, which is slow.
            return self.base_wavevectors[:, 0, 0]
        return self.wavevectors[:, 0].norm(dim=-1) / math.tau

    @property
    def periods(self) -> Tensor:
        """Each band's distance between neighbouring peaks of a cell, of shape `(F,)`."""
        return lattices.period_in_wavelengths(self.base_wavevectors.shape[-1]) / self.frequencies

    @property
    def orientations(self) -> Tensor:
        """Each band's angle in the plane of the first two axes, from -π to π, of shape `(F,)`."""
        x, y, *_ = nn.functional.pad(self.wavevectors[:, 0], (0, 1)).unbind(-1)
        return torch.atan2(y, x)

    def by_band(self, points: Tensor) -> Tensor:
        """Map points of shape `(..., D)` to rates grouped by band, of shape `(..., F, P)`."""
        phases = self.phases
        self._refuse_rounded("phases", phases, learned=True)
        return grid_code_in_reach(
            "points",
            points,
            self.wavevectors,
            phases,
            rectify=self.rectify,
            dtype=self.output_dtype,
            table=self._table_of(phases),
            most_turns=self._most_turns(),
        )

    def _most_turns(self) -> float:
        """For how many wavelengths from the origin the learned waves can be trusted."""
        error = self._learned_error
        for learned in (self._parameters.get("log_stretch"), self._parameters.get("rotation")):
            if learned is None:
                continue
            if learned.dtype == torch.float32 and not self._is_sharded:
                error = max(error, 2.0**-24)  # Cast behind the module's back.
            elif grid_onnx.exporting():
                error = max(error, 2.0**-52)  # The runtime has its own exp and cos.
        return trusted_turns(error)

    def extra_repr(self) -> str:
        bands, cells, _ = self.phases.shape
        return f"{bands} bands of {cells} cells, rectify={self.rectify}, dtype={self.output_dtype}"

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state, prefix, *args)
        self._tabulate()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Another machine or device may have made the table, with its own rounding.
        super().__setstate__({**state, "_table": None})
        self._tabulate()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GridCode":
        super()._apply(fn, recurse)
        self._tabulate()
        return self
