"""How often the answer can be found from the choices alone, under each foil policy."""

import functools
from collections.abc import Iterator

from harness import Case, Options, Row

import gridood
from gridood.tasks.blind import blind_accuracy
from gridood.tasks.foils import FOILS
from gridood.tasks.problems import Split

REGION = 9
TESTS = {
    "analogy": ("translation", "scale"),
    "arithmetic": ("addition", "multiplication"),
    "rotation": ("radius",),
}


def measure(name: str, kind: str, problems: int) -> Iterator[Row]:
    task = gridood.spec(name, foils="all").parts.task.build()
    for foils in FOILS:
        split = Split(f"{kind}/{foils}".removesuffix("/uniform"), REGION)
        yield Row(f"{foils} foils", "blind accuracy", blind_accuracy(task, split, problems))


def cases(options: Options) -> Iterator[Case]:
    for name, kinds in TESTS.items():
        for kind in kinds:
            yield Case(kind, functools.partial(measure, name, kind, options.pick(20_000, tiny=20)))
