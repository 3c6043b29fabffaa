"""A run on relations, as the runner sees it: select bands, train a reasoner on them, test it."""

import functools
import math
import time
import warnings
from collections.abc import Collection
from typing import Any, cast

import torch

from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood._runtime.torch_modes import check_precision
from gridood.errors import DataError, DataWarning, SpecError
from gridood.nn.model import Model
from gridood.runs.checkpoints import Checkpoint
from gridood.runs.results import Details, Result, Score
from gridood.runs.runner import execute
from gridood.runs.settings import settings_of
from gridood.runs.study import Autosave, Study, Trainer, register_study
from gridood.studies.relations.bands import refuse_shut_gates
from gridood.studies.relations.checks import (
    check_coverage,
    check_held_out,
    check_repeatable,
    left_out_text,
    regions_left_out,
)
from gridood.studies.relations.code_learning import learn_code
from gridood.studies.relations.codes import CODE_STAGE
from gridood.studies.relations.evaluation import score
from gridood.studies.relations.own_data.loading import with_data
from gridood.studies.relations.own_data.notes import describe_files
from gridood.studies.relations.settings import Damage
from gridood.studies.relations.setup import untrained_model
from gridood.studies.relations.spec import RelationsSpec, check_memory
from gridood.studies.relations.trainer import RelationsTrainer, choice_in
from gridood.tasks.blind import blind_accuracy
from gridood.tasks.foils import LATTICE, RELATION
from gridood.tasks.problems import TRAIN, VALIDATION
from gridood.tasks.task import Task

_SEARCHED_QUICKLY = 8192  # training problems
_FEWEST_BLIND, _MOST_BLIND = 200, 10_000
# Timing a run this short would take about as long as the run.
_SHORT_RUN_STEPS, _SHORT_RUN_SECONDS = 100, 2.0
_WARM_STEPS, _TIMED_STEPS, _TIMED_PROBLEMS = 2, 4, 512


@register_study
class Relations(Study[RelationsSpec]):
    spec_type = RelationsSpec
    cost_free_settings = ("penalty_weight", "smoothing", "fixed_band")

    def read_inputs(
        self, spec: RelationsSpec, may_lose: Collection[str] = ()
    ) -> tuple[RelationsSpec, Task]:
        spec, task = with_data(spec.with_files(), may_lose)
        check_coverage(spec, task)
        for caution in spec.cautions:
            warnings.warn(caution, DataWarning, stacklevel=2)
        return spec, task

    def read_test_inputs(
        self, spec: RelationsSpec, asked: Collection[str], is_saved: bool
    ) -> tuple[RelationsSpec, Task]:
        spec, task = self.read_inputs(spec, [spec.data] if spec.parts.task.test_data else [])
        if why := task.lost.get(TRAIN.name):
            needy = [name for name in asked if name not in ("test_data", *settings_of(Damage))]
            if needy or is_saved:
                flag = (needy or ["out"])[0].replace("_", "-")
                raise DataError(f"{why}. To score the test files without it, leave out --{flag}")
        return spec, task

    def check_parts(self, spec: RelationsSpec, inputs: Task) -> None:
        check_repeatable(spec, inputs)
        check_held_out(spec, inputs, _SEARCHED_QUICKLY)

    def check_device(self, spec: RelationsSpec, device: torch.device) -> None:
        check_precision(spec.precision, device)
        check_memory(spec, device)
        if spec.batch_size < ranks.world_size():
            raise SpecError(
                "batch_size", f"at least the {ranks.world_size()} ranks", spec.batch_size
            )

    def start(
        self,
        spec: RelationsSpec,
        inputs: Task,
        device: torch.device,
        progress: Progress,
        resumed: Checkpoint | None,
        autosave: Autosave,
    ) -> Trainer:
        check_repeatable(spec, inputs)
        check_held_out(spec, inputs, spec.train_problems)
        torch.manual_seed(spec.seed)
        chosen = choice_in(resumed) if resumed and not resumed.stage else None
        learn = functools.partial(learn_code, resumed=resumed, autosave=autosave, progress=progress)
        model, choice = untrained_model(spec, inputs, device, progress, chosen, learn)
        if not chosen and spec.parts.method.scores_bands and choice.gates is not None:
            refuse_shut_gates(choice.scores, spec)
        return RelationsTrainer(spec, model, choice)

    def test(
        self, spec: RelationsSpec, inputs: Task, model: Model, progress: Progress
    ) -> tuple[list[Score], Details]:
        trained_on, model.task = model.task, inputs
        try:
            with spec.parts.damage.applied_to(model.network.embedding):
                scores, details = score(model, spec, progress)
        finally:
            model.task = trained_on
        if warps := model.network.warps:
            details["warps"] = list(warps.names)
        if model.readout.metric == "accuracy" and (blind := blind_scores(spec, inputs)):
            details["blind"] = blind
        details |= describe_files(spec, inputs)
        details |= spec.parts.task.details()
        notes = [*details.get("notes", []), *spec.parts.code.notes(model.network.embedding.code)]
        details |= _on_cells(spec, inputs, notes)
        return scores, cast(Details, details)

    def untrained(self, spec: RelationsSpec, result: Result) -> Model:
        return spec.build_model(result.bands)

    def splits(self, spec: RelationsSpec) -> set[str]:
        task = spec.parts.task
        splits = (TRAIN, VALIDATION, *task.build().test_splits)
        return {*(split.name for split in splits), *task.test_names}

    def estimate_seconds(self, spec: RelationsSpec, device: str, trains: bool = True) -> float:
        learner = spec.parts.code.learner(spec.parts.code.on_meta_device)
        code_steps = learner.steps if learner else 0
        if spec.steps + code_steps <= _SHORT_RUN_STEPS:
            return _SHORT_RUN_SECONDS
        last = _WARM_STEPS + _TIMED_STEPS
        stamps: dict[tuple[str, int, bool], float] = {}

        def stamp(stage: str, done: int, total: int, note: str = "") -> None:
            stamps[stage, done, bool(note)] = time.perf_counter()

        def per_step(stage: str) -> float:
            ends = [stamps.get((stage, done, False), 0) for done in (_WARM_STEPS, last)]
            return (ends[1] - ends[0]) / _TIMED_STEPS

        spec, task = self.read_inputs(spec)
        # At so high a rate the gates settle within these few steps, and a band can be chosen.
        brief = spec.replace(
            steps=last, validate_every=last, gate_steps=last, gate_learning_rate=2.0
        )
        brief = brief.replace(validation_problems=_TIMED_PROBLEMS, test_problems=1)
        brief = brief.replace(**spec.parts.code.learning_in(last + 1))
        _, result = execute(brief, task, torch.device(device), stamp)
        per_problem = (stamps["train", last, True] - stamps["train", last, False]) / _TIMED_PROBLEMS
        problems = spec.validation_problems + spec.test_problems * (len(result.scores) - 1)
        if not trains:
            return per_problem * problems
        problems += spec.validation_problems * math.ceil(spec.steps / spec.validate_every)
        return (
            per_step(CODE_STAGE) * code_steps
            + per_step("gates") * spec.gate_steps
            + per_step("train") * spec.steps
            + per_problem * problems
        )


def _on_cells(spec: RelationsSpec, task: Task, notes: list[str]) -> dict[str, Any]:
    """The bands' names, the regions that the code lacks, and `notes` with those on the cells."""
    left_out = regions_left_out(spec, task)
    notes = [*notes, *spec.cautions]
    if left_out:
        notes.append(left_out_text(left_out))
    if damage := spec.parts.damage.in_effect:
        listed = ", ".join(f"{name} {value}" for name, value in damage.items())
        notes.append(f"every score is of damaged cells ({listed})")
    names = list(spec.parts.code.on_meta_device.band_names)
    found = {"band_names": names, "left_out": left_out, "notes": notes}
    return {key: value for key, value in found.items() if value}


def blind_scores(spec: RelationsSpec, task: Task) -> dict[str, dict[str, float]]:
    """By split and region, for the foils that form a pattern around the answer."""
    found: dict[str, dict[str, float]] = {}
    count = min(max(spec.test_problems, _FEWEST_BLIND), _MOST_BLIND)
    for split in task.test_splits:
        if spec.parts.readout.can_guess and split.k and split.foils in (LATTICE, RELATION):
            found.setdefault(split.name, {})[str(split.k)] = blind_accuracy(task, split, count)
    return found
