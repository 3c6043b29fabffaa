"""Methods that learn a gate for each cell together with the task."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from gridood import dpp, ops
from gridood.codes.base import count_cells
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.runs.registry import register
from gridood.studies.relations.methods.base import MethodOnRates
from gridood.tasks.rng import hash_rows


@dataclass(frozen=True)
class _Penalised(MethodOnRates):
    penalty_weight: Annotated[float, Field(ge=0, le=1e9)] = 0.01
    """The weight (lambda) of the loss's penalty on the gates: their sum for l1, and minus the
    log-determinant for the one-step methods."""
    decay_gates: bool = True
    """Let weight decay act on the gates too, which pulls each of them towards a half."""

    def unused(self) -> Iterable[str]:
        return () if self.spec.weight_decay else ("decay_gates",)


@register("method", "l1")
class L1(_Penalised):
    """Sigmoid gates on every cell, with a penalty on their sum."""

    def build(self, cells: Embedding) -> Attention:
        return L1Gates(cells.width, self.penalty_weight, decays=self.decay_gates)


@register("method", "one-step")
class OneStep(_Penalised):
    """Learn the DPP gates together with the task, on one kernel over all the cells."""

    detach_kernel: bool = False
    """Let the log-determinant train only the gates, as the scripts of the paper's authors do.
    Otherwise it also trains a learned code, such as the encoder of one-hots."""

    def build(self, cells: Embedding) -> Attention:
        blocks = self.kernel_blocks(cells.bands)
        return DPPGates(
            cells,
            self.penalty_weight,
            blocks,
            decays=self.decay_gates,
            detach=self.detach_kernel,
            scaled=self.spec.parts.inputs.scale_kernel,
        )

    def unused(self) -> Iterable[str]:
        yield from super().unused()
        if self.detach_kernel and not self.spec.parts.code.on_meta_device.learned:
            yield "detach_kernel"

    def kernel_blocks(self, band_count: int) -> int:
        return 1


@register("method", "one-step-bands")
class OneStepBands(OneStep):
    """Learn the DPP gates together with the task, on a kernel for each band."""

    def kernel_blocks(self, band_count: int) -> int:
        return band_count


class Gates(Attention):
    """Multiplies each cell by a sigmoid gate. `weight` is the λ of the subclass's penalty.

    Weight decay pulls a logit to 0 and so its gate to a half, against both the task and the
    penalty. `decays=False` asks the optimiser to leave the logits alone.
    """

    def __init__(self, width: int, weight: float, *, decays: bool = True) -> None:
        super().__init__(width)
        self.weight, self.decays = weight, decays
        self.logits = nn.Parameter(torch.randn(width))

    def undecayed_parameters(self) -> list[nn.Parameter]:
        return [] if self.decays else [self.logits]

    def forward(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.logits.sigmoid()
        return context * gates, choices * gates

    def cell_factors(self) -> Tensor | None:
        return self.logits.sigmoid() if type(self).forward is Gates.forward else None


class L1Gates(Gates):
    def penalty(self) -> Tensor:
        return self.weight * self.logits.sigmoid().sum()


class DPPGates(Gates):
    """One-step DPP attention: the loss is the task's minus λ times the gated log-det of V.

    V is cut into `blocks` diagonal blocks. A fixed code's V is taken once, over the training
    region. A learned code's is rebuilt from the distinct points of each batch, and the log-det
    then trains the code as well as the gates, unless `detach` is true. `scaled` is as the
    setting `scale_kernel`.
    """

    uses_logdet = True

    def __init__(
        self,
        embedding: Embedding,
        weight: float,
        blocks: int,
        *,
        decays: bool = True,
        detach: bool = False,
        scaled: bool = True,
    ) -> None:
        super().__init__(embedding.width, weight, decays=decays)
        self.blocks, self.detach, self.scaled = blocks, detach, scaled
        self._per_batch = embedding.code.learned
        self._kernel = torch.empty(0)  # (blocks, P, P); only training needs it, so it is not saved

    @property
    def observes_batches(self) -> bool:
        return self._per_batch

    @torch.no_grad()
    def prepare(self, embedding: Embedding, locations: Iterable[Tensor]) -> None:
        if not self._per_batch:
            chunks = list(locations)
            count = sum(map(len, chunks))
            self._kernel = self._kernel_of(map(embedding.code, chunks), count, embedding)

    def observe(
        self, embedding: Embedding, points: tuple[Tensor, ...], cells: tuple[Tensor, ...]
    ) -> None:
        if self._per_batch:
            places, seen = (torch.cat([p.flatten(0, -2) for p in ps]) for ps in (points, cells))
            distinct, groups = hash_rows(0, places).unique(return_inverse=True)
            rows = torch.arange(len(places), device=places.device)
            first = rows.new_empty(len(distinct))
            first.scatter_reduce_(0, groups, rows, "amin", include_self=False)
            seen = seen.detach() if self.detach else seen
            rates = seen[first] * embedding.deviation + embedding.mean
            self._kernel = self._kernel_of([rates], len(rates), embedding)

    def penalty(self) -> Tensor:
        # V is numerically singular, so the gates need float64 to stay clear of 1.
        gates = self.logits.double().sigmoid().view(self.blocks, -1)
        return -self.weight * ops.gated_logdet(self._kernel, gates).sum().to(self.logits.dtype)

    def _kernel_of(self, chunks: Iterable[Tensor], count: int, embedding: Embedding) -> Tensor:
        kernel = dpp.dpp_kernel_of_chunks(rates.unflatten(1, (self.blocks, -1)) for rates in chunks)
        if self.scaled:
            return kernel * dpp.kernel_scale(locations=count, cells=count_cells(embedding.code))
        return kernel if self._per_batch else kernel * min(1, dpp.REFERENCE_LOCATIONS / count)
