"""Whether cost is independent of the space, and how band selection grows with the bands.

Each case runs in a process of its own, so that its peak memory is its own.
"""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator

import processes
import torch
from harness import OURS, CannotRunError, Case, Options, Row

import gridood
from gridood._runtime.progress import silent
from gridood.studies.relations.batches import batches
from gridood.studies.relations.trainer import RelationsTrainer
from gridood.tasks.problems import Problems, Split

CPU = torch.device("cpu")
SPACES = {
    "10^3": gridood.spec("analogy", ladder="fit", space_size=10**3),
    "10^9": gridood.spec("analogy", ladder="fit", space_size=10**9, region_size=10**8),
}


def stepper(spec: gridood.Spec) -> Callable[[], object]:
    """A training step from generation to update, and a batch of the farthest test region."""
    model = spec.build_model([8])
    trainer, stream = RelationsTrainer(spec, model), batches(model.task, spec, CPU)

    def step() -> None:
        trainer.update(next(stream), model.loss)
        with torch.no_grad():
            model.measure(model.task.problems(Split("translation", 9), torch.arange(64)))

    return step


def seconds_each(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median CPU time of two calls, taken in turns so that all see the same noise."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, call) in itertools.product(range(rounds), contenders.items()):
        start = time.process_time()
        call(), call()
        times[name].append((time.process_time() - start) / 2)
    return {name: statistics.median(values) for name, values in times.items()}


def step_times(options: Options) -> list[Row]:
    steps = {side: stepper(spec) for side, spec in SPACES.items()}
    times = seconds_each(steps, options.rounds(40))
    return [Row(f"a side of {side}", "CPU ms", 1e3 * taken) for side, taken in times.items()]


def short_run(space: str, options: Options) -> list[Row]:
    steps, problems = options.pick((40, 600), tiny=(1, 10))
    brief = SPACES[space].replace(steps=steps, gate_steps=60)
    brief = brief.replace(validation_problems=problems, test_problems=problems)
    gridood.run(brief, device=CPU, progress=False)
    return []


def input_share(options: Options) -> list[Row]:
    spec = gridood.spec("analogy", budget="paper")
    model = spec.build_model([8])
    trainer = RelationsTrainer(spec, model)
    first, second = (batches(model.task, spec, CPU) for _ in range(2))

    def encode(problems: Problems) -> object:
        return model.network.embedding.of_problems(problems.context, problems.choices)

    contenders = {
        "inputs": lambda: encode(next(first)),
        "step": lambda: trainer.update(next(second), model.loss),
    }
    times = seconds_each(dict(contenders), options.rounds(15))
    return [Row(name, "CPU ms", 1e3 * taken) for name, taken in times.items()]


def band_selection(bands: int, cells: int, options: Options) -> list[Row]:
    spec = gridood.spec("analogy", ladder="fit", band_count=bands, phase_count=cells, gate_steps=3)
    start = time.process_time()
    spec.parts.method.choose_bands(spec.parts.code.build(None), spec.parts.task.build(), silent)
    return [Row(OURS, "CPU seconds a band", (time.process_time() - start) / bands)]


def huge_region(options: Options) -> list[Row]:
    spec = gridood.spec("analogy", budget=options.pick("quick", tiny="smoke"), region_size=10**6)
    scores = gridood.run(spec, device=CPU, progress=False)[1].by_split()
    worst = {kind: min(score.value for score in scores[kind]) for kind in ("translation", "scale")}
    return [Row(OURS, f"worst {kind}", value) for kind, value in worst.items()]


def with_totals(case: Callable[[Options], list[Row]], options: Options) -> list[Row]:
    torch.set_num_threads(1)
    rows = case(options)
    peak = Row(OURS, "peak MB", processes.peak_megabytes())
    return [*rows, peak, Row(OURS, "CPU seconds in all", time.process_time())]


def cases(options: Options) -> Iterator[Case]:
    if options.device != CPU:
        raise CannotRunError("it measures the CPU's time and memory")
    found: dict[str, Callable[[Options], list[Row]]] = {"a step": step_times}
    for side in SPACES:
        found[f"a short run in a space of side {side}"] = functools.partial(short_run, side)
    found["generating and encoding in an LSTM-512 step"] = input_share
    for bands, cells in options.pick(((4, 1024), (16, 1024), (64, 1024)), tiny=((2, 16),)):
        found[f"choosing among {bands} bands of {cells:,}"] = functools.partial(
            band_selection, bands, cells
        )
    found["a run on a training region of side 10^6"] = huge_region
    for name, case in found.items():
        yield Case(name, functools.partial(processes.alone, with_totals, case, options))
