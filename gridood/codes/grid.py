"""Grid codes as an nn.Module."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gridood import ops
from gridood.codes import arguments, ladders, lattices, spanning
from gridood.codes.float64 import Float64Code
from gridood.ops.native import has_kernel

LEARNABLE = ("frequencies", "orientations", "phases")


class GridCode(Float64Code):
    """Maps points (..., D) to the rates (..., F * P) of F bands of P grid cells.

    A band has D + 1 waves that point along a simplex's corners, which in the plane is hexagonal.

    No cast rounds the module's tensors, because an error in a frequency is multiplied by the
    position. A cast such as `.half()` sets the dtype of the output instead.

    Args:
        ladder: the name of a preset, or one frequency per band in cycles per unit length.
        bands: those of the ladder to compute: indices in output order, or a mask. All by default.
        orientations: the angle of the first wave in radians, for all bands or per ladder band.
        phases_per_axis: a band's cells form a square lattice of this side over one unit cell.
        phase_count: P, in place of that. Cells that fill no lattice are spread evenly.
        dimensions: D.
        learn: any of "frequencies", "orientations" and "phases".
        rectify: whether negative rates become zero.
        dtype: of the output. By default torch's default dtype, or float64 for float64 points.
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
        dimensions = arguments.count("dimensions", dimensions)
        cells = arguments.count("phases_per_axis", phases_per_axis) ** dimensions
        if phase_count is not None:
            cells = arguments.count("phase_count", phase_count)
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
        """A code of exactly `out_features` cells, in many small bands over a range of periods.

        The arguments not listed are those of `GridCode`.

        Args:
            min_period: of the finest band, in the points' units.
            max_period: of the coarsest band. The periods between are in equal ratios.
            out_features: any positive width.
            phase_count: the cells to a band, which must divide the width. By default a few.
            seed: of the bands' orientations and shifts. The global generator is not used.
        """
        min_period = arguments.length("min_period", min_period)
        max_period = arguments.length("max_period", max_period)
        if max_period < min_period:
            raise ValueError(
                f"max_period: expected at least min_period, {min_period}, got {max_period}"
            )
        width = arguments.count("out_features", out_features)
        dimensions = arguments.count("dimensions", dimensions)
        if phase_count is None:
            phase_count = spanning.default_cells(width, dimensions)
        cells = arguments.count("phase_count", phase_count)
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
        """A copy that gives the same rates and has no parameters, so it runs as a fixed code."""
        code = copy.deepcopy(self)
        code.log_stretch = code.rotation = None
        del code.phases
        code.register_buffer("phases", self.phases.detach().to(torch.float64, copy=True))
        code._start_from(
            band_indices=self.band_indices, base_wavevectors=self.wavevectors, phases=self.phases
        )
        return code

    def _start_from(self, **tables: Tensor) -> None:
        self._first_values = self._first_values | {name: t.tolist() for name, t in tables.items()}
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._tabulate()

    @property
    def phase_table(self) -> Tensor | None:
        """What spares the ops the cosines and sines of fixed phases, if there is one for them.

        The kernels check each entry against its phase, so editing `phases` needs no notice.
        """
        table, phases = self._table, self.phases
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
        """The place in the ladder of each band that is computed."""
        return tuple(self.band_indices.tolist())

    @property
    def out_features(self) -> int:
        return self.phases.shape[0] * self.phases.shape[1]

    @property
    def wavevectors(self) -> Tensor:
        """(F, D + 1, D) in radians per unit length, with what has been learned applied."""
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
        """(F,) in cycles per unit length."""
        return self.wavevectors[:, 0].norm(dim=-1) / math.tau

    @property
    def periods(self) -> Tensor:
        """(F,): the distance between neighbouring peaks of a cell."""
        return lattices.period_in_wavelengths(self.base_wavevectors.shape[-1]) / self.frequencies

    @property
    def orientations(self) -> Tensor:
        """(F,) in radians, from -π to π, in the plane of the first two axes."""
        x, y, *_ = nn.functional.pad(self.wavevectors[:, 0], (0, 1)).unbind(-1)
        return torch.atan2(y, x)

    def by_band(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., F, P)."""
        self._refuse_rounded("phases", self.phases, learned=True)
        return ops.grid_code(
            points,
            self.wavevectors,
            self.phases,
            rectify=self.rectify,
            dtype=self.output_dtype,
            table=self.phase_table,
        )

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
