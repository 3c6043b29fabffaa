import errno
import os
from dataclasses import replace

import pytest

from gridood.runs import results

RESULT = results.Result(
    config={"steps": 3},
    seed=1,
    bands=[8],
    band_scores=[1.5],
    scores=[results.Score("train", None, "accuracy", 0.5), results.Score("scale", 2, "mse", 0.1)],
    history=[results.Validation(3, 1.9, 0.2)],
)


def test_a_run_reads_back_as_written(tmp_path):
    results.write_run(tmp_path, RESULT, b"weights", b"plot")
    stored = results.read_result(tmp_path)
    assert replace(stored, weights_sha256=None) == RESULT
    assert results.read_weights(tmp_path, stored) == b"weights"


@pytest.mark.parametrize("files_that_fit", [0, 1, 2])
def test_a_full_disk_leaves_the_old_run_whole(tmp_path, monkeypatch, files_that_fit):
    results.write_run(tmp_path, RESULT, b"weights", b"plot")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    room = iter(range(files_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(results.RunError, match="No space left"):
        results.write_run(tmp_path, replace(RESULT, seed=2), b"new weights", b"new plot")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_tasks_own_details_read_back(tmp_path):
    details = {"notes": ["a note"], "my_own": {"depth": [1, 2]}}
    results.write_run(tmp_path, replace(RESULT, details=details), b"weights", b"plot")
    assert results.read_result(tmp_path).details == details


def test_a_result_whose_plugin_is_not_loaded_prints_and_its_plot_names_the_plugin():
    config = {"task": "analogy", "method": "absent"}
    result = replace(RESULT, config=config, plugins={"method": "mine.py"})
    assert "method absent" in repr(result)
    assert "50.00%" in result._repr_html_()
    with pytest.raises(results.RunError, match=r"--plugin mine\.py"):
        result.plot()
