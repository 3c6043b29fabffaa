"""The generator against the benchmark's rules as its papers state them, and its JSON files."""

import collections
import itertools
import json

import pytest
import torch

from gridood.errors import DataError
from gridood.tasks.problems import CONFOUNDER, MARKED, TRAIN, VALIDATION, Split
from gridood.tasks.raven.json_files import read_puzzles, write_puzzles
from gridood.tasks.raven.puzzles import RULES, draw_puzzles
from gridood.tasks.raven.task import Raven


def answers_of(puzzles):
    return puzzles.choices[torch.arange(len(puzzles.correct)), puzzles.correct]


def matrices_of(puzzles):
    """(N, attribute, row, column)."""
    whole = torch.cat((puzzles.panels, answers_of(puzzles)[:, None]), dim=1)
    return whole.mT.unflatten(2, (10, 10))


def variant_of(rule, rows, size):
    """Which form of the rule the rows follow. It fails if they follow none."""
    steps = {b - a for row in rows for a, b in itertools.pairwise(row)}
    assert 0 <= min(map(min, rows)) <= max(map(max, rows)) < size + (rule == "Distribute_Three")
    if rule in ("Constant", "Progression"):
        (step,) = steps
        assert abs(step) in ((0,) if rule == "Constant" else (1, 2))
        return step
    if rule == "Distribute_Three":
        assert len(set(rows[0])) == 10
        (roll,) = (by for by in (1, -1) if [r[-by:] + r[:-by] for r in rows[:-1]] == rows[1:])
        return roll
    assert all(row[-1] > 0 for row in rows)
    (total,) = (at for at in (0, -1) if all(2 * row[at] == sum(row) for row in rows))
    assert total == 0 or all(row[-2] > 0 for row in rows)
    return total


@pytest.mark.parametrize("size", [19, 50, 10**9])
def test_every_attribute_follows_its_rule_and_each_form_is_as_likely_as_stated(size):
    puzzles = draw_puzzles(3, torch.arange(800), size)
    seen = collections.Counter(
        (place > 0, RULES[rule], variant_of(RULES[rule], rows, size))
        for matrix, rules in zip(matrices_of(puzzles).tolist(), puzzles.rules.tolist(), strict=True)
        for place, (rows, rule) in enumerate(zip(matrix, rules, strict=True))
    )
    forms = dict(zip(RULES, (1, 4, 2, 2), strict=True))
    assert len(seen) == 7 + 9  # Type is never arithmetic.
    for (may_be_arithmetic, rule, _), count in seen.items():
        expected = (1600 / 4 if may_be_arithmetic else 800 / 3) / forms[rule]
        assert abs(count - expected) < 4 * expected**0.5


def test_the_terms_of_a_sum_are_spread_as_when_each_is_drawn_from_what_is_left():
    puzzles = draw_puzzles(4, torch.arange(1000), 1000)
    rows = matrices_of(puzzles)[puzzles.rules == RULES.index("Arithmetic")].flatten(0, 1)
    ours = rows.sort(descending=True).values.double().mean(0)
    generator = torch.Generator().manual_seed(0)
    left, terms = torch.randint(500, 1000, (20_000,), generator=generator), []
    for _ in range(9):
        terms.append((torch.rand(20_000, generator=generator) * (left + 1)).long())
        left = left - terms[-1]
    plain = torch.stack([sum(terms), *terms], dim=1).sort(descending=True).values.double().mean(0)
    torch.testing.assert_close(ours, plain, rtol=0.06, atol=0.1)


def test_the_choices_are_every_mix_of_right_values_and_wrong_ones_from_the_puzzle():
    puzzles = draw_puzzles(5, torch.arange(800), 1000, confounders=2)
    ranks = []
    for choices, matrix in zip(puzzles.choices.tolist(), matrices_of(puzzles), strict=True):
        assert len({tuple(choice[:3]) for choice in choices}) == 8
        for place, answer in enumerate(matrix[:3, -1, -1].tolist()):
            (wrong,) = {choice[place] for choice in choices} - {answer}
            others = sorted(set(matrix[:3].flatten().tolist()) - {answer})
            ranks.append((others.index(wrong) + 0.5) / len(others))
    assert (torch.tensor(ranks).histc(4, 0, 1) - 600).abs().max() < 90
    assert (puzzles.correct.bincount() - 100).abs().max() < 40
    assert (puzzles.marks[:, 3:] == CONFOUNDER).all()
    assert puzzles.panels[..., 3:].double().std() == pytest.approx(1000 / 12**0.5, rel=0.02)


def test_a_puzzle_depends_on_its_seed_split_and_index_alone():
    task, indices = Raven(0, 50, 8, 1, ranges=(50,), peak_probability=0.51), torch.arange(40)
    whole, part = task.problems(TRAIN, indices), task.problems(TRAIN, indices[7:9])
    assert all(
        v is None or torch.equal(v[7:9], getattr(part, name)) for name, v in vars(whole).items()
    )
    splits = TRAIN, VALIDATION, Split("range", 50)
    assert len(torch.cat([task.problems(s, indices).context for s in splits]).unique(dim=0)) == 120
    peaks = whole.context_spread[..., 1]
    assert 0.51 <= peaks.min() < 0.52
    assert peaks.mean() == pytest.approx(0.755, abs=0.01)
    torch.testing.assert_close(whole.choice_spread.sum(-1), torch.ones(40, 8, 3))


PUZZLES = draw_puzzles(6, torch.arange(12), 50, confounders=2)


@pytest.fixture
def document(tmp_path):
    write_puzzles(tmp_path / "clean.json", [PUZZLES])
    return json.loads((tmp_path / "clean.json").read_text())


def with_sizes_less_1(document):
    for panel in (panel[0] for puzzle in document.values() for panel in puzzle["rpm"]):
        panel["Size"] = str(int(panel["Size"]) - 1)
    return json.dumps(document).encode()


def with_numbers(document):
    for puzzle in document.values():
        puzzle["rpm"] = [[{k: int(v) for k, v in panel[0].items()}] for panel in puzzle["rpm"]]
    return json.dumps(document).encode()


SAVED = {
    "as the benchmark saves it": lambda d: json.dumps(
        {i: {**puzzle, "target": str(puzzle["target"])} for i, puzzle in d.items()}, indent=1
    ).encode(),
    "by its first generator": with_sizes_less_1,
    "with numbers": with_numbers,
    "with sorted keys": lambda d: json.dumps(d, sort_keys=True).encode(),
    "as a list": lambda d: json.dumps(list(d.values())).encode(),
    "with a byte-order mark": lambda d: json.dumps(d).encode("utf-8-sig"),
    "in UTF-16": lambda d: json.dumps(d).encode("utf-16"),
    "with the shown panels alone": lambda d: json.dumps(
        {i: {**puzzle, "rpm": puzzle["rpm"][-37:]} for i, puzzle in d.items()}
    ).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_gives_back_its_puzzles_however_it_was_saved(how, document, tmp_path):
    (tmp_path / "saved.json").write_bytes(SAVED[how](document))
    stored = read_puzzles(tmp_path / "saved.json")
    for name in ("context", "choices", "correct", "marks"):
        assert torch.equal(getattr(stored, name), getattr(PUZZLES, name))
    assert (stored.marks == MARKED).any()
    assert (stored.dimensions, stored.place(10)) == (1, "puzzle 10")


def test_sizes_are_raised_by_1_where_the_sums_show_it_and_not_for_a_stray_minus_1(tmp_path):
    path, far = tmp_path / "far.json", draw_puzzles(6, torch.arange(4), 10**9)
    assert (far.rules[:, 1] == RULES.index("Arithmetic")).any()
    assert far.panels[..., 1].min() > 0
    write_puzzles(path, [far])
    clean = json.loads(path.read_text())
    path.write_bytes(with_sizes_less_1(json.loads(path.read_text())))
    assert torch.equal(read_puzzles(path).context, far.context)

    clean["0"]["rpm"][-1][0]["Size"] = "-1"
    path.write_text(json.dumps(clean))
    assert torch.equal(read_puzzles(path).context, far.context)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p["rpm"].pop(), "expected 107 panels in rpm .* got 106"),
        (lambda p: p.pop("rpm"), "expected an object with an rpm"),
        (lambda p: p.pop("target"), "target: Field required"),
        (lambda p: p.update(target=8), "target: .* less than 8, got '8'"),
        (lambda p: p.update(rules="Constant"), "rules: .* valid list, got 'Constant'"),
        (lambda p: p["rpm"][80][0].pop("Color"), "panel 80: Color: Field required"),
        (lambda p: p["rpm"][80][0].update(Size="1.5"), "panel 80: Size: .* integer, got .1.5"),
        (lambda p: p["rpm"][80][0].update(Type=True), "panel 80: Type: .* integer, got .True"),
        (lambda p: p["rpm"][80][0].update(Type=2**31), "panel 80: Type: .* less than 2147483648"),
        (lambda p: p["rpm"][3].append({}), "rpm: 3: List should have at most 1 item"),
        (lambda p: p["rpm"][80][0].update(Confounder2=1), "panel 70: Confounder2: Field required"),
        (lambda p: [q[0].pop("Confounder1") for q in p["rpm"]], "expected attributes Type, Size"),
        (lambda p: p.update(rpm=p["rpm"][:99] + p["rpm"][-1:] * 8), "expected the answer once"),
    ],
)
def test_a_malformed_puzzle_is_named(spoil, message, document, tmp_path):
    spoil(document["7"])
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(DataError, match=rf"bad\.json: puzzle 7: {message}"):
        read_puzzles(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b'{"0": {"rpm": [', "is damaged.*line 1 column 16"),
        (b"a_x,b_x\n1,2\n", "is not the benchmark's JSON"),
        (b"PK\3\4\xff\xfe\xff", "is not the benchmark's JSON"),
        (b"{}", "expected an object that maps each index to a puzzle"),
    ],
)
def test_a_file_of_something_else_is_refused(contents, message, tmp_path):
    (tmp_path / "other.json").write_bytes(contents)
    with pytest.raises(DataError, match=message):
        read_puzzles(tmp_path / "other.json")
