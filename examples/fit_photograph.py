"""Learn a photograph's colours from half of its pixels, and fill in the others.

The photograph of Grace Hopper is the United States Navy's, and ships with matplotlib.
"""

import numpy as np
import torch
from matplotlib import cbook
from PIL import Image, ImageOps
from torch import nn

from gridood import GridCode

SIDE, STEPS = 128, 300


def main() -> dict[str, float]:
    torch.manual_seed(0)
    image = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    colours = torch.tensor(np.array(ImageOps.fit(image, (SIDE, SIDE)))).view(-1, 3) / 255
    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))
    seen, held_out = torch.randperm(len(pixels)).chunk(2)

    code = GridCode.spanning(min_period=8, max_period=64, out_features=192, learn="frequencies")
    model = nn.Sequential(code, nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 3), nn.Sigmoid())
    groups = [{"params": code.parameters(), "lr": 1e-3}, {"params": model[1:].parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for rows in seen[torch.randint(len(seen), (STEPS, 512))]:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(pixels[rows]), colours[rows]).backward()
        optimizer.step()
        schedule.step()

    model[0] = code.frozen()  # The same rates, from a code with no parameters.
    guesses = {"mean colour": colours[seen].mean(0), "model": model(pixels[held_out])}
    psnrs = {}
    for name, guess in guesses.items():
        psnrs[name] = -10 * (guess - colours[held_out]).square().mean().log10().item()
        print(f"{name}: {psnrs[name]:.1f} dB on held-out pixels")
    return psnrs


if __name__ == "__main__":
    main()
