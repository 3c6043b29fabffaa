"""`gridood run`."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
import tyro

from gridood._runtime import ranks
from gridood._runtime.devices import describe_hardware, out_of_memory_hint, rank_device
from gridood._runtime.progress import show_progress, silent
from gridood.binding.spec import INHIBITIONS, SETTLINGS, TASK, BindingSpec
from gridood.cli.display import print_result
from gridood.cli.parsing import LargeInt, parse
from gridood.errors import SpecError
from gridood.experiments.budgets import BUDGETS
from gridood.experiments.kinds import Spec, kind_of, stored_spec
from gridood.experiments.resumable import checkpoints_of, finish
from gridood.runs import results
from gridood.runs.checkpoints import Checkpoint, Checkpoints
from gridood.runs.store import settings_digest
from gridood.studies.binding.rules import RULES
from gridood.studies.relations.data import with_data
from gridood.training.parts import NAMES
from gridood.training.spec import RunSpec

_WAYS_OUT = "choose another --out, or pass --overwrite to replace it"
_PATH_FLAGS = ("--out", "--data")  # whose values may be spelt like a task


def _one_of(field: str) -> Any:
    """Lists a field's names in the help. The kind's `check` is what enforces them."""
    names = {
        **NAMES,
        "budget": BUDGETS,
        "rule": RULES,
        "inhibition": INHIBITIONS,
        "settling": SETTLINGS,
    }
    return tyro.conf.arg(metavar="{" + ",".join(names[field]) + "}")


@dataclass(frozen=True)
class _Command:
    """The flags and the work that are the same for every kind of run."""

    out: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """The run's folder. By default one under runs/ that is named after the settings."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Train even if the folder holds a run, and replace that run at the end."""
    checkpoint_seconds: Annotated[float | None, tyro.conf.arg(metavar="SECONDS")] = None
    """Time between checkpoints. By default, as little as keeps saving to 1% of the run."""

    def execute(self, arguments: list[str]) -> None:
        # Now that the budget is known, read the flags again over its defaults.
        kind = kind_of(self)
        defaults = dataclasses.asdict(kind.budget_spec(self))
        flags = parse(type(self), arguments, default=type(self)(**defaults))
        spec = kind.spec_type(**{name: getattr(flags, name) for name in defaults})
        kind.check(spec)
        if (seconds := self.checkpoint_seconds) is not None and not seconds >= 0:
            raise SpecError("checkpoint_seconds", "a value from 0", seconds)
        device, options = rank_device(self.device), {}
        if isinstance(spec, RunSpec):
            spec, options["task"] = with_data(spec)
        folder = self.out or default_folder(spec)

        with ranks.joined(device), contextlib.ExitStack() as claim:
            ranks.on_rank_zero(lambda: claim.enter_context(results.claim_folder(folder)))
            with out_of_memory_hint(f"lower one of {', '.join(_size_flags(spec))}"):
                result = self._result_in(folder, spec, device, options)
            result.refuse_if_diverged()
            if ranks.rank() == 0:
                print_result(result)
                print(f"In {folder}: {', '.join(results.files_in_the_way(folder))}")

    def _result_in(
        self, folder: Path, spec: Spec, device: torch.device, options: dict[str, Any]
    ) -> results.Result:
        checkpoints = checkpoints_of(spec, folder, self.checkpoint_seconds)
        try:
            resumed, obstacle = checkpoints.load(), None
        except results.RunError as error:
            resumed, obstacle = None, error
        if not self.overwrite:
            if result := ranks.on_rank_zero(lambda: _finished_result(folder, spec, bool(resumed))):
                if resumed:
                    checkpoints.discard()
                _say(f"{folder} already holds this run. Pass --overwrite to train it again.")
                return result
            if obstacle:
                raise results.RunError(f"{obstacle}; {_WAYS_OUT}") from obstacle
        return _train_into(spec, device, checkpoints, resumed, **options)


@dataclass(frozen=True)
class Run(_Command, RunSpec):
    """Train on a task in its training region, then test far outside it.

    The defaults shown are the quick budget's. A flag overrides the budget's value.
    The binding task has flags of its own: see `gridood run binding --help`.
    """

    task: Annotated[tyro.conf.Positional[str], _one_of("task")] = tyro.MISSING
    budget: Annotated[str, _one_of("budget")] = RunSpec.budget
    method: Annotated[str, _one_of("method")] = RunSpec.method
    reasoner: Annotated[str, _one_of("reasoner")] = RunSpec.reasoner
    readout: Annotated[str, _one_of("readout")] = RunSpec.readout
    code: Annotated[str, _one_of("code")] = RunSpec.code
    ladder: Annotated[str, _one_of("ladder")] = RunSpec.ladder
    warp: Annotated[str, _one_of("warp")] = RunSpec.warp
    precision: Annotated[str, _one_of("precision")] = RunSpec.precision
    region_size: LargeInt = RunSpec.region_size
    space_size: LargeInt = RunSpec.space_size
    spread: LargeInt = RunSpec.spread
    data_sha256: tyro.conf.Suppress[str] = RunSpec.data_sha256


@dataclass(frozen=True)
class RunBinding(_Command, BindingSpec):
    """Train a network to bind objects, places and relations, then test it on new ones.

    The defaults shown are quick Leabra's. A flag overrides the value of the budget and rule.
    """

    task: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar=TASK)] = tyro.MISSING
    budget: Annotated[str, _one_of("budget")] = BindingSpec.budget
    rule: Annotated[str, _one_of("rule")] = BindingSpec.rule
    inhibition: Annotated[str, _one_of("inhibition")] = BindingSpec.inhibition
    settling: Annotated[str, _one_of("settling")] = BindingSpec.settling


def run_command(arguments: list[str]) -> Any:
    """The subcommand whose flags go with the task that the arguments name."""
    words = zip(["", *arguments], arguments, strict=False)
    tasks = [w for flag, w in words if w in (TASK, *NAMES["task"]) and flag not in _PATH_FLAGS]
    return Annotated[RunBinding if tasks[:1] == [TASK] else Run, tyro.conf.subcommand("run")]


def default_folder(spec: Spec) -> Path:
    """A folder of its own for each spec. Settings off the budget add a digest to the name."""
    kind = kind_of(spec)
    named = {name: getattr(spec, name) for name in ("task", kind.variant[-1], "budget")}
    name = "-".join([*named.values(), f"seed{spec.seed}"])
    plain = dataclasses.replace(kind.budget_spec(kind.spec_type(**named)), seed=spec.seed)
    if changes := _differences(spec, plain):
        name += "-" + settings_digest(changes)
    return Path("runs", name)


def _size_flags(spec: Spec) -> list[str]:
    """The flags that decide how much memory this run takes."""
    flags = ["--batch-size", "--hidden-size"]
    if isinstance(spec, BindingSpec):
        return [*flags, "--grid-size", "--features", "--test-items"]
    if spec.reasoner == "transformer":
        flags += ["--layers", "--heads", "--head-size", "--mlp-size"]
    if spec.code.startswith(("one-hot", "smoothed")):
        return [*flags, "--choices", "--region-size", "--one-hot-regions"]
    return [*flags, "--choices", "--phase-count", "--band-count"]


def _differences(spec: Spec, other: Spec) -> dict[str, object]:
    settings = dataclasses.asdict(spec)
    return {name: value for name, value in settings.items() if value != getattr(other, name, None)}


def _finished_result(folder: Path, spec: Spec, begun: bool) -> results.Result | None:
    """The stored result of this spec, or None if the folder is free. Anything else is refused."""
    present = results.files_in_the_way(folder)
    # A run that has begun here may have been killed between two of its files.
    if not present or (begun and results.RESULT_FILE not in present):
        return None
    if results.RESULT_FILE not in present:
        raise results.RunError(f"{folder} already holds a {present[0]}; {_WAYS_OUT}")
    try:
        result = results.read_result(folder)
        results.read_weights(folder, result)
        changes = _differences(stored_spec(result), spec)
    except (results.RunError, FileNotFoundError) as error:
        raise results.RunError(f"{error}; {_WAYS_OUT}") from error
    except SpecError as error:
        raise results.RunError(f"{folder} holds another run ({error}); {_WAYS_OUT}") from error
    if changes:
        listed = ", ".join(f"{name} {value}" for name, value in list(changes.items())[:3])
        raise results.RunError(f"{folder} holds another run (with {listed}); {_WAYS_OUT}")
    return result


def _train_into(
    spec: Spec,
    device: torch.device,
    checkpoints: Checkpoints,
    resumed: Checkpoint | None,
    **options: Any,
) -> results.Result:
    choice = kind_of(spec).variant[-1]
    _say(
        f"{spec.task}: {choice} {getattr(spec, choice)}, {spec.budget} budget, seed {spec.seed}, "
        f"on {describe_hardware(device)}"
    )
    with show_progress() if ranks.rank() == 0 else contextlib.nullcontext(silent) as progress:
        return finish(spec, device, progress, checkpoints, resumed, **options)


def _say(line: str) -> None:
    if ranks.rank() == 0:
        print(line, flush=True)
