"""A run on relations, as the runner sees it: select bands, train a reasoner on them, test it."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from gridood._runtime import ranks
from gridood._runtime.precision import check_precision
from gridood._runtime.progress import Progress
from gridood.errors import DataError, DataWarning, SpecError
from gridood.nn.model import Model
from gridood.runs.checkpoints import Checkpoint
from gridood.runs.exhibits import Exhibit
from gridood.runs.loading import OpenedRun
from gridood.runs.results import Result, Score
from gridood.runs.settings import settings_of
from gridood.runs.spec import stored_spec
from gridood.runs.study import Study, Trainer
from gridood.studies.relations.bands import BandChoice, refuse_shut_gates, tied_bands
from gridood.studies.relations.coverage import check_coverage, left_out_text, regions_left_out
from gridood.studies.relations.damage import Damage
from gridood.studies.relations.evaluation import score
from gridood.studies.relations.figures import reading
from gridood.studies.relations.figures.colours import COLOURS
from gridood.studies.relations.own_data.loading import with_data
from gridood.studies.relations.own_data.notes import describe_files, on_unfitted_result
from gridood.studies.relations.plugin_checks import check_held_out, check_repeatable
from gridood.studies.relations.setup import untrained_model
from gridood.studies.relations.spec import RelationsSpec, check_memory
from gridood.studies.relations.timing import estimate_seconds
from gridood.studies.relations.trainer import RelationsTrainer, choice_in
from gridood.tasks.problems import TRAIN, VALIDATION
from gridood.tasks.task import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SEARCHED_QUICKLY = 8192  # training problems


class Relations(Study[RelationsSpec]):
    colours = COLOURS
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
    ) -> Trainer:
        check_repeatable(spec, inputs)
        check_held_out(spec, inputs, spec.train_problems)
        torch.manual_seed(spec.seed)
        choice = choice_in(resumed) if resumed else None
        model, choice = untrained_model(spec, inputs, device, progress, choice)
        if not resumed and spec.parts.method.scores_bands and choice.gates is not None:
            refuse_shut_gates(choice.scores, spec)
        return RelationsTrainer(spec, model, choice)

    def test(
        self, spec: RelationsSpec, inputs: Task, model: Model, progress: Progress
    ) -> tuple[list[Score], dict[str, Any]]:
        trained_on, model.task = model.task, inputs
        try:
            with spec.parts.damage.applied_to(model.network.embedding):
                scores, details = score(model, spec, progress)
        finally:
            model.task = trained_on
        if warps := model.network.warps:
            details["warps"] = list(warps.names)
        if model.readout.metric == "accuracy" and (blind := reading.blind_scores(spec, inputs)):
            details["blind"] = blind
        details |= describe_files(spec, inputs)
        details |= spec.parts.task.details()
        return scores, details | _on_cells(spec, inputs, details.get("notes", []))

    def untrained(self, spec: RelationsSpec, result: Result) -> Model:
        return spec.build_model(result.bands)

    def splits(self, spec: RelationsSpec) -> set[str]:
        task = spec.parts.task
        splits = (TRAIN, VALIDATION, *task.build().test_splits)
        return {*(split.name for split in splits), *task.test_names}

    def estimate_seconds(self, spec: RelationsSpec, device: str) -> float:
        return estimate_seconds(spec, device)

    def estimate_test_seconds(self, spec: RelationsSpec, device: str) -> float:
        return estimate_seconds(spec, device, trains=False)

    def chance(self, spec: RelationsSpec) -> float | None:
        return 1 / spec.choices if spec.parts.readout.can_guess else None

    def guess_error(self, spec: RelationsSpec, metric: str) -> float | None:
        return reading.guess_mse(spec) if metric == "mse" else super().guess_error(spec, metric)

    repeats_training = staticmethod(reading.repeats_training)
    asks_one_operation = staticmethod(reading.asks_one_operation)
    operation_score = staticmethod(reading.operation_score)
    aids = staticmethod(reading.warps_used)

    def blind_scores(self, result: Result) -> Mapping[tuple[str, int | None], float]:
        blind = result.details.get("blind", {})
        if not blind and any("/" in s.split and s.metric == "accuracy" for s in result.scores):
            blind = reading.blind_scores_again(stored_spec(result.config))
        scored = {(score.split, score.k) for score in result.scores}
        found = {(name, int(k)): value for name, own in blind.items() for k, value in own.items()}
        return {region: value for region, value in found.items() if region in scored}

    def training_score(self, result: Result, test: str) -> float:
        is_damaged = stored_spec(result.config).parts.damage.in_effect
        # The curve of validations is of intact cells, and is there if the training file is not.
        if result.history and (is_damaged or TRAIN.name not in result.by_split()):
            best = max if result.scores[0].metric == "accuracy" else min
            return best(validation.value for validation in result.history)
        return super().training_score(result, test)

    def shared_bands(self, result: Result) -> list[int]:
        spec: Any = stored_spec(result.config)
        if not spec.parts.readout.shares_bands:
            return []
        tied = tied_bands(BandChoice(tuple(result.bands), tuple(result.band_scores)), spec)
        # Training draws from the whole span, whether or not each band within it ties.
        return list(range(min(tied), max(tied) + 1)) if len(tied) > 1 else []

    def notes(self, result: Result) -> list[str]:
        if "notes" in result.details or not result.config.get("data"):
            return super().notes(result)
        spec: Any = stored_spec(result.config)
        return on_unfitted_result(spec)

    def measurements(self, result: Result) -> list[Score]:
        operations = [
            Score(split, None, f"{result.scores[0].metric}: {operation}", value)
            for split, scores in result.details.get("operations", {}).items()
            for operation, value in scores.items()
        ]
        blind = self.blind_scores(result).items()
        return result.scores + operations + [Score(*at, "blind baseline", v) for at, v in blind]

    def draw(self, result: Result) -> "Figure":
        from gridood.studies.relations.figures.run_plot import draw_run

        return draw_run(result)

    def exhibits(self, run: OpenedRun, problems: int, progress: Progress) -> Iterable[Exhibit]:
        from gridood.studies.relations.insides.exhibits import exhibits

        return exhibits(run, problems, progress)


def _on_cells(spec: RelationsSpec, task: Task, notes: list[str]) -> dict[str, Any]:
    """The bands' names, the regions that the code lacks, and `notes` with those on the cells."""
    left_out = regions_left_out(spec, task)
    notes = [*notes, *spec.cautions, *([left_out_text(left_out)] if left_out else [])]
    if damage := spec.parts.damage.in_effect:
        listed = ", ".join(f"{name} {value}" for name, value in damage.items())
        notes.append(f"every score is of damaged cells ({listed})")
    names = list(spec.parts.code.on_meta_device.band_names)
    found = {"band_names": names, "left_out": left_out, "notes": notes}
    return {key: value for key, value in found.items() if value}


RelationsSpec.study = Relations()
