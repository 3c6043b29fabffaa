"""What the columns of a table of problems are called, and what each one holds."""

import dataclasses
import re
from collections.abc import Collection

from gridood.errors import DataError
from gridood.tasks.files.table import listed
from gridood.tasks.problems import axis_names, term_names

OPERATION = "operation"
CHOICE, FOIL = "choice", "foil"
_SYNONYMS = {"option": CHOICE, "distractor": FOIL, "op": OPERATION, "operator": OPERATION}
_UNIT = re.compile(r"\s*(\(.*\)|\[.*\])$")  # as in a_x (cm)
_GAP = r"[\s_.-]"
_LETTERED_AXES = "xyz"
# A lone choice_x is more likely what someone chose, so it is an extra column.
_LIKE_A_CHOICE = re.compile(
    rf"(?!choice{_GAP}\w$)(.{_GAP})?(choice|option|foil|distractor).*{_GAP}[xyz\d]"
)


@dataclasses.dataclass(frozen=True)
class Columns:
    """Places in the header. Each coordinate has a list of them, as a column may be repeated."""

    terms: list[list[list[int]]]  # by point, the answer last, and then by axis
    offered: list[list[list[int]]]  # likewise
    are_foils: bool  # whether the answer is left out of `offered`
    operation: list[int]


@dataclasses.dataclass(frozen=True)
class _Coordinate:
    point: str  # such as a, or choice3
    axis: str  # empty if the title has none
    is_joined: bool  # as in ax, which a word such as "by" also looks like


def header_for(
    context_length: int, choices: int, dimensions: int, has_operations: bool
) -> list[str]:
    """The columns, as gridood writes them."""
    points = [*term_names(context_length), *(f"{CHOICE}{n + 1}" for n in range(choices))]
    titles = [f"{point}_{axis}" for point in points for axis in axis_names(dimensions)]
    return [*titles, OPERATION] if has_operations else titles


class Header:
    """Reads the header of a task's table."""

    def __init__(self, context_length: int, has_operations: bool) -> None:
        *self._terms, self._surplus = term_names(context_length + 1)
        self._has_operations = has_operations
        terms = "|".join([self._surplus, *reversed(self._terms)])
        self._pattern = re.compile(
            rf"(?:(?P<kind>choice|option|foil|distractor){_GAP}*(?P<number>\d+)(?!\d)"
            rf"|(?P<term>{terms}))(?:(?P<gap>{_GAP}*)(?P<axis>[a-z]|\d\d?))?"
        )

    @property
    def example(self) -> str:
        return listed(header_for(len(self._terms) - 1, 0, 2, self._has_operations))

    def is_known(self, title: str) -> bool:
        found = self._coordinate(title)
        return _is_axis(found.axis or "x") if found else self._is_operation(title)

    def columns(self, titles: list[str], where: str) -> Columns:
        """Raises DataError, which starts with `where`, unless they hold whole problems."""
        places = self._places(titles)
        axes = self._axes(places, where)

        def of_point(point: str) -> list[list[int]]:
            # On a line, a point needs no axis in its name.
            bare = places.get((point, ""), []) if len(axes) == 1 else []
            found = [places.get((point, axis), bare) for axis in axes]
            if not all(found):
                name = f"{point}_{axes[found.index([])]}".removesuffix("_")
                role = ", which is the answer" if point == self._terms[-1] else ""
                raise DataError(
                    f"{where}: there is no column {name}{role}; expected {self.example}"
                )
            return found

        terms = [of_point(term) for term in self._terms]
        operation = [place for place, title in enumerate(titles) if self._is_operation(title)]
        if self._has_operations and not operation:
            raise DataError(f"{where}: there is no column {OPERATION}; expected {self.example}")
        if all((self._surplus, axis) in places for axis in axes):
            raise DataError(
                f"{where}: this task's problems end with the answer {self._terms[-1]}, but there "
                f"is a point {self._surplus} too; choose another task, or rename its columns"
            )
        points = {point for point, axis in places if axis in axes or (not axis and len(axes) == 1)}
        choices, foils = (_numbered(kind, points) for kind in (CHOICE, FOIL))
        if choices and foils:
            raise DataError(f"{where}: expected columns of choices or of foils, got both")
        for title in titles:
            is_unknown = not (choices or foils or self._coordinate(title))
            if is_unknown and _LIKE_A_CHOICE.fullmatch(_plain(title)):
                raise DataError(
                    f"{where}: column {title} looks like a choice; call such columns choice1_x or "
                    "foil1_x and so on, or give them other names to leave them out"
                )
        if len(choices) == 1:
            raise DataError(f"{where}: expected at least 2 choices a problem, got 1")
        offered = [of_point(point) for point in choices or foils]
        for of_axis in zip(*terms, *offered, strict=True):
            _refuse_mixed_units([titles[place] for places in of_axis for place in places], where)
        return Columns(terms, offered, bool(foils), operation)

    def _coordinate(self, title: str) -> _Coordinate | None:
        if not (match := self._pattern.fullmatch(_plain(title))):
            return None
        kind, axis = _SYNONYMS.get(match["kind"], match["kind"]), match["axis"] or ""
        point = match["term"] or f"{kind}{int(match['number'])}"
        is_joined = bool(match["term"] and axis and not match["gap"])
        return _Coordinate(point, str(int(axis)) if axis.isdigit() else axis, is_joined)

    def _is_operation(self, title: str) -> bool:
        name = _plain(title)
        return self._has_operations and _SYNONYMS.get(name, name) == OPERATION

    def _places(self, titles: list[str]) -> dict[tuple[str, str], list[int]]:
        """By point and axis. Titles such as ax count only where the points have no others."""
        found = {n: one for n, title in enumerate(titles) if (one := self._coordinate(title))}
        apart = {n: one for n, one in found.items() if not one.is_joined}
        named = {one.point for one in apart.values() if _is_axis(one.axis or "x")}
        joined = {one.point for one in found.values() if one.is_joined and _is_axis(one.axis)}
        if named >= set(self._terms) and not joined >= set(self._terms):
            found = apart
        places: dict[tuple[str, str], list[int]] = {}
        for place, one in found.items():
            places.setdefault((one.point, one.axis), []).append(place)
        return places

    def _axes(self, places: Collection[tuple[str, str]], where: str) -> list[str]:
        """In order, with any that the header skips. A point with no axes has the axis ""."""
        named = {axis for point, axis in places if axis and point != self._surplus}
        axes = set(filter(_is_axis, named))
        strange = [a for a in named - axes if all((term, a) in places for term in self._terms)]
        numbers = [int(axis) for axis in axes if axis.isdigit()]
        if strange or 0 < len(numbers) < len(axes):
            found = ", ".join(sorted([*axes, *strange]))
            raise DataError(f"{where}: expected the axes x, y, z or 1, 2, 3 and so on, got {found}")
        if numbers:
            return [str(axis) for axis in range(min(1, *numbers), max(numbers) + 1)]
        return [axis for axis in _LETTERED_AXES if axis <= max(axes)] if axes else [""]


def _plain(title: str) -> str:
    return _UNIT.sub("", title.strip("\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}'").strip().lower())


def _refuse_mixed_units(titles: list[str], where: str) -> None:
    found = (_UNIT.search(title.strip()) for title in titles)
    by_unit = {unit[1][1:-1].strip().lower(): unit.string for unit in found if unit}
    if len(by_unit) > 1:
        first, second, *_ = by_unit.values()
        raise DataError(
            f"{where}: columns {first} and {second} lie on one axis; give them one unit"
        )


def _is_axis(axis: str) -> bool:
    return axis.isdigit() or axis in tuple(_LETTERED_AXES)


def _numbered(kind: str, points: Collection[str]) -> list[str]:
    """The choices or the foils from 0 or 1 up to the last, with any that the header skips."""
    numbers = [int(point.removeprefix(kind)) for point in points if point.startswith(kind)]
    first = min([1, *numbers])
    # Past this many, one is missing for certain.
    last = min(max(numbers, default=0), first + len(numbers))
    return [f"{kind}{number}" for number in range(first, last + 1)]
