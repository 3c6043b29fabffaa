"""The figures of the DPP attention paper: each one's lines, caption and claims.

The claims are in our words, with the paper's numbers. Figures 9 to 13, 16 and 17 have only captions
there, so they test what its main text says.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gridood.report.claims import (
    Claim,
    Lag,
    Lead,
    Mean,
    about,
    ahead,
    cited,
    for_lines,
    near_perfect,
    near_zero,
    under,
)
from gridood.report.plans import FigurePlan, Line
from gridood.studies.relations.figures.lines import (
    DPP,
    DROPOUT,
    GRID,
    L1,
    NONE,
    ONE_HOT,
    ONE_HOT_ENCODED,
    SMOOTHED,
    SMOOTHED_ENCODED,
    STANDARD,
    TCN,
    Lines,
    scope_of,
)

TRANSLATION, SCALE, ADD, MULTIPLY = ("translation",), ("scale",), ("addition",), ("multiplication",)
ANALOGY, ARITHMETIC = TRANSLATION + SCALE, ADD + MULTIPLY
# The variance of a fine band's cells, which is the squared error of predicting their means.
GUESS_MSE = 0.0777
_BASELINES = (NONE, TCN, DROPOUT, L1)
_ENCODED = (ONE_HOT_ENCODED, SMOOTHED_ENCODED)
_ONE_HOTS = (ONE_HOT, SMOOTHED, *_ENCODED)
_CARRIED_OVER = "Section 5.3, which says it of analogy"
_ON_LENGTH = (
    "Baselines score higher where the vector from A to B is short, and the paper does not give its "
    "length. The figure vector-length shows how much."
)

# Captions that several figures share.
ANALOGY_TASK = (
    "A network learns analogies (A is to B as C is to D) between points in a small square"
)
_CODES = "The grid code is compared with one-hot codes, which give each point a cell of its own"
_WITH_DPP = (
    f"{_CODES}. All use DPP attention, and are tested in the regions that one-hots cover. With V "
    "detached, as in the authors' scripts, the log-det trains only the gates. With V trained, it "
    "trains the encoder too. At the quick budget, the smoothed code with V detached starts from "
    "larger weights and trains for longer, without which it stalls."
)
_WITHOUT = (
    f"{_CODES}. None uses attention. They are tested in the regions that one-hots cover. At the "
    "quick budget, plain one-hots have training settings of their own, without which they stall."
)
_REGRESSION = "The network predicts the answer's cells, and is given no choices. Lower is better."


def figure_plans(budget: str, *, recipe: str = STANDARD) -> dict[str, FigurePlan]:
    """By the name that `gridood reproduce` takes."""
    scope = scope_of(budget, recipe)
    analogy, arithmetic = Lines("analogy", budget, scope), Lines("arithmetic", budget, scope)
    return {
        "3": _figure_3(analogy),
        "4": _figure_4(analogy.light),
        "5": _figure_5(arithmetic.light),
        "6": _figure_6(arithmetic.light),
        "7": _figure_7(analogy.light),
        "8": _figure_8(analogy.light),
        "9": _figure_9(analogy.light),
        "10": _figure_10(analogy.light),
        "11": _figure_11(arithmetic.light),
        "12": _figure_12(arithmetic.light),
        "13": _figure_13(arithmetic.light),
        "14": _figure_14(analogy),
        "15": _figure_15(arithmetic),
        "16": _l1(analogy.light, ANALOGY, "Section 5.1"),
        "17": _l1(arithmetic.light, ARITHMETIC, "Section 5.2"),
        "18": _one_step(analogy.light, "one-step", "on the whole code", "that of the whole code"),
        "19": _one_step(analogy.light, "one-step-bands", "within bands", "summed over the bands"),
    }


def paper_plan(
    title: str, lines: Sequence[Line], seeds: int, *, caption: str, claims: Iterable[Claim]
) -> FigurePlan:
    """A plan in which each claim is also tested on the variants of its lines."""
    tested = for_lines(claims, [line.label for line in lines])
    return FigurePlan(title, tuple(lines), seeds, tested, caption)


def _figure_3(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Analogy, LSTM",
        (lines.line(DPP, "dpp"), lines.argmax(), *lines.ungated_baselines(), lines.l1()),
        lines.scope.main_seeds,
        caption=f"{ANALOGY_TASK}. DPP attention (DPP-A) passes on one band of the grid code, and "
        "the baselines see them all. The argmax line takes the band with the best score, as the "
        "paper does, and the other DPP-A line breaks near ties towards the finest band. TCN is "
        "temporal context normalisation.",
        claims=cited("Section 5.1", _solves_analogy("DPP-A", DPP)) + on_length(baseline_claims()),
    )


def baseline_claims() -> tuple[Claim, ...]:
    return cited(
        "Section 5.1",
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
    )


def on_length(claims: Iterable[Claim]) -> tuple[Claim, ...]:
    """For claims whose verdict may depend on how the analogies are drawn."""
    return tuple(replace(claim, caveat=_ON_LENGTH) for claim in claims)


def _figure_4(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Analogy, transformer",
        lines.transformers(),
        lines.scope.main_seeds,
        caption="The experiment of Figure 3, with a transformer in place of the LSTM.",
        claims=transformer_claims(),
    )


def transformer_claims() -> tuple[Claim, ...]:
    return cited(
        "Section 5.1",
        _solves_analogy("With DPP-A, the transformer", DPP),
        *_leads("DPP-A is far ahead of no attention", DPP, ANALOGY, NONE),
    )


def _figure_5(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Arithmetic, LSTM",
        (lines.line(DPP, "dpp"), lines.argmax(), *lines.ungated_baselines(), lines.l1()),
        lines.scope.main_seeds,
        caption="One network learns sums and products whose answers lie in a small square. It is "
        "tested on larger answers, with the methods of Figure 3.",
        claims=cited(
            "Section 5.2",
            _solves_addition("DPP-A", DPP),
            _multiplies("DPP-A", DPP),
            *(
                under(f"With {line}, multiplication stays under 20%", Mean(line, MULTIPLY), 0.2)
                for line in _BASELINES
            ),
        ),
    )


def _figure_6(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Arithmetic, transformer",
        lines.transformers(),
        lines.scope.main_seeds,
        caption="The experiment of Figure 5, with a transformer in place of the LSTM.",
        claims=cited(
            "Section 5.2",
            _solves_addition("With DPP-A, the transformer", DPP),
            *(
                about(
                    f"With no attention, it scores about 20% to 30% on {s}",
                    Mean(NONE, (s,)),
                    0.2,
                    0.3,
                )
                for s in ARITHMETIC
            ),
            about(
                "DPP-A adds about 40 points on multiplication", Lead(DPP, MULTIPLY, (NONE,)), 0.4
            ),
        ),
    )


def _figure_7(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Analogy: codes with DPP-A",
        lines.attended_codes(),
        lines.scope.other_seeds,
        caption=_WITH_DPP,
        claims=cited(
            "Section 5.3",
            _solves_analogy("The grid code", GRID),
            about(
                "Smoothing adds about 30 points to one-hots",
                Lead(SMOOTHED_ENCODED, ANALOGY, (ONE_HOT_ENCODED,)),
                0.3,
            ),
            *_grid_far_ahead(ANALOGY),
        ),
    )


def _figure_8(lines: Lines) -> FigurePlan:
    leads = (
        about(
            f"The grid code leads {line} by about 25 points on translation",
            Lead(GRID, TRANSLATION, (line,)),
            0.25,
        )
        for line in _ONE_HOTS
    )
    scores = (
        about(f"The {line} code scores about 15% on translation", Mean(line, TRANSLATION), 0.15)
        for line in _ONE_HOTS
    )
    return paper_plan(
        "Analogy: codes without attention",
        lines.codes(),
        lines.scope.other_seeds,
        caption=_WITHOUT,
        claims=cited("Section 5.3", *on_length(leads), *scores, *_grid_ahead(SCALE))
        + on_length(unattended_grid(GRID)),
    )


def unattended_grid(line: str, opening: str = "Without attention") -> tuple[Claim, ...]:
    statement = f"{opening}, the grid code scores about 40% on translation"
    source = "Section 5.3, which puts it nearly 25 points above codes that score about 15%"
    return cited(source, about(statement, Mean(line, TRANSLATION), 0.4))


def _figure_9(lines: Lines) -> FigurePlan:
    labels = {n: "top band" if n == 1 else f"top {n} bands" for n in lines.scope.top_bands}
    one, *several = labels.values()
    best = (
        ahead(f"The top band alone is ahead of the {label}", Lead(one, ANALOGY, (label,)))
        for label in several
    )
    return paper_plan(
        "Analogy: the number of bands that are kept",
        [lines.line(label, "dpp", top_bands=[n]) for n, label in labels.items()],
        lines.scope.other_seeds,
        caption="DPP attention passes on several of its best bands, and not only the best. "
        "Compare each line with its validation score: a shortfall that is already there "
        "arises in the training region, and only a further drop is a failure to generalise.",
        claims=cited("Section 5.1", _solves_analogy("The top band alone", one))
        + cited("Section 2.2.2, which says that it keeps the relations best", *best),
    )


def _figure_10(lines: Lines) -> FigurePlan:
    learned = "attention across bands"
    return paper_plan(
        "Analogy: learned attention across bands, transformer",
        [*lines.transformers(), lines.line(learned, "band-attention", "transformer")],
        lines.scope.other_seeds,
        caption="A transformer learns to weight the bands for each problem. The rest is Figure 4.",
        claims=cited(
            "Section 5.3, which says that learned attention does not match DPP-A",
            *_leads(f"DPP-A is far ahead of {learned}", DPP, ANALOGY, learned),
        ),
    )


def _figure_11(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Arithmetic: codes with DPP-A",
        lines.attended_codes(),
        lines.scope.other_seeds,
        caption=_WITH_DPP,
        claims=cited("Section 5.2", _solves_addition("The grid code", GRID))
        + cited(_CARRIED_OVER, *_grid_far_ahead(ARITHMETIC)),
    )


def _figure_12(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Arithmetic: codes without attention",
        lines.codes(),
        lines.scope.other_seeds,
        caption=_WITHOUT,
        claims=cited(_CARRIED_OVER, *_grid_ahead(ARITHMETIC)),
    )


def _figure_13(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Arithmetic: the number of bands",
        lines.sweep("bands", "band_count", lines.scope.band_counts),
        lines.scope.other_seeds,
        caption="DPP attention chooses its band from codes with more or fewer bands.",
        claims=cited(
            "Section 5.2, whose code has nine bands",
            _solves_addition("With nine bands, DPP-A", "bands = 9"),
            _multiplies("With nine bands, DPP-A", "bands = 9"),
        ),
    )


def _figure_14(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Analogy as regression",
        lines.regressions(**lines.scope.regression),
        lines.scope.other_seeds,
        caption=f"{_REGRESSION} At the quick budget, the baseline has seven times the steps.",
        claims=cited(
            "Section 7.6",
            near_zero("DPP-A's error is near zero in every region", DPP, ANALOGY, GUESS_MSE),
            ahead(
                "DPP-A is far ahead of no attention",
                Lag(DPP, ANALOGY, (NONE,)),
                far=True,
                guess=GUESS_MSE,
            ),
        ),
    )


def _figure_15(lines: Lines) -> FigurePlan:
    return paper_plan(
        "Arithmetic as regression",
        lines.with_settings(**lines.scope.regression).regressions(),
        lines.scope.other_seeds,
        caption=f"{_REGRESSION} At the quick budget, both lines have seven times the usual steps.",
        claims=cited(
            "Section 7.6",
            near_zero("DPP-A's error is near zero on addition", DPP, ADD, GUESS_MSE),
            about(
                "DPP-A's error is about 0.11 on multiplication",
                Mean(DPP, MULTIPLY),
                0.11,
                style=".4f",
            ),
            about(
                "With no attention, that error is about 0.17",
                Mean(NONE, MULTIPLY),
                0.17,
                style=".4f",
            ),
        ),
    )


def _l1(lines: Lines, splits: tuple[str, ...], source: str) -> FigurePlan:
    """Figures 16 and 17."""
    dpp, *swept = lines.penalties("l1", lines.scope.l1_weights)
    return paper_plan(
        f"{lines.task.capitalize()}: L1 across λ",
        [dpp, *swept],
        lines.scope.other_seeds,
        caption="An L1 penalty of weight λ on the cells' gates takes the place of DPP attention.",
        claims=cited(source, *_behind_dpp("L1", swept, splits)),
    )


def _one_step(lines: Lines, method: str, where: str, log_det: str) -> FigurePlan:
    """Figures 18 and 19."""
    dpp, *swept = lines.penalties(method, lines.scope.dpp_weights)
    ranges = (
        claim
        for line in swept
        for claim in one_step_claims(line.label, f"At {line.label}, one-step DPP-A")
    )
    return paper_plan(
        f"Analogy: one-step DPP-A {where}",
        [dpp, *swept],
        lines.scope.other_seeds,
        caption="The gates are fitted in training, by a log-det of weight λ, and no band is "
        f"dropped. The log-det is {log_det}.",
        claims=on_length(ranges)
        + cited("Section 7.8", *_behind_dpp("one-step DPP-A", swept, ANALOGY)),
    )


def one_step_claims(line: str, name: str) -> tuple[Claim, ...]:
    ranges = (
        about(
            f"{name} scores about {low:.0%} to {high:.0%} on {split}",
            Mean(line, (split,)),
            low,
            high,
        )
        for split, low, high in (("translation", 0.3, 0.6), ("scale", 0.2, 0.4))
    )
    return cited("Section 7.8", *ranges)


def _behind_dpp(name: str, lines: Sequence[Line], splits: tuple[str, ...]) -> list[Claim]:
    return [
        ahead(f"DPP-A is far ahead of {name} at {label}", Lead(DPP, splits, (label,)), far=True)
        for label in (line.label for line in lines)
    ]


def _solves_analogy(name: str, line: str) -> Claim:
    return near_perfect(f"{name} is near perfect in every region", line, ANALOGY)


def _solves_addition(name: str, line: str) -> Claim:
    return near_perfect(f"{name} is near perfect on addition", line, ADD)


def _multiplies(name: str, line: str) -> Claim:
    return about(f"{name} scores about 65% on multiplication", Mean(line, MULTIPLY), 0.65)


def _leads(statement: str, line: str, splits: Sequence[str], *others: str) -> list[Claim]:
    """A claim for each split, whose name ends the statement."""
    return [ahead(f"{statement} on {s}", Lead(line, (s,), others), far=True) for s in splits]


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
