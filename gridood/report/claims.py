"""A paper's claims as data: a quantity of a figure's lines, and the range it must fall in.

One rule turns the paper's number and wording into that range.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from gridood._runtime.text import listed

# Line label -> split -> the mean over seeds in each test region.
Evidence = Mapping[str, Mapping[str, Sequence[float]]]
# The statuses of a verdict.
HELD, NOT_HELD, UNDER_TRAINED, NOT_RUN = "held", "not held", "under-trained", "not run"
TOLERANCE = 0.2  # the fifth
LEVEL = 0.02  # the 2 points
RULE = (
    "A claim that gives a number or a range holds if ours is within a fifth of it, on either side. "
    "A percentage counts from the nearer of 0% and 100%, so about 65% is 58% to 72%, and 95% "
    "correct is the same claim as 5% error.",
    "“Near perfect” is within 2 points of perfect in every region. “Ahead” is by at least 2 "
    "points, and “far ahead” by at least 20. “Under” means just that. For squared errors, a point "
    "is a hundredth of the error of guessing.",
    "A line is under-trained if, on its own training set, it keeps more than a fifth of the error "
    "of guessing. A claim that rests on such a line gets no verdict.",
    "Scale 1 is the training region, and is left out of every mean. The exception is a mean that "
    "is held against a number of the paper's, whose text includes it. That verdict gives both.",
)
_SQUARED = ".4f"
_VARIANT = (", ", " (")  # what follows a line's name in that of its variant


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
    """Make a paper's with `about`, `ahead` and the like, which set the range from its wording."""

    statement: str
    quantity: Quantity
    low: float = -math.inf
    high: float = math.inf
    style: str = ".1%"
    stated: tuple[float, float] | None = None  # the paper's own range, or its number twice
    source: str = ""  # where the paper says it
    caveat: str = ""  # what a reader of its verdict should also know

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


def about(
    statement: str, quantity: Quantity, number: float, to: float | None = None, style: str = ".1%"
) -> Claim:
    """The paper gives this number, or the range from it `to` another."""

    def slack(at: float) -> float:
        return TOLERANCE * (min(at, 1 - at) if style.endswith("%") else at)

    to = number if to is None else to
    low, high = round(number - slack(number), 12), round(to + slack(to), 12)
    return Claim(statement, quantity, low, high, style, stated=(number, to))


def under(statement: str, quantity: Quantity, number: float) -> Claim:
    return Claim(statement, quantity, high=number, stated=(0, number))


def near_perfect(statement: str, line: str, splits: tuple[str, ...]) -> Claim:
    """Of a line that is scored by its accuracy."""
    return Claim(statement, Lowest(line, splits), 1 - LEVEL, stated=(1, 1))


def near_zero(statement: str, line: str, splits: tuple[str, ...], guess: float) -> Claim:
    """Of a line that is scored by its squared error. `guess` is the error of guessing."""
    quantity = Highest(line, splits)
    return Claim(statement, quantity, high=LEVEL * guess, style=_SQUARED, stated=(0, 0))


def ahead(statement: str, gap: Lead, *, far: bool = False, guess: float | None = None) -> Claim:
    """A gap between squared errors needs `guess`, the error of guessing."""
    least = TOLERANCE if far else LEVEL
    if guess is None:
        return Claim(statement, gap, least)
    return Claim(statement, gap, least * guess, style=_SQUARED)


def does_not_learn(statement: str, line: str) -> Claim:
    """Of a line that is scored by its share of errors, where a guess is never right."""
    return Claim(statement, Mean(line, ("train",)), TOLERANCE)


def cited(source: str, *claims: Claim) -> tuple[Claim, ...]:
    return tuple(replace(claim, source=source) for claim in claims)


def is_variant(label: str, of: str) -> bool:
    return label.startswith(tuple(of + start for start in _VARIANT))


def for_lines(claims: Iterable[Claim], labels: Collection[str]) -> tuple[Claim, ...]:
    """The claims that these lines can test, each also for the variants of its lines.

    "DPP-A, argmax" and "DPP-A (long)" are variants of "DPP-A". Variants with one ending are
    compared with each other.
    """
    found: dict[Claim, None] = {}
    for claim in claims:
        own = claim.quantity
        endings = [label.removeprefix(line) for line in own.lines for label in labels]
        for ending in ["", *(end for end in endings if end.startswith(_VARIANT))]:
            first, *others = (
                line + ending if line + ending in labels else line for line in own.lines
            )
            quantity = replace(own, line=first)
            if isinstance(quantity, Lead):
                quantity = replace(quantity, others=tuple(others))
            if all(line in labels for line in quantity.lines):
                variant = ending and f" ({ending.strip(', ()')})"
                found[replace(claim, statement=claim.statement + variant, quantity=quantity)] = None
    return tuple(found)
