"""What the DPP attention paper claims of its figures, in our words and with its numbers.

Figures 9 to 13, 16 and 17 have only captions there, so they test what its main text says.
"""

from collections.abc import Sequence

from gridood.report.claims import Claim, Lag, Lead, Mean
from gridood.report.criteria import about, ahead, cited, for_lines, near_perfect, near_zero, under
from gridood.report.plans import FigurePlan
from gridood.studies.relations.figures.labels import (
    ADD,
    ANALOGY,
    ARITHMETIC,
    DPP,
    DROPOUT,
    GRID,
    L1,
    MULTIPLY,
    NONE,
    ONE_HOT,
    ONE_HOT_ENCODED,
    SCALE,
    SMOOTHED,
    SMOOTHED_ENCODED,
    TCN,
    TRANSLATION,
    top_bands_label,
)

# The variance of a fine band's cells, which is the squared error of predicting their means.
GUESS_MSE = 0.0777
_BASELINES = (NONE, TCN, DROPOUT, L1)
_ENCODED = (ONE_HOT_ENCODED, SMOOTHED_ENCODED)
_ONE_HOTS = (ONE_HOT, SMOOTHED, *_ENCODED)
_CARRIED_OVER = "Section 5.3, which says it of analogy"


def claims_of(name: str, plan: FigurePlan) -> tuple[Claim, ...]:
    labels = [line.label for line in plan.lines]
    swept = [label for label in labels if " = " in label and "," not in label]
    by_sweep = {
        "9": _top_bands(labels),
        "16": _behind_dpp("Section 5.1", "L1", swept, ANALOGY),
        "17": _behind_dpp("Section 5.2", "L1", swept, ARITHMETIC),
        "18": _one_step(swept),
        "19": _one_step(swept),
    }
    return for_lines((_CLAIMS | by_sweep).get(name, ()), labels)


def _solves_analogy(name: str, line: str) -> Claim:
    return near_perfect(f"{name} is near perfect in every region", line, ANALOGY)


def _solves_addition(name: str, line: str) -> Claim:
    return near_perfect(f"{name} is near perfect on addition", line, ADD)


def _multiplies(name: str, line: str) -> Claim:
    return about(f"{name} scores about 65% on multiplication", Mean(line, MULTIPLY), 0.65)


def _leads(
    statement: str, line: str, splits: Sequence[str], *others: str, far: bool = True
) -> list[Claim]:
    """A claim for each split, whose name ends the statement."""
    return [ahead(f"{statement} on {s}", Lead(line, (s,), others), far=far) for s in splits]


def _top_bands(labels: Sequence[str]) -> tuple[Claim, ...]:
    one = top_bands_label(1)
    best = (
        ahead(f"The top band alone is ahead of the {label}", Lead(one, ANALOGY, (label,)))
        for label in labels
        if label != one
    )
    return (
        *cited("Section 5.1", _solves_analogy("The top band alone", one)),
        *cited("Section 2.2.2, which says that it keeps the relations best", *best),
    )


def _behind_dpp(
    source: str, name: str, labels: Sequence[str], splits: tuple[str, ...]
) -> tuple[Claim, ...]:
    claims = (
        ahead(f"DPP-A is far ahead of {name} at {label}", Lead(DPP, splits, (label,)), far=True)
        for label in labels
    )
    return cited(source, *claims)


def _one_step(labels: Sequence[str]) -> tuple[Claim, ...]:
    ranges = (
        about(
            f"At {label}, one-step DPP-A scores about {low:.0%} to {high:.0%} on {split}",
            Mean(label, (split,)),
            low,
            high,
        )
        for split, low, high in (("translation", 0.3, 0.6), ("scale", 0.2, 0.4))
        for label in labels
    )
    source = "Section 7.8"
    return *cited(source, *ranges), *_behind_dpp(source, "one-step DPP-A", labels, ANALOGY)


def _unattended_grid(line: str) -> tuple[Claim, ...]:
    statement = "Without attention, the grid code scores about 40% on translation"
    source = "Section 5.3, which puts it nearly 25 points above codes that score about 15%"
    return cited(source, about(statement, Mean(line, TRANSLATION), 0.4))


def _grid_far_ahead(splits: tuple[str, ...]) -> list[Claim]:
    return [
        ahead(f"The grid code is far ahead of {line}", Lead(GRID, splits, (line,)), far=True)
        for line in _ENCODED
    ]


def _grid_ahead(splits: tuple[str, ...]) -> list[Claim]:
    where = " and ".join(splits)
    return [
        ahead(f"The grid code is ahead of {line} on {where}", Lead(GRID, splits, (line,)))
        for line in _ONE_HOTS
    ]


_TRANSFORMER = cited(
    "Section 5.1",
    _solves_analogy("With DPP-A, the transformer", DPP),
    *_leads("DPP-A is far ahead of no attention", DPP, ANALOGY, NONE),
)
_CLAIMS = {
    "3": cited(
        "Section 5.1",
        _solves_analogy("DPP-A", DPP),
        *_leads("DPP-A is far ahead of every baseline", DPP, TRANSLATION, *_BASELINES),
        about(
            "DPP-A leads every baseline by about 70 points on scale",
            Lead(DPP, SCALE, _BASELINES),
            0.7,
        ),
        ahead(
            "Every other baseline is ahead of no attention on translation",
            Lag(NONE, TRANSLATION, _BASELINES[1:]),
        ),
        ahead("Locked dropout and L1 are ahead of TCN on scale", Lag(TCN, SCALE, (DROPOUT, L1))),
    ),
    "4": _TRANSFORMER,
    "long-transformer": _TRANSFORMER,
    "5": cited(
        "Section 5.2",
        _solves_addition("DPP-A", DPP),
        _multiplies("DPP-A", DPP),
        *(
            under(f"With {line}, multiplication stays under 20%", Mean(line, MULTIPLY), 0.2)
            for line in _BASELINES
        ),
    ),
    "6": cited(
        "Section 5.2",
        _solves_addition("With DPP-A, the transformer", DPP),
        *(
            about(
                f"With no attention, it scores about 20% to 30% on {s}", Mean(NONE, (s,)), 0.2, 0.3
            )
            for s in ARITHMETIC
        ),
        about("DPP-A adds about 40 points on multiplication", Lead(DPP, MULTIPLY, (NONE,)), 0.4),
    ),
    "7": cited(
        "Section 5.3",
        _solves_analogy("The grid code", GRID),
        about(
            "Smoothing adds about 30 points to one-hots",
            Lead(SMOOTHED_ENCODED, ANALOGY, (ONE_HOT_ENCODED,)),
            0.3,
        ),
        *_grid_far_ahead(ANALOGY),
    ),
    "8": cited(
        "Section 5.3",
        *(
            about(
                f"The grid code leads {line} by about 25 points on translation",
                Lead(GRID, TRANSLATION, (line,)),
                0.25,
            )
            for line in _ONE_HOTS
        ),
        *(
            about(f"The {line} code scores about 15% on translation", Mean(line, TRANSLATION), 0.15)
            for line in _ONE_HOTS
        ),
        *_grid_ahead(SCALE),
    )
    + _unattended_grid(GRID),
    "baselines": _unattended_grid(NONE),
    "10": cited(
        "Section 5.3, which says that learned attention does not match DPP-A",
        *_leads(
            "DPP-A is far ahead of attention across bands", DPP, ANALOGY, "attention across bands"
        ),
    ),
    "11": (
        *cited("Section 5.2", _solves_addition("The grid code", GRID)),
        *cited(_CARRIED_OVER, *_grid_far_ahead(ARITHMETIC)),
    ),
    "12": cited(_CARRIED_OVER, *_grid_ahead(ARITHMETIC)),
    "13": cited(
        "Section 5.2, whose code has nine bands",
        _solves_addition("With nine bands, DPP-A", "bands = 9"),
        _multiplies("With nine bands, DPP-A", "bands = 9"),
    ),
    "14": cited(
        "Section 7.6",
        near_zero("DPP-A's error is near zero in every region", DPP, ANALOGY, GUESS_MSE),
        ahead(
            "DPP-A is far ahead of no attention",
            Lag(DPP, ANALOGY, (NONE,)),
            far=True,
            guess=GUESS_MSE,
        ),
    ),
    "15": cited(
        "Section 7.6",
        near_zero("DPP-A's error is near zero on addition", DPP, ADD, GUESS_MSE),
        about(
            "DPP-A's error is about 0.11 on multiplication", Mean(DPP, MULTIPLY), 0.11, style=".4f"
        ),
        about(
            "With no attention, that error is about 0.17", Mean(NONE, MULTIPLY), 0.17, style=".4f"
        ),
    ),
}
