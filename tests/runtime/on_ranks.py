"""Run under torchrun by test_ranks.py: does each spec of a JSON list, and saves what came out."""

import atexit
import dataclasses
import json
import os
import signal
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

import gridood
from gridood._runtime import ranks, signals
from gridood._runtime.devices import rank_device
from gridood.nn.model import Model
from gridood.runs.folder import checkpoints_of
from gridood.runs.runner import execute
from gridood.runs.spec import stored_spec

folder, device = Path(sys.argv[1]), rank_device(sys.argv[2])
rows = {"loss": [], "measure": []}


def count_rows(name):
    method = getattr(Model, name)

    def counted(model, problems):
        rows[name].append(len(problems.correct))
        return method(model, problems)

    setattr(Model, name, counted)


def signal_the_last_rank(stage, done, total, note=""):
    if (stage, done, note) == ("train", 2, "") and ranks.rank() == ranks.world_size() - 1:
        signal.raise_signal(signal.SIGTERM)


def keep(name, model, result):
    save_file(model.state_dict(), folder / f"{name}-{ranks.rank()}.safetensors")
    document = {**dataclasses.asdict(result), "rows": rows}
    (folder / f"{name}-{ranks.rank()}.json").write_text(json.dumps(document))
    for counts in rows.values():
        counts.clear()


def gloo_threads():
    names = Path("/proc/self/task").glob("*/comm")
    return sum(name.read_text().startswith("pt_gloo") for name in names)


def note_threads_left():
    counts = {"running": running, "left": gloo_threads()}
    (folder / f"threads-{os.environ['RANK']}.json").write_text(json.dumps(counts))


atexit.register(note_threads_left)  # The first to be registered is the last to run.
for name in rows:
    count_rows(name)
specs = json.loads((folder / "specs.json").read_text())
# Each call joins the ranks for itself, as in a user's script.
for name, config in specs.items():
    outcome = gridood.run(stored_spec(config), device=device, progress=False)
    with ranks.joined(device):
        keep(name, *outcome)

with ranks.joined(device), signals.raising_on_sigterm():
    # Each rank is given a folder of its own, so that the test can see which of them wrote.
    own = folder / f"checkpoints-{ranks.rank()}"
    own.mkdir()
    spec = stored_spec(specs["dropout"])
    task, store = spec.parts.task.build(), checkpoints_of(spec, own)
    try:
        execute(spec, task, device, signal_the_last_rank, checkpoints=store)
    except signals.Terminated:
        torch.manual_seed(ranks.rank())
        keep("resumed", *execute(spec, task, device, checkpoints=store, resumed=store.load()))

# As torch's own modules do, this keeps the default group's threads alive.
default_group, running = torch.distributed.group.WORLD, gloo_threads()
