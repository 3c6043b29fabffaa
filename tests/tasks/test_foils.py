import pytest
import torch

from gridood.tasks.analogy import Analogy
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.problems import TRAIN, VALIDATION

COUNT = 8000


def accuracy_from_choices_alone(choices, correct):
    """Learn how often each coordinate is an answer's from half the problems; test on the rest."""
    is_answer = torch.nn.functional.one_hot(correct, choices.shape[1]).double()
    half, scores = len(choices) // 2, 0
    for values in (*choices.unbind(-1), torch.arange(choices.shape[1]).expand(len(choices), -1)):
        seen, size = values[:half].flatten(), int(values.max()) + 1
        right = torch.bincount(seen, is_answer[:half].flatten(), size)
        scores += ((right + 1) / (torch.bincount(seen, minlength=size) + 7)).log()[values[half:]]
    return (scores.argmax(1) == correct[half:]).double().mean().item()


@pytest.mark.parametrize("task", [Analogy(0), Arithmetic(0)], ids=["analogy", "arithmetic"])
def test_a_model_shown_only_the_choices_is_at_chance_in_every_region(task):
    for split in (TRAIN, VALIDATION, *task.test_splits):
        problems = task.problems(split, torch.arange(COUNT))
        accuracy = accuracy_from_choices_alone(problems.choices, problems.correct)
        assert accuracy == pytest.approx(1 / 7, abs=0.02), split


def test_that_model_does_notice_answers_that_favour_composite_numbers():
    pairs = torch.tensor([(a, b) for a in range(1, 100) for b in range(1, 100) if a * b < 100])
    choices = torch.randint(100, (COUNT, 7, 2))
    correct = torch.randint(7, (COUNT,))
    choices[torch.arange(COUNT), correct] = pairs.prod(1)[torch.randint(len(pairs), (COUNT, 2))]
    assert accuracy_from_choices_alone(choices, correct) > 0.25
