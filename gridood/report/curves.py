"""The runs behind one line of a plot, summarised over their seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gridood.runs.results import Result


@dataclass(frozen=True)
class Summary:
    mean: float
    error: float  # the standard error of the mean; NaN for one seed

    def __format__(self, style: str) -> str:
        return f"{self.mean:{style}}" + (
            "" if math.isnan(self.error) else f" ± {self.error:{style}}"
        )


@dataclass(frozen=True)
class Curve:
    label: str
    runs: tuple[Result, ...]  # one per seed that was scored
    choice: str = ""  # the settings that were chosen on validation
    finished: int = 1  # of the runs planned for all the line's candidates
    planned: int = 1
    diverged: tuple[Result, ...] = ()
    # Of a condition that is in no figure: each setting that varies, and each seed's folder.
    settings: Mapping[str, object] = field(default_factory=dict)
    folders: Mapping[int, str] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return self.runs[0].scores[0].metric

    @property
    def is_fraction(self) -> bool:
        return self.metric in ("accuracy", "error")

    @property
    def regions(self) -> dict[str, list[int]]:
        """The test splits, each with its regions if it has any."""
        splits = self.runs[0].by_split().items()
        tests = [pair for pair in splits if pair[0] not in ("train", "validation")]
        return {name: [score.k for score in scores if score.k] for name, scores in tests}

    @property
    def learned(self) -> bool:
        """Whether validation accuracy is at least twice chance, or training error under half."""
        if self.runs and self.metric == "error":
            return self.summary("train").mean < 0.5
        if not self.runs or self.metric != "accuracy":
            return True
        return self.summary("validation").mean >= 2 / self.runs[0].config["choices"]

    def summary(self, split: str, *regions: int) -> Summary:
        """Over the seeds, of each seed's mean over these regions, or over the whole split."""
        values = [
            statistics.fmean(
                s.value
                for s in run.by_split()[split]
                if s.metric == self.metric and (not regions or s.k in regions)
            )
            for run in self.runs
        ]
        return summarize(values)


def summarize(values: Sequence[float]) -> Summary:
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return Summary(statistics.fmean(values), error)


def shared_regions(curves: Sequence[Curve]) -> dict[str, list[int]]:
    """The test regions of each split in which every one of the curves was tested."""
    curves = [curve for curve in curves if curve.runs]
    return {
        split: [k for k in regions if all(k in curve.regions[split] for curve in curves)]
        for split, regions in (curves[0].regions if curves else {}).items()
    }
