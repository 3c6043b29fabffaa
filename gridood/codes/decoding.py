"""From a grid code's rates back to the point.

A beam search halves the range again and again, and judges each box by the bands that vary little
across it. Gauss-Newton steps then polish the best few places, and their errors give a confidence.

The confidence is the probability of the best place, less that of the other places found and that
of no point in the range. The noise is taken to be Gaussian. To measure it, each band is also fitted
at a place of its own. If those fits are much better than the one point, the bands disagree, and the
confidence falls. Bands with no more cells than axes leave nothing over, so such a code is confident
only of a fit that is too close to be luck.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gridood import ops
from gridood.codes import lattices
from gridood.codes.grid import GridCode
from gridood.ops.checks import whole_number
from gridood.ops.reach import reach_of

# A band's blur is the root mean square of its phase across a box, in radians.
_USABLE_BLUR, _FINAL_BLUR = 0.7, 0.3
# Two points are different places if some wave's phase differs by more radians than this.
_SAME_PLACE = 1.0
_PLACES, _POLISH_STEPS, _MOST_SLIPS, _LONE_STEPS = 6, 6, 16, 4
# Places whose rates differ by less than this are not told apart, however clean the input.
_LEAST_NOISE = 1e-3
# Noise may put this many times its share into the bands' places, as when it grows with the rate.
_SHIFT_ALLOWANCE = 3.0
# The log-odds against a point outside the range, which noise alone seldom outweighs.
_OUTSIDE_LOG_ODDS = 10.0
# In nats. Two points' rates come close by luck more often than Gaussian rates would.
_LUCK_MARGIN = 4.0
_RATES_PER_CHUNK, _MOST_RATES_PER_POINT = 2**22, 2**28

Corner = float | Sequence[float] | Tensor


class Decoded(NamedTuple):
    """The result of `decode`.

    Attributes:
        points: The points found, in float64 and of shape `(..., D)`. They always lie in the range.
        confidence: A value from 0 to 1 for each point. It is near 1 if one place fits best by far.
            It is 0 if another place fits as well, or if the point does not explain the rates to
            within their noise, as when they come from outside the range.
        residual: For each point, the root mean square difference between its rates and those given.
    """

    points: Tensor
    confidence: Tensor
    residual: Tensor


@torch.no_grad()
def decode(
    code: GridCode,
    rates: Tensor,
    low: Corner | None = None,
    high: Corner | None = None,
    *,
    beam_width: int | None = None,
) -> Decoded:
    """Find the points between `low` and `high` whose rates are nearest to those given.

    Args:
        code: The code that made the rates.
        rates: The rates, with or without noise, of shape `(..., code.out_features)` in any float
            dtype. A row that is not finite gives a point of NaN, with confidence 0.
        low: The lowest corner of the range to search, as one number or one for each axis.
        high: The highest corner. If neither corner is given, the range is centred on the origin,
            and its side is the longest wavelength, `1 / code.frequencies.min()`.
        beam_width: How many candidate boxes the search keeps for each point. The default is
            `16 * 2**D`. More are slower, but miss the best place less often under heavy noise.
    """
    if not isinstance(code, GridCode):
        raise TypeError(f"code: expected a GridCode, got {type(code).__name__}")
    if not isinstance(rates, Tensor) or not rates.is_floating_point():
        kind = getattr(rates, "dtype", type(rates).__name__)
        raise TypeError(f"rates: expected a tensor of floats, got {kind}")
    if rates.shape[-1:] != (code.out_features,):
        raise ValueError(
            f"rates: expected shape (..., {code.out_features}), got {tuple(rates.shape)}"
        )
    if beam_width is not None:
        beam_width = whole_number("beam_width", beam_width, least=1)

    search = _Search(code, rates.device, low, high, beam_width)
    rows = rates.reshape(-1, code.out_features)
    finite = rows.isfinite().all(1)
    points = search.low.new_full((len(rows), len(search.low)), math.nan)
    confidence, residual = points.new_zeros(len(rows)), points[:, 0].clone()
    for chunk in finite.nonzero()[:, 0].split(search.rows_per_chunk):
        if len(chunk):
            points[chunk], confidence[chunk], residual[chunk] = search(rows[chunk].double())
    batch = rates.shape[:-1]
    return Decoded(
        points.reshape(*batch, len(search.low)),
        confidence.float().reshape(batch),
        residual.float().reshape(batch),
    )


class _Halving(NamedTuple):
    shift: Tensor  # (D,): from a box's centre to that of one half
    weights: Tensor  # (usable bands, P): of the misses
    kept: int


class _Search:
    """The search of one range. Bands are held from coarse to fine, and targets as (N, F, P)."""

    def __init__(
        self,
        code: GridCode,
        device: torch.device,
        low: Corner | None,
        high: Corner | None,
        beam_width: int | None,
    ) -> None:
        waves = code.wavevectors.to(device)
        self.speeds, self.order = waves.norm(dim=-1).amax(1).sort()
        self.waves, self.phases = waves[self.order], code.phases.to(device)[self.order]
        self.rectify = code.rectify
        dimensions = waves.shape[-1]
        self.wavelength = math.tau / self.speeds[0].item()
        self.low, self.high = (
            corner.to(device) for corner in _checked_range(low, high, dimensions, self.wavelength)
        )
        corners = torch.stack((self.low, self.high))
        if (reach := reach_of(corners, code._most_turns())) is not None:
            reach.refuse("low and high", corners, waves)
        self.periods = _periods(self.waves)
        self.bands = _LoneBands(self.waves, self.phases.double(), self.rectify)
        self.halvings = self._plan(beam_width or 16 * 2**dimensions)
        widest = max([len(self.periods), *(2 * halving.kept for halving in self.halvings)])
        self.rows_per_chunk = max(1, _RATES_PER_CHUNK // (widest * code.out_features))

    def _plan(self, beam_width: int) -> list[_Halving]:
        sides, boxes, halvings = self.high - self.low, 1, []
        repeats = (sides / self.wavelength).clamp(min=1).prod().item()
        while True:
            axis = sides.argmax()
            sides[axis] /= 2
            shift = functional.one_hot(axis, len(sides)) * sides / 2
            blur = self.speeds * (sides.square().mean() / 12).sqrt()
            weights = 1 / (blur[blur <= _USABLE_BLUR].square() + 0.05)
            # Every repeat of the coarsest band stays in the beam until finer bands rule it out.
            room = beam_width * max(1, repeats / 2 ** (len(weights) / 2))
            if 2 * boxes * max(len(weights), 1) * self.phases.shape[1] > _MOST_RATES_PER_POINT:
                raise ValueError(
                    f"the range holds {repeats:.3g} repeats of the coarsest band, whose wavelength "
                    f"is {self.wavelength:.6g}, and is too large to search with a beam of "
                    f"{beam_width}. Narrow it, or use a code with a longer period"
                )
            boxes = int(min(2 * boxes, room)) if len(weights) else 2 * boxes
            by_cell = weights.sqrt().float()[:, None].repeat(1, self.phases.shape[1])
            halvings.append(_Halving(shift, by_cell, boxes))
            if blur[-1] <= _FINAL_BLUR and len(halvings) >= 2 * len(sides):
                return halvings

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        targets = rows.unflatten(1, self.phases.shape[:2])[:, self.order]
        places, errors = self._polish(self._distinct(self._beam(targets), targets), targets)
        places, errors = self._slip(places, errors, targets)
        repeated = self._same_place(places, places).tril(-1).any(-1)
        confidence = self._confidence(
            places[:, :1], errors.masked_fill(repeated, math.inf), targets
        )
        return places[:, 0], confidence, (errors[:, 0] / rows.shape[1]).sqrt()

    def _misses(self, places: Tensor, targets: Tensor) -> Tensor:
        """(N, M, F, P): the rates of places (N, M, D) less the targets, in the bands given."""
        waves, phases = self.waves[: targets.shape[1]], self.phases[: targets.shape[1]]
        rates = ops.grid_code(places, waves, phases, rectify=self.rectify, dtype=targets.dtype)
        return rates.sub_(targets[:, None])

    def _beam(self, targets: Tensor) -> Tensor:
        """The centres (N, M, D) of the small boxes that fit best."""
        targets = targets.float()
        centres = ((self.low + self.high) / 2).expand(len(targets), 1, -1)
        for shift, weights, kept in self.halvings:
            centres = torch.cat((centres - shift, centres + shift), 1)
            if kept < centres.shape[1]:
                errors = _errors(self._misses(centres, targets[:, : len(weights)]).mul_(weights))
                centres = _take(centres, errors.topk(kept, largest=False, sorted=False).indices)
        return centres

    def _same_place(self, some: Tensor, others: Tensor) -> Tensor:
        """(N, A, D), (N, B, D) -> (N, A, B)."""
        return (some[:, :, None] - others[:, None]).norm(dim=-1) * self.speeds[-1] <= _SAME_PLACE

    def _distinct(self, places: Tensor, targets: Tensor) -> Tensor:
        """The few that fit best, skipping the neighbours of each one taken."""
        errors = _errors(self._misses(places, targets.float()))
        taken = []
        for _ in range(_PLACES):
            taken.append(_take(places, errors.argmin(1, keepdim=True)))
            errors = errors.masked_fill(self._same_place(taken[-1], places)[:, 0], math.inf)
        return torch.cat(taken, 1)

    def _slopes(self, places: Tensor, misses: Tensor, targets: Tensor) -> Tensor:
        """(N, M, D, F, P): the change of the rates per radian of the finest wave."""
        step = (places.abs() * 2**-50).clamp(min=1e-5 / self.speeds[-1])
        moved = places[:, :, None] + torch.diag_embed(step)
        taken = (moved.diagonal(dim1=2, dim2=3) - places) * self.speeds[-1]
        after = self._misses(moved.flatten(1, 2), targets).unflatten(1, moved.shape[1:3])
        return after.sub_(misses[:, :, None]).div_(taken[..., None, None])

    def _polish(self, places: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest minima of the squared error, and that error (N, M)."""
        misses = self._misses(places, targets)
        errors = _errors(misses)
        reach = torch.ones_like(errors)
        for _ in range(_POLISH_STEPS):
            slopes = self._slopes(places, misses, targets).flatten(3)
            radians = _least_squares(slopes, misses.flatten(2))
            radians *= (reach / radians.norm(dim=-1).clamp(min=1))[..., None]
            tried = (places - radians / self.speeds[-1]).clamp(self.low, self.high)
            tried_misses = self._misses(tried, targets)
            tried_errors = _errors(tried_misses)
            better = tried_errors < errors
            places = torch.where(better[..., None], tried, places)
            misses = torch.where(better[..., None, None], tried_misses, misses)
            errors, reach = errors.minimum(tried_errors), torch.where(better, 1, reach / 3)
        return places, errors

    def _slip(self, places: Tensor, errors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The best places, in order, after moving by single bands' periods for as long as it helps.

        Such a slip is the likeliest mistake, and its place may have fallen out of the beam.
        """
        errors, ranks = functional.pad(errors, (0, _PLACES), value=math.inf).sort(1)
        places = _take(places.repeat(1, 2, 1), ranks)
        rows = torch.arange(len(places), device=places.device)
        for _ in range(_MOST_SLIPS):
            best = places[rows, :1]
            tried = self._distinct((best + self.periods).clamp(self.low, self.high), targets[rows])
            tried, tried_errors = self._polish(tried, targets[rows])
            both = torch.cat((errors[rows], tried_errors), 1)
            errors[rows], ranks = both.topk(2 * _PLACES, largest=False)
            places[rows] = _take(torch.cat((places[rows], tried), 1), ranks)
            rows = rows[~self._same_place(best, places[rows, :1])[:, 0, 0]]
            if not len(rows):
                break
        return places, errors

    def _confidence(self, best: Tensor, errors: Tensor, targets: Tensor) -> Tensor:
        """The probability of the best place less that of all else, under Gaussian noise."""
        bands, cells = targets.shape[1:]
        dimensions = best.shape[-1]
        misses = self._misses(best, targets)
        slopes = self._slopes(best, misses, targets)[:, 0].transpose(1, 2)  # (N, F, D, P)
        slopes = slopes * (self.speeds[-1] / self.speeds)[:, None, None]
        # Bands that each point elsewhere are far worse news than the same error spread as noise.
        shifts = _least_squares(slopes, misses[:, 0])
        discord = (shifts[..., None] * slopes).sum(2).square().sum((1, 2))
        variance = torch.maximum(
            errors[:, 0] / max(bands * cells - dimensions, 1),
            discord / (max(bands - 1, 1) * dimensions),
        ).clamp(min=_LEAST_NOISE**2)

        # The rates may be those of no point. A large range offers many chances of a lucky fit.
        flat = targets.flatten(1).var(1, correction=0) * bands * cells
        chances = ((self.high - self.low) * self.speeds[-1]).clamp(min=1).log().sum()
        logits = -torch.cat((errors, flat[:, None]), 1) / (2 * variance[:, None])
        logits[:, -1] += chances
        if self.bands.noise_count:
            against = self.bands.misfit(misses[:, 0], targets) - _OUTSIDE_LOG_ODDS
        else:
            # Bands this small can each fit any noise, so ask how often luck fits this closely.
            left = errors[:, 0].clamp(min=bands * cells * _LEAST_NOISE**2)
            luck = max(bands * cells - dimensions, 1) / 2 * (left / flat.maximum(left)).log()
            against = chances + luck + _LUCK_MARGIN
        outside = logits[:, 0] + against
        return (2 * torch.cat((logits, outside[:, None]), 1).softmax(1)[:, 0] - 1).clamp(min=0)


class _LoneBands:
    """Fits each band at a place of its own, which shows how much noise the rates really have.

    A point outside the range leaves every band's pattern whole. Only their places disagree.
    """

    def __init__(self, waves: Tensor, phases: Tensor, rectify: bool) -> None:
        count, dimensions = waves.shape[1:]
        self.rectify = rectify
        # A band's place is the angles of its D free waves, which give those of all K.
        self.spread = _cell_basis(waves) @ waves.mT / math.tau  # (F, D, K)
        self.cells = torch.cat((phases.cos(), -phases.sin()), -1).mT / count  # (F, 2K, P)
        # A model's errors lie mostly along the waves, so only the noise along them is measured.
        _, strengths, directions = torch.linalg.svd(self.cells, full_matrices=False)
        counted = strengths > 1e-5 * strengths[:, :1]
        self.along = (directions * counted[..., None]).mT  # (F, P, at most 2K), orthonormal
        self.noise_count = int((counted.sum(1) - dimensions).clamp(min=0).sum())
        starts = phases.new_tensor(lattices.cell_phases(16 * 2**dimensions, dimensions))
        self.starts = starts[:, lattices.free_waves(dimensions)]  # (S, D)
        self.start_rates = self._rates(self.starts.expand(len(waves), -1, -1))[0]

    def misfit(self, misses: Tensor, targets: Tensor) -> Tensor:
        """The log-likelihood ratio (N,) that misses (N, F, P) are more than the rates' noise."""
        bands, dimensions = self.spread.shape[:2]
        rest = self._fit(targets.transpose(0, 1))
        gain = (misses.square().sum(-1).T - rest.square().sum(-1)).clamp(min=0).sum(0)
        gain_count = max(bands - 1, 1) * dimensions
        noise = (rest @ self.along).square().sum((0, 2)) / max(self.noise_count, 1)

        ratio = gain / gain_count / (_SHIFT_ALLOWANCE * noise.clamp(min=_LEAST_NOISE**2))
        ratio, total = ratio.clamp(min=1), gain_count + self.noise_count
        pooled = (gain_count * ratio + self.noise_count) / total
        return (total * pooled.log() - gain_count * ratio.log()) / 2

    def _fit(self, targets: Tensor) -> Tensor:
        """What each band's own best place misses, (F, N, P)."""
        places = self.starts[torch.cdist(targets, self.start_rates).argmin(-1)]
        for _ in range(_LONE_STEPS):
            rates, phasors, active = self._rates(places)
            cos, sin = phasors[:, :, None].chunk(2, -1)
            turning = torch.cat((-sin * self.spread[:, None], cos * self.spread[:, None]), -1)
            slopes = (turning.flatten(1, 2) @ self.cells).unflatten(1, turning.shape[1:3])
            step = _least_squares(slopes * active[:, :, None], rates - targets)
            places = places - step / (2 * step.norm(dim=-1, keepdim=True)).clamp(min=1)
        return self._rates(places)[0] - targets

    def _rates(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Places (F, n, D) -> rates (F, n, P), the waves' cosines and sines, and who fires."""
        angles = places @ self.spread
        phasors = torch.cat((angles.cos(), angles.sin()), -1)
        rates = phasors @ self.cells
        active = rates > (0 if self.rectify else -math.inf)
        return rates * active, phasors, active


def _cell_basis(waves: Tensor) -> Tensor:
    """(F, D, D): the steps that turn one of a band's free waves once, and leave the others."""
    return math.tau * torch.linalg.pinv(waves[:, lattices.free_waves(waves.shape[-1])]).mT


def _periods(waves: Tensor) -> Tensor:
    """(F * D * (D + 1), D): the steps from a peak of each band to its nearest neighbours."""
    count = waves.shape[1]
    # Of a simplex, whose edges are those steps.
    corners = functional.pad(_cell_basis(waves), (0, 0, 0, 1))
    edges = corners[:, :, None] - corners[:, None]
    return edges[:, ~torch.eye(count, dtype=torch.bool, device=waves.device)].flatten(0, 1)


def _take(places: Tensor, indices: Tensor) -> Tensor:
    return places.take_along_dim(indices[..., None], 1)


def _errors(misses: Tensor) -> Tensor:
    """Their sum of squares, (N, M, F, P) -> (N, M), in one pass."""
    return torch.linalg.vector_norm(misses.flatten(2), dim=-1).square()


def _least_squares(slopes: Tensor, misses: Tensor) -> Tensor:
    """The step (..., D) along slopes (..., D, n) that best explains misses (..., n)."""
    normal = slopes @ slopes.mT
    normal.diagonal(dim1=-2, dim2=-1).add_(1e-9)  # Silent cells have no slope.
    return torch.linalg.solve_ex(normal, slopes @ misses[..., None]).result[..., 0]


def _checked_range(
    low: Corner | None, high: Corner | None, dimensions: int, wavelength: float
) -> tuple[Tensor, Tensor]:
    if low is None and high is None:
        low, high = -wavelength / 2, wavelength / 2
    if low is None or high is None:
        raise ValueError("expected both low and high, or neither")
    first, last = (torch.as_tensor(c, dtype=torch.float64, device="cpu") for c in (low, high))
    for name, corner in (("low", first), ("high", last)):
        if corner.shape not in ((), (dimensions,)) or not corner.isfinite().all():
            raise ValueError(
                f"{name}: expected one finite number, or one for each of {dimensions} axes, "
                f"got {corner.tolist()}"
            )
    if (first > last).any():
        raise ValueError(f"expected low <= high, got {first.tolist()} and {last.tolist()}")
    return first.expand(dimensions), last.expand(dimensions)
