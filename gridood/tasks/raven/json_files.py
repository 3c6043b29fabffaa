"""The benchmark's JSON, which maps an index to {"rules": [...], "rpm": [...], "target": i}."""

import functools
import json
import re
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError, create_model

from gridood.errors import DataError
from gridood.ops.reach import MAX_COORDINATE
from gridood.tasks.files.stored import opened_file
from gridood.tasks.problems import CONFOUNDER, MARKED, StoredProblems
from gridood.tasks.raven.puzzles import (
    ARITHMETIC,
    ATTRIBUTES,
    CHOICES,
    CONTEXT_LENGTH,
    RULES,
    SIDE,
    Puzzles,
)

MAX_BYTES, MAX_PUZZLES = 4 * 10**9, 1_000_000
_SHOWN, _ALL = CONTEXT_LENGTH + CHOICES, SIDE**2 - 1 + CHOICES
_CONFOUNDER = re.compile(r"Confounder(\d{1,9})", re.ASCII)
_SIZE = ATTRIBUTES.index("Size")

# The benchmark writes its numbers as text. Going through text also keeps `true` from being 1.
_Whole = Annotated[int, Field(gt=-MAX_COORDINATE, lt=MAX_COORDINATE), BeforeValidator(str)]
_OneObject = Annotated[list[dict[str, Any]], Field(min_length=1, max_length=1)]


class _Entry(BaseModel):
    rpm: list[_OneObject]
    target: Annotated[int, Field(ge=0, lt=CHOICES), BeforeValidator(str)]
    rules: _OneObject = [{}]


@dataclass(frozen=True)
class _StoredPuzzles(StoredProblems):
    names: Sequence[str] = ()

    @property
    def dimensions(self) -> int:
        return 1

    def place(self, index: int) -> str:
        return f"puzzle {self.names[index]}"


class _Puzzle(NamedTuple):
    names: tuple[str, ...]  # of its A attributes
    values: np.ndarray  # (37, A): the context, and then the choices
    target: int
    marks: tuple[int, ...]  # (A,)


def read_puzzles(path: Path) -> StoredProblems:
    """Raises DataError, which names the first puzzle that is malformed."""
    document = _document(path)
    if isinstance(document, list):
        document = dict(enumerate(document))
    if not isinstance(document, dict) or not document:
        raise DataError(f"{path}: expected an object that maps each index to a puzzle")
    check_count(path, len(document))
    first = next(iter(document.values()))
    for name, puzzle in document.items():
        if not isinstance(puzzle, _Puzzle):
            fault = puzzle if isinstance(puzzle, ValueError) else "expected an object with an rpm"
            raise DataError(f"{path}: puzzle {name}: {fault}")
        if puzzle.names != first.names:
            expected, found = (", ".join(each.names) for each in (first, puzzle))
            raise DataError(f"{path}: puzzle {name}: expected attributes {expected}, got {found}")

    # Saving with sorted keys puts puzzle 10 before puzzle 2.
    names = sorted(document, key=lambda name: (len(str(name)), str(name)))
    puzzles = [document[name] for name in names]
    values = torch.from_numpy(np.stack([puzzle.values for puzzle in puzzles]))
    if _are_less_1(values[..., _SIZE]):
        values[..., _SIZE] += 1
    context, choices = values.split([CONTEXT_LENGTH, CHOICES], dim=1)
    correct = torch.tensor([puzzle.target for puzzle in puzzles])
    answers = choices[torch.arange(len(correct)), correct]
    least = context.amin(1).minimum(answers)  # A negative foil is simply a wrong choice.
    if (least < 0).any():
        place, attribute = (least < 0).nonzero()[0].tolist()
        raise DataError(
            f"{path}: puzzle {names[place]}: {first.names[attribute]}: expected values from 0, "
            f"got {int(least[place, attribute])}"
        )
    marks = torch.tensor([puzzle.marks for puzzle in puzzles])
    return _StoredPuzzles(context, answers, choices, correct, marks=marks, names=names)


def _are_less_1(sizes: torch.Tensor) -> bool:
    """The benchmark's first generator wrote each size (N, 37) less 1, which spoils every sum.

    A small file, or one of a large range, may have no -1 to show it, so the sums decide first.
    """
    rows = sizes[:, : 2 * SIDE].unflatten(1, (2, SIDE))
    as_written, raised = (_count_sums(rows + more) for more in (0, 1))
    return raised > as_written or (raised == as_written and int(sizes.min()) == -1)


def _count_sums(rows: torch.Tensor) -> int:
    """In how many puzzles (N, 2, 10) the first or the last of both rows is the sum of the rest."""
    ends = rows[..., [0, -1]]
    return int(((2 * ends == rows.sum(2, keepdim=True)) & (ends != 0)).all(1).any(1).sum())


def write_puzzles(path: Path, blocks: Iterable[Puzzles]) -> None:
    entries = (entry for puzzles in blocks for entry in _entries(puzzles))
    with path.open("w", encoding="utf-8") as file:
        for index, entry in enumerate(entries):
            file.write(f'{"," if index else "{"}\n"{index}": {json.dumps(entry)}')
        file.write("\n}\n")


def check_count(name: Path | str, count: int) -> None:
    if count > MAX_PUZZLES:
        raise DataError(f"{name}: expected at most {MAX_PUZZLES:,} puzzles, got {count:,}")


def _entries(puzzles: Puzzles) -> Iterable[dict[str, Any]]:
    extra = range(puzzles.panels.shape[2] - len(ATTRIBUTES))
    names = [*ATTRIBUTES, *(f"Confounder{number}" for number in extra)]
    panels = torch.cat((puzzles.panels, puzzles.choices), dim=1).tolist()
    for own, rules, target in zip(panels, puzzles.rules, puzzles.correct.tolist(), strict=True):
        named = dict(zip(ATTRIBUTES, (RULES[rule] for rule in rules), strict=True))
        # The benchmark's loaders expect an angle, and a rule for the one object's position.
        rpm = [[{**dict(zip(names, map(str, panel), strict=True)), "Angle": "0"}] for panel in own]
        yield {"rules": [{"Number/Position": RULES[0], **named}], "rpm": rpm, "target": target}


def _document(path: Path) -> Any:
    try:
        with opened_file(path) as file:
            if (size := path.stat().st_size) > MAX_BYTES:
                raise DataError(f"{path}: expected at most {MAX_BYTES:,} bytes, got {size:,}")
            return json.load(file, object_hook=_compact)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(f"{path} is not the benchmark's JSON, or is damaged: {error}") from error


def _compact(entry: dict[str, Any]) -> Any:
    """A puzzle becomes an array as soon as it is parsed, as its panels take ten times the space.

    A fault is returned, since only the enclosing object knows the puzzle's name.
    """
    if "rpm" not in entry:
        return entry
    try:
        return _puzzle(_Entry.model_validate(entry))
    except ValidationError as faults:
        first = faults.errors()[0]
        found = "" if first["type"] == "missing" else f", got {reprlib.repr(first['input'])}"
        return ValueError(f"{': '.join(map(str, first['loc']))}: {first['msg']}{found}")
    except ValueError as fault:
        return fault


def _puzzle(entry: _Entry) -> _Puzzle:
    if (count := len(entry.rpm)) not in (_ALL, _SHOWN):
        raise ValueError(
            f"expected {_ALL} panels in rpm ({SIDE} rows of {SIDE} less the last, and {CHOICES} "
            f"choices), or the last {_SHOWN} of those, got {count}"
        )
    shown = {f"panel {place}": entry.rpm[place][0] for place in range(count - _SHOWN, count)}
    matches = filter(None, map(_CONFOUNDER.fullmatch, set().union(*shown.values())))
    names = (*ATTRIBUTES, *(match[0] for match in sorted(matches, key=lambda m: int(m[1]))))
    panels = _panels_of(names).validate_python(shown).values()
    values = np.array([list(vars(panel).values()) for panel in panels])

    ruled = values[-CHOICES:, : len(ATTRIBUTES)]
    if (times := int((ruled == ruled[entry.target]).all(1).sum())) > 1:
        raise ValueError(
            f"expected the answer once among the choices, but it is there {times} times"
        )
    marks = [MARKED if entry.rules[0].get(name) == RULES[ARITHMETIC] else 0 for name in ATTRIBUTES]
    marks += [CONFOUNDER] * (len(names) - len(marks))
    return _Puzzle(names, values, entry.target, tuple(marks))


@functools.lru_cache(maxsize=8)
def _panels_of(names: tuple[str, ...]) -> TypeAdapter[dict[str, BaseModel]]:
    fields: dict[str, Any] = dict.fromkeys(names, (_Whole, ...))
    return TypeAdapter(dict[str, create_model("Panel", **fields)])  # type: ignore[misc, arg-type]
