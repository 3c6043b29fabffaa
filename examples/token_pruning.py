"""Drop three quarters of a vision transformer's tokens, and keep its embedding close to the whole.

    python examples/token_pruning.py photographs/*.jpg

DINOv2-small (Oquab and others, 2023) runs three layers on all 256 patches of an image, and the
other nine on 64 of them. The example needs transformers and scikit-learn.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from comparing import k_means, mmr, random_picks, report
from PIL import Image, ImageOps
from torch import Tensor, nn

import gridood
from gridood.dpp import select

MODEL, SIDE, EARLY_LAYERS, KEPT = "facebook/dinov2-small", 224, 3, 64
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])  # ImageNet's


def pixels_of(path: Path) -> Tensor:
    with Image.open(path) as image:
        square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (SIDE, SIDE))
    return ((torch.tensor(np.array(square)) / 255 - MEAN) / DEVIATION).permute(2, 0, 1)


def compare(tokens: Tensor, finish: Callable[[Tensor], Tensor]) -> pd.DataFrame:
    """`tokens` is (images, 1 + patches, D), with the class token first. `finish` runs the rest."""
    torch.manual_seed(0)
    summary, patches = tokens[:, 0], tokens[:, 1:]
    choices = {
        "random": random_picks(patches, KEPT),
        "MMR, class token as query": mmr(patches, KEPT, summary),
        "k-means": k_means(patches, KEPT),
        "coreset": torch.stack([gridood.coreset(rows, KEPT) for rows in patches]),
        "select, class token as query": select(patches, KEPT, query=summary),
        "select": select(patches, KEPT),
    }
    whole, trials = finish(tokens)[:, 0], {}
    for name, picks in choices.items():
        kept = torch.cat([tokens[:, :1], patches.take_along_dim(picks[..., None], 1)], 1)
        trials[name] = {"cosine": torch.cosine_similarity(finish(kept)[:, 0], whole)}
    return report(trials)


@torch.no_grad()
def main(images: Sequence[Path]) -> pd.DataFrame:
    from transformers import AutoModel

    pixels = [pixels_of(path) for path in images]
    model = AutoModel.from_pretrained(MODEL)
    layers = model.encoder.layer
    start = nn.Sequential(model.embeddings, *layers[:EARLY_LAYERS])
    finish = nn.Sequential(*layers[EARLY_LAYERS:], model.layernorm)
    return compare(start(torch.stack(pixels)), finish)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, nargs="+")
    main(**vars(parser.parse_args()))
