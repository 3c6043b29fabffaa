"""The runs behind one line of a plot, summarised over their seeds."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gridood.report.claims import UNDER_TRAINED
from gridood.report.presenter import Presenter, presenter_of
from gridood.runs.results import Result
from gridood.runs.spec import Spec, stored_spec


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
    can_learn: bool = True  # as in its Line
    # Of a condition that is in no figure: each setting that varies, and each seed's folder.
    settings: Mapping[str, object] = field(default_factory=dict)
    folders: Mapping[int, str] = field(default_factory=dict)
    # By split: the range that the paper gives for this line, or its number twice.
    stated: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @cached_property
    def spec(self) -> Spec[Any]:
        return stored_spec((self.runs or self.diverged)[0].config)

    @cached_property
    def presenters(self) -> list[Presenter[Any]]:
        """One for each of `runs`."""
        return [presenter_of(run) for run in self.runs]

    @property
    def name(self) -> str:
        """The label, and any help that the runs were given, such as a warp."""
        suffixes = dict.fromkeys(s for run in self.presenters for s in run.label_suffixes)
        return f"{self.label}, with a {' and a '.join(suffixes)}" if suffixes else self.label

    @property
    def metric(self) -> str:
        return self.runs[0].scores[0].metric

    @property
    def is_fraction(self) -> bool:
        return self.metric in ("accuracy", "error")

    @property
    def style(self) -> str:
        """The format of its scores."""
        return ".1%" if self.is_fraction else ".4f"

    @property
    def regions(self) -> dict[str, list[int]]:
        """The test splits, each with its regions if it has any."""
        splits = self.runs[0].by_split().items()
        tests = [pair for pair in splits if pair[0] not in ("train", "validation")]
        # A foil at the edge of a table's cells can cost one seed a region that another has.
        common = set.intersection(*({(s.split, s.k) for s in run.scores} for run in self.runs))
        found = {name: [s.k for s in scores if (name, s.k) in common] for name, scores in tests}
        return {name: [k for k in ks if k] for name, ks in found.items() if ks}

    @property
    def under_trained(self) -> bool:
        if not self.runs or not self.can_learn:
            return False
        return not all(map(self.learned_for, self.regions or ["train"]))

    @property
    def flagged_name(self) -> str:
        return f"{self.name} ({UNDER_TRAINED})" if self.under_trained else self.name

    def learned_for(self, test: str) -> bool:
        """Whether, in training for this test, it kept at most a fifth of the error of guessing."""
        score = statistics.fmean(run.training_score(test) for run in self.presenters)
        return self.presenters[0].has_learned(score)

    def repeats_training(self, split: str) -> list[int]:
        """Those of the split's regions that lie in the training range, as scale 1 does."""
        regions = self.regions.get(split, [])
        return [k for k in regions if self.presenters[0].repeats_training(split, k)]

    def outside_training(self, split: str, *regions: int) -> Summary | None:
        """As `summary`, but without the regions in the training range. None if none is left."""
        ks, repeats = regions or self.regions.get(split, []), self.repeats_training(split)
        outside = [k for k in ks if k not in repeats]
        return self.summary(split, *outside) if outside or not ks else None

    def blind(self, split: str, *regions: int) -> Summary | None:
        """What a rule scores from the choices alone, or None where they give no clues.

        This is over the regions outside the training range, if there are any.
        """
        ks, repeats = regions or self.regions.get(split, []), self.repeats_training(split)
        ks = [k for k in ks if k not in repeats] or ks
        seeds = [
            [value for (name, k), value in run.blind_scores.items() if name == split and k in ks]
            for run in self.presenters
        ]
        return summarize([statistics.fmean(values) for values in seeds]) if all(seeds) else None

    def asks_one_operation(self, test: str) -> bool:
        return self.presenters[0].asks_one_operation(test)

    def is_pooled(self, test: str) -> bool:
        """Whether `before_test` has to mix this test's operation with others."""
        return self.asks_one_operation(test) and not self._of_operation("validation", test)

    def before_test(self, split: str, test: str) -> Summary:
        """The training or validation score, of this test's own operation if the runs have it."""
        return self._of_operation(split, test) or self.summary(split)

    def _of_operation(self, split: str, test: str) -> Summary | None:
        scores = [run.operation_score(split, test) for run in self.presenters]
        return None if None in scores else summarize([s for s in scores if s is not None])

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
    """The test regions of each split in which every curve that has the split was tested."""
    curves = [curve for curve in curves if curve.runs]
    return {
        split: [
            k for k in regions if all(k in curve.regions.get(split, regions) for curve in curves)
        ]
        for split, regions in (curves[0].regions if curves else {}).items()
    }
