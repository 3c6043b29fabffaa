"""An optimiser that teaches the encoder in about half the steps that Adam needs."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from gridood._runtime.adam import Adam

_MOMENTUM, _DAMPING, _WEIGHT_DECAY = 0.9, 0.1, 0.1
_STEP_SIZE = 0.2  # per weight and unit of the rate, which is about that of Adam's steps
_STEPS_PER_SAMPLE, _STEPS_PER_INVERSE, _NEW_SHARE = 4, 40, 0.1


class WhitenedMomentum:
    """Moves each linear layer as if its inputs were white. Adam moves all the other weights.

    A layer's step is its gradient's momentum times the inverse second moments of its inputs, with
    each row scaled to one size.
    """

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        """`dtype` is that of its own matrix products."""
        self._dtype = dtype
        self._layers = {n: m for n, m in network.named_modules() if isinstance(m, nn.Linear)}
        matrices = {f"{name}.weight" for name in self._layers}
        others = {n: weight for n, weight in network.named_parameters() if n not in matrices}
        self._adam = Adam(others.values(), 0.0)
        self._inputs: dict[nn.Module, Tensor] = {}
        self._own = {name: _first_state(layer.weight) for name, layer in self._layers.items()}
        by_name = self._own | {name: self._adam.state_of(weight) for name, weight in others.items()}
        self.state = {f"{n}:{key}": t for n, own in by_name.items() for key, t in own.items()}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Every forward pass before a `step` must be inside this block."""

        def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            self._inputs[layer] = inputs[0].detach()

        with contextlib.ExitStack() as hooks:
            for layer in self._layers.values():
                hooks.enter_context(layer.register_forward_pre_hook(note))
            yield

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])

    @torch.no_grad()
    def step(self, done: int, rate: float) -> None:
        """Use the gradients up. `done` counts the steps before this one."""
        self._adam.rate = rate
        self._adam.step()
        self._adam.zero_grad()
        for name, layer in self._layers.items():
            own, weight = self._own[name], layer.weight
            if done % _STEPS_PER_SAMPLE == 0:
                inputs = self._inputs[layer].to(self._dtype)
                moments = (inputs.T @ inputs).float() / len(inputs)
                own["moments"].lerp_(moments, _NEW_SHARE if done else 1.0)
                if done % _STEPS_PER_INVERSE == 0 or done < _STEPS_PER_INVERSE // 2:
                    own["inverse"].copy_(_damped_inverse(own["moments"]))
            gradient, weight.grad = weight.grad, None
            assert gradient is not None
            own["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            ahead = gradient.lerp_(own["momentum"], _MOMENTUM).to(self._dtype)
            direction = (ahead @ own["inverse"].to(self._dtype)).float()
            lengths = direction.norm(dim=1, keepdim=True).clamp_(min=1e-12)
            size = rate * _STEP_SIZE * weight.shape[1] ** 0.5
            weight.mul_(1 - rate * _WEIGHT_DECAY).addcdiv_(direction, lengths, value=-size)


def _first_state(weight: Tensor) -> dict[str, Tensor]:
    square = (weight.shape[1],) * 2
    shapes = {"momentum": weight.shape, "moments": square, "inverse": square}
    return {key: weight.new_zeros(shape) for key, shape in shapes.items()}


def _damped_inverse(moments: Tensor) -> Tensor:
    damped = moments.clone()
    damped.diagonal().add_(_DAMPING * moments.diagonal().mean())
    # The moments were rounded, so they need not be positive definite, as Cholesky's method asks.
    return torch.linalg.inv(damped)
