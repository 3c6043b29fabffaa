"""The loop that trains under every rule."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from gridood._runtime.progress import Progress, silent
from gridood.profiling import phase
from gridood.runs.checkpoints import Checkpoint, grouped
from gridood.runs.results import Validation
from gridood.runs.study import Trainer
from gridood.studies.binding.evaluation import evaluate
from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import QUESTIONS, Trials
from gridood.studies.binding.task import TRAIN, VALIDATION
from gridood.tasks.rng import random_words, stream_key

# A logistic unit saturates at a net input of 20. Weights this large can be finite, but not useful.
_WEIGHT_LIMIT = 1e3
_MOST_VALIDATIONS = 16
# A CPU wants its trials to stay in cache; a GPU wants few launches.
_TRIALS_MADE_AT_ONCE, _UNITS_MADE_AT_ONCE = 2048, 2**23


def epoch_batches(
    model: BindingModel, items: Tensor, epoch: int, skipped: int = 0
) -> Iterator[Trials]:
    """Every item with every question, in an order that depends on the seed and epoch alone."""
    size = model.spec.batch_size
    numbers = torch.arange(len(items) * len(QUESTIONS), device=items.device)
    order = random_words(stream_key(model.spec.seed, "order", epoch), numbers, 1)[:, 0].argsort()
    together = _TRIALS_MADE_AT_ONCE if items.is_cpu else _UNITS_MADE_AT_ONCE / model.layout.senders
    for part in order[skipped * size :].split(size * math.ceil(together / size)):
        with phase("generate"):
            trials = model.layout.numbered(items, part)
        yield from trials.batches(size)


class BindingTrainer(Trainer):
    """Trains a model. All but its weights and history follows from the spec and the step.

    The last weights are kept, and not those that validate best: validation shares its
    agent-locations with the familiar test, so choosing by it would flatter that test.
    """

    model: BindingModel

    def __init__(self, model: BindingModel) -> None:
        self.model, self.splits = model, model.splits()
        self.step, self.steps = 0, model.spec.epochs * model.spec.epoch_steps
        self.history = []
        # Since the last validation: the squared error of the target units, summed.
        self._loss = torch.zeros((), dtype=torch.float64, device=model.device)

    @torch.inference_mode()
    def train(
        self, progress: Progress = silent, between_steps: Callable[[], None] = lambda: None
    ) -> int:
        spec, network = self.model.spec, self.model.network
        per_epoch = spec.epoch_steps
        per_validation = math.ceil(spec.epochs / _MOST_VALIDATIONS) * per_epoch
        while self.step < self.steps:
            epoch, done = divmod(self.step, per_epoch)
            for trials in epoch_batches(self.model, self.splits[TRAIN], epoch, done):
                with phase("learn"):
                    state = self.model.rule.learn(network, trials, self._learning_rate())
                missed = network.visible(trials.answered) - network.visible(state.senders)
                self._loss += missed.mul_(trials.free).square_().sum()
                self.step += 1
                progress("train", self.step, self.steps)
                if self.step % per_epoch == 0:
                    self._refuse_divergence()
                if self.step % per_validation == 0 or self.step == self.steps:
                    entry = self._validate()
                    note = f"loss {entry.loss:.4f}, validation error {entry.value:.4f}"
                    progress("train", self.step, self.steps, note)
                between_steps()
        return self.steps

    def checkpoint(self, **notes: Any) -> Checkpoint:
        self._refuse_divergence()
        tensors = grouped(weights=self.model.state_dict(), sums={"loss": self._loss})
        history = [dataclasses.asdict(entry) for entry in self.history]
        return Checkpoint(self.step, tensors, {"history": history, **notes})

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.group("weights"))
        self._loss.copy_(checkpoint.group("sums")["loss"])
        self.step = checkpoint.step
        self.history = [Validation(**entry) for entry in checkpoint.notes["history"]]

    def _learning_rate(self) -> float:
        """That of the next step: constant, then falling linearly to zero."""
        training = self.model.spec.parts.training
        decaying = max(1, training.decay_fraction * self.steps)
        return training.learning_rate * min(1, (self.steps - self.step) / decaying)

    def _refuse_divergence(self) -> None:
        if not (self._loss.isfinite() and self.model.network.largest_weight() <= _WEIGHT_LIMIT):
            raise FloatingPointError(f"training diverged by step {self.step}")

    def _validate(self) -> Validation:
        steps = self.step - (self.history[-1].step if self.history else 0)
        trials = steps // self.model.spec.epoch_steps * self.model.spec.epoch_trials
        with phase("validate"):
            error = evaluate(self.model, self.splits[VALIDATION]).error
        self.history.append(Validation(self.step, float(self._loss) / trials, error))
        self._loss.zero_()
        return self.history[-1]
