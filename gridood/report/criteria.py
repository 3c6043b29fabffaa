"""The one rule that turns a paper's number and wording into the range in which a claim holds."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from gridood.report.claims import Claim, Highest, Lead, Lowest, Mean, Quantity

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
    "is held against a number of the paper's, which includes it. That verdict gives both.",
)
_SQUARED = ".4f"
_VARIANT = (", ", " (")  # what follows a line's name in that of its variant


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
