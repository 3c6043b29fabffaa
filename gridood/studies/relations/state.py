"""All that training carries from one step to the next."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from gridood._runtime.devices import random_state, set_random_state
from gridood.nn.model import Model
from gridood.runs.checkpoints import Checkpoint, grouped
from gridood.runs.results import Validation
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.step import make_optimizer


class TrainingState:
    def __init__(self, model: Model, spec: RelationsSpec) -> None:
        self.model = model
        self.optimizer = make_optimizer(model, spec)
        self.step = 0  # how many are done
        # The sum since the last validation.
        self.loss = torch.zeros((), dtype=torch.float64, device=model.device)
        self.history: list[Validation] = []
        self.best_step = 0
        self.best_weights: dict[str, Tensor] = {}

    def record(self, value: float) -> Validation:
        """Note a validation of the present weights, and keep them if none were better."""
        self.refuse_divergence(value)
        steps = self.step - (self.history[-1].step if self.history else 0)
        sign = 1 if self.model.readout.higher_is_better else -1
        if all(sign * value >= sign * earlier.value for earlier in self.history):
            self.best_step = self.step
            self.best_weights = {name: t.clone() for name, t in self.model.state_dict().items()}
        self.history.append(Validation(self.step, self.loss.item() / steps, value))
        self.loss.zero_()
        return self.history[-1]

    def refuse_divergence(self, value: float = 0.0) -> None:
        # The last update can spoil the weights after the last loss was taken.
        tensors = (self.loss, *self.model.parameters())
        if not (math.isfinite(value) and all(tensor.isfinite().all() for tensor in tensors)):
            raise FloatingPointError(
                f"training diverged by step {self.step}: the loss or the weights are NaN or "
                "infinite; try a lower learning rate"
            )

    def checkpoint(self, **notes: Any) -> Checkpoint:
        self.refuse_divergence()
        moments = {
            f"{name}:{key}": tensor
            for name, weight in self.model.named_parameters()
            for key, tensor in self.optimizer.state.get(weight, {}).items()
        }
        tensors = grouped(
            weights=self.model.state_dict(),
            best=self.best_weights,
            optimizer=moments,
            random=random_state(self.model.device),
            sums={"loss": self.loss},
        )
        history = [dataclasses.asdict(validation) for validation in self.history]
        notes = {"history": history, "best_step": self.best_step, **notes}
        return Checkpoint(self.step, tensors, notes)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.group("weights"))
        weights = dict(self.model.named_parameters())
        for label, tensor in checkpoint.group("optimizer").items():
            name, _, key = label.rpartition(":")
            self.optimizer.state_of(weights[name])[key].copy_(tensor)
        set_random_state(checkpoint.group("random"), self.model.device)
        self.step = checkpoint.step
        self.loss.copy_(checkpoint.group("sums")["loss"])
        self.history = [Validation(**entry) for entry in checkpoint.notes["history"]]
        self.best_step, self.best_weights = checkpoint.notes["best_step"], checkpoint.group("best")
