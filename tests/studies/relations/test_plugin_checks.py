"""Outside tasks and codes under which a score would mean nothing are refused."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import gridood
from gridood import parts
from gridood.runs import registry
from gridood.runs.study import study_of
from gridood.studies.relations import study
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN, VALIDATION, Split

TINY = {"budget": "smoke", "steps": 1, "regions": 2, "test_problems": 20, "hidden_size": 4}
pytestmark = pytest.mark.usefixtures("registry_restored")


def run(task="analogy", out=None, **settings):
    return gridood.run(gridood.spec(task, **TINY | settings), out, "cpu", progress=False)


def register_task(make):
    """`make` takes the analogies' own `problems`, the split and the indices."""

    class Mine(Analogy):
        def problems(self, split, indices):
            return make(super().problems, split, indices)

    @gridood.register("task", "mine")
    class MinePart(parts.TaskPart):
        def build(self):
            return Mine(**self.task_arguments)


def at_random(usual, split, indices):
    return usual(split, torch.randint(10**6, indices.shape))


def seeded_by_its_batch(usual, split, indices):
    generator = torch.Generator().manual_seed(int(indices[0]))
    return usual(split, torch.randint(10**6, indices.shape, generator=generator))


def foils_from_its_neighbours(usual, split, indices):
    problems = usual(split, indices)
    choices = torch.stack((problems.answers, problems.answers.roll(1, 0)), dim=1)
    return replace(problems, choices=choices, correct=0 * indices)


def repeats_with_other_foils(usual, split, indices):
    if split != Split("scale", 2):
        return usual(split, indices)
    problems = usual(TRAIN, indices)
    is_foil = torch.arange(7) != problems.correct[:, None]
    return replace(problems, choices=problems.choices + 500 * is_foil[..., None])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (at_random, "those of train came out differently when they were made again"),
        (
            lambda usual, s, i: at_random(usual, s, i) if s.k == 2 else usual(s, i),
            "those of translation 2 came out differently",
        ),
        (seeded_by_its_batch, "depend on which others are made with them"),
        (foils_from_its_neighbours, "depend on which others are made with them"),
        (lambda usual, s, i: usual(TRAIN, i), "100% of those of validation are among them"),
        (repeats_with_other_foils, "100% of those of scale 2 are among them"),
    ],
)
def test_a_faulty_task_is_refused_by_a_run_and_before_a_sweep_starts(make, cause, tmp_path):
    register_task(make)
    with pytest.raises(gridood.SpecError, match=cause):
        run("mine")
    with pytest.raises(gridood.SpecError, match=cause):
        gridood.sweep("mine", out=tmp_path / "sweep", dry_run=True, **TINY)


@pytest.mark.slow
def test_the_whole_training_set_is_searched():
    register_task(lambda usual, s, i: usual(TRAIN, i + 30_000) if s == VALIDATION else usual(s, i))
    with pytest.raises(gridood.SpecError, match="50% of those of validation"):
        run("mine", train_problems=30_100)
    assert run("mine", train_problems=30_000)[1].scores


def test_a_task_that_draws_a_table_whenever_it_is_built_is_refused():
    @gridood.register("task", "mine")
    class Mine(parts.TaskPart):
        def build(self):
            return Analogy(
                **self.task_arguments | {"seed": int(torch.randint(99, (), device="cpu"))}
            )

    with pytest.raises(gridood.SpecError, match="came out differently"):
        run("mine")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("analogy", {"foils": "all", "region_size": 6}),
        ("arithmetic", {"foils": "all"}),
        ("rotation", {"foils": "all"}),
        ("raven", {"peak_probability": 0.6}),
        ("raven", {"hide_context": True}),
    ],
)
def test_gridoods_own_tasks_would_pass_and_are_not_checked(name, settings, monkeypatch):
    gridood.register("task", "mine")(type("Mine", (registry.find("task", name),), {}))
    own = gridood.spec(name, budget="smoke", **settings)
    mine = own.stored({**own.settings, "task": "mine"})
    study_of(own).check_parts(mine, mine.parts.task.build())

    task = own.parts.task.build()
    monkeypatch.setattr(type(task), "problems", lambda *_: pytest.fail("problems were made"))
    study_of(own).check_parts(own, task)


def test_a_stored_run_of_a_faulty_task_loads_but_gets_no_new_scores(tmp_path, monkeypatch):
    register_task(lambda usual, s, i: usual(TRAIN, i))
    with monkeypatch.context() as patch:
        patch.setattr(study, "check_held_out", lambda *_: None)
        result = run("mine", tmp_path)[1]
    assert gridood.load(tmp_path).result.scores == result.scores
    with pytest.raises(gridood.SpecError, match="not tested on its training problems"):
        gridood.evaluate(tmp_path, regions=1)


class Normalised(gridood.GridCode):
    def __init__(self, **options):
        super().__init__(**options)
        self.norm = nn.BatchNorm1d(self.out_features, affine=False)

    def by_band(self, points):
        rates = super().by_band(points)
        return self.norm(rates.reshape(-1, self.out_features)).view(rates.shape)


class Unadopted(gridood.GridCode):
    def fit(self, locations):
        self.base_wavevectors.mul_(2)


def register_code(make):
    @gridood.register("code", "mine")
    class Mine(parts.CodePart):
        def build(self, bands):
            return make(bands=bands, phase_count=4)


def learning(**options):
    return gridood.GridCode(learn=["frequencies"], **options)


@pytest.mark.parametrize(
    ("make", "settings", "cause"),
    [
        (learning, {}, "method dpp chooses bands .* training would change its log_stretch"),
        (learning, {"method": "none", "readout": "regression"}, "regression needs fixed cells"),
        (Normalised, {"method": "fixed-band"}, "its rates change when it is called in training"),
        (Unadopted, {"method": "none"}, "defines `adopt` beside `fit`"),
    ],
)
def test_a_code_that_changes_after_its_cells_were_scored_is_refused(make, settings, cause):
    register_code(make)
    with pytest.raises(gridood.SpecError, match=cause):
        run(code="mine", **settings)


def test_such_a_code_runs_when_it_is_frozen_or_no_bands_are_chosen():
    register_code(learning)
    assert run(code="mine", method="none")[0].network.embedding.code.log_stretch.any()
    register_code(lambda **options: learning(**options).requires_grad_(False))
    assert not run(code="mine", gate_steps=2)[0].network.embedding.code.log_stretch.any()
