"""Whether cost is independent of the space, and how band selection grows with the bands.

Each case runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import gridood
from gridood._runtime.devices import describe_hardware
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


def step_times() -> dict[str, float]:
    times = seconds_each({name: stepper(spec) for name, spec in SPACES.items()}, 40)
    return {**times, "ratio": times["10^9"] / times["10^3"]}


def short_run(space: str) -> dict[str, float]:
    brief = {"steps": 40, "gate_steps": 40, "validation_problems": 600, "test_problems": 600}
    gridood.run(SPACES[space].replace(**brief), device=CPU, progress=False)
    return {}


def input_share() -> dict[str, float]:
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
    times = seconds_each(dict(contenders), 15)
    return {**times, "share": times["inputs"] / times["step"]}


def band_selection(bands: int, gate_steps: int) -> dict[str, float]:
    spec = gridood.spec(
        "analogy", ladder="fit", band_count=bands, phase_count=1024, gate_steps=gate_steps
    )
    start = time.process_time()
    spec.parts.method.choose_bands(spec.parts.code.build(None), spec.parts.task.build(), silent)
    return {"seconds per band": (time.process_time() - start) / bands}


def huge_region() -> dict[str, float]:
    spec = gridood.spec("analogy", region_size=10**6, ladder="fit")
    _, result = gridood.run(spec, device=CPU, progress=False)
    scores = result.by_split()
    return {
        f"worst {kind}": min(s.value for s in scores[kind]) for kind in ("translation", "scale")
    }


def measured(case: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    figures = case(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {**figures, "peak GB": gigabytes, "CPU seconds": time.process_time()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gate-steps", type=int, default=3, help="for bands of 1,024 cells")
    parser.add_argument("--out", type=Path, default=Path("reports/large-spaces.json"))
    args = parser.parse_args()
    cases: dict[str, tuple[Any, ...]] = {
        "seconds a step, by the side of the space": (step_times,),
        **{f"a short run in a space of side {space}": (short_run, space) for space in SPACES},
        "generating and encoding in an LSTM-512 step": (input_share,),
        **{
            f"band selection, {n} bands of 1,024": (band_selection, n, args.gate_steps)
            for n in (4, 16, 64)
        },
        "a quick run on a training region of side 10^6": (huge_region,),
    }
    record: dict[str, object] = {"hardware": describe_hardware(CPU), "torch": torch.__version__}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, case in cases.items():
            record[name] = {key: float(f"{x:.4g}") for key, x in pool.apply(measured, case).items()}
            print(name, record[name], flush=True)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
