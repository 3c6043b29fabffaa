"""A run's gates: those that it stored or learned, or a refit where it stored none."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from gridood._runtime.progress import Progress, reporting
from gridood._runtime.torch_modes import torch_defaults
from gridood.codes import Code
from gridood.errors import DataError, RunError
from gridood.runs.loading import ModelOrFolder, OpenedRun
from gridood.runs.registry import Plugins
from gridood.runs.study import study_of
from gridood.studies.relations.bands import BandChoice
from gridood.studies.relations.code_learning import load_code
from gridood.studies.relations.codes import CodeLearner
from gridood.studies.relations.insides.predictions import open_relations_run
from gridood.studies.relations.setup import untrained_model

if TYPE_CHECKING:
    from pandas import DataFrame

Kind = Literal["fitted", "learned", "MAP set"]
# As a share of the best score. Another processor rounds the steps of a fit differently.
_SCORE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Gates:
    """One number from 0 to 1 for each cell.

    Attributes:
        values: (F, P), by band and then by cell. It is NaN past the end of a smaller band.
        kind: "fitted" to the DPP objective before training, "learned" with the task, or "MAP set",
            which is 1 for the cells that greedy MAP kept.
        bands: the band of each row.
        cells: (F, P), each cell's number as `--lesion-cells` counts them, or else -1.
        chosen: the bands that the reasoner saw.
        refitted: whether they were fitted again, because the run does not hold them.
        mismatch: how a refit differs from the run's own fit. It is empty if they agree.
    """

    values: Tensor
    kind: Kind
    bands: tuple[int, ...]
    cells: Tensor
    chosen: tuple[int, ...]
    refitted: bool = False
    mismatch: str = ""

    def to_frame(self) -> "DataFrame":
        """A row for each cell, with the columns band, cell, gate and chosen."""
        import pandas

        bands = torch.tensor(self.bands, device="cpu")[:, None].expand_as(self.cells)
        columns = {"band": bands, "cell": self.cells, "gate": self.values}
        frame = pandas.DataFrame({name: c[self.cells >= 0].numpy() for name, c in columns.items()})
        return frame.assign(chosen=frame.band.isin(self.chosen))


def gates(
    run: ModelOrFolder,
    *,
    refit: bool = False,
    device: str | torch.device | None = None,
    plugins: Plugins = (),
    progress: bool | Progress = False,
) -> Gates:
    """The gates of a model or a run's folder.

    A run that does not hold them fits them again from its settings. If that does not give the
    stored band scores, there is a `RuntimeWarning`, and `mismatch` says how far off it is.

    Args:
        run: a model from `gridood.run` or `gridood.load`, or a run's folder.
        refit: fit them again even if the run holds them.
        device: where a folder's gates are refitted; auto by default.
        plugins: Python files or modules that register the run's outside parts.
        progress: whether to show the progress of a refit, or a function to report it to.

    Raises:
        RunError: the run's method has no gates, or they were learned and the weights are gone.
    """
    with reporting(progress) as report:
        found = gates_of(open_relations_run(run, device, plugins), report, refit)
    if found.mismatch:
        warnings.warn(found.mismatch, RuntimeWarning, stacklevel=2)
    return found


@torch_defaults()
def gates_of(run: OpenedRun, progress: Progress, refit: bool = False) -> Gates:
    stored = vars(run.model).get("fitted", {}).get("gates") if run.model is not None else None
    if stored is not None and not refit:
        return _of_all_bands(run, stored)
    if stored is None and not run.result.band_scores:
        return _learned(run, refit)
    choice = _chosen_again(run, progress)
    if choice.gates is None:
        raise RunError(f"method {run.spec.method} scores the bands without gates")
    return _of_all_bands(run, choice.gates.tolist(), True, _mismatch(run, choice))


def _of_all_bands(
    run: OpenedRun, rows: list[list[float]], refitted: bool = False, mismatch: str = ""
) -> Gates:
    values, bands = torch.tensor(rows, dtype=torch.float64, device="cpu"), range(len(rows))
    found = _gates(run, values, "MAP set" if isinstance(rows[0][0], bool) else "fitted", bands)
    return replace(found, refitted=refitted, mismatch=mismatch)


def _gates(run: OpenedRun, values: Tensor, kind: Kind, bands: Sequence[int]) -> Gates:
    cells = cell_numbers(run)[list(bands)]
    if values.numel() != cells.numel():
        raise RunError(f"method {run.spec.method} does not have one gate for each cell")
    values = values.reshape(cells.shape).where(cells >= 0, torch.nan)
    return Gates(values, kind, tuple(bands), cells, tuple(run.result.bands))


def cell_numbers(run: OpenedRun) -> Tensor:
    """(F, P), in the code of all bands."""
    return run.spec.parts.code.on_meta_device.cell_numbers()


def _learned(run: OpenedRun, refit: bool) -> Gates:
    spec, bands, model = run.spec, tuple(run.result.bands), run.model
    if model is None:
        with torch.random.fork_rng(devices=[]):
            model = study_of(spec).untrained(spec, run.result)
    if (factors := model.network.attention.cell_factors()) is None:
        raise RunError(f"method {spec.method} has no gates")
    if run.model is None or refit:
        why = run.why_no_model or "they cannot be refitted"
        raise RunError(f"method {spec.method} learns its gates as weights, and {why}")
    return _gates(run, factors.detach().cpu().double(), "learned", bands)


def _chosen_again(run: OpenedRun, progress: Progress) -> BandChoice:
    spec: Any
    try:
        spec, task = study_of(run.spec).read_inputs(run.spec)
    except DataError:
        # Band selection needs the training region alone, and its scores are checked afterwards.
        spec, task = run.spec, run.spec.parts.task.build()

    def as_learned(code: Code, learner: CodeLearner) -> None:
        load_code(code, run.require_model().state_dict())

    with torch.random.fork_rng(devices=[run.device] if run.device.type == "cuda" else []):
        torch.manual_seed(spec.seed)
        return untrained_model(spec, task, run.device, progress, learn=as_learned)[1]


def _mismatch(run: OpenedRun, choice: BandChoice) -> str:
    stored, opening = run.result.band_scores, "the refitted gates are not the run's own: they"
    if len(choice.scores) != len(stored):
        return f"{opening} score {len(choice.scores)} bands, and the run scored {len(stored)}"
    allowed = _SCORE_TOLERANCE * max(map(abs, stored), default=0)
    gaps = [abs(new - old) for new, old in zip(choice.scores, stored, strict=True)]
    if off := [band for band, gap in enumerate(gaps) if not gap <= allowed]:
        band = max(off, key=gaps.__getitem__)
        new, old = choice.scores[band], stored[band]
        return f"{opening} give band {band} a score of {new:.5g}, and the run stored {old:.5g}"
    if list(choice.bands) != run.result.bands:
        return f"{opening} choose {list(choice.bands)}, and the run chose {run.result.bands}"
    return ""
