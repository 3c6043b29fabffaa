"""Noise and lesions of the cells that a trained model sees."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from gridood.nn.embedding import Embedding
from gridood.tasks.rng import hash_rows, random_words, scramble, stream_key

# A token's noise is the sum of two windows on pools of this many normal draws. Windows cost a
# copy, where hashing each cell would cost more than the reasoner.
_WINDOWS = 2**18


@contextlib.contextmanager
def damaged(
    embedding: Embedding, noise: float = 0.0, silenced: Tensor | None = None, seed: int = 0
) -> Iterator[None]:
    """Damage the cells of every problem that passes through the embedding, inside this block.

    The noise follows from the seed and the problem's points, whatever the batch, the device and
    the order of the choices. Each point of each problem has its own.

    Args:
        embedding: such as `model.network.embedding`.
        noise: the deviation of Gaussian noise on each rate. Noisy rates are not clipped.
        silenced: a mask (embedding.width,) of the cells whose rate is 0, with no noise.
        seed: of the noise.
    """
    if not 0 <= noise < torch.inf:
        raise ValueError(f"noise: expected a finite deviation of 0 or more, got {noise}")
    if silenced is None:
        silenced = torch.zeros(embedding.width, dtype=torch.bool)
    if silenced.dtype != torch.bool or silenced.shape != (embedding.width,):
        found = f"{silenced.dtype} of shape {tuple(silenced.shape)}"
        raise ValueError(f"silenced: expected a mask of {embedding.width} cells, got {found}")
    before = embedding.damage
    if noise or silenced.any():
        embedding.damage = _Damage(embedding, noise, silenced, seed)
    try:
        yield
    finally:
        embedding.damage = before


def random_cells(embedding: Embedding, share: float, seed: int) -> Tensor:
    """A mask (width,) of a random share of the cells. A larger share includes a smaller one's."""
    (cells,) = _real_cells(embedding).cpu().nonzero(as_tuple=True)
    order = random_words(stream_key(seed, "lesion"), cells, 1)[:, 0].argsort()
    mask = torch.zeros(embedding.width, dtype=torch.bool)
    mask[cells[order[: round(share * len(cells))]]] = True
    return mask


class _Damage:
    """Works on standardised cells, so the embedding's fused path stays as it is."""

    def __init__(self, embedding: Embedding, noise: float, silenced: Tensor, seed: int) -> None:
        device, real = embedding.mean.device, _real_cells(embedding)
        self.key = stream_key(seed, "noise")
        self.silenced = silenced.to(device) & real
        self.silence = -embedding.mean / embedding.deviation
        self.gain = real * (noise / 2**0.5 / embedding.deviation)  # (E,)
        self.windows = None
        if noise:
            generator = torch.Generator().manual_seed(self.key % 2**32)
            shape = 2, _WINDOWS + embedding.width
            pools = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
            self.windows = pools.to(device).unfold(1, embedding.width, 1)

    def __call__(
        self, points: tuple[Tensor, Tensor], cells: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Points (N, T, D) and (N, C, D), and their cells (N, 1, T, E) and (N, C, E)."""
        if self.windows is not None:
            context, choices = (self._hash(part) for part in points)
            # A step counts in the context. Among the choices, only the point does.
            context = scramble(context + torch.arange(1, context.shape[1] + 1).to(context))
            problem = (context.sum(1) + choices.sum(1))[:, None]
            keys = (problem + scramble(context))[:, None], problem + scramble(choices)
            cells = self._noisy(cells[0], keys[0]), self._noisy(cells[1], keys[1])
        first, second = (torch.where(self.silenced, self.silence, part) for part in cells)
        return first, second

    def _hash(self, points: Tensor) -> Tensor:
        bits = points.double().add(0.0).contiguous().view(torch.int64)  # Adding 0 turns -0 into 0.
        return hash_rows(self.key, scramble(bits).flatten(0, 1)).view(points.shape[:2])

    def _noisy(self, cells: Tensor, keys: Tensor) -> Tensor:
        assert self.windows is not None
        first, second = (random_words(self.key, keys.flatten(), 2) % _WINDOWS).unbind(1)
        draws = self.windows[0][first].add_(self.windows[1][second])
        return draws.mul_(self.gain).view(cells.shape).to(cells.dtype).add_(cells)


def _real_cells(embedding: Embedding) -> Tensor:
    if (absent := embedding.code.absent_cells) is not None:
        return ~absent.flatten()
    return torch.ones(embedding.width, dtype=torch.bool, device=embedding.mean.device)
