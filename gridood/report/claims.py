"""A paper's claims as data: a quantity of a figure's lines, and the range it must fall in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

# Line label -> split -> the mean over seeds in each test region.
Evidence = Mapping[str, Mapping[str, Sequence[float]]]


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
        return " and ".join(self.splits)


class Mean(Quantity):
    def value(self, evidence: Evidence) -> float:
        return fmean(self._regions(evidence, self.line))

    def describe(self) -> str:
        return f"{self.line}: mean over {self._where}"


class Lowest(Quantity):
    def value(self, evidence: Evidence) -> float:
        return min(self._regions(evidence, self.line))

    def describe(self) -> str:
        return f"{self.line}: lowest region of {self._where}"


class Highest(Quantity):
    def value(self, evidence: Evidence) -> float:
        return max(self._regions(evidence, self.line))

    def describe(self) -> str:
        return f"{self.line}: highest region of {self._where}"


class Ratio(Quantity):
    """The mean of the first of two splits over that of the second."""

    def value(self, evidence: Evidence) -> float:
        first, second = (fmean(evidence[self.line][split]) for split in self.splits)
        return first / second

    def describe(self) -> str:
        return f"{self.line}: {' over '.join(self.splits)}"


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
        rival = self.others[0] if len(self.others) == 1 else "the highest of the others"
        return f"{self.line} less {rival}: mean over {self._where}"


class Lag(Lead):
    """The lowest mean of the others less the line's."""

    def value(self, evidence: Evidence) -> float:
        own, *others = (fmean(self._regions(evidence, line)) for line in self.lines)
        return min(others) - own

    def describe(self) -> str:
        rival = self.others[0] if len(self.others) == 1 else "the lowest of the others"
        return f"{rival} less {self.line}: mean over {self._where}"


class Times(Lead):
    """The line's mean over the highest mean of the others."""

    def value(self, evidence: Evidence) -> float:
        own, *others = (fmean(self._regions(evidence, line)) for line in self.lines)
        return own / max(others) if max(others) else math.inf

    def describe(self) -> str:
        return super().describe().replace(" less ", " over ", 1)


@dataclass(frozen=True)
class Claim:
    statement: str
    quantity: Quantity
    low: float = -math.inf
    high: float = math.inf
    style: str = ".1%"

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def describe_range(self) -> str:
        bounds = (("≥", self.low), ("≤", self.high))
        return ", ".join(f"{sign} {at:{self.style}}" for sign, at in bounds if math.isfinite(at))
