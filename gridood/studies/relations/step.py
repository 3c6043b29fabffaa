"""One update of the weights."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gridood import dpp
from gridood._runtime import graphs, ranks
from gridood._runtime.adam import Adam
from gridood._runtime.precision import check_precision, matmul_precision
from gridood.nn.model import Model
from gridood.profiling import phase
from gridood.studies.relations.batches import BatchTable, batches
from gridood.studies.relations.replicas import Loss, replicated
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import Problems


def make_optimizer(model: Model, spec: RelationsSpec) -> Adam:
    return Adam(
        model.parameters(),
        float(spec.learning_rate),
        weight_decay=spec.weight_decay,
        undecayed=model.network.attention.undecayed_parameters(),
    )


def train_step(
    model: Model, optimizer: Adam, problems: Problems, loss_of: Loss | None = None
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
    if precision != "bfloat16":
        return model.loss

    def loss_of(problems: Problems) -> Tensor:
        # Cached casts of the weights do not survive capture in a graph.
        with torch.autocast(model.device.type, torch.bfloat16, cache_enabled=False):
            return model.loss(problems)

    return loss_of


@contextlib.contextmanager
def scheduled_steps(
    model: Model,
    optimizer: Adam,
    spec: RelationsSpec,
    total: Tensor,
    first: int,
    learning_rate: Callable[[int], float],
) -> Iterator[Callable[[], None]]:
    """Yields a function that takes the run's next step, from `first` on, and adds to `total`.

    On a GPU, the step's graph fetches its own batch and rate, so the host only launches it.
    """
    with _updating(model, optimizer, spec, total) as update:
        if first >= spec.steps or not _can_capture(model):
            rates = map(learning_rate, range(first, spec.steps))
            inputs = zip(batches(model.task, spec, model.device, first), rates, strict=True)

            def step() -> None:
                problems, rate = next(inputs)
                # With or without graphs, a GPU takes a tensor, so that both round the rate alike.
                is_cpu = model.device.type == "cpu"
                optimizer.rate = rate if is_cpu else torch.full((), rate, device=model.device)
                update(problems)

            yield step
            return

        table = BatchTable(model.task, spec, model.device, first, learning_rate)
        optimizer.rate = table.rate

        def fetch_and_update() -> None:
            table.fetch()
            update(table.problems)

        replay = graphs.Replayed(fetch_and_update)

        def launch() -> None:
            table.refill()
            replay()

        yield launch


def _can_capture(model: Model) -> bool:
    if any(getattr(module, "uses_logdet", False) for module in model.modules()):
        return dpp.can_capture_logdet(model.device)
    return graphs.enabled(model.device)


@contextlib.contextmanager
def _updating(
    model: Model, optimizer: Adam, spec: RelationsSpec, total: Tensor
) -> Iterator[Callable[[Problems], None]]:
    """Yields the work of a step, shared among the ranks, on a stream that can be captured."""
    check_precision(spec.precision, model.device)
    with (
        graphs.side_stream(model.device),
        replicated(model, loss_in_precision(model, spec.precision), spec) as loss_of,
    ):

        def update(problems: Problems) -> None:
            with matmul_precision(spec.precision):
                loss = train_step(model, optimizer, problems, loss_of)
            total.add_(
                loss if ranks.world_size() == 1 else ranks.all_reduce(loss) / ranks.world_size()
            )

        yield update
