"""What the read-outs get right must come from the trained reasoner."""

import numpy as np
import pytest
import torch

import gridood
from gridood.runs.folder import save
from gridood.tasks.problems import TRAIN, Split

BRIEF = gridood.spec(
    "analogy",
    method="fixed-band",
    fixed_band=8,
    hidden_size=64,
    batch_size=64,
    steps=900,
    learning_rate=0.012,
    validate_every=900,
    validation_problems=50,
    test_problems=50,
    regions=1,
    shift="1e9",
)
FAR = torch.randint(10**9, (200, 3, 2), generator=torch.Generator().manual_seed(0))
A, B, C = FAR.unbind(1)


def share_right(answers, wanted):
    return (answers == wanted).all(-1).float().mean().item()


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    save(folder, *gridood.run(BRIEF.replace(readout="exact"), device="cpu"))
    return gridood.load(folder)


@pytest.mark.slow
def test_a_reasoner_trained_near_the_origin_answers_exactly_a_billion_away(exact):
    answers, confidence = exact.answer_with_confidence(FAR)
    assert share_right(answers, C + B - A) > 0.95
    assert confidence.median() > 0.3
    assert share_right(exact.answer(-FAR.numpy()), A - B - C) > 0.95
    offered = (C + B - A)[:, None] + torch.tensor([[1, 0], [0, 0], [0, -1]])
    assert (exact.choose(FAR, offered) == 1).float().mean() > 0.95


@pytest.mark.slow
def test_exact_answers_to_shuffled_contexts_pick_a_choice_by_chance(exact):
    problems = exact.task.problems(Split("translation", 1), torch.arange(1500))
    right = exact.choose(problems.context.roll(1, 0), problems.choices) == problems.correct
    assert right.float().mean() == pytest.approx(1 / 7, abs=0.04)


@pytest.mark.parametrize("readout", ["exact", "vote"])
def test_an_untrained_reasoner_fails_through_the_same_read_out(readout):
    model = BRIEF.replace(readout=readout).build_model([8]).eval()
    with torch.no_grad():
        right = model.measure(model.task.problems(Split("translation", 1), torch.arange(500)))
    assert right.float().mean() < (0.22 if readout == "vote" else 0.001)
    if readout == "exact":
        assert model.answer_with_confidence(FAR)[1].max() < 0.05


@pytest.mark.slow
def test_training_on_another_relation_yields_that_relation(tmp_path):
    problems = BRIEF.parts.task.build().problems(TRAIN, torch.arange(60_000))
    # With A and B exchanged, the same answers are C - B + A.
    arrays = {"ABC": problems.context[:, [1, 0, 2]], "D_choices": problems.choices}
    np.savez(tmp_path / "other.npz", D_correct=problems.correct, **arrays)
    spec = BRIEF.replace(
        readout="exact", data=str(tmp_path / "other.npz"), validation_problems=12000
    )
    answers = gridood.run(spec, device="cpu")[0].answer(FAR)
    assert share_right(answers, C - B + A) > 0.95
    assert share_right(answers, C + B - A) == 0


@pytest.mark.slow
def test_voting_sees_through_hard_foils_but_not_with_shuffled_contexts():
    spec = BRIEF.replace(readout="vote", foils="all", steps=1500, test_problems=1)
    model, _ = gridood.run(spec, device="cpu")
    for name in ("translation/near", "translation/lattice", "translation/relation"):
        problems = model.task.problems(Split(name, 1), torch.arange(700))
        for context, low, high in (
            (problems.context, 0.9, 1),
            (problems.context.roll(1, 0), 0.1, 0.19),
        ):
            right = model.choose(context, problems.choices) == problems.correct
            assert low <= right.float().mean() <= high
