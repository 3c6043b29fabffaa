"""What the relational binding paper claims of its figures."""

from gridood.report.claims import Claim, Lag, Mean, Times
from gridood.report.criteria import about, ahead, cited, does_not_learn
from gridood.report.plans import FigurePlan
from gridood.studies.binding.figures.labels import (
    CHL,
    FAMILIAR,
    FIXED,
    LEABRA,
    MEAN,
    NO_HEBB,
    NOVEL,
    PINEDA,
    SYMMETRIC,
    TUNED,
)

_RESULTS = "Section 3.1"


def claims_of(name: str, plan: FigurePlan) -> tuple[Claim, ...]:
    prefix = f"{LEABRA}, "
    sizes = [
        line.label.removeprefix(prefix) for line in plan.lines if line.label.startswith(prefix)
    ]
    return {
        "binding-4": _FIGURE_4,
        "binding-5": tuple(claim for size in sizes for claim in _figure_5_claims(size)),
        "binding-ablations": _EXPLANATION,
    }.get(name, ())


def _figure_5_claims(size: str) -> tuple[Claim, ...]:
    ratio = Times(f"{CHL}, {size}", FAMILIAR, (f"{LEABRA}, {size}",))
    return cited(
        _RESULTS,
        about(f"At {size}, CHL's error is about twice Leabra's", ratio, 2, style=".2f"),
        *(
            does_not_learn(f"At {size}, {rule} does not learn the task", f"{rule}, {size}")
            for rule in (PINEDA, SYMMETRIC)
        ),
    )


_FIGURE_4 = cited(
    _RESULTS,
    about(
        "Trained on a quarter of the inputs, tuned Leabra makes about 5% errors",
        Mean("400 × 40", FAMILIAR),
        0.05,
    ),
    about("Trained on a tenth of them, it makes about 20% errors", Mean("300 × 20", FAMILIAR), 0.2),
    about("On novel objects, its error levels off at about 15%", Mean("400 × 40", NOVEL), 0.15),
)
_EXPLANATION = cited(
    "Section 3, which credits Hebbian learning and inhibitory competition",
    *(
        ahead(
            f"On {split} objects, tuned Leabra is ahead of {variant}", Lag(TUNED, (split,), (line,))
        )
        for line, variant in (
            (NO_HEBB, "itself without the Hebbian term"),
            (MEAN, "itself with mean inhibition in place of kWTA"),
            (FIXED, "itself with fixed inhibition in place of kWTA"),
        )
        for split in FAMILIAR + NOVEL
    ),
)
