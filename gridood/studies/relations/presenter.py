"""What the scores of a run on relations mean, and how they are shown."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import torch
from rich import box
from rich.table import Table

from gridood._runtime.progress import Progress
from gridood._runtime.text import printable
from gridood.errors import DataError, RunError
from gridood.report import palette
from gridood.report.presenter import Presenter, format_score, register_presenter
from gridood.report.sections import Section
from gridood.runs.loading import OpenedRun
from gridood.runs.results import Score
from gridood.studies.relations.bands import BandChoice, tied_bands
from gridood.studies.relations.own_data.notes import on_unfitted_result
from gridood.studies.relations.spec import RelationsSpec
from gridood.studies.relations.study import blind_scores
from gridood.tasks.problems import TRAIN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS, _PROBLEMS_TO_PLACE = 4096, 256
_SPLIT_OF_OPERATION = {"add": "addition", "multiply": "multiplication"}


@register_presenter
class RelationsPresenter(Presenter[RelationsSpec]):
    spec_type = RelationsSpec
    # The methods of Figure 3 have the paper's hues.
    colours: ClassVar = {
        "reasoner": {"linear": palette.OLIVE},
        "code": {
            "one-hot": palette.SKY,
            "smoothed": palette.BLACK,
            "one-hot-encoded": palette.ORANGE,
            "smoothed-encoded": palette.GREEN,
            "learned": palette.WINE,
            "place-learned": palette.SKY,
            "place": palette.RED,
            "band": palette.ORANGE,
            "sinusoid": palette.GREEN,
            "fourier": palette.PINK,
            "raw": palette.BLACK,
        },
        "readout": {"vote": palette.ORANGE, "exact": palette.GREEN},
        "method": {
            "dpp": palette.BLUE,
            "none": palette.PINK,
            "tcn": palette.ORANGE,
            "dropout": palette.GREEN,
            "l1": palette.RED,
            "band-attention": palette.GREEN,
            "one-step": palette.WINE,
            "one-step-bands": palette.WINE,
            "fixed-band": palette.BLACK,
            "random-band": palette.OLIVE,
            "greedy": palette.INDIGO,
            "greedy-cells": palette.SKY,
        },
    }

    @property
    def chance(self) -> float | None:
        return 1 / self.spec.choices if self.spec.parts.readout.can_guess else None

    @functools.cached_property
    def guess_error(self) -> float | None:
        if self.metric == "mse":
            return guess_mse(self.spec)
        return {"accuracy": 1 - (self.chance or 0), "error": 1.0}.get(self.metric)

    @functools.cached_property
    def blind_scores(self) -> Mapping[tuple[str, int | None], float]:
        blind, scores = self.result.details.get("blind", {}), self.result.scores
        if not blind and any("/" in s.split and s.metric == "accuracy" for s in scores):
            blind = _blind_scores_again(self.spec)
        scored = {(score.split, score.k) for score in scores}
        found = {(name, int(k)): value for name, own in blind.items() for k, value in own.items()}
        return {region: value for region, value in found.items() if region in scored}

    @property
    def label_suffixes(self) -> list[str]:
        """Each operation has a warp of its own, which is named with it if they differ."""
        warps = self.result.details.get("warps", [])
        if len(set(warps)) < 2:
            return [f"{warp} warp" for warp in warps[:1] if warp != "none"]
        return [
            f"{warp} warp for {split}"
            for split, warp in zip(self._operation_splits, warps, strict=True)
            if warp != "none"
        ]

    @property
    def shared_bands(self) -> list[int]:
        result = self.result
        if not (result.band_scores and self.spec.parts.readout.shares_bands):
            return []
        tied = tied_bands(BandChoice(tuple(result.bands), tuple(result.band_scores)), self.spec)
        # Training draws from the whole span, whether or not each band within it ties.
        return list(range(min(tied), max(tied) + 1)) if len(tied) > 1 else []

    @property
    def measurements(self) -> list[Score]:
        operations = [
            Score(split, None, f"{self.metric}: {operation}", value)
            for split, scores in self.result.details.get("operations", {}).items()
            for operation, value in scores.items()
        ]
        blind = [Score(*at, "blind baseline", value) for at, value in self.blind_scores.items()]
        return self.result.scores + operations + blind

    def repeats_training(self, split: str, k: int | None) -> bool:
        return (split.partition("/")[0], k) in regions_inside(self.spec)

    def asks_one_operation(self, test: str) -> bool:
        return test.partition("/")[0] in self._operation_splits

    def operation_score(self, split: str, test: str) -> float | None:
        own = self.result.details.get("operations", {}).get(split, {})
        scores = {_SPLIT_OF_OPERATION.get(name, name): score for name, score in own.items()}
        return scores.get(test.partition("/")[0])

    def training_score(self, test: str) -> float:
        result, is_damaged = self.result, self.spec.parts.damage.in_effect
        # The curve of validations is of intact cells, and is there if the training file is not.
        if result.history and (is_damaged or TRAIN.name not in result.by_split()):
            best = max if self.metric == "accuracy" else min
            return best(validation.value for validation in result.history)
        return super().training_score(test)

    def notes(self) -> list[str]:
        unstored = [] if "notes" in self.result.details else on_unfitted_result(self.spec)
        return unstored + super().notes()

    def printout(self) -> Iterator[str | Table]:
        yield from self._band_lines()
        yield from self._lines_without_regions()
        yield from self._region_tables()
        yield from self._reach_lines()
        if self.blind_scores:
            yield (
                "Blind: the accuracy of a simple rule that sees only the choices. "
                "Compare with that."
            )

    def draw(self) -> "Figure":
        from gridood.studies.relations.figures.run_plot import draw_run

        return draw_run(self.result)

    def sections(self, run: OpenedRun, problems: int, progress: Progress) -> Iterable[Section]:
        from gridood.studies.relations.insides.sections import sections

        return sections(run, problems, progress)

    @functools.cached_property
    def _operation_splits(self) -> list[str]:
        operations = self.spec.parts.task.build().operations
        return [_SPLIT_OF_OPERATION.get(name, name) for name in operations]

    def _band_lines(self) -> Iterator[str]:
        result, labels = self.result, self.band_labels
        are_named = "band_names" in result.details
        if result.band_scores:
            scores = [f"{score:.1f}" for score in result.band_scores]
            if are_named:
                scores = [f"{name}: {score}" for name, score in zip(labels, scores, strict=True)]
            yield f"\nBand scores: {'  '.join(scores)}"
        if shared := self.shared_bands:
            used = f"{shared[0]} to {shared[-1]}, which tie. One reasoner serves them all."
        else:
            used = (", " if are_named else " ").join(labels[band] for band in result.bands)
        yield f"Bands used: {used}"

    def _lines_without_regions(self) -> Iterator[str]:
        files, splits = self.result.details.get("test_files", {}), self.result.by_split()
        for score in self.result.scores:
            whole, _, measure = score.split.rpartition("/")
            found = f"{score.metric}: {format_score(score.metric, score.value)}"
            if file := files.get(score.split):
                yield f"Test file {printable(score.split)} (n = {file['problems']:,}), {found}"
            elif whole in files and score.k is None:
                yield f"  {measure} {found}"
            elif not splits[score.split][0].k:
                yield f"{score.split.capitalize()} {found}"

    def _reach_lines(self) -> Iterator[str]:
        """The tables only number the regions, and these settings move them."""
        config, in_use = self.result.config, self.result.in_use
        moved = [
            f"--{name.replace('_', '-')} {config[name]}"
            for name in ("shift", "scale", "spread", "space_size")
            if name in in_use and config[name]
        ]
        if moved:
            yield f"The regions are placed by {' '.join(moved)}."

    def _region_tables(self) -> Iterator[Table]:
        """With several foil policies, each kind of test needs a table to fit a terminal."""
        details, blind = self.result.details, self.blind_scores
        regions = {name: scores for name, scores in self.result.by_split().items() if scores[0].k}
        size = details.get("k_is")
        tables: dict[str, dict[str, dict[int | None, str]]] = {}  # by title, heading and region
        for name, scores in regions.items():
            kind, _, foils = name.partition("/")
            several = sum(other.partition("/")[0] == kind for other in regions) > 1
            title, heading = (f"{kind}, by foils", foils or "uniform") if several else ("", name)
            if foils in details.get("chances", ()) or (size and not foils):
                # These are further measures of the same problems, and not other foils.
                title, heading = "", f"{foils} {scores[0].metric}".lstrip()
            columns = tables.setdefault(title, {})
            columns[heading] = {s.k: format_score(s.metric, s.value) for s in scores}
            if clues := {s.k: f"{blind[name, s.k]:.2%}" for s in scores if (name, s.k) in blind}:
                columns[f"{foils if several else kind}\nblind"] = clues
        for title, columns in tables.items():
            table = Table(title=title or None, box=box.SIMPLE_HEAD)
            for heading in (size or "region K", *columns):
                table.add_column(heading, justify="right")
            for k in dict.fromkeys(k for column in columns.values() for k in column):
                cells = (column.get(k, "") for column in columns.values())
                table.add_row(f"{k:,}" if size else str(k), *cells)
            yield table


def guess_mse(spec: RelationsSpec) -> float | None:
    """The error of predicting each cell's mean, in the band that varies most over training."""
    try:
        code, generator = spec.parts.code.build(None), torch.Generator().manual_seed(0)
    except (DataError, RunError, OSError):  # Its table of cells is not at hand.
        return None
    points = torch.randint(spec.region_size, (_POINTS, spec.dimensions), generator=generator)
    if spec.parts.task.fitted:
        points = torch.cat(list(spec.parts.task.build().training_locations(points.device)))
        points = points[torch.randperm(len(points), generator=generator)[:_POINTS]]
    return code.by_band(points[code.covers(points)]).var(0).mean(-1).max().item()


@functools.lru_cache(1024)
def regions_inside(spec: RelationsSpec) -> set[tuple[str, int | None]]:
    """Those within the training range, as scale 1 is, and those not shifted clear of it."""
    part = spec.parts.task
    # The tests of a run on a file are made from the file, and those that overlap it are left out.
    if part.fitted or (spec.data and "task" in spec.plugin_parts):
        return set()
    task, indices = part.build(), torch.arange(_PROBLEMS_TO_PLACE, device="cpu")
    low, bound = task.bounds(TRAIN)
    found = set()
    for region, split in {(s.kind, s.k): s for s in reversed(task.test_splits)}.items():
        points = task.problems(split, indices).terms
        inside = ((low <= points) & (points < bound)).all(-1)  # (N, T + 1)
        if inside.all() or (split.kind in part.shifted_kinds and inside[:, -1].any()):
            found.add(region)
    return found


@functools.lru_cache(1024)
def _blind_scores_again(spec: RelationsSpec) -> dict[str, dict[str, float]]:
    """For a result that was stored without them. Its file of problems may be gone."""
    return {} if spec.data else blind_scores(spec, spec.parts.task.build())
