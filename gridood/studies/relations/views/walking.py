"""The stage before a run's first step, in which the encoder learns its code from walks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gridood._runtime.devices import keep_freed_memory
from gridood._runtime.progress import Progress
from gridood._runtime.torch_modes import matmul_precision
from gridood.ops import native
from gridood.studies.relations.codes import CODE_STAGE, CodeLearner
from gridood.studies.relations.views.code import PrincipalComponents
from gridood.studies.relations.views.optimizer import WhitenedMomentum
from gridood.studies.relations.views.world import World
from gridood.tasks.rng import stream_key

WALKS, FRAMES = 16, 32  # in a step
_WARMING, _COOLING = 0.05, 0.7  # shares of the steps
_BATCHES_FOR_COMPONENTS = 8


@dataclass
class Walker(CodeLearner):
    """Trains an encoder on walks. Each step's walks follow from the seed and the step alone."""

    world: World
    encoder: Any  # a module with `loss(views, actions)`
    side: int  # of the square that it walks in
    steps: int
    learning_rate: float
    seed: int

    def __post_init__(self) -> None:
        self.step, self._device = 0, self.world.picture.device
        # A CPU without the instructions is far faster in float32.
        has_bfloat16 = self._device.type == "cpu" and native.CPU_HAS_BFLOAT16
        self._dtype = torch.bfloat16 if has_bfloat16 else torch.float32
        self._optimizer = WhitenedMomentum(self.encoder, self._dtype)

    def state(self) -> Mapping[str, Tensor]:
        return self._optimizer.state

    def restore(self, step: int, state: Mapping[str, Tensor]) -> None:
        self.step = step
        self._optimizer.restore(state)

    def learn(self, progress: Progress, between_steps: Callable[[], None]) -> None:
        keep_freed_memory()
        if not self.step:
            self._fit_components()
        self.encoder.requires_grad_(True)
        with self._optimizer.watching(), matmul_precision("float32"):
            while self.step < self.steps:
                loss = self._update()
                self.step += 1
                note = f"loss {loss.item():.4f}" if self.step == self.steps else ""
                progress(CODE_STAGE, self.step, self.steps, note)
                between_steps()
        self.encoder.requires_grad_(False)

    def _update(self) -> Tensor:
        views, actions = self._walks(self.step)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            loss = self.encoder.loss(views, actions)
        loss.backward()
        warming = (self.step + 1) / (_WARMING * self.steps)
        cooling = (self.steps - self.step) / (_COOLING * self.steps)
        self._optimizer.step(self.step, self.learning_rate * min(warming, 1, cooling))
        return loss.detach()

    def _walks(self, step: int) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(stream_key(self.seed, "walks", step) % 2**32)
        return self.world.walk(WALKS, FRAMES, self.side, generator, self._dtype)

    def _fit_components(self) -> None:
        batches = range(min(self.steps, _BATCHES_FOR_COMPONENTS))
        views = torch.cat([self._walks(step)[0].flatten(0, 1) for step in batches])
        modules: list[nn.Module] = list(self.encoder.modules())
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            next(m for m in modules if isinstance(m, PrincipalComponents)).fit(views.float())
