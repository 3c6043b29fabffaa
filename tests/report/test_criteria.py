"""The rule by which claims are judged."""

import pytest

from gridood.report.claims import (
    Lead,
    Mean,
    about,
    ahead,
    for_lines,
    near_perfect,
    near_zero,
    under,
)
from gridood.report.plans import judge

SCORE, GAP = Mean("a", ("x",)), Lead("a", ("x",), ("b",))


@pytest.mark.parametrize(
    ("claim", "inside", "outside"),
    [
        (about("", SCORE, 0.65), (0.58, 0.647, 0.72), (0.579, 0.721)),
        (about("", SCORE, 0.05), (0.04, 0.06), (0.029, 0.061)),
        (about("", SCORE, 0.95), (0.94, 0.96), (0.939, 0.971)),
        (about("", SCORE, 0.3, 0.6), (0.24, 0.68), (0.239, 0.681)),
        (about("", SCORE, 0.11, style=".4f"), (0.088, 0.132), (0.059, 0.133)),
        (about("", SCORE, 2, style=".2f"), (1.6, 2.4), (1.59, 2.41)),
        (under("", SCORE, 0.2), (0, 0.199), (0.201,)),
        (near_perfect("", "a", ("x",)), (0.98, 1), (0.979,)),
        (near_zero("", "a", ("x",), 0.5), (0, 0.01), (0.011,)),
        (ahead("", GAP), (0.02, 1), (0.019, -0.5)),
        (ahead("", GAP, far=True), (0.2,), (0.199,)),
        (ahead("", GAP, far=True, guess=0.5), (0.1,), (0.099,)),
    ],
)
def test_the_range_follows_from_the_wording(claim, inside, outside):
    assert all(map(claim.holds, inside))
    assert not any(map(claim.holds, outside))


@pytest.mark.parametrize(("value", "side"), [(0.5, "lower"), (0.9, "higher")])
def test_a_miss_names_its_side(value, side):
    verdict = judge(about("", SCORE, 0.65), {"a": {"x": [value]}}, "quick")
    assert verdict.evidence == (
        f"Ours is {value:.1%}. To hold, the mean of “a” on x must be from 58.0% to 72.0%. "
        f"Ours is {side} than the claim allows."
    )


def test_a_value_that_rounds_to_a_bound_shows_its_side():
    claim = under("", SCORE, 0.2)
    assert [*map(claim.show, (0.1997, 0.2, 0.2003, 0.21))] == ["19.97%", "20.0%", "20.03%", "21.0%"]


def test_a_claim_is_tested_on_each_variant_of_its_lines():
    def tested(*labels):
        return [(c.statement, *c.quantity.lines) for c in for_lines([ahead("s", GAP)], labels)]

    assert tested("a", "b", "a, argmax", "a (long)", "b (long)", "ab") == [
        ("s", "a", "b"),
        ("s (argmax)", "a, argmax", "b"),
        ("s (long)", "a (long)", "b (long)"),
    ]
    assert tested("a", "b, detached") == [("s (detached)", "a", "b, detached")]
