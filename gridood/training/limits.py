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


def check_sizes(spec: RunSpec, code: Code, scores_bands: bool) -> None:
    cells, bands = code.out_features, len(code.frequencies)
    seen = cells // bands * spec.top_bands if scores_bands else cells
    blocks = {"one-step": 1, "one-step-bands": bands}.get(spec.method, bands * scores_bands)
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


def check_exact_range(spec: RunSpec, task: Task) -> None:
    """An exact read-out is not tested where it would refuse its operands."""
    if spec.readout != "exact" or spec.warp == "none":
        return
    low, high = WARPS["log"].operands
    for split in task.test_splits:
        warped = split.kind in ("multiplication", "radius")
        warped |= spec.warp != "auto" and split.kind != "addition"
        least, bound = task.bounds(split)
        if warped and (least < low or bound > high + 1):
            expected = (
                f"choice or vote: under a logarithm, exact takes operands from {low} to {high:,}, "
                f"and {split.kind} {split.k} has {least:,} to {bound - 1:,}"
            )
            raise SpecError("readout", expected, spec.readout)
