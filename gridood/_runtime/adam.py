"""Fused AdamW, without the second or two that `torch.optim.Optimizer` takes to import Dynamo."""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Takes the same steps as `torch.optim.AdamW(fused=True)`. A CUDA graph can capture them.

    Attributes:
        rate: The learning rate. A graph keeps the value of a number, but reads a tensor anew.
        state: Each weight's "step", "exp_avg" and "exp_avg_sq", from its first gradient on.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        rate: float | Tensor,
        *,
        weight_decay: float = 0.0,
        undecayed: Collection[Tensor] = (),
        maximize: bool = False,
    ) -> None:
        self.weights, self.rate, self.maximize = list(weights), rate, maximize
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        self._by_decay: dict[float, list[Tensor]] = {}
        for weight in self.weights:
            decay = 0.0 if any(weight is spared for spared in undecayed) else weight_decay
            self._by_decay.setdefault(decay, []).append(weight)

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def state_of(self, weight: Tensor) -> dict[str, Tensor]:
        if weight not in self.state:
            self.state[weight] = {
                "step": weight.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
        return self.state[weight]

    @torch.no_grad()
    def step(self) -> None:
        for decay, weights in self._by_decay.items():
            grads = {weight: weight.grad for weight in weights if weight.grad is not None}
            states = [self.state_of(weight) for weight in grads]
            adam(
                params=list(grads),
                grads=list(grads.values()),
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=self.maximize,
            )
