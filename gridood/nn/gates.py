"""Methods with one gate per cell."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from gridood import dpp, ops
from gridood.codes.base import count_cells
from gridood.nn.attention import Attention
from gridood.nn.embedding import Embedding
from gridood.tasks.rng import hash_rows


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


class KeptCells(Attention):
    """Silences every cell but those that `keep` names."""

    kept: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("kept", torch.ones(width))

    def keep(self, cells: Sequence[int]) -> None:
        self.kept.zero_()[list(cells)] = 1

    def forward(self, context: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        return context * self.kept, choices * self.kept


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
