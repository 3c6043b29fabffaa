"""The stages of a run on either side of training."""

import torch

from gridood._runtime.progress import Progress
from gridood.errors import SpecError
from gridood.nn.model import Model
from gridood.profiling import phase
from gridood.runs.results import Score
from gridood.studies.relations.bands import BandChoice, locations_for
from gridood.studies.relations.coverage import regions_left_out
from gridood.studies.relations.evaluation import evaluate, evaluate_breakdown
from gridood.studies.relations.plugin_checks import check_fixed
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.warp_choice import choose_warps
from gridood.tasks.problems import TRAIN, VALIDATION, Split
from gridood.tasks.task import Task

_PROBLEMS_TO_PREPARE = 4096


def untrained_model(
    spec: RelationsSpec,
    task: Task,
    device: torch.device,
    progress: Progress,
    choice: BandChoice | None = None,
) -> tuple[Model, BandChoice]:
    """A resumed run passes the `choice` that it made before, and so skips band selection."""
    parts = spec.parts
    with phase("choose bands"):
        code = parts.code.build(None).to(device)
        code.fit(locations_for(code, task))
        check_fixed(spec, code, task)
        choice = choice or parts.method.choose_bands(code, task, progress)
    # Built on the CPU and then moved, so that a seed gives the same first weights everywhere.
    model = spec.build_model(choice.bands).to(device)
    model.task, network = task, model.network
    network.embedding.code.adopt(code)
    parts.method.prepare(network.attention, choice)
    if network.warps is not None and spec.warp == "auto":
        network.warps.names = choose_warps(task, spec)
        named = zip(task.operations or (spec.task,), network.warps.names, strict=True)
        progress("warp", 1, 1, ", ".join(f"{operation}: {warp}" for operation, warp in named))
    parts.readout.prepare(model.readout.innermost, choice, code, task, progress)
    embedding = network.embedding
    embedding.code.train_within(None if parts.task.region_origin else spec.region_size)
    if spec.standardize:
        with phase("standardize"):
            embedding.standardize(locations_for(embedding.code, task))
        if not embedding.deviation > 0:
            if "ladder" not in vars(parts.code):
                raise SpecError("code", "one that varies over the training region", spec.code)
            raise SpecError("ladder", "fit, as this code is constant over the region", spec.ladder)
    network.attention.prepare(embedding, locations_for(embedding.code, task))
    model.readout.prepare(network, task, min(spec.train_problems, _PROBLEMS_TO_PREPARE))
    return model, choice


def split_counts(model: Model, task: Task, spec: RelationsSpec) -> dict[Split, int]:
    """The splits that the model is scored on, each with its number of problems."""
    extent = model.network.embedding.code.extent
    covered = [s for s in task.test_splits if extent is None or task.extent(s) <= extent]
    left_out = regions_left_out(spec, task)
    covered = [split for split in covered if split.k not in left_out.get(split.name, ())]
    counts = {
        TRAIN: min(spec.train_problems, spec.test_problems),
        VALIDATION: spec.validation_problems,
        **{split: task.problem_count(split, spec.test_problems) for split in covered},
    }
    return {split: count for split, count in counts.items() if split.name not in task.lost}


def score(model: Model, spec: RelationsSpec, progress: Progress) -> list[Score]:
    model.network.embedding.code.train_within(None)
    counts = split_counts(model, model.task, spec)
    scores: list[Score] = []
    for done, (split, count) in enumerate(counts.items()):
        progress("test", done, len(counts))
        if split in (TRAIN, VALIDATION):
            found = {"": evaluate(model, split, count)}
        else:
            found = evaluate_breakdown(model, split, count)
        for measure, value in found.items():
            name = f"{split.name}/{measure}" if measure else split.name
            scores.append(Score(name, split.k, model.readout.metric, value))
    progress("test", len(counts), len(counts), "done")
    return scores
