"""Measurements of the code itself, which need band selection but no reasoner."""

import dataclasses
import io
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from gridood import dpp
from gridood._runtime.files import write_files
from gridood._runtime.progress import Progress, silent
from gridood.codes import Code
from gridood.errors import RunError
from gridood.report import drawing
from gridood.report.claims import Claim, Mean, Ratio, about, cited
from gridood.runs.spec import digest
from gridood.studies.relations.bands import fit_bands
from gridood.studies.relations.figures.run_plot import draw_band_scores
from gridood.studies.relations.spec import RelationsSpec
from gridood.tasks.problems import TRAIN, Problems
from gridood.tasks.task import Task

OPERATIONS = ("addition", "multiplication")
DISTANCE = "cosine distance"
PAPERS_DISTANCES = dict(zip(OPERATIONS, (0.0002, 0.001), strict=True))
_BINS = 10
_SETTINGS = ("seed", "ladder", "band_count", "region_size", "test_problems")
_SELECTION_SETTINGS = ("gate_steps", "gate_learning_rate", "band_tolerance")


@dataclass(frozen=True)
class Survey:
    """Measurements of a code with F bands of P cells, over a training region of side M."""

    rate_maps: np.ndarray  # (F, M, M): the first cell of each band, by y and then x
    kernel: np.ndarray  # (F, P, P)
    gates: np.ndarray  # (F, P)
    band_scores: np.ndarray  # (F,)
    band: np.ndarray  # (): the one chosen
    distances: np.ndarray  # (operations, test regions)

    def by_operation(self) -> dict[str, list[float]]:
        return dict(zip(OPERATIONS, self.distances.tolist(), strict=True))


def write_survey(path: Path, survey: Survey) -> None:
    contents = io.BytesIO()
    np.savez_compressed(contents, **dataclasses.asdict(survey))
    write_files(path.parent, {path.name: contents.getvalue()})


def read_survey(path: Path) -> Survey:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return Survey(*(arrays[member.name] for member in dataclasses.fields(Survey)))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise RunError(f"{path} is damaged ({error}): delete it and reproduce `code`") from error


def survey_spec(budget: str) -> RelationsSpec:
    return RelationsSpec(task="arithmetic", budget=budget)


def survey_path(folder: Path, budget: str) -> Path:
    spec = survey_spec(budget)
    settings = {name: getattr(spec, name) for name in _SETTINGS + _SELECTION_SETTINGS}
    return folder / f"survey-{budget}-{digest(settings)}.npz"


def take_survey(spec: RelationsSpec, progress: Progress = silent) -> Survey:
    code, task, cpu = spec.parts.code.build(None), spec.parts.task.build(), torch.device("cpu")
    kernel, gates, scores = fit_bands(code, task, spec, progress)
    frequencies = code.frequencies.tolist()
    band = dpp.choose_band(scores.tolist(), frequencies, tolerance=spec.band_tolerance)
    rates = torch.cat([code.by_band(points)[..., 0] for points in task.training_locations(cpu)])
    distances = _distances(spec.parts.code.build([band]), task, spec.test_problems)
    return Survey(
        rate_maps=rates.T.unflatten(1, (spec.region_size, -1)).half().numpy(),
        kernel=kernel.half().numpy(),
        gates=gates.float().numpy(),
        band_scores=scores.numpy(),
        band=torch.tensor(band).numpy(),
        distances=distances.numpy(),
    )


def _distances(code: Code, task: Task, count: int) -> Tensor:
    """(operations, regions): between each cell's training and test histograms, over the cells."""
    indices = torch.arange(count)
    rows = []
    for operation, name in enumerate(OPERATIONS):
        trained = rate_histograms(code, task.problems(TRAIN, 2 * indices + operation))
        regions = [split for split in task.test_splits if split.name == name]
        tested = torch.stack([rate_histograms(code, task.problems(s, indices)) for s in regions])
        rows.append(1 - torch.cosine_similarity(tested, trained, dim=-1).mean(-1))
    return torch.stack(rows)


def rate_histograms(code: Code, problems: Problems) -> Tensor:
    """(cells, bins): how often each cell fires at each level, over the operands and answers."""
    points = torch.cat((problems.context.flatten(0, 1), problems.answers))
    bins = (code(points) * _BINS).long().clamp(max=_BINS - 1).T
    counts = torch.zeros(len(bins), _BINS, dtype=torch.float64)
    return counts.scatter_add_(1, bins, counts.new_ones(()).expand(bins.shape))


def draw_code(title: str, survey: Survey) -> Figure:
    """A column for each band: a cell's rate map, the band's block of V, and its fitted gates."""
    bands, cells = survey.gates.shape
    figure = drawing.new_figure(1.25 * bands + 1.2, 6.4)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 1))[:, 0]
    rows = {
        "cell 0 over the\ntraining region": (survey.rate_maps, "viridis", "lower"),
        # The root keeps the fine bands visible beside the large entries of the coarse ones.
        "√V": (survey.kernel**0.5, "magma", "upper"),
        # The cells of a band form a square lattice of phases.
        "fitted gates,\nby phase": (
            survey.gates.reshape(bands, -1, round(cells**0.5)),
            "Blues",
            "lower",
        ),
    }
    grid = top.subplots(len(rows), bands, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for panels, (label, (images, colours, origin)) in zip(grid, rows.items(), strict=True):
        for panel, image in zip(panels, images.astype(float), strict=True):
            drawn = panel.imshow(image, colours, origin=origin, vmin=0, vmax=float(images.max()))
        panels[0].set_ylabel(label)
        top.colorbar(drawn, ax=panels, aspect=8, pad=0.01)
    for band, panel in enumerate(grid[0]):
        panel.set_title(f"band {band}")
    scores = bottom.subplots()
    scores.spines[["top", "right"]].set_visible(False)
    draw_band_scores(scores, survey.band_scores.tolist(), [int(survey.band)])
    figure.suptitle(title)
    return figure


def draw_distances(title: str, survey: Survey) -> Figure:
    distances, figure = survey.by_operation(), drawing.new_figure(7.5, 3.9)
    panel, styles = (
        figure.subplots(),
        [drawing.line_style(place) for place in range(len(distances))],
    )
    regions = range(1, max(map(len, distances.values())) + 1)
    paper = regions[-1] + 1.2
    for (operation, values), style in zip(distances.items(), styles, strict=True):
        panel.plot(regions, values, **style)
        stated = PAPERS_DISTANCES[operation]
        drawing.draw_stated(panel, paper, (stated, stated), style["color"])
    panel.set_xticks([*regions, paper], [*map(str, regions), "paper"])
    panel.set(xlabel="test region K", ylabel="cosine distance from training", ylim=(0, None))
    drawing.style_panel(panel)
    drawing.legend_below(
        figure,
        drawing.line_entries(distances, styles) + drawing.stated_entries([(0, 0)]),
        "one seed",
    )
    figure.suptitle(title)
    return figure


@dataclass(frozen=True)
class SurveyPlan:
    title: str
    draw: Callable[[str, Survey], Figure]
    caption: str
    claims: tuple[Claim, ...] = ()


SURVEY_PLANS = {
    "code": SurveyPlan(
        "The grid code and band selection",
        draw_code,
        "Each column is a band of the grid code: one of its cells, the kernel V between its "
        "cells, and the gates fitted to that kernel. The bars are the scores that selection "
        "compares.",
    ),
    "7.2": SurveyPlan(
        "Section 7.2. How far the test regions move the cells' distributions",
        draw_distances,
        "For each cell of the chosen band, the histogram of its rates in a test region is "
        "compared with that in training. The paper's values are means over the nine regions.",
        cited(
            "Section 7.2",
            about(
                "Multiplication moves them about 5 times as far as addition",
                Ratio(DISTANCE, OPERATIONS[::-1]),
                5,
                style=".1f",
            ),
            *(
                about(
                    f"For {name}, the distance is about {at:g}",
                    Mean(DISTANCE, (name,)),
                    at,
                    style=".5f",
                )
                for name, at in PAPERS_DISTANCES.items()
            ),
        ),
    ),
}
