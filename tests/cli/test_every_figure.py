"""`gridood reproduce all`, with every run and every figure, each as small as it can be."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gridood.cli import main, reproduce
from gridood.report import drawing
from gridood.report.plans import runs_needed
from gridood.runs.results import Result
from gridood.studies.catalogue import WITHOUT_RUNS, all_plans
from gridood.studies.relations.figures import code_statistics
from gridood.studies.relations.spec import RelationsSpec
from gridood.sweeps.local import ThisProcess
from gridood.sweeps.store import read_store

COMMAND = ["reproduce", "all", "--budget", "smoke", "--device", "cpu", "--out", "."]
SMALLER = {
    "steps": 2,
    "validate_every": 2,
    "batch_size": 8,
    "gate_steps": 3,
    "gate_learning_rate": 2.0,
    "region_size": 20,
    "validation_problems": 8,
    "test_problems": 8,
}


def once_for_each(kind_of, function, otherwise):
    """Calls the function for the first argument of each kind, and the other one after that."""
    seen = set()

    def wrapper(argument):
        kind, known = kind_of(argument), len(seen)
        seen.add(kind)
        return (function if len(seen) > known else otherwise)(argument)

    return wrapper


def kind_of_run(result):
    metrics = frozenset(score.metric for score in result.scores)
    return result.config["task"], metrics, bool(result.band_scores), *result.details


def drawn_without_layout(figure):
    figure.set_layout_engine(None)
    figure.draw_without_rendering()
    return b"-"


@pytest.fixture
def _cheaply(monkeypatch):
    """Other tests start workers, and train at the smoke budget's own sizes."""
    surveyed = code_statistics.survey_spec("smoke")
    monkeypatch.setattr(code_statistics, "survey_spec", lambda _: surveyed)
    presets = (*RelationsSpec.presets, ({"budget": "smoke"}, SMALLER))
    monkeypatch.setattr(RelationsSpec, "presets", presets)
    monkeypatch.setattr(reproduce, "executor_of", lambda *_: ThisProcess("cpu"))

    # Every figure is drawn. Laying out and encoding are dear, and differ only between kinds.
    blank = SimpleNamespace(savefig=lambda *_, **__: None)
    monkeypatch.setattr(Result, "plot", once_for_each(kind_of_run, Result.plot, lambda _: blank))
    stand_ins = {"png": drawn_without_layout, "_vector_files": lambda _: {"svg": b"-", "pdf": b"-"}}
    for name, stand_in in stand_ins.items():
        render = once_for_each(lambda figure: len(figure.axes), getattr(drawing, name), stand_in)
        monkeypatch.setattr(drawing, name, render)


@pytest.mark.slow
@pytest.mark.draws
@pytest.mark.usefixtures("_cheaply")
def test_every_figure_runs_at_the_smoke_budget_and_only_once(capsys, monkeypatch):
    here, plans = Path(), all_plans("smoke")
    assert main(COMMAND) == 0
    verdicts = capsys.readouterr().out.partition("Binding, Table 1")[0]  # which needs no runs
    assert ("  not run" in verdicts, "held  " in verdicts) == (True, False)
    assert read_store(here).runs.keys() == set(runs_needed(plans.values()))
    names = {*map(str, range(3, 20)), "headline", "controls", "binding-4", *plans, *WITHOUT_RUNS}
    files = {f"figure-{name}.{suffix}" for name in names for suffix in ("png", "svg", "pdf")}
    assert {path.name for path in here.glob("figure-*")} == files
    assert Path("report.html").read_text(encoding="utf-8").count("<figcaption>") == len(names)
    assert code_statistics.read_survey(code_statistics.survey_path(here, "smoke")).band == 8

    for path in here.rglob("weights.safetensors"):
        path.unlink()
    monkeypatch.setattr(ThisProcess, "run", lambda *_: pytest.fail("a run began"))
    monkeypatch.setattr("gridood.studies.report.make_report", lambda *_: None)
    monkeypatch.setattr(reproduce, "print_report", lambda *_: None)
    assert main(COMMAND) == 0
