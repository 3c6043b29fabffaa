"""Whole runs of `gridood run`: their time, peak memory and scores."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from harness import OURS, CannotRunError, Case, Options, Row
from processes import FinishedRun, busy_core, two_cores, whole_run

import gridood
from gridood._runtime.openmp import WAIT_SETTINGS

TINY = "analogy --budget smoke --steps 2 --regions 1"


@dataclass(frozen=True)
class Job:
    arguments: str  # of `gridood run`
    speed_up: float | None = None  # its target against release 0.2.0
    own_flags: str = ""  # which the other checkout does not get


# Its start-up, gates and tests are next to nothing beside the steps.
_PAPER_STEPS = "analogy --budget paper --steps 1000 --gate-steps 600 --gate-learning-rate 0.1"
_PAPER_STEPS += " --validation-problems 1000 --test-problems 100"
JOBS = {
    "analogy": Job("analogy", 3),
    "raven": Job("raven", 2.5),
    "transformer": Job("analogy --reasoner transformer", 1.5),
    "no attention": Job("analogy --method none", 2),
    "arithmetic": Job("arithmetic"),
    "quick bfloat16": Job("analogy", own_flags="--precision bfloat16"),
    "paper steps, float32": Job(_PAPER_STEPS),
    # This target is for a processor with instructions for bfloat16 products.
    "paper steps, bfloat16": Job(_PAPER_STEPS, 2, "--precision bfloat16"),
    "binding": Job("binding"),
    # Memory does not grow with the steps. The smoothed code is the densest input.
    "one-hot": Job("analogy --method none --code one-hot --steps 100"),
    "smoothed": Job("analogy --method none --code smoothed --steps 100"),
}


def _summary(name: str, runs: list[FinishedRun], most_seconds: float | None = None) -> list[Row]:
    if set(runs[0].result["backends"].values()) == {"reference"}:
        raise AssertionError(f"{name} has no native kernels: build it first")
    seconds = [run.seconds for run in runs]
    median = statistics.median(seconds)
    scores = [s for s in runs[0].result["scores"] if s["k"] and s["metric"] == "accuracy"]
    rows = [
        Row(name, "seconds", median, min(seconds), max(seconds), at_most=most_seconds),
        Row(name, "peak MB", max(run.megabytes for run in runs)),
    ]
    if scores:
        rows.append(Row(name, "accuracy in the worst region", min(s["value"] for s in scores)))
    return rows


def _race(job: Job, options: Options) -> Iterator[Row]:
    arguments, ours, theirs = f"{job.arguments} --device {options.device}", [], []
    for _ in range(options.rounds(1)):
        ours.append(whole_run(f"{arguments} {job.own_flags}"))
        if options.against:
            theirs.append(whole_run(arguments, options.against))
    yield from (own := _summary(OURS, ours))
    if theirs:
        yield from (other := _summary("other checkout", theirs))
        ratio = other[0].value / own[0].value
        yield Row("other checkout", "speed-up", ratio, at_least=job.speed_up)


def main_job(options: Options) -> Iterator[Case]:
    """Beside a checkout that was built with `python setup.py build_ext --inplace`."""
    if options.against and not (options.against / "gridood/__main__.py").exists():
        raise CannotRunError(f"{options.against} is not a checkout of gridood")
    for name, job in options.pick(JOBS, tiny={"tiny": Job(TINY, 1)}).items():
        yield Case(name, partial(_race, job, options))


def paper_run(options: Options) -> Iterator[Case]:
    """The target is for an H100, and for the command as it stands, which is in float32."""
    if options.device.type != "cuda" and not options.tiny:
        raise CannotRunError("it takes an hour on a CPU, so pass --device cuda")

    def rows(precision: str) -> list[Row]:
        arguments = options.pick("analogy --budget paper", tiny=TINY)
        run = whole_run(f"{arguments} --device {options.device} --precision {precision}")
        return _summary(OURS, [run], most_seconds=90 if precision == "float32" else None)

    for precision in options.pick(("float32", "tf32", "bfloat16"), tiny=("float32",)):
        yield Case(precision, partial(rows, precision))


def long_runs(options: Options) -> Iterator[Case]:
    """Ten times the steps or the test problems must take no more memory."""
    steps, problems = options.pick((150, 2000), tiny=(1, 1))
    usual = options.pick("analogy --validate-every 50 --validation-problems 2000", tiny=TINY)

    def peak(steps: int, problems: int) -> float:
        flags = f"--steps {steps} --test-problems {problems} --device {options.device}"
        return whole_run(f"{usual} {flags}").megabytes

    def rows() -> Iterator[Row]:
        short = peak(steps, problems)
        yield Row("a short run", "peak MB", short)
        yield Row("ten times the steps", "peak MB", peak(10 * steps, problems), at_most=1.1 * short)
        yield Row("ten times the tests", "peak MB", peak(steps, 10 * problems), at_most=1.1 * short)

    yield Case("peak memory", rows)


def beside_a_busy_core(options: Options) -> Iterator[Case]:
    """On two cores. The times leave out Python's start, which is the same for every contender."""
    usual = "analogy --steps 700 --validation-problems 2000 --test-problems 1000"
    arguments = f"{options.pick(usual, tiny=TINY)} --device cpu"
    own = {name: value for name, value in os.environ.items() if name not in WAIT_SETTINGS}
    own["OMP_NUM_THREADS"] = "2"

    def rows(is_busy: bool, peer: str, settings: dict[str, str], most: float) -> Iterator[Row]:
        environments = {OURS: own, peer: own | settings}
        seconds: dict[str, list[float]] = {name: [] for name in environments}
        with two_cores(), busy_core() if is_busy else contextlib.nullcontext():
            for _ in range(options.rounds(options.pick(5, tiny=1))):
                for name, environment in environments.items():
                    run = whole_run(arguments, environment=environment)
                    seconds[name].append(run.result["wall_seconds"])
        medians = {name: statistics.median(taken) for name, taken in seconds.items()}
        for name, taken in seconds.items():
            yield Row(name, "seconds", medians[name], min(taken), max(taken))
        yield Row(peer, "slow-down", medians[OURS] / medians[peer], at_most=most)

    yield Case("one core busy", partial(rows, True, "one thread", {"OMP_NUM_THREADS": "1"}, 1.3))
    if not options.tiny:
        spins = {"GOMP_SPINCOUNT": "300000"}
        yield Case("both cores idle", partial(rows, False, "OpenMP's usual waiting", spins, 1.1))


def subnormals(options: Options) -> Iterator[Case]:
    """Runs that grow sure of their answers, against the same with subnormal numbers turned off.

    Tiny gradients are very slow on Intel's processors, so a ratio above 1 shows a place they reach.
    """

    def seconds(spec: gridood.Spec[Any], flush: bool) -> float:
        torch.set_flush_denormal(flush)
        start = time.process_time()
        gridood.run(spec, device="cpu", progress=False)
        torch.set_flush_denormal(False)
        return time.process_time() - start

    def rows(**settings: Any) -> Iterator[Row]:
        torch.set_num_threads(1)  # The switch acts on one thread.
        sizes = {"validation_problems": 200, "test_problems": 10, "regions": 1}
        spec = gridood.spec("analogy", steps=options.pick(1500, tiny=1), **sizes, **settings)
        seconds(spec.replace(steps=1), flush=False)  # The first run imports much.
        usual, flushed = seconds(spec, flush=False), seconds(spec, flush=True)
        yield Row(OURS, "CPU seconds", usual)
        yield Row("without subnormals", "slow-down", usual / flushed, at_most=1.2)

    yield Case("mlp", partial(rows, reasoner="mlp", code="raw", method="none"))
    if not options.tiny:
        yield Case("lstm", rows)
        yield Case("transformer", partial(rows, reasoner="transformer", batch_size=64))
