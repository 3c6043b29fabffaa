"""Rerank the hits of a semantic search, so that near-copies do not fill the first page.

    python examples/rerank.py catalogue/documents.jsonl catalogue/queries.jsonl

Each document has an `id` and a `text`, and each query has a `text` and a list of `relevant` ids.
Documents may name a `source`, which their near-copies share. `debian_catalogue.py` writes such
files. The example needs scikit-learn, and sentence-transformers unless each line has an
`embedding`.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from comparing import k_means, mmr, random_picks, read_texts, report
from torch import Tensor

from gridood.dpp import select

HITS, SHOWN = 100, 10


def rankings(hits: Tensor, queries: Tensor) -> dict[str, Tensor]:
    """(queries, hits, D), with the best hit first -> each method's (queries, shown)."""
    found = {
        "top-k": torch.arange(SHOWN).expand(len(hits), -1),
        "random": random_picks(hits, SHOWN).sort().values,
        "k-means": k_means(hits, SHOWN),
    }
    for weight in (0.9, 0.8, 0.7, 0.6, 0.5):
        found[f"MMR, weight {weight}"] = mmr(hits, SHOWN, queries, weight)
    for diversity in (0.2, 0.35, 0.5, 0.65, 0.8):
        picks = select(hits, SHOWN, query=queries, diversity=diversity)
        found[f"select, diversity {diversity}"] = picks
    return found


def measures(pages: Tensor, documents: pd.DataFrame, queries: pd.DataFrame) -> dict[str, Tensor]:
    """Each query's nDCG, and how many sources its page has, in all and with a relevant hit."""
    ids, sources = documents["id"], documents.get("source", documents["id"])
    discounts = 1 / torch.arange(2, SHOWN + 2).log2()
    rows = []
    for page, relevant in zip(pages.tolist(), queries["relevant"], strict=True):
        is_relevant = ids[page].isin(relevant)
        ndcg = discounts[is_relevant.to_list()].sum() / discounts[: len(relevant)].sum()
        rows.append([ndcg, sources[page].nunique(), sources[page][is_relevant].nunique()])
    return dict(zip(("nDCG", "sources", "relevant sources"), torch.tensor(rows).T, strict=True))


def main(document_file: Path, query_file: Path) -> pd.DataFrame:
    torch.manual_seed(0)
    documents, embeddings = read_texts(document_file)
    queries, asked = read_texts(query_file)
    hits = (asked @ embeddings.T).topk(min(HITS, len(documents))).indices
    return report(
        {
            name: measures(hits.gather(1, picks), documents, queries)
            for name, picks in rankings(embeddings[hits], asked).items()
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("document_file", type=Path)
    parser.add_argument("query_file", type=Path)
    main(**vars(parser.parse_args()))
