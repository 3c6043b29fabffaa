"""The loss of a batch that several ranks share, with the gradients that one rank would get."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gridood._runtime import ranks
from gridood._runtime.devices import random_state, set_random_state
from gridood.nn.model import Model
from gridood.studies.relations.batches import batches, rows_of
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import Problems

Loss = Callable[[Problems], Tensor]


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
        unused, draws = _dry_run(model, lambda: loss_of(rows_of(sample, rows)))
        for parameter in unused:  # DistributedDataParallel would wait for their gradients
            changes.callback(parameter.requires_grad_, True)
            parameter.requires_grad_(False)
        if draws:
            changes.enter_context(_drawing_for_whole_batch(model, rows, size))
        parallel = _parallel(_LossModule(model, loss_of))

        def own_loss(problems: Problems) -> Tensor:
            return parallel(rows_of(problems, rows)) * weight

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
