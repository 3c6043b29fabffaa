"""Leabra's trials a second: the batched ops against the trial-by-trial reference."""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from harness import Case, Options, Row

import gridood
from gridood import ops
from gridood.studies.binding.evaluation import find_mistakes
from gridood.studies.binding.model import BindingModel
from gridood.studies.binding.network import LAYERS, Trials
from gridood.studies.binding.trainer import BindingTrainer, epoch_batches

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/studies/binding"))
from leabra_reference import TrialByTrialLeabra

TARGET = 30
REFERENCE, FULL, FAST, PLAIN = "reference", "batched", "--settling fast", "batched, plain PyTorch"
# Each round takes every contender a few tens of milliseconds.
BATCHES = {REFERENCE: 1, FULL: 32, FAST: 64, PLAIN: 2}
# Tiny, so that all the contenders work on the same weights throughout.
RATE = 1e-7


def copy_of(model: BindingModel, **changes: object) -> BindingModel:
    copy = BindingModel(model.spec.replace(**changes)).to(model.device)
    copy.load_state_dict(model.state_dict())
    return copy


def contenders(model: BindingModel) -> dict[str, Callable[[Trials], object]]:
    """Each takes a batch through both phases and updates its own weights."""
    reference, full, plain = TrialByTrialLeabra(model), copy_of(model), copy_of(model)
    fast = copy_of(model, settling="fast")

    def without_kernels(trials: Trials) -> object:
        with mock.patch("gridood.studies.binding.rules.leabra.ops", ops.reference):
            return plain.rule.learn(plain.network, trials, RATE)

    return {
        REFERENCE: lambda trials: reference.learn(trials, RATE),
        FULL: lambda trials: full.rule.learn(full.network, trials, RATE),
        FAST: lambda trials: fast.rule.learn(fast.network, trials, RATE),
        PLAIN: without_kernels,
    }


def agreement(model: BindingModel, trials: Trials) -> dict[str, float]:
    """The share of trials that each way of settling marks right or wrong as the reference does."""
    phases = TrialByTrialLeabra(model).learn(trials, 0)
    answers = np.block([[minus.activities[name] for name in LAYERS] for minus, _ in phases])
    expected = find_mistakes(model.layout, trials, torch.tensor(answers, device=model.device))[0]
    models = {FULL: model, FAST: copy_of(model, settling="fast")}
    found = {
        name: find_mistakes(model.layout, trials, m(trials).senders)[0]
        for name, m in models.items()
    }
    return {name: float((marks == expected).double().mean()) for name, marks in found.items()}


def compare(options: Options) -> Iterator[Row]:
    device = options.device
    # One thread each, so the processor's time is fair, and other programs do not count in it.
    torch.set_num_threads(1)
    clock = time.process_time if device.type == "cpu" else time.perf_counter

    model = BindingModel(
        gridood.spec("binding", budget=options.pick("quick", tiny="smoke"), seed=100)
    ).to(device)
    training = BindingTrainer(model)
    training.train()
    numbers = torch.arange(options.pick(1024, tiny=8), device=device)
    agreed = agreement(model, model.layout.numbered(training.splits["validation"], numbers))
    if agreed[FULL] < 0.99:
        raise AssertionError(f"the batched path does not answer as the reference does: {agreed}")

    batches, calls = list(epoch_batches(model, training.splits["train"], 0)), contenders(model)
    rates: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(options.rounds(21)):
        for name, call in calls.items():
            some = [batches[(turn + i) % len(batches)] for i in range(BATCHES[name])]
            started = clock()
            with torch.inference_mode():
                for trials in some:
                    call(trials)
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            rates[name].append(sum(len(trials.cued) for trials in some) / (clock() - started))

    for name, samples in rates.items():
        yield Row(name, "trials a second", statistics.median(samples))
        if name != REFERENCE:
            ratios = [ours / theirs for ours, theirs in zip(samples, rates[REFERENCE], strict=True)]
            target = TARGET if name == FULL else None
            yield Row(name, "times the reference", statistics.median(ratios), at_least=target)
    for name, share in agreed.items():
        yield Row(name, "share marked as the reference does", share)


def cases(options: Options) -> Iterator[Case]:
    yield Case("Leabra", functools.partial(compare, options))
