"""Which parts go together, and how large they may be. Nothing is allocated to find out."""

from collections.abc import Collection, Iterator

from gridood.codes import Code, GridCode
from gridood.models.learned_codes import PlaceLearnedCode
from gridood.models.one_hot import OneHotCode
from gridood.models.outside import RawCode
from gridood.models.warps import WARPS
from gridood.tasks.task import Task
from gridood.training.spec import RunSpec, SpecError

_MAX_WEIGHTS_LOG2, _MAX_KERNEL_LOG2, _MAX_BATCH_RATES_LOG2 = 29, 29, 31
_EXPECTED_WARPS = {"multiplication": "log", "radius": "log-polar"}  # of `auto`


def check_sizes(spec: RunSpec, code: Code, scores_bands: bool) -> None:
    cells, bands = code.out_features, len(code.frequencies)
    seen = cells // bands * spec.top_bands if scores_bands else cells
    # Regression scores the bands too, to find the one that it is measured on.
    scored = scores_bands or spec.readout == "regression"
    blocks = {"one-step": 1, "one-step-bands": bands}.get(spec.method, bands * scored)
    kernel = cells**2 // blocks if blocks else 0
    tokens = spec.batch_size * spec.choices * (4 if spec.method == "dropout" else 1)
    for field, count, log2, what in (
        ("code", sum(w.numel() for w in code.parameters()), _MAX_WEIGHTS_LOG2, "weights"),
        ("phase_count", kernel, _MAX_KERNEL_LOG2, "entries in V"),
        ("hidden_size", 4 * spec.hidden_size * seen, _MAX_WEIGHTS_LOG2, "input weights"),
        ("batch_size", tokens * seen, _MAX_BATCH_RATES_LOG2, "rates in a batch's choices"),
    ):
        if count > 2**log2:
            expected = f"at most 2^{log2} {what}, not the {count} of this size"
            raise SpecError(field, expected, getattr(spec, field))


def check_combination(
    spec: RunSpec, code: Code, all_band_methods: list[str], one_band_methods: list[str]
) -> None:
    for field, values, cause in _needs(spec, code, all_band_methods, one_band_methods):
        if getattr(spec, field) not in values:
            expected = f"{' or '.join(map(str, values))} with {cause} {getattr(spec, cause)}"
            raise SpecError(field, expected, getattr(spec, field))


def _needs(
    spec: RunSpec, code: Code, all_band_methods: list[str], one_band_methods: list[str]
) -> Iterator[tuple[str, Collection[object], str]]:
    """A field, the values that it may have, and the field that says so."""
    if isinstance(code, OneHotCode):
        # Its weights are the LSTM's input weights, so nothing can stand between the two.
        yield "method", ["none"], "code"
        yield "reasoner", ["lstm"], "code"
    if code.learned:
        # Cells that are still to be learned can be neither scored in advance nor regressed on.
        yield "method", all_band_methods, "code"
        yield "readout", ["choice"], "code"
    if code.extent is not None:
        for field in ("dimensions", "shift", "scale", "space_size", "spread", "foils"):
            yield field, [getattr(RunSpec, field)], "code"
    if isinstance(code, PlaceLearnedCode):
        yield "dimensions", [2], "code"
    if isinstance(code, RawCode):
        yield "method", ["none", "dpp"], "code"
        yield "readout", ["choice", "coordinates"], "code"
    if spec.reasoner == "linear":
        # A linear score of a choice cannot depend on the context.
        yield "readout", ["coordinates"], "reasoner"
    if spec.readout == "exact":
        if not isinstance(code, GridCode):
            yield "code", ["grid", "learned", "place-learned"], "readout"
        yield "method", one_band_methods, "readout"
        yield "top_bands", [1], "readout"
    if spec.warp != "none":
        yield "code", ["grid"], "warp"
        yield "readout", ["choice", "vote", "exact"], "warp"
    if spec.warp == "log-polar":
        yield "dimensions", [2], "warp"


def check_warped_range(spec: RunSpec, task: Task) -> None:
    """A model is not tested where it would refuse its points."""
    for split in task.test_splits:
        warp = _EXPECTED_WARPS.get(split.kind, "none") if spec.warp == "auto" else spec.warp
        if warp == "none" or split.kind == "addition":
            continue
        (low, high), (least, bound) = WARPS[warp].operands, task.bounds(split)
        found = f"{split.kind} {split.k} has {least:,} to {bound - 1:,}"
        if spec.readout == "exact" and (least < low or bound > high + 1):
            expected = f"under warp {warp}, exact takes operands from {low:,} to {high:,}"
            raise SpecError("readout", f"choice or vote: {expected}, and {found}", spec.readout)
        if warp == "log" and least < 0:
            raise SpecError("warp", f"none: a logarithm has no sign, and {found}", spec.warp)


def check_table_side(spec: RunSpec) -> None:
    """Far past the limit on weights, a one-hot table has too many for torch even to outline."""
    side = spec.one_hot_regions * spec.region_size
    if side**2 > 2**_MAX_WEIGHTS_LOG2:
        expected = f"at most 2^{_MAX_WEIGHTS_LOG2} points in a one-hot code, not {side:,}²"
        raise SpecError("region_size", expected, spec.region_size)
