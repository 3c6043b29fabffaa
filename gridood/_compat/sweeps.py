"""The released functions that run specs into folders, and read and report those folders."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from gridood._compat import kinds
from gridood._compat.conversion import fields_of, released_if_possible, to_core
from gridood._compat.specs import FlatSpec
from gridood._compat.storage import released_spec
from gridood._runtime import ranks
from gridood._runtime.profiling import phase
from gridood._runtime.progress import Progress
from gridood.runs import folder as folders
from gridood.runs import naming, results
from gridood.runs import store as stores
from gridood.runs.checkpoints import Checkpoint, Checkpoints
from gridood.runs.executors import base, slurm
from gridood.runs.executors.local import Sweep
from gridood.runs.executors.workers import CONTEXT, start_workers
from gridood.runs.naming import digest  # noqa: F401
from gridood.runs.store import Store

if TYPE_CHECKING:
    from gridood.report.page import Section

_Value = TypeVar("_Value")


class _BySpec(dict[Any, _Value]):
    """A spec finds its run here even if they differ in settings that neither uses."""

    def __init__(self, items: Mapping[Any, _Value]) -> None:
        super().__init__(items)
        self._keys = {to_core(spec): spec for spec in items}

    def _key(self, spec: Any) -> Any:
        if super().__contains__(spec) or not hasattr(spec, "identity"):
            return spec
        return self._keys.get(to_core(spec), spec)

    def __contains__(self, spec: object) -> bool:
        return super().__contains__(self._key(spec))

    def __getitem__(self, spec: Any) -> _Value:
        return super().__getitem__(self._key(spec))

    def get(self, spec: Any, default: Any = None) -> Any:
        return super().get(self._key(spec), default)


def _by_core(by_spec: Mapping[Any, _Value]) -> dict[Any, _Value]:
    return {to_core(spec): value for spec, value in by_spec.items()}


def read_store(folder: Path) -> Store:
    store, runs, places = stores.read_store(folder), {}, {}
    for core, result in store.runs.items():
        spec, place = released_if_possible(core), store.folders[core]
        if isinstance(spec, FlatSpec):
            spec = released_spec(type(spec), results.read_result(place))
            result = dataclasses.replace(result, config=dataclasses.asdict(spec))
        runs[spec], places[spec] = result, place
    return dataclasses.replace(store, runs=_BySpec(runs), folders=_BySpec(places))


def core_store(store: Store) -> Store:
    return dataclasses.replace(store, runs=_by_core(store.runs), folders=_by_core(store.folders))


def run_folder(folder: Path, spec: kinds.Spec) -> Path:
    return naming.sweep_folder(folder, to_core(spec))


def checkpoints_of(spec: kinds.Spec, folder: Path, seconds: float | None = None) -> Checkpoints:
    core = to_core(spec)
    if core.identity.keys() <= core.format_1.keys():
        return folders.checkpoints_of(core, folder, seconds)
    return Checkpoints(folder, fields_of(spec), defaults=core.format_1, seconds=seconds)


def finish(
    spec: kinds.Spec,
    device: str | torch.device,
    progress: Progress,
    checkpoints: Checkpoints,
    resumed: Checkpoint | None,
    **options: Any,
) -> results.Result:
    """Do what is left of a run, and write it beside its checkpoint. The caller holds the folder."""
    options |= {"checkpoints": checkpoints, "resumed": resumed}
    model, result = kinds.run(spec, device, progress, **options)
    folder = checkpoints.path.parent
    if result.diverged_step is not None and (folder / results.RESULT_FILE).exists():
        checkpoints.discard()
        result.refuse_if_diverged()
    with phase("save"):
        ranks.on_rank_zero(lambda: folders.save(folder, model, result))
    checkpoints.discard()
    return result


def finish_in_sweep(
    spec: kinds.Spec, folder: Path, device: str, progress: Progress
) -> results.Result:
    kinds.kind_of(spec).check(spec)
    return base.finish_in_sweep(to_core(spec), folder, device, progress)


@contextlib.contextmanager
def start_sweep(folders: Mapping[Any, Path], devices: Sequence[str]) -> Iterator[Sweep]:
    """Its workers import the caller's script, which may fill the tables."""
    trained = CONTEXT.RawArray("d", len(folders))
    with start_workers(devices, trained) as submit:
        yield Sweep(folders, len(devices), submit, trained)


def run_on_cluster(
    cluster: slurm.Cluster, folders: Mapping[Any, Path], progress: Progress
) -> list[str]:
    return slurm.run_on_cluster(cluster, _by_core(folders), progress)


def write_report(
    folder: Path, store: Store, budget: str, asked: Collection[str] = ()
) -> list["Section"]:
    """It has a section for every figure, run or not."""
    from gridood.studies.catalogue import all_plans
    from gridood.studies.report import make_report  # matplotlib is slow to import

    return make_report(folder, core_store(store), budget, [*asked, *all_plans(budget)]).sections
