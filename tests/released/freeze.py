"""Stores what a release offers and writes, for the tests that hold later releases to it.

Run it with the release importable: `python freeze.py FOLDER`. Never run it over a stored release.
"""

import ast
import dataclasses
import importlib
import inspect
import json
import os
import pkgutil
import re
import signal
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest import mock

import numpy as np
import torch

TINY = "--budget smoke --region-size 8 --steps 6 --validate-every 3 --batch-size 8 --regions 2"
TINY += " --test-problems 16 --validation-problems 16 --hidden-size 4 --gate-steps 5"
GRID = f"{TINY} --phase-count 9 --band-count 3 --ladder fit"
BINDING = "binding --budget smoke --hidden-size 12 --hidden-winners 3 --agent-locations 20"
BINDING += " --test-items 8"
RUNS = {
    "dpp": f"analogy {GRID} --seed 3 --top-bands 2",
    "ignored-settings": f"analogy {GRID} --fixed-band 2 --layers 3 --shift 1e9 --foils all",
    "tcn-regression": f"arithmetic {GRID} --method tcn --readout regression",
    "dropout-mlp": f"analogy {GRID} --method dropout --reasoner mlp --code place",
    "l1": f"analogy {GRID} --method l1 --penalty-weight 0.1 --code sinusoid",
    "transformer": f"analogy {GRID} --method band-attention --reasoner transformer --layers 1"
    " --head-size 4 --mlp-size 4",
    "one-step-bands": f"analogy {GRID} --method one-step-bands --code fourier --dimensions 3",
    "fixed-band-exact": f"arithmetic {GRID} --method fixed-band --fixed-band 1 --readout exact"
    " --warp log",
    "random-band-vote": f"rotation {GRID} --method random-band --readout vote --warp auto",
    "greedy-cells": f"analogy {TINY} --region-size 30 --phase-count 9 --method greedy-cells",
    "greedy-band-cells": f"analogy {GRID} --method greedy --code band --precision bfloat16",
    "learned": f"analogy {GRID} --code learned",
    "place-learned": f"analogy {GRID} --code place-learned --band-count 1",
    "one-hot": f"arithmetic {TINY} --code one-hot --method none --region-size 5",
    "smoothed-encoded": f"analogy {TINY} --code smoothed-encoded --method one-step"
    " --encoder-size 4 --smoothing 2",
    "linear": "analogy --budget smoke --reasoner linear --region-size 8 --regions 2 --gate-steps 5",
    "data": f"analogy {GRID} --data problems.npz",
    "leabra": BINDING,
    "chl": f"{BINDING} --rule chl",
    "almeida-pineda": f"{BINDING} --rule almeida-pineda-symmetric",
    "backprop": f"{BINDING} --rule backprop",
}
UNFINISHED = ("ignored-settings", "dropout-mlp", "leabra")
COMMANDS = ("run analogy", "run binding", "reproduce", "report", "doctor")


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "+"}
    return " ".join(
        marks.get(p.kind.name, "") + p.name + "=" * (p.default is not p.empty) for p in listed
    )


def public_names():
    """By module: each name's parameters ("+" marks keyword-only), or where it is imported from."""
    import gridood

    found = {}
    for module in pkgutil.walk_packages(gridood.__path__, "gridood."):
        if module.name.endswith("__main__") or ".lib" in module.name:
            continue
        loaded = importlib.import_module(module.name)
        imported = {
            alias.asname or alias.name: f"{getattr(node, 'module', '')}:{alias.name}"
            for node in ast.parse(inspect.getsource(loaded)).body
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
        names = found[module.name] = {}
        for name, value in vars(loaded).items():
            if imported.get(name, "").startswith("gridood") and not name.startswith("_"):
                names[name] = f"from {imported[name]}"
            if name.startswith("_") or name in imported or inspect.ismodule(value):
                continue
            ours = getattr(value, "__module__", "") == module.name
            names[name] = parameters(value) if ours and callable(value) else None
            if ours and inspect.isclass(value):
                for member, attribute in vars(value).items():
                    if not member.startswith("_") and member != "training":
                        method = getattr(value, member)
                        is_method = inspect.isroutine(method) and not isinstance(
                            attribute, property
                        )
                        names[f"{name}.{member}"] = parameters(method) if is_method else None
    return found


def flags_of(command):
    from gridood.cli import main

    with redirect_stdout(StringIO()) as text, suppress(SystemExit):
        main([*command.split(), "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9]", text.getvalue())))


def store_runs():
    from gridood.checkpoints import Checkpoints

    from gridood.cli import main
    from gridood.tasks.analogy import Analogy
    from gridood.tasks.task import TRAIN

    problems = Analogy(1, 8).problems(TRAIN, torch.arange(40))
    arrays = {"ABC": problems.context, "D_choices": problems.choices, "D_correct": problems.correct}
    np.savez_compressed("problems.npz", **{name: t.numpy() for name, t in arrays.items()})
    for name, flags in RUNS.items():
        assert main(["run", *flags.split(), "--out", f"finished/{name}"]) == 0
    save = Checkpoints.save

    def save_and_stop(store, checkpoint):
        save(store, checkpoint)
        if checkpoint.step == 2:
            signal.raise_signal(signal.SIGTERM)

    # These go to their default folders, where the same command must find them.
    with mock.patch.object(Checkpoints, "save", save_and_stop):
        for name in UNFINISHED:
            assert main(["run", *RUNS[name].split(), "--checkpoint-seconds", "0"]) == 143
    Path("runs").rename("unfinished")
    for litter in (*Path().rglob(".lock"), *Path().rglob("plot.png")):
        litter.unlink()


def budgets():
    """What each budget stands for, as changes to the first of them."""
    from gridood.binding.rules import RULES
    from gridood.experiments.binding_budgets import binding_spec
    from gridood.experiments.budgets import BUDGETS, SPECS, budget_spec

    specs = [*SPECS, *(budget_spec(s.task, s.budget, s.reasoner, "tcn") for s in SPECS)]
    specs += [binding_spec(budget, rule) for budget in BUDGETS for rule in RULES]
    defaults = {type(spec).__name__: dataclasses.asdict(type(spec)()) for spec in specs}
    changes = [
        {
            name: value
            for name, value in dataclasses.asdict(spec).items()
            if name == "task" or value != defaults[type(spec).__name__][name]
        }
        for spec in specs
    ]
    return {"defaults": defaults, "changes": changes}


if __name__ == "__main__":
    torch.set_num_threads(1)
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    documents = {
        "names": public_names(),
        "flags": {command: flags_of(command) for command in COMMANDS},
        "budgets": budgets(),
        "commands": RUNS,
    }
    for title, document in documents.items():
        Path(f"{title}.json").write_text(json.dumps(document, indent=1) + "\n")
    store_runs()
