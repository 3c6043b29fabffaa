"""How often the answer can be found from the choices alone, under each foil policy."""

import gridood
from gridood.tasks.blind import blind_accuracy
from gridood.tasks.foils import FOILS
from gridood.tasks.problems import Split

PROBLEMS, REGION = 20_000, 9
TESTS = {
    "analogy": ("translation", "scale"),
    "arithmetic": ("addition", "multiplication"),
    "rotation": ("radius",),
}


def main() -> None:
    print(f"{'test':16}" + "".join(f"{foils:>10}" for foils in FOILS))
    for name, kinds in TESTS.items():
        task = gridood.spec(name, foils="all").parts.task.build()
        for kind in kinds:
            splits = (Split(f"{kind}/{foils}".removesuffix("/uniform"), REGION) for foils in FOILS)
            scores = (blind_accuracy(task, split, PROBLEMS) for split in splits)
            print(f"{kind:16}" + "".join(f"{score:10.1%}" for score in scores))


if __name__ == "__main__":
    main()
