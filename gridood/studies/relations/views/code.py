"""Grid cells that read views, and the encoder that they read them with."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.codes import Code, arguments
from gridood.nn.grid_encoder import GridEncoder
from gridood.studies.relations.views.world import PIXEL_NOISE, RIM, VIEW_SHAPE, World

_COMPONENTS, _LAYERS = 96, 5
# Whitening in full, with a power of 0.5, would make too much of the noise in a plain view.
_WHITENING_POWER, _NOISE_FLOOR = 0.35, 3 * PIXEL_NOISE**2
_FINEST_OCTAVE, _HALF_OCTAVES = 7.5, 3
_OFFSETS = 4  # A module has a cell for each pair of this many phases.
# Training shows each place in this many views. The looks before them are for tests and for V.
_TRAINING_LOOKS, _FIRST_TRAINING_LOOK = 8, 2
_VIEWS_AT_ONCE = 1024
_DARKEST_MEAN = -0.1  # of a view, as a share of the largest pixel. Noise takes none so low.


def periods_for(side: int) -> list[float]:
    """Octaves from past the world's width down to 7.5, and half octaves among the finest."""
    count = 1 + math.ceil(math.log2(1.1 * (side + 2 * RIM) / _FINEST_OCTAVE))
    octaves = [_FINEST_OCTAVE * 2**step for step in range(count)]
    between = [period / math.sqrt(2) for period in octaves[:_HALF_OCTAVES]]
    return sorted(octaves + between, reverse=True)


class PrincipalComponents(nn.Module):
    """A view's main components, evened out, and scaled to one length so that its gain is lost."""

    axes: Tensor  # (pixels, components)

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(math.prod(VIEW_SHAPE), _COMPONENTS))

    def fit(self, views: Tensor) -> None:
        """Views (N, 24, 24, 3), with N at least 128. It draws from torch's global generator."""
        _, lengths, axes = torch.svd_lowrank(views.flatten(1).cpu(), _COMPONENTS + 32)
        gains = (lengths.square() / len(views) + _NOISE_FLOOR) ** -_WHITENING_POWER
        self.axes.copy_((axes * gains)[:, :_COMPONENTS])

    def forward(self, views: Tensor) -> Tensor:
        return functional.normalize(views.flatten(1) @ self.axes, dim=1) * _COMPONENTS**0.5


class ViewBackbone(nn.Module):
    """Views (N, 24, 24, 3) -> features (N, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.components, self.layers = PrincipalComponents(), nn.Sequential()
        for inputs in (_COMPONENTS, *[width] * (_LAYERS - 1)):
            self.layers.extend((nn.Linear(inputs, width), nn.LayerNorm(width), nn.SiLU()))

    def forward(self, views: Tensor) -> Tensor:
        return self.layers(self.components(views))


class ViewCode(Code):
    """Grid cells whose phases an encoder reads from views. Each of its modules is a band.

    It takes views (..., 24, 24, 3), or points (..., 2), which the world first turns into views.
    Outside training, a place always shows the same noisy view. The encoder is frozen.
    """

    band_indices: Tensor  # (F,)
    offsets: Tensor  # (4, P): from a module's cosines and sines to its cells
    calls: Tensor  # (): of training, which turn each place to its next view
    remembered: Tensor | None  # (looks, X, Y, modules, 2, 2): the training region's phasors

    has_gaps = has_repeats = True
    takes_floats = False
    observation_shape = VIEW_SHAPE

    def __init__(self, world: World, width: int, bands: Sequence[int] | None = None) -> None:
        super().__init__()
        self.world = world
        self.encoder = GridEncoder(ViewBackbone(width), width, periods_for(world.side))
        self.encoder.requires_grad_(False)
        self._bands = arguments.bands(bands, len(self.encoder.periods))
        self.register_buffer("band_indices", torch.tensor(self._bands), persistent=False)
        self.register_buffer("offsets", torch.tensor(_offsets()).T, persistent=False)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("remembered", None, persistent=False)

    @property
    def out_features(self) -> int:
        return len(self._bands) * _OFFSETS**2

    @property
    def frequencies(self) -> Tensor:
        return self.encoder.wavevectors[self.band_indices, 0].norm(dim=-1) / math.tau

    def by_band(self, points: Tensor) -> Tensor:
        return self.cells(self.own_phasors(points))

    def by_band_again(self, points: Tensor) -> Tensor:
        return self.cells(self.phasors_at(points, look=1).index_select(-3, self.band_indices))

    def cells(self, phasors: Tensor) -> Tensor:
        """(..., 2 waves, 2) -> rates (..., P) from 0 to 1, which peak on a square lattice."""
        return (phasors.flatten(-2) @ self.offsets).relu()

    def own_phasors(self, given: Tensor) -> Tensor:
        """`phasors` in this code's bands alone."""
        return self.phasors(given).index_select(-3, self.band_indices)

    def phasors(self, given: Tensor) -> Tensor:
        """Points or views -> the cosine and sine of every module's waves, (..., modules, 2, 2)."""
        if given.shape[-3:] == VIEW_SHAPE:
            given = given.to(self.offsets.dtype)
            _refuse_centred(given)
            chunks = given.reshape(-1, *VIEW_SHAPE).split(_VIEWS_AT_ONCE)
            return self._by_wave([self.encoder(views) for views in chunks], given.shape[:-3])
        if self.training and self.remembered is not None:
            self.calls += 1
            x, y = given.unbind(-1)
            return self.remembered[(self.calls + x + 3 * y) % _TRAINING_LOOKS, x, y]
        return self.phasors_at(given, look=0)

    def phasors_at(self, points: Tensor, look: int) -> Tensor:
        """`phasors` of the view that each point shows at this look."""
        flat = self.world.checked(points).reshape(-1, 2)
        width = self.world.side + 2 * RIM
        numbers, rows = ((flat[:, 0] + RIM) * width + flat[:, 1] + RIM).unique(return_inverse=True)
        places = torch.stack((numbers // width, numbers % width), dim=1) - RIM
        cells = [
            self.encoder(self.world.see(part, look, self.offsets.dtype))
            for part in places.split(_VIEWS_AT_ONCE)
        ]
        return self._by_wave(cells, numbers.shape)[rows.view(points.shape[:-1])]

    def covers(self, points: Tensor) -> Tensor:
        return self.world.covers(points)

    def gap_at(self, point: Tensor) -> str:
        return self.world.gap_at(point)

    def adopt(self, whole: Code) -> None:
        self.load_state_dict(whole.state_dict())
        self.calls.zero_()  # What a method prepares must not depend on where a run was stopped.

    def train_within(self, side: int | None) -> None:
        """The encoder is frozen, so training need not run it at every step."""
        self.remembered = None
        if side is not None:
            places = self.world.places(min(side, self.world.side + RIM))
            looks = range(_FIRST_TRAINING_LOOK, _FIRST_TRAINING_LOOK + _TRAINING_LOOKS)
            self.remembered = torch.stack([self.phasors_at(places, look) for look in looks])

    def phase_errors(self) -> Tensor:
        """(X, Y, modules, waves), in radians, less each wave's constant, which nothing fixes."""
        places = self.world.places()
        phasors = torch.view_as_complex(self.phasors_at(places, look=0).float())
        true = torch.einsum("xyd,mwd->xymw", places.float(), self.encoder.wavevectors.float())
        errors = phasors * torch.polar(torch.ones_like(true), -true)
        return (errors * errors.mean((0, 1)).conj()).angle()

    def misplaced_share(self) -> float:
        """The share of the places at which the finest octave's phases are off by over a pixel."""
        errors = self.phase_errors()[:, :, self.encoder.periods.index(_FINEST_OCTAVE)]
        return (errors.norm(dim=-1) > math.tau / _FINEST_OCTAVE).double().mean().item()

    def _by_wave(self, cells: list[Tensor], shape: torch.Size) -> Tensor:
        return torch.cat(cells).to(self.offsets.dtype).view(*shape, len(self.encoder.periods), 2, 2)


def _refuse_centred(views: Tensor) -> None:
    """The encoder ignores a view's gain, but an offset would make it one of another place."""
    if views.numel() and (views.mean((-3, -2)) < _DARKEST_MEAN * views.abs().max()).any():
        raise ValueError(
            "views: expected pixels with black at 0, such as 0 to 1 or 0 to 255, got values down "
            f"to {views.min():.3g}. Do not take a mean off them"
        )


def _offsets() -> list[list[float]]:
    angles = [math.tau * step / _OFFSETS for step in range(_OFFSETS)]
    halves = [(math.cos(angle) / 2, math.sin(angle) / 2) for angle in angles]
    return [[*first, *second] for first in halves for second in halves]
