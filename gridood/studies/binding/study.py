"""A binding run, as the runner sees it: train a network, and test it."""

import itertools
import time

import torch

from gridood._runtime import ranks
from gridood._runtime.progress import Progress
from gridood.errors import RunError
from gridood.runs.checkpoints import Checkpoint
from gridood.runs.results import Details, Result, Score
from gridood.runs.study import Autosave, Study, Trainer, register_study
from gridood.studies.binding.evaluation import break_down, describe_units, evaluate
from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.spec import BindingSpec
from gridood.studies.binding.task import SPLITS, TRAIN, trained_swapped
from gridood.studies.binding.trainer import BindingTrainer, epoch_batches

_TIMED_STEPS, _SECONDS_BESIDE_TRAINING = 8, 2.0


@register_study
class Binding(Study[BindingSpec]):
    spec_type = BindingSpec
    cost_free_settings = ("hebbian_share",)

    def check_device(self, spec: BindingSpec, device: torch.device) -> None:
        if ranks.world_size() > 1:
            raise RunError(
                "a binding run is too small to share among ranks: start it without torchrun"
            )

    def start(
        self,
        spec: BindingSpec,
        inputs: None,
        device: torch.device,
        progress: Progress,
        resumed: Checkpoint | None,
        autosave: Autosave,
    ) -> Trainer:
        return BindingTrainer(BindingModel(spec).to(device))

    @torch.inference_mode()
    def test(
        self, spec: BindingSpec, inputs: None, model: BindingModel, progress: Progress
    ) -> tuple[list[Score], Details]:
        splits = model.splits()
        trained = splits[TRAIN]
        count = min(len(trained), spec.test_items)
        sample = trained[torch.arange(count) * len(trained) // count]
        scores, errors, swapped = [], {}, {}
        for split, items in {**splits, TRAIN: sample}.items():
            mistakes = evaluate(model, items)
            scores.append(Score(split, None, "error", mistakes.error))
            scores.append(Score(split, None, "accuracy", mistakes.accuracy))
            errors[split] = break_down(model.layout, items, trained, mistakes)
            swapped[split] = int(trained_swapped(spec.world, items, trained).sum()) / len(items)
        units = describe_units(model, trained)
        return scores, {"errors": errors, "trained_swapped": swapped, "hidden_units": units}

    def untrained(self, spec: BindingSpec, result: Result) -> BindingModel:
        return BindingModel(spec)

    def splits(self, spec: BindingSpec) -> set[str]:
        return set(SPLITS)

    def estimate_seconds(self, spec: BindingSpec, device: str, trains: bool = True) -> float:
        model = BindingModel(spec).to(device)
        batches = list(
            itertools.islice(epoch_batches(model, model.splits()[TRAIN], 0), _TIMED_STEPS)
        )
        for _ in range(2):  # The first pass warms up.
            started = time.perf_counter()
            for trials in batches:
                model.rule.learn(model.network, trials, spec.learning_rate)
            model.network.largest_weight()  # waits for a GPU
        per_step = (time.perf_counter() - started) / len(batches)
        return _SECONDS_BESIDE_TRAINING + per_step * spec.epochs * spec.epoch_steps
