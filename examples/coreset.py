"""Choose which texts to label, and train a classifier on those alone.

    python examples/coreset.py catalogue/documents.jsonl --budgets 100 500

Each line has a `text` and a `label`, and no method sees the labels. `debian_catalogue.py` writes
such a file. The example needs scikit-learn, and sentence-transformers unless each line has an
`embedding`.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
import torch
from comparing import k_means, mmr, random_picks, read_texts, report
from sklearn.linear_model import LogisticRegression
from torch import Tensor

import gridood

SPLITS, LARGEST_POOL = 5, 5000
METHODS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "random": random_picks,
    "MMR": lambda pool, k: mmr(pool, k, query=pool.mean(0)),
    "select": gridood.dpp.select,
    "k-means": k_means,
    "coreset": gridood.coreset,
}


def accuracy(embeddings: Tensor, labels: Tensor, labelled: Tensor, test: Tensor) -> float:
    # Unit vectors have small entries, which the default penalty would all but silence.
    classifier = LogisticRegression(C=100, max_iter=1000)
    classifier.fit(embeddings[labelled].numpy(), labels[labelled].numpy())
    return classifier.score(embeddings[test].numpy(), labels[test].numpy())


def main(file: Path, budgets: Sequence[int]) -> pd.DataFrame:
    table, embeddings = read_texts(file)
    labels = torch.tensor(table["label"].factorize()[0])
    pool_size = min(LARGEST_POOL, len(table) // 2)
    if max(budgets) > pool_size:
        raise SystemExit(f"The pool has {pool_size} texts, so a budget cannot be {max(budgets)}.")

    trials = {name: {f"{k} labels": torch.zeros(SPLITS) for k in budgets} for name in METHODS}
    for split in range(SPLITS):
        torch.manual_seed(split)
        pool, test = torch.randperm(len(table)).tensor_split([pool_size])
        for name, choose in METHODS.items():
            for k in budgets:
                labelled = pool[choose(embeddings[pool], k)]
                trials[name][f"{k} labels"][split] = accuracy(embeddings, labels, labelled, test)
    return report(trials)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[100, 500], metavar="LABELS")
    main(**vars(parser.parse_args()))
