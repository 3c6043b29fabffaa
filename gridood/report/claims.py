"""A paper's claims as data: a quantity of a figure's lines, and the range it must fall in."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from gridood._runtime.text import listed

# Line label -> split -> the mean over seeds in each test region.
Evidence = Mapping[str, Mapping[str, Sequence[float]]]
# The statuses of a verdict.
HELD, NOT_HELD, UNDER_TRAINED, NOT_RUN = "held", "not held", "under-trained", "not run"


@dataclass(frozen=True)
class Quantity(ABC):
    line: str
    splits: tuple[str, ...]

    @property
    def lines(self) -> tuple[str, ...]:
        """Every line that must have been run for the value to be known."""
        return (self.line,)

    @abstractmethod
    def value(self, evidence: Evidence) -> float: ...

    @abstractmethod
    def describe(self) -> str: ...

    def _regions(self, evidence: Evidence, line: str) -> list[float]:
        return [value for split in self.splits for value in evidence[line][split]]

    @property
    def _where(self) -> str:
        return listed(self.splits)


class Mean(Quantity):
    def value(self, evidence: Evidence) -> float:
        return fmean(self._regions(evidence, self.line))

    def describe(self) -> str:
        return f"the mean of “{self.line}” on {self._where}"


class Lowest(Quantity):
    def value(self, evidence: Evidence) -> float:
        return min(self._regions(evidence, self.line))

    def describe(self) -> str:
        return f"the lowest region of “{self.line}” on {self._where}"


class Highest(Quantity):
    def value(self, evidence: Evidence) -> float:
        return max(self._regions(evidence, self.line))

    def describe(self) -> str:
        return f"the highest region of “{self.line}” on {self._where}"


class Ratio(Quantity):
    """The mean of the first of two splits over that of the second."""

    def value(self, evidence: Evidence) -> float:
        first, second = (fmean(evidence[self.line][split]) for split in self.splits)
        return first / second

    def describe(self) -> str:
        return f"the {self.line} of {' divided by that of '.join(self.splits)}"


@dataclass(frozen=True)
class Lead(Quantity):
    """The line's mean less the highest mean of the others."""

    others: tuple[str, ...]

    @property
    def lines(self) -> tuple[str, ...]:
        return (self.line, *self.others)

    def value(self, evidence: Evidence) -> float:
        own, *others = (fmean(self._regions(evidence, line)) for line in self.lines)
        return own - max(others)

    def describe(self) -> str:
        return f"the margin by which “{self.line}” is above {self._rivals} on {self._where}"

    @property
    def _rivals(self) -> str:
        return listed([f"“{other}”" for other in self.others])


class Lag(Lead):
    """The lowest mean of the others less the line's."""

    def value(self, evidence: Evidence) -> float:
        own, *others = (fmean(self._regions(evidence, line)) for line in self.lines)
        return min(others) - own

    def describe(self) -> str:
        return super().describe().replace("” is above ", "” is below ", 1)


class Times(Lead):
    """The line's mean over the highest mean of the others."""

    def value(self, evidence: Evidence) -> float:
        own, *others = (fmean(self._regions(evidence, line)) for line in self.lines)
        return own / max(others) if max(others) else math.inf

    def describe(self) -> str:
        return f"the ratio of “{self.line}” to {self._rivals} on {self._where}"


@dataclass(frozen=True)
class Claim:
    """Make a paper's with `gridood.report.criteria`, which sets the range from its wording."""

    statement: str
    quantity: Quantity
    low: float = -math.inf
    high: float = math.inf
    style: str = ".1%"
    stated: tuple[float, float] | None = None  # the paper's own range, or its number twice
    source: str = ""  # where the paper says it

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def show(self, value: float) -> str:
        """A gap between percentages is in points. A value just off a bound gets one more digit."""
        text = f"{value:{self.style}}"
        if any(text == f"{at:{self.style}}" and value != at for at in (self.low, self.high)):
            finer = re.sub(r"(?<=\.)\d+", lambda digits: str(int(digits[0]) + 1), self.style)
            text = f"{value:{finer}}"
        return text.replace("%", " points") if isinstance(self.quantity, Lead) else text

    def range_in_words(self) -> str:
        if math.isinf(self.low):
            return f"at most {self.show(self.high)}"
        if math.isinf(self.high):
            return f"at least {self.show(self.low)}"
        return f"from {self.show(self.low)} to {self.show(self.high)}"


@dataclass(frozen=True)
class Verdict:
    claim: str
    test: str
    status: str
    ours: str = ""
    note: str = ""
    source: str = ""

    @property
    def evidence(self) -> str:
        """Our number, how it was tested and any note, in sentences."""
        ours = f"Ours is {self.ours}." if self.ours else ""
        return " ".join(filter(None, (ours, f"To hold, {self.test}.", self.note)))
