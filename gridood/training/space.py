"""A spec's space: its ladder and its test regions, and the limits on both."""

import math
from decimal import Decimal

import torch

from gridood import lattices
from gridood.codes import fitting_ladder, preset_ladder
from gridood.tasks import rotation
from gridood.tasks.arithmetic import MAX_PRODUCT
from gridood.tasks.foils import MAX_REGION_POINTS
from gridood.tasks.regions import Regions
from gridood.tasks.task import FOILS, MAX_COORDINATE, Task
from gridood.training.spec import RunSpec, SpecError

FITTED_LADDER = "fit"


def ladder_of(spec: RunSpec) -> tuple[float, ...]:
    if spec.ladder == FITTED_LADDER:
        return fitting_ladder(spec.region_size, spec.band_count)
    return preset_ladder(spec.ladder, spec.band_count)


def regions_of(spec: RunSpec) -> Regions:
    side, foils = spec.region_size, _foils(spec)
    shift, scale = _numbers(spec, "shift"), _numbers(spec, "scale")
    if spec.space_size:
        if spec.space_size < 2 * side:
            raise SpecError(
                "space_size", f"0, or at least two regions: {2 * side}", spec.space_size
            )
        reach = {"arithmetic": MAX_PRODUCT, "rotation": rotation.MAX_SIDE}.get(spec.task, math.inf)
        shift = shift or (spec.space_size - side,)
        scale = scale or (max(1, int(min(spec.space_size, reach)) // side - 1),)
    periods = _periods(spec) if "lattice" in foils else ()
    return Regions(spec.regions, shift, scale, spec.spread, foils, periods)


def task_fields(spec: RunSpec) -> tuple[int, int, int, int, Regions, int]:
    """The arguments of a `Task`."""
    for field in ("region_size", "spread"):
        if getattr(spec, field) ** spec.dimensions > MAX_REGION_POINTS:
            expected = f"at most 2^62 points in {spec.dimensions} dimensions"
            raise SpecError(field, expected, getattr(spec, field))
    sizes = spec.region_size, spec.choices, spec.dimensions
    return spec.seed, *sizes, regions_of(spec), spec.kernel_locations


def check_space(spec: RunSpec, task: Task) -> None:
    """Raise SpecError unless every test region can be made."""
    if 0 in task.regions.scale:
        raise SpecError("scale", "no 0", spec.scale)
    if spec.spread and ("spread" not in task.kinds or spec.data or spec.spread < spec.region_size):
        expected = "0, or for generated analogies at least the region's size"
        raise SpecError("spread", expected, spec.spread)
    if isinstance(task, rotation.Rotation):
        if spec.dimensions != 2:
            raise SpecError("dimensions", "2 for rotation", spec.dimensions)
        if spec.shift:
            raise SpecError("shift", "none for rotation, which is about the origin", spec.shift)
        if len(task.regions.scale) > 1 or min(task.regions.scale, default=1) < 0:
            raise SpecError("scale", "one positive number for rotation", spec.scale)

    limits = {
        "multiplication": (MAX_PRODUCT, "products up to 10^8"),
        "radius": (rotation.MAX_SIDE, "coordinates up to 2^20 for rotation"),
    }
    for split in task.test_splits:
        limit, name = limits.get(split.kind, (MAX_COORDINATE, "coordinates within ±2^31"))
        if (reach := max(map(abs, task.bounds(split)))) > limit:
            field = _cause(spec, split.kind)
            expected = f"test regions with {name}, but {split.kind} {split.k} reaches {reach:,}"
            raise SpecError(field, expected, getattr(spec, field))


def _cause(spec: RunSpec, kind: str) -> str:
    own = "shift" if kind in ("translation", "addition") else "scale"
    return next(field for field in (own, "space_size", "region_size") if getattr(spec, field))


def _foils(spec: RunSpec) -> tuple[str, ...]:
    names = FOILS if spec.foils == "all" else [name.strip() for name in spec.foils.split(",")]
    if not set(names) <= set(FOILS):
        raise SpecError("foils", f"all, or any of {', '.join(FOILS)} with commas", spec.foils)
    return tuple(dict.fromkeys(names))


def _numbers(spec: RunSpec, field: str) -> tuple[int, ...]:
    text = getattr(spec, field)
    try:
        numbers = [Decimal(part) for part in text.split(",")] if text else []
        whole = all(abs(number) <= MAX_COORDINATE and number % 1 == 0 for number in numbers)
    except ArithmeticError:
        numbers, whole = [], False
    if not whole or len(numbers) not in (0, 1, spec.dimensions):
        expected = f"a whole number within ±2^31, or {spec.dimensions} with commas"
        raise SpecError(field, expected, text)
    return tuple(map(int, numbers))


def _periods(spec: RunSpec) -> tuple[tuple[float, ...], ...]:
    """The lattice of the ladder's finest band whose period is long enough to round well."""
    ladder = ladder_of(spec)
    frequency = max((f for f in ladder if f <= 0.25), default=0.25)
    waves = lattices.simplex_waves(frequency, 0, spec.dimensions)
    free = [waves[wave] for wave in lattices.free_waves(spec.dimensions)]
    basis = math.tau * torch.tensor(free, dtype=torch.float64, device="cpu").inverse().T
    return tuple(map(tuple, basis.tolist()))
