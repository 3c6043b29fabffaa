import os
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gridood
from gridood.cli import main

TINY = {"budget": "smoke", "method": "none", "region_size": 10, "test_problems": 5, "regions": 1}
SPEC = gridood.spec("analogy", **TINY, steps=8, validate_every=2)


def run(folder, spec=SPEC, **options):
    return gridood.run(spec, folder, "cpu", progress=False, **options)[1]


def assert_logged(folder, result):
    (file,) = folder.rglob("events.*")
    events = EventAccumulator(str(file)).Reload()
    for tag, field in (("loss", "loss"), ("validation", "value")):
        logged = [(event.step, event.value) for event in events.Scalars(tag)]
        assert logged == [(v.step, pytest.approx(getattr(v, field))) for v in result.history]
    finals = [events.Scalars(tag) for tag in events.Tags()["scalars"] if tag.startswith("final")]
    assert [event.value for (event,) in finals] == pytest.approx([s.value for s in result.scores])


def test_a_resumed_run_has_each_point_once(tmp_path):
    def crash(step, *_):
        if step == 6:  # which is logged, and not yet saved
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run(tmp_path, callback=crash, checkpoint_seconds=0, tensorboard=True)
    result = run(tmp_path, tensorboard=True)
    assert [entry.step for entry in result.history] == [2, 4, 6, 8]
    assert_logged(tmp_path, result)


def test_a_finished_run_is_logged_without_training_and_its_events_go_with_it(tmp_path):
    binding = gridood.spec("binding", budget="smoke", rule="backprop")
    result = run(tmp_path, binding)
    assert main(["run", "--config", str(tmp_path), "--out", str(tmp_path), "--tensorboard"]) == 0
    assert_logged(tmp_path, result)
    assert_logged(tmp_path, run(tmp_path, overwrite=True, tensorboard=True))


def test_what_cannot_be_logged_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    with pytest.raises(gridood.SpecError, match="out: expected a folder"):
        run(None, tensorboard=True)
    with pytest.raises(gridood.RunError, match="not UTF-8"):
        run(tmp_path / os.fsdecode(b"\xe9"), tensorboard=True)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(gridood.RunError, match=r"pip install tensorboard$"):
        run(tmp_path / "new", tensorboard=True)
    assert not list(tmp_path.iterdir())
