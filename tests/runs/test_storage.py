import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import gridood
from gridood.errors import RunError

# Written by release 0.1.0. Every later release must open it as it is.
FORMAT_1 = Path(__file__).parents[1] / "stored/format-1/finished"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def edit_result(folder, change):
    path = folder / "result.json"
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_unknown_keys_are_skipped_and_absent_settings_take_defaults(folder):
    edit_result(folder, lambda r: (r.update(later=1), r["config"].pop("ladder"), r.pop("history")))
    torch.testing.assert_close(
        gridood.load(folder).state_dict(), gridood.load(FORMAT_1).state_dict()
    )


@pytest.mark.parametrize("name", ["result.json", "weights.safetensors"])
def test_a_missing_or_truncated_file_is_named(folder, name):
    path = folder / name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(RunError, match=f"{name} is damaged"):
        gridood.load(folder)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=name):
        gridood.load(folder)


def test_one_flipped_bit_in_the_weights_is_noticed(folder):
    path = folder / "weights.safetensors"
    weights = bytearray(path.read_bytes())
    weights[-9] ^= 1
    path.write_bytes(weights)
    with pytest.raises(RunError, match="checksum"):
        gridood.load(folder)


def test_pickled_weights_are_not_unpickled(folder):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (folder / "unpickled",)

    (folder / "weights.safetensors").write_bytes(pickle.dumps(MakesAFile()))
    edit_result(folder, lambda r: r.pop("weights_sha256"))
    with pytest.raises(RunError, match="damaged"):
        gridood.load(folder)
    assert not (folder / "unpickled").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: (r.clear(), r.update(format=2)), "format 2, newer .* upgrade"),
        (lambda r: r.pop("format"), "format: Input should be a valid integer"),
        (lambda r: r.pop("bands"), "bands: Field required"),
        (
            lambda r: r["scores"][3].update(value="x"),
            r"scores.3.value: Input should be a valid number",
        ),
        (lambda r: r.update(bands=[9]), "bands: expected"),
        (lambda r: r["config"].update(twist="log"), "newer gridood.*twist"),
        (lambda r: r["config"].update(reasoner="gru"), "newer gridood.*gru"),
        (lambda r: r["config"].update(hidden_size="8"), "hidden_size: expected int"),
        (lambda r: r["config"].update(hidden_size=9), "do not fit.*size mismatch"),
    ],
)
def test_a_damaged_or_newer_result_is_explained(folder, change, message):
    edit_result(folder, change)
    with pytest.raises(RunError, match=message):
        gridood.load(folder)
