"""Fit 128 x 128 photographs from pixel coordinates, with grid codes and random Fourier features.

Every code has 288 features and feeds the same network. Half of the pixels train it. A quarter
choose each code's scale and learning rate, in the same number of trials. The last quarter give the
PSNR, over seeds that the tuning did not use. The altered spanning codes reuse its settings, so they
can overstate a cost. The defaults of `spanning`, and its longest period here, were chosen on three
other photographs, from scikit-image. Needs scikit-learn, for two of the photographs:

    china.jpg           danielbuechele on Flickr, CC BY 2.0, as shipped with scikit-learn
    flower.jpg          vultilion on Flickr, CC BY 2.0, as shipped with scikit-learn
    grace_hopper.jpg    United States Navy, public domain, as shipped with matplotlib
"""

import functools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import Case, Options, Row
from matplotlib import cbook
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

from gridood import GridCode
from gridood.codes import lattices

SIDE, WIDTH, HIDDEN, BATCH = 128, 288, 64, 512
MAX_PERIOD = SIDE / 2  # chosen on three other photographs
RATES, SEEDS = (0.02, 0.01, 0.04), range(1, 5)
PIXELS = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))
_ORDER = torch.randperm(SIDE**2, generator=torch.Generator().manual_seed(0))
TRAIN, VALIDATION, TEST = _ORDER.tensor_split([SIDE**2 // 2, SIDE**2 * 3 // 4])

Features = Callable[[float, int], Tensor]  # a period and a seed -> (pixels, WIDTH)


def fourier(frequencies: Tensor) -> Tensor:
    angles = math.tau * PIXELS.float() @ frequencies
    return torch.cat((angles.cos(), angles.sin()), dim=1)


def gaussian_fourier(period: float, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return fourier(torch.randn(2, WIDTH // 2, generator=generator) / period)


def log_uniform_fourier(period: float, seed: int) -> Tensor:
    """A control: random waves over the spanning code's own range of frequencies."""
    places, turns = torch.rand(2, WIDTH // 2, generator=torch.Generator().manual_seed(seed))
    frequencies = lattices.period_in_wavelengths(2) / period * (period / MAX_PERIOD) ** places
    return fourier(frequencies * torch.stack(((math.tau * turns).cos(), (math.tau * turns).sin())))


def spanning(period: float, seed: int, **options: Any) -> Tensor:
    return GridCode.spanning(period, MAX_PERIOD, WIDTH, seed=seed, **options)(PIXELS)


def papers_form(period: float, seed: int) -> Tensor:
    """Eight rectified bands √2 apart, with one orientation and a lattice of 36 phases."""
    finest = lattices.period_in_wavelengths(2) / period
    return GridCode([finest / 2 ** (band / 2) for band in range(8)], phases_per_axis=6)(PIXELS)


def altered(period: float, seed: int, table: str, cells: int) -> Tensor:
    """The spanning code with one table as the constructor makes it."""
    code = GridCode.spanning(period, MAX_PERIOD, WIDTH, phase_count=cells, seed=seed)
    plain = GridCode(code.frequencies.tolist(), phase_count=cells)
    code.get_buffer(table).copy_(plain.get_buffer(table))
    return code(PIXELS)


def periods(middle: float) -> list[float]:
    return [round(middle * 2 ** (step / 2), 1) for step in range(-2, 3)]


# Each range of periods is centred near the best on three other photographs.
CODES: dict[str, tuple[Features, list[float]]] = {
    "spanning": (spanning, periods(8)),
    "Gaussian Fourier features": (gaussian_fourier, periods(22.6)),
    "log-uniform Fourier features": (log_uniform_fourier, periods(8)),
    "the paper's form": (papers_form, periods(8)),
}
# These take the spanning code's tuned settings.
ABLATIONS: dict[str, Features] = {
    "rectified": lambda *args: spanning(*args, rectify=True),
    "one orientation": lambda *args: altered(*args, "base_wavevectors", 6),
    "2 x 2 lattice of phases": lambda *args: altered(*args, "phases", 4),
    "8 bands of 36 cells": lambda *args: spanning(*args, phase_count=36),
}


def photographs() -> dict[str, Tensor]:
    """Each one's central square, as (pixels, 3) from 0 to 1."""
    images = {n: Image.fromarray(load_sample_image(f"{n}.jpg")) for n in ("china", "flower")}
    images["grace_hopper"] = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    squares = {
        n: ImageOps.fit(i, (SIDE, SIDE), Image.Resampling.LANCZOS) for n, i in images.items()
    }
    return {name: torch.tensor(np.array(i)).view(-1, 3) / 255 for name, i in squares.items()}


def fit(features: Tensor, colours: Tensor, rate: float, seed: int, steps: int, on: Tensor) -> float:
    """Train on the training pixels, and return the PSNR in dB on others."""
    torch.manual_seed(1000 + seed)
    hidden = nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()
    network = nn.Sequential(*hidden, nn.Linear(HIDDEN, 3), nn.Sigmoid())
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in TRAIN[torch.randint(len(TRAIN), (steps, BATCH))]:
        optimizer.zero_grad()
        nn.functional.mse_loss(network(features.index_select(0, rows)), colours[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return -10 * math.log10(nn.functional.mse_loss(network(features[on]), colours[on]))


def tune(
    code: Features, choices: list[float], colours: Tensor, steps: int
) -> list[dict[str, float]]:
    """Trials on the validation pixels, best first: the period, and then the learning rate."""

    def trial(period: float, rate: float) -> dict[str, float]:
        psnr = fit(code(period, 0), colours, rate, 0, steps, VALIDATION)
        return {"period": period, "rate": rate, "psnr": round(psnr, 3)}

    trials = [trial(period, RATES[0]) for period in choices]
    period = max(trials, key=lambda tried: tried["psnr"])["period"]
    trials += [trial(period, rate) for rate in RATES[1:]]
    return sorted(trials, key=lambda tried: -tried["psnr"])


def compare(colours: Tensor, options: Options) -> Iterator[Row]:
    steps, seeds = options.pick((400, SEEDS), tiny=(1, SEEDS[:1]))

    def score(name: str, code: Features, best: dict[str, float], seeds: range) -> Row:
        psnrs = [fit(code(best["period"], s), colours, best["rate"], s, steps, TEST) for s in seeds]
        return Row(name, "test PSNR", statistics.mean(psnrs), min(psnrs), max(psnrs))

    chosen = {}
    for name, (code, choices) in CODES.items():
        trials = tune(code, options.pick(choices, tiny=choices[:1]), colours, steps)
        for trial in trials:
            measure = f"validation PSNR at period {trial['period']} and rate {trial['rate']}"
            yield Row(name, measure, trial["psnr"])
        chosen[name] = trials[0]
        yield score(name, code, trials[0], seeds)
    for name, code in ABLATIONS.items():
        yield score(f"spanning, {name}", code, chosen["spanning"], seeds[:2])


def cases(options: Options) -> Iterator[Case]:
    for name, colours in photographs().items():
        if name == "china" or not options.tiny:
            yield Case(name, functools.partial(compare, colours, options))
