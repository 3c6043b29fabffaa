"""Grid phases that are learned from observations and self-motion."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gridood.ops.checks import whole_number

# In periods: a frame that lies this far along the walk counts half as much as a neighbour.
_TRUSTED_PATH = 8.0
# In radians. Waves along the axes would make whole rows of whole-numbered points alike.
_FIRST_ANGLE = 0.3


class GridEncoder(nn.Module):
    """A backbone with a head of grid modules, which learns where it is from its own motion.

    Each module has one wave for each dimension, at right angles. The periods are given, and only
    the map from an observation to the waves' phases is learned. That needs no coordinates. Each
    phase is learned up to a constant, which cancels in any difference between two places.

    Args:
        backbone: Maps a batch of observations, `(N, ...)`, to features, `(N, features)`.
        features: The size of the backbone's output.
        periods: Each module's period, in the units of the actions. The longest should exceed the
            world's size. Fine modules learn fastest when each period is a half of another, or in
            two dimensions 1/√2 of another, since their waves are then products of coarser ones.
        dimensions: The number of axes of an action, from 1 to 3.

    Attributes:
        wavevectors: Of shape `(modules, dimensions, dimensions)`, in radians per unit. A step `a`
            adds `wavevectors @ a` to the phases.
    """

    wavevectors: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        features: int,
        periods: Sequence[float] | Tensor,
        dimensions: int = 2,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone: expected a torch module, got {type(backbone).__name__}")
        self.dimensions = whole_number("dimensions", dimensions, least=1)
        if self.dimensions > 3:
            raise ValueError(f"dimensions: expected 1, 2 or 3, got {dimensions}")
        given = torch.as_tensor(periods, dtype=torch.float64, device="cpu")
        if given.dim() != 1 or not len(given) or not ((given > 0) & given.isfinite()).all():
            raise ValueError(f"periods: expected a list of finite lengths above 0, got {periods}")
        self.periods: tuple[float, ...] = tuple(given.tolist())
        self.out_features = 2 * self.dimensions * len(self.periods)
        self.backbone = backbone
        self.head = nn.Linear(whole_number("features", features, least=1), self.out_features)
        self.register_buffer("wavevectors", self._waves_like(self.head.weight))

    def reset_parameters(self) -> None:
        """Set the wavevectors from the periods. Call this after `to_empty`."""
        self.wavevectors = self._waves_like(self.wavevectors)

    def forward(self, observations: Tensor) -> Tensor:
        """Map observations `(N, ...)` to cells `(N, out_features)`.

        The cells are the cosine and the sine of each phase, ordered by module and then by wave.
        """
        return functional.normalize(self._phasors(observations), dim=-1).flatten(-3)

    def phases(self, observations: Tensor) -> Tensor:
        """Map observations `(N, ...)` to angles from -π to π, `(N, modules, dimensions)`."""
        cosines, sines = self._phasors(observations).unbind(-1)
        return torch.atan2(sines, cosines)

    def loss(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The loss of path integration on a batch of walks.

        Each frame must have the phases that the walk's other frames give for it, once those are
        turned by the actions in between. Nearer frames count for more, since the actions' errors
        add up. The loss is about 1 for an encoder that knows nothing, and 0 for a perfect one.

        Args:
            observations: B walks of T frames, `(B, T, ...)`. Walks that cross much of the world
                keep distant places in step.
            actions: The displacement from each frame to the next, `(B, T - 1, dimensions)`. They
                may be noisy, and each may be the sum of many moves.
        """
        self._check_walks(observations, actions)
        frames = observations.flatten(0, 1)
        phasors = self._phasors(frames)
        if phasors.shape[:-3] != frames.shape[:1]:
            width = self.head.in_features
            wanted, found = (len(frames), width), (*phasors.shape[:-3], width)
            raise ValueError(
                f"backbone: expected it to give shape {wanted}, got {found}. "
                "Pool or flatten its output"
            )
        phasors = phasors.unflatten(0, observations.shape[:2])
        with torch.no_grad(), torch.autocast(phasors.device.type, enabled=False):
            expected = self._expected(phasors, actions.to(phasors.dtype))
        return (phasors - expected).square().sum(-1).mean()

    def extra_repr(self) -> str:
        periods = ", ".join(f"{period:.4g}" for period in self.periods)
        return f"periods=({periods}), dimensions={self.dimensions}"

    def _phasors(self, observations: Tensor) -> Tensor:
        """(N, modules, waves, 2), of any length."""
        features = self.backbone(observations)
        if not isinstance(features, Tensor):
            raise TypeError(
                f"backbone: expected it to give a tensor, got {type(features).__name__}"
            )
        if features.shape[-1] != self.head.in_features:
            raise ValueError(
                f"features: expected the backbone to give {self.head.in_features} for each "
                f"observation, got shape {tuple(features.shape)}"
            )
        # Half precision would round a coarse module's phase by more than a fine one's period.
        with torch.autocast(features.device.type, enabled=False):
            outputs = self.head(features.to(self.head.weight.dtype))
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        return outputs.unflatten(-1, (len(self.periods), self.dimensions, 2))

    def _expected(self, phasors: Tensor, actions: Tensor) -> Tensor:
        """What the other frames say of each of the phasors (B, T, modules, waves, 2).

        It has length 1, or else the outputs could agree by all shrinking to 0.
        """
        waves, steps = self.wavevectors.to(phasors.dtype), functional.pad(actions, (0, 0, 1, 0))
        angles = torch.einsum("btd,mwd->btmw", steps.cumsum(1), waves)
        at_start = _turned(phasors, -angles).flatten(-2).transpose(1, 2)  # (B, modules, T, 2 waves)
        path = steps.norm(dim=-1).cumsum(1)
        apart = (path[:, None, :, None] - path[:, None, None]).abs()  # (B, 1, T, T)
        frequencies = waves[:, :1].norm(dim=-1, keepdim=True) / math.tau  # (modules, 1, 1)
        weights = (apart * (frequencies / _TRUSTED_PATH)).add_(1).reciprocal_()
        weights.diagonal(dim1=-2, dim2=-1).zero_()
        agreed = (weights @ at_start).transpose(1, 2).unflatten(-1, (-1, 2))
        # Outputs of 0, as from a head that starts at 0, have no direction, and so are given one.
        agreed[..., 0].masked_fill_((agreed == 0).all(-1), 1)
        return _turned(functional.normalize(agreed, dim=-1), angles)

    def _check_walks(self, observations: Tensor, actions: Tensor) -> None:
        for name, given in (("observations", observations), ("actions", actions)):
            if not isinstance(given, Tensor):
                raise TypeError(f"{name}: expected a tensor, got {type(given).__name__}")
        if observations.dim() < 2 or observations.shape[1] < 2 or not len(observations):
            raise ValueError(
                "observations: expected shape (walks, frames, ...) with at least 2 frames, "
                f"got {tuple(observations.shape)}"
            )
        shape = (len(observations), observations.shape[1] - 1, self.dimensions)
        if actions.shape != shape:
            raise ValueError(
                f"actions: expected shape {shape}, with one between each two frames, "
                f"got {tuple(actions.shape)}"
            )

    def _waves_like(self, other: Tensor) -> Tensor:
        """Never in half precision, whose rounding would add up along a walk."""
        waves = [_waves(period, self.dimensions) for period in self.periods]
        dtype = torch.promote_types(other.dtype, torch.float32)
        return torch.tensor(waves, dtype=dtype, device=other.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GridEncoder":
        dtype = self.wavevectors.dtype
        super()._apply(fn, recurse)
        if self.wavevectors.dtype != dtype:
            self.reset_parameters()
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = state.get(key := f"{prefix}wavevectors")
        if isinstance(saved, Tensor) and not saved.is_meta:
            own = self._waves_like(saved)
            # A checkpoint may have been cast.
            rounding = torch.finfo(saved.dtype).eps + torch.finfo(torch.float32).eps
            if saved.shape == own.shape and not torch.allclose(
                saved.to(own), own, rtol=rounding, atol=1e-6
            ):
                args[-1].append(f"{key}: the saved GridEncoder has other periods")
                return
            state[key] = own if saved.shape == own.shape else saved
        super()._load_from_state_dict(state, prefix, *args)


def _waves(period: float, dimensions: int) -> list[list[float]]:
    """A square lattice that turns by 45° for each factor of √2, onto its own diagonals."""
    angle = _FIRST_ANGLE + math.pi / 2 * math.log2(period) if dimensions > 1 else 0
    cosine, sine = math.cos(angle), math.sin(angle)
    axes: list[list[float]] = [[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]
    return [[math.tau / period * part for part in axis[:dimensions]] for axis in axes[:dimensions]]


def _turned(phasors: Tensor, angles: Tensor) -> Tensor:
    (x, y), cosine, sine = phasors.unbind(-1), angles.cos(), angles.sin()
    return torch.stack((x * cosine - y * sine, x * sine + y * cosine), dim=-1)
