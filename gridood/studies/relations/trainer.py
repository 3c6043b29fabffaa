"""The one loop that trains every model, alone or on several ranks, and its checkpoint."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gridood import dpp
from gridood._runtime import graphs, ranks
from gridood._runtime.adam import Adam
from gridood._runtime.devices import keep_freed_memory, random_state, set_random_state
from gridood._runtime.progress import Progress, silent
from gridood._runtime.torch_modes import check_precision, matmul_precision
from gridood.nn.model import Model
from gridood.profiling import phase
from gridood.runs.checkpoints import Checkpoint, grouped
from gridood.runs.results import Validation
from gridood.runs.study import Trainer
from gridood.studies.relations.bands import BandChoice
from gridood.studies.relations.batches import BatchTable, batches
from gridood.studies.relations.evaluation import evaluate
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import VALIDATION, Problems

_GATES = "selection/gates"  # in a checkpoint
Loss = Callable[[Problems], Tensor]


class RelationsTrainer(Trainer):
    """Trains a model, and keeps the weights that validate best.

    `choice` is what band selection found. It goes into each checkpoint, so that a resumed run need
    not select again.
    """

    model: Model

    def __init__(self, spec: RelationsSpec, model: Model, choice: BandChoice | None = None) -> None:
        self.spec, self.model = spec, model
        self.choice = choice or BandChoice(model.network.embedding.band_indices)
        self.optimizer = Adam(
            model.parameters(),
            float(spec.learning_rate),
            weight_decay=spec.weight_decay,
            undecayed=model.network.attention.undecayed_parameters(),
        )
        self.step, self.steps = 0, spec.steps
        # The sum since the last validation. It stays on the device, so a GPU is never waited for.
        self.loss = torch.zeros((), dtype=torch.float64, device=model.device)
        self.history = []
        self.best_step = 0
        self.best_weights: dict[str, Tensor] = {}

    def train(
        self, progress: Progress = silent, between_steps: Callable[[], None] = lambda: None
    ) -> int:
        validate_every = self.spec.validate_every
        with contextlib.closing(self.take_steps()) as steps:
            for step in steps:
                progress("train", step, self.steps)
                if step % validate_every == 0 or step == self.steps:
                    latest = self._validate()
                    note = f"loss {latest.loss:.4f}, validation {self.model.readout.metric} "
                    progress("train", step, self.steps, f"{note}{latest.value:.4f}")
                between_steps()
        self.model.eval().load_state_dict(self.best_weights)
        return self.best_step

    def take_steps(self) -> Generator[int, None, None]:
        """Take the steps that are left, and after each yield how many are done.

        Until it is closed, the ranks share each batch, and a GPU works on a stream of its own.
        """
        model, spec = self.model.train(), self.spec
        check_precision(spec.precision, model.device)
        if spec.precision == "bfloat16":  # Its products are torch's, with new buffers at each step.
            keep_freed_memory()
        own_loss = self._bfloat16_loss if spec.precision == "bfloat16" else model.loss
        with graphs.side_stream(model.device), replicated(model, own_loss, spec) as loss_of:
            replays = self.step < self.steps and self._can_capture()
            for _ in self._replayed_updates(loss_of) if replays else self._plain_updates(loss_of):
                self.step += 1
                yield self.step

    def update(self, problems: Problems, loss_of: Loss) -> None:
        """Change the weights once, at the optimiser's present rate."""
        with matmul_precision(self.spec.precision):
            with phase("forward"):
                loss = loss_of(problems)
            with phase("backward"):
                self.optimizer.zero_grad()
                loss.backward()
            with phase("update"):
                self.optimizer.step()
        loss = loss.detach()
        if ranks.world_size() > 1:
            loss = ranks.all_reduce(loss) / ranks.world_size()
        self.loss.add_(loss)

    def learning_rate(self, step: int) -> float:
        """The rate of a step counted from 0: constant, then falling linearly to zero."""
        decaying = max(1, self.spec.decay_fraction * self.steps)
        return self.spec.learning_rate * min(1, (self.steps - step) / decaying)

    def _plain_updates(self, loss_of: Loss) -> Iterator[None]:
        device = self.model.device
        for problems in batches(self.model.task, self.spec, device, self.step):
            rate = self.learning_rate(self.step)
            # With or without graphs, a GPU takes a tensor, so that both round the rate alike.
            is_cpu = device.type == "cpu"
            self.optimizer.rate = rate if is_cpu else torch.full((), rate, device=device)
            self.update(problems, loss_of)
            yield

    def _replayed_updates(self, loss_of: Loss) -> Iterator[None]:
        """The step's graph fetches its own batch and rate, so the host only launches it."""
        model = self.model
        table = BatchTable(model.task, self.spec, model.device, self.step, self.learning_rate)
        self.optimizer.rate = table.rate

        def fetch_and_update() -> None:
            table.fetch()
            self.update(table.problems, loss_of)

        replay = graphs.Replayed(fetch_and_update)
        for _ in range(self.step, self.steps):
            table.refill()
            replay()
            yield

    def _can_capture(self) -> bool:
        if any(getattr(module, "uses_logdet", False) for module in self.model.modules()):
            return dpp.can_capture_logdet(self.model.device)
        return graphs.enabled(self.model.device)

    def _bfloat16_loss(self, problems: Problems) -> Tensor:
        # Cached casts of the weights do not survive capture in a graph.
        with torch.autocast(self.model.device.type, torch.bfloat16, cache_enabled=False):
            return self.model.loss(problems)

    def _validate(self) -> Validation:
        """Score the present weights, and keep them if none were better."""
        with phase("validate"):
            value = evaluate(self.model, VALIDATION, self.spec.validation_problems).overall
            self._refuse_divergence(value)
            steps = self.step - (self.history[-1].step if self.history else 0)
            sign = 1 if self.model.readout.higher_is_better else -1
            if all(sign * value >= sign * earlier.value for earlier in self.history):
                self.best_step = self.step
                self.best_weights = {name: t.clone() for name, t in self.model.state_dict().items()}
            self.history.append(Validation(self.step, self.loss.item() / steps, value))
            self.loss.zero_()
        self.model.train()
        return self.history[-1]

    def _refuse_divergence(self, value: float = 0.0) -> None:
        # The last update can spoil the weights after the last loss was taken.
        tensors = (self.loss, *self.model.parameters())
        if not (math.isfinite(value) and all(tensor.isfinite().all() for tensor in tensors)):
            raise FloatingPointError(
                f"training diverged by step {self.step}: the loss or the weights are NaN or "
                "infinite; try a lower learning rate"
            )

    def checkpoint(self, **notes: Any) -> Checkpoint:
        self._refuse_divergence()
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
        if self.choice.gates is not None:
            tensors[_GATES] = self.choice.gates
        choice = {name: value for name, value in vars(self.choice).items() if name != "gates"}
        history = [dataclasses.asdict(validation) for validation in self.history]
        notes = {"history": history, "best_step": self.best_step, "choice": choice, **notes}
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

    def selection(self) -> tuple[list[int], list[float]]:
        return list(self.choice.bands), list(self.choice.scores)

    def fitted(self) -> dict[str, Any]:
        return {} if self.choice.gates is None else {"gates": self.choice.gates.tolist()}


def choice_in(checkpoint: Checkpoint) -> BandChoice:
    """What band selection found before the run was stopped."""
    noted = {name: tuple(values) for name, values in checkpoint.notes["choice"].items()}
    return BandChoice(**noted, gates=checkpoint.tensors.get(_GATES))


class _LossModule(nn.Module):
    """DistributedDataParallel watches `forward`, which in a Model gives scores."""

    def __init__(self, model: Model, loss_of: Loss) -> None:
        super().__init__()
        self.model, self.loss_of = model, loss_of

    def forward(self, problems: Problems) -> Tensor:
        return self.loss_of(problems)


@contextlib.contextmanager
def replicated(model: Model, loss_of: Loss, spec: RelationsSpec) -> Iterator[Loss]:
    """Yields this rank's loss on a whole batch. Its mean over the ranks is the batch's loss."""
    if ranks.world_size() == 1:
        yield loss_of
        return
    size, whole = spec.batch_size, model.network.attention.observes_batches
    rows = slice(0, size) if whole else ranks.share(size)
    # The weights average 1, so a penalty that each rank adds is counted once.
    weight = 1 if whole else (rows.stop - rows.start) * ranks.world_size() / size
    sample = next(batches(model.task, spec, model.device))

    with contextlib.ExitStack() as changes:
        unused, draws = _dry_run(model, lambda: loss_of(sample.take(rows)))
        for parameter in unused:  # DistributedDataParallel would wait for their gradients
            changes.callback(parameter.requires_grad_, True)
            parameter.requires_grad_(False)
        if draws:
            changes.enter_context(_drawing_for_whole_batch(model, rows, size))
        parallel = _parallel(_LossModule(model, loss_of))

        def own_loss(problems: Problems) -> Tensor:
            return parallel(problems.take(rows)) * weight

        # The first pass sums gradients in another order, which a resumed run must not show.
        _dry_run(model, lambda: own_loss(sample))
        yield own_loss


def _parallel(module: nn.Module) -> nn.Module:
    """Buffers are alike on all ranks already. The option that says so has two names in torch."""
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(module, **options)


def _dry_run(model: Model, loss: Callable[[], Tensor]) -> tuple[list[nn.Parameter], bool]:
    """A pass that leaves no trace. Returns the weights that it left out, and if it drew numbers."""
    buffers, before = [buffer.clone() for buffer in model.buffers()], random_state(model.device)
    model.train().zero_grad()
    loss().backward()
    unused = [
        weight for weight in model.parameters() if weight.requires_grad and weight.grad is None
    ]
    after = random_state(model.device)
    model.zero_grad()
    set_random_state(before, model.device)
    for buffer, values in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(values)
    return unused, any(not torch.equal(before[name], after[name]) for name in before)


@contextlib.contextmanager
def _drawing_for_whole_batch(model: Model, rows: slice, size: int) -> Iterator[None]:
    """Give the attention a batch of full size, blank but for this rank's rows.

    Each row then gets the random numbers that it would on one rank, and the generators keep step.
    """

    def widen(module: nn.Module, cells: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not module.training:
            return cells
        each = len(cells[0]) // (rows.stop - rows.start)  # sequences for each problem
        padding = (rows.start * each, (size - rows.stop) * each)
        return tuple(nn.functional.pad(c, (0, 0) * (c.dim() - 1) + padding) for c in cells)

    def narrow(module: nn.Module, _: object, cells: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not module.training:
            return cells
        return tuple(part.unflatten(0, (size, -1))[rows].flatten(0, 1) for part in cells)

    attention = model.network.attention
    with attention.register_forward_pre_hook(widen), attention.register_forward_hook(narrow):
        yield
