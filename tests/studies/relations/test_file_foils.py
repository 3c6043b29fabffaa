"""Foils that are drawn for a file which has none."""

import pytest
import torch

from gridood.studies.relations.own_data.file_foils import FileRows, box_of
from gridood.tasks.files import StoredProblems

COUNT, CHOICES = 6000, 5


def rows_of(answers, context=None, operation=None):
    context = answers[:, None].roll(1, 0) if context is None else context
    stored = StoredProblems(context, answers, operation=operation)
    return FileRows(stored, torch.arange(len(answers)), CHOICES, box_of(stored))


def guesses(choices, answers):
    """Ways to pick from the choices alone, even for one who knows how the answers are spread."""
    points = choices.double()
    apart = (points[:, :, None] - points[:, None]).norm(dim=-1)
    known = answers[-500:].double()
    density = (points[:, :, None] - known).norm(dim=-1).topk(10, largest=False).values.sum(-1)
    merits = (
        points[..., 0],
        apart.sum(-1),
        apart.sort().values[..., 1],
        density,
        points[..., -1] % 1,
    )
    ranks = [m + 1e-9 * torch.rand_like(m) for m in merits] + [
        torch.arange(CHOICES).expand_as(density)
    ]
    return torch.stack([pick(rank, -1) for rank in ranks for pick in (torch.argmax, torch.argmin)])


SPREADS = {
    "uniform": lambda: torch.randint(100, (COUNT, 2)),
    "far floats": lambda: torch.rand(COUNT, 2, dtype=torch.float64) + 1e9,
    "clusters": lambda: torch.randn(COUNT, 2).double() + 500 * (torch.rand(COUNT, 1) < 0.2),
    "skewed with repeats": lambda: (torch.rand(COUNT, 1) ** 1.5 * 40).int(),
    "sorted": lambda: torch.randn(COUNT, 1).double().sort(0).values,
}


@pytest.mark.parametrize("spread", SPREADS)
def test_the_choices_alone_do_not_give_the_answer_away(spread):
    answers = SPREADS[spread]()
    rows = rows_of(answers)
    problems = rows.take(torch.arange(0, COUNT, 3))
    assert torch.equal(problems.answers, answers[::3].to(problems.answers.dtype))
    assert problems.choices.is_floating_point() == answers.is_floating_point()
    same = (problems.choices[:, :, None] == problems.choices[:, None]).all(-1)
    assert (same.sum((1, 2)) == CHOICES).all()
    assert not rows.commonest_share
    right = guesses(problems.choices, answers) == problems.correct
    assert right.double().mean(1).max() < 1 / CHOICES + 0.035  # four deviations


@pytest.mark.parametrize("floats", [False, True])
def test_nor_do_they_in_tiny_files(floats):
    points = torch.rand(400, 3, 4, 2, dtype=torch.float64) * 100 + 5000
    files = [rows_of(f[:, 3], f[:, :3]) for f in (points if floats else points.long())]
    assert all(rows.has_few_answers for rows in files)
    taken = [rows.take(torch.arange(3)) for rows in files]
    assert all(r.reach.holds(p.choices).all() for r, p in zip(files, taken, strict=True))
    choices, correct = torch.cat([p.choices for p in taken]), torch.cat([p.correct for p in taken])
    assert all(len(offered.unique(dim=0)) == CHOICES for offered in choices)
    right = guesses(choices, points[:, 0, 0]) == correct
    assert right.double().mean(1).max() < 1 / CHOICES + 0.04


def test_foils_depend_on_the_problem_alone_and_keep_to_its_operation():
    operation = torch.arange(200) % 2
    answers = torch.arange(200)[:, None] + 1000 * operation[:, None]
    rows = rows_of(answers, operation=operation)
    whole = rows.take(torch.arange(200))
    assert torch.equal(whole.choices // 1000, operation[:, None, None].expand(-1, CHOICES, 1))
    again = rows_of(answers, operation=operation).take(torch.tensor([7, 3]))
    assert torch.equal(again.choices, whole.choices[[7, 3]])


def test_an_answer_too_common_to_hide_is_reported():
    rows = rows_of(torch.cat((torch.zeros(50, 1), torch.arange(1, 51)[:, None])).long())
    assert rows.commonest_share == 0.5
    assert all(len(c.unique()) == CHOICES for c in rows.take(torch.arange(100)).choices)
