"""Measurements of the code itself, which need band selection but no reasoner."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from gridood import dpp
from gridood._runtime.progress import Progress, silent
from gridood.codes import Code
from gridood.experiments.budgets import budget_spec
from gridood.report.claims import Claim, Mean, Ratio
from gridood.runs.results import Survey
from gridood.runs.store import settings_digest
from gridood.studies.relations.bands import fit_bands
from gridood.tasks.task import TRAIN, Problems, Task
from gridood.training.parts import CODES, TASKS
from gridood.training.spec import RunSpec

OPERATIONS = ("addition", "multiplication")
DISTANCE = "cosine distance"
_BINS = 10
_SETTINGS = ("seed", "ladder", "band_count", "region_size", "test_problems")
_SETTINGS_OF_STEP_1 = ("gate_steps", "gate_learning_rate", "band_tolerance")


@dataclass(frozen=True)
class SurveyPlan:
    title: str
    claims: tuple[Claim, ...] = ()


SURVEY_PLANS = {
    "code": SurveyPlan("The grid code and step 1"),
    "7.2": SurveyPlan(
        "How far the test regions move the cells' distributions",
        (
            Claim(
                "Multiplication moves them about 5 times as far as addition",
                Ratio(DISTANCE, OPERATIONS[::-1]),
                2.5,
                10,
                ".1f",
            ),
            Claim("Addition: 0.0002", Mean(DISTANCE, OPERATIONS[:1]), 0.0001, 0.0004, ".5f"),
            Claim("Multiplication: 0.001", Mean(DISTANCE, OPERATIONS[1:]), 0.0005, 0.002, ".5f"),
        ),
    ),
}


def survey_spec(budget: str) -> RunSpec:
    return budget_spec("arithmetic", budget)


def survey_path(folder: Path, budget: str) -> Path:
    spec = survey_spec(budget)
    settings = {name: getattr(spec, name) for name in _SETTINGS + _SETTINGS_OF_STEP_1}
    return folder / f"survey-{budget}-{settings_digest(settings)}.npz"


def take_survey(spec: RunSpec, progress: Progress = silent) -> Survey:
    code, task, cpu = CODES[spec.code](spec, None), TASKS[spec.task](spec), torch.device("cpu")
    kernel, gates, scores = fit_bands(code, task, spec, progress)
    frequencies = code.frequencies.tolist()
    band = dpp.choose_band(scores.tolist(), frequencies, tolerance=spec.band_tolerance)
    rates = torch.cat([code.by_band(points)[..., 0] for points in task.training_locations(cpu)])
    distances = _distances(CODES[spec.code](spec, [band]), task, spec.test_problems)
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
