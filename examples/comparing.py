"""What `rerank.py`, `token_pruning.py` and `coreset.py` share: rival methods, texts and tables."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def random_picks(features: Tensor, k: int) -> Tensor:
    """(..., N, D) -> (..., k)."""
    return torch.rand(features.shape[:-1]).argsort()[..., :k]


def mmr(features: Tensor, k: int, query: Tensor, weight: float = 0.5) -> Tensor:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998): (..., N, D) -> (..., k).

    `weight` is the share of relevance, which LangChain calls `lambda_mult`.
    """
    unit = nn.functional.normalize(features, dim=-1)
    relevance = torch.cosine_similarity(unit, query[..., None, :], dim=-1)
    picks = relevance.argmax(-1, keepdim=True)
    redundancy = torch.full_like(relevance, -1)
    while picks.shape[-1] < k:
        latest = unit.take_along_dim(picks[..., -1:, None], -2)
        redundancy = redundancy.maximum((unit @ latest.mT)[..., 0])
        merit = (weight * relevance - (1 - weight) * redundancy).scatter(-1, picks, -math.inf)
        picks = torch.cat([picks, merit.argmax(-1, keepdim=True)], -1)
    return picks


def k_means(features: Tensor, k: int) -> Tensor:
    """The item nearest each centre, in the items' order: (..., N, D) -> (..., k)."""
    if features.dim() > 2:
        return torch.stack([k_means(rows, k) for rows in features])
    unit = nn.functional.normalize(features, dim=-1).numpy()
    distances = KMeans(k, random_state=0).fit_transform(unit)
    picks: list[int] = []
    for to_centre in distances.T:
        to_centre[picks] = math.inf
        picks.append(int(to_centre.argmin()))
    return torch.tensor(sorted(picks))


@functools.cache
def text_model() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(TEXT_MODEL)


def read_texts(path: Path) -> tuple[pd.DataFrame, Tensor]:
    """Read JSON Lines. The embeddings are the field `embedding`, or else MiniLM's of `text`."""
    table = pd.read_json(path, lines=True, dtype=False)
    if "embedding" in table:
        vectors = np.stack(table["embedding"])
    else:
        vectors = text_model().encode(table["text"].to_list())
    return table, nn.functional.normalize(torch.tensor(vectors).float(), dim=-1)


def report(trials: dict[str, dict[str, Tensor]]) -> pd.DataFrame:
    """Print each method's means and their standard errors, and return the means."""
    table = pd.DataFrame(trials).T
    cells = table.map(
        lambda values: f"{values.mean():.3f} ± {values.std() / len(values) ** 0.5:.3f}"
    )
    print(cells.to_string())
    return table.map(lambda values: values.mean().item())
