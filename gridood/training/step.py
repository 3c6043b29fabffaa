"""One update of the weights."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gridood import graphs, ranks
from gridood.models.model import Model
from gridood.profiling import phase
from gridood.tasks.task import Problems
from gridood.training.replicas import Loss, replicated
from gridood.training.spec import RunSpec


def make_optimizer(model: Model, spec: RunSpec) -> torch.optim.Optimizer:
    captured = graphs.enabled(model.device)
    # A graph would keep the value of a Python number, but reads a tensor anew.
    rate = torch.tensor(float(spec.learning_rate), device=model.device) if captured else None
    return torch.optim.AdamW(
        model.parameters(),
        lr=spec.learning_rate if rate is None else rate,
        weight_decay=spec.weight_decay,
        fused=True,
        capturable=captured,
    )


def train_step(
    model: Model, optimizer: torch.optim.Optimizer, problems: Problems, loss_of: Loss | None = None
) -> Tensor:
    """One update. The loss stays on the device, so a GPU is never waited for."""
    with phase("forward"):
        loss = (loss_of or model.loss)(problems)
    with phase("backward"):
        optimizer.zero_grad()
        loss.backward()
    with phase("update"):
        optimizer.step()
    return loss.detach()


def loss_in_precision(model: Model, precision: str) -> Loss:
    if precision == "float32":
        return model.loss

    def loss_of(problems: Problems) -> Tensor:
        # Cached casts of the weights do not survive capture in a graph.
        with torch.autocast(model.device.type, torch.bfloat16, cache_enabled=False):
            return model.loss(problems)

    return loss_of


@contextlib.contextmanager
def stepping(
    model: Model, optimizer: torch.optim.Optimizer, spec: RunSpec, total: Tensor
) -> Iterator[Callable[[Problems, float], None]]:
    """Yields a function that trains on a whole batch at a rate, and adds its loss to `total`."""
    with (
        graphs.side_stream(model.device),
        replicated(model, loss_in_precision(model, spec.precision), spec) as loss_of,
    ):

        def update(problems: Problems) -> None:
            loss = train_step(model, optimizer, problems, loss_of)
            total.add_(loss if ranks.count() == 1 else ranks.summed(loss) / ranks.count())

        launch = _replayed(update) if graphs.enabled(model.device) else update

        def step(problems: Problems, rate: float) -> None:
            for group in optimizer.param_groups:
                if isinstance(group["lr"], Tensor):
                    group["lr"].fill_(rate)
                else:
                    group["lr"] = rate
            launch(problems)

        yield step


def _replayed(update: Callable[[Problems], None]) -> Callable[[Problems], None]:
    """A graph reads fixed addresses, so each batch is copied to where the first one was."""
    inputs: dict[str, Tensor] = {}
    replay = graphs.Replayed(lambda: update(Problems(**inputs)))

    def launch(problems: Problems) -> None:
        for member in dataclasses.fields(problems):
            if (values := getattr(problems, member.name)) is None:
                continue
            if member.name in inputs:
                inputs[member.name].copy_(values)
            else:
                inputs[member.name] = values.clone()
        replay()

    return launch
