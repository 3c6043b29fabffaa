import gzip
import hashlib
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from gridood.tasks import files
from gridood.tasks.arithmetic import Arithmetic
from gridood.tasks.files import DataError, digest, read_file
from gridood.tasks.problems import TRAIN

SUMS = Arithmetic(9, 20, 4).problems(TRAIN, torch.arange(12))
ARRAYS = {
    "AB": SUMS.context.numpy(),
    "C_choices": SUMS.choices.numpy(),
    "C_correct": SUMS.correct.numpy(),
    "one_hot": np.eye(2)[SUMS.operation.numpy()],
}
ANSWERS = SUMS.answers.numpy()
OWN = Path("own.npz")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder_and_small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files.stored, "NUMBERS_AT_ONCE", 20)


def reread(path=OWN):
    return read_file(path, 2, Arithmetic.operations)


def read(**changes):
    np.savez(OWN, **{key: v for key, v in (ARRAYS | changes).items() if v is not None})
    return reread()


def with_value(array, row, value):
    changed = array.astype(float)
    changed[row] = value
    return changed


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"one_hot": ARRAYS["one_hot"][:, None], "C_correct": ARRAYS["C_correct"][:, None]},
        {"C": ANSWERS, "C_correct": None},
        {"C": ANSWERS},
        {"C": np.array({"not": "answers"})},
        {key: np.asfortranarray(array, ">f4") for key, array in ARRAYS.items()},
    ],
)
def test_whole_numbers_keep_the_digest_that_stored_runs_name(changes):
    members = SUMS.context, SUMS.choices, SUMS.correct, SUMS.operation
    parts = (str(tuple(v.shape)).encode() + v.numpy().tobytes() for v in members)
    stored = read(**changes)
    assert digest(stored) == hashlib.sha256(b"".join(parts)).hexdigest()
    assert stored.answers.tolist() == ANSWERS.tolist()


def test_answers_may_come_without_choices():
    stored = read(C=ANSWERS, C_choices=None, C_correct=None)
    assert (stored.choices, stored.correct) == (None, None)
    assert stored.answers.tolist() == ANSWERS.tolist()
    assert digest(stored) != digest(read(C=ANSWERS + 1, C_choices=None, C_correct=None))


def test_one_fraction_makes_every_coordinate_a_float():
    stored = read(AB=with_value(ARRAYS["AB"], 11, 0.1))
    assert {part.dtype for part in (stored.context, stored.answers, stored.choices)} == {
        torch.float64
    }
    assert stored.context[11, 0, 0] == 0.1


def test_the_sign_of_zero_leaves_the_digest_alone():
    one, other = (read(AB=with_value(ARRAYS["AB"] + 0.5, 3, zero)) for zero in (0.0, -0.0))
    assert digest(one) == digest(other)


@pytest.mark.parametrize("far", [2**31, -(2**31)])
def test_the_farthest_coordinates_do_not_wrap(far):
    assert read(AB=with_value(ARRAYS["AB"], 11, far)).context[11, 0, 0].item() == far


def test_points_on_a_line_need_no_axis():
    stored = read(AB=ARRAYS["AB"][..., 0], C_choices=ARRAYS["C_choices"][..., 0])
    assert stored.choices.tolist() == ARRAYS["C_choices"][..., :1].tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"AB": None}, r"no key AB; its keys are \['C_choices'"),
        ({"C_correct": None}, "no key C_correct, nor the answers C"),
        ({"C": ANSWERS, "C_choices": None}, "no key C_choices"),
        ({"AB": np.zeros((12, 3, 2))}, r"AB: expected shape \(N, 2, D\), got \(12, 3, 2\)"),
        ({"AB": np.zeros((0, 2, 2))}, "at least 1 problem"),
        ({"C_choices": np.zeros((12, 4, 3))}, r"C_choices: expected shape \(12, C, 2\)"),
        ({"AB": np.zeros((12, 2, 9)), "C_choices": np.zeros((12, 4, 9))}, "8 dimensions, got 9"),
        ({"AB": np.array([[1], [1, 2]], object)}, "AB: .* got Python objects"),
        ({"C_choices": ARRAYS["C_choices"][:11]}, r"C_choices: expected shape \(12, C, 2\)"),
        ({"C_choices": ARRAYS["C_choices"][:, :1]}, "C_choices: expected at least 2 choices"),
        ({"C_correct": np.arange(12) // 2}, "C_correct: .* 0 to 3, got 4 in row 8"),
        ({"C_correct": -np.ones(12)}, "C_correct: .* got -1 in row 0"),
        ({"AB": ARRAYS["AB"] * np.nan}, "AB: .* got nan in row 0"),
        ({"AB": np.full((12, 2, 2), 2**64 - 1, np.uint64)}, r"AB: .*2\^31"),
        ({"AB": ARRAYS["AB"].astype(str)}, "AB: expected an array of plain numbers"),
        ({"one_hot": np.ones((12, 2))}, r"one_hot: .* got \[1, 1\] in row 0"),
        ({"AB": ARRAYS["AB"] + 0j}, "AB: .* got complex128"),
        ({"AB": with_value(ARRAYS["AB"], 11, np.inf)}, "AB: .* got inf in row 11"),
        ({"C_correct": with_value(ARRAYS["C_correct"], 7, 0.5)}, "0 to 3, got 0.5 in row 7"),
        ({"one_hot": with_value(ARRAYS["one_hot"], 7, 0.5)}, r"got \[0.5, 0.5\] in row 7"),
        ({"C": with_value(ANSWERS, 9, -1)}, r"row 9: C is \(-1, -1\), but C_correct points to"),
        ({"C": with_value(ANSWERS, 9, -1), "C_correct": None}, "row 9: .* it is not there"),
    ],
)
def test_a_bad_array_is_named(changes, message):
    with pytest.raises(DataError, match=rf"own\.npz.*{message}"):
        read(**changes)


def test_nothing_is_unpickled(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    np.savez("own.npz", **{**ARRAYS, "AB": np.array([MakesAFile()])})
    with pytest.raises(DataError, match=r"AB: expected .* plain numbers"):
        reread()
    Path("own.npz").write_bytes(pickle.dumps(MakesAFile()))
    with pytest.raises(DataError, match=r"not an \.npz file"):
        reread()
    assert not (tmp_path / "unpickled").exists()


def test_too_many_problems_are_refused_from_the_headers_alone():
    with zipfile.ZipFile(OWN, "w") as archive:
        for key, shape in {"AB": (10**7 + 1, 2, 2), "C": (10**7 + 1, 2)}.items():
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "<i8", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(DataError, match=r"at most 10,000,000 problems .* got 10,000,001"):
        read_file(OWN, 2)


@pytest.mark.slow
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_anywhere_gets_a_message_or_does_no_harm(save):
    save(OWN, **ARRAYS)
    whole, right, refused = OWN.read_bytes(), digest(reread()), 0
    for place in range(0, len(whole), 5):
        OWN.write_bytes(whole[:place] + bytes([whole[place] ^ 0x51]) + whole[place + 1 :])
        try:
            assert digest(reread()) == right
        except DataError:
            refused += 1
    assert refused > len(whole) / 10
    OWN.write_bytes(whole[:-30])
    with pytest.raises(DataError, match="is truncated or damaged"):
        reread()


def saved_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(*names):
    def save(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, "")

    return saved_by(save)


def flagged_as_encrypted():
    whole = saved_by(lambda file: np.savez(file, **ARRAYS))
    start = whole.index(b"PK\1\2") + 8
    return whole[:start] + b"\1" + whole[start + 1 :]


NOT_ONE, NO_ARRAYS = r"not an \.npz file from numpy\.savez", "holds no arrays; .* numpy.savez"
OTHER_FILES = {
    "an array": (saved_by(lambda file: np.save(file, ANSWERS)), NOT_ONE),
    "PyTorch's": (saved_by(lambda file: torch.save(SUMS.context, file)), NO_ARRAYS),
    "a workbook": (zipped("[Content_Types].xml", "xl/workbook.xml"), NO_ARRAYS),
    "encrypted": (flagged_as_encrypted(), "is encrypted"),
    "compressed": (gzip.compress(b"a,b,c"), NOT_ONE),
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_a_file_of_another_kind_is_refused_under_either_name(kind):
    contents, message = OTHER_FILES[kind]
    for name, expected in {"own.npz": message, "own.csv": "is not a table in text"}.items():
        Path(name).write_bytes(contents)
        with pytest.raises(DataError, match=f"{name} .*{expected}"):
            reread(Path(name))


def test_a_folder_is_called_one():
    OWN.mkdir()
    with pytest.raises(DataError, match="is a folder"):
        reread()
