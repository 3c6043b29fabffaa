import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gridood.tasks import files
from gridood.tasks.files import DataError, StoredProblems, digest, read_file, table, write_file

SAVED = sorted((Path(__file__).parent / "saved").glob("*.csv"))
OPERATIONS = ("add", "multiply")
HEADER, ROWS = "a_x,a_y,b_x,b_y,c_x,c_y,d_x,d_y", ["1,2,3,4,5,6,7,8", "11,12,13,14,15,16,17,18"]
FIRST, SECOND = ROWS
SPLIT = "1,5,2,3,4,5,6,7,8"  # 1.5 with a decimal comma
CLEAN = "\n".join([HEADER, *ROWS, ""])
FRAME = pd.DataFrame([range(1, 9), range(11, 19)], columns=HEADER.split(","))


@pytest.fixture
def read(tmp_path):
    def read(text, length=3, operations=()):
        (path := tmp_path / "own.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_file(path, length, operations)

    return read


@pytest.fixture(params=["whole", "in pieces"])
def _pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(table, "_CELLS_AT_ONCE", 1)
        monkeypatch.setattr(table, "_SAMPLE_ROWS", 4)


def points(stored):
    return torch.cat((stored.context, stored.answers[:, None]), 1).flatten(1).tolist()


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_sheet_gives_the_same_problems_however_it_was_saved(path):
    found = points(read_file(path, 3))
    assert found[0] == [61.5, -84.25, 6.1, 63.3, 1079.75, 82.2, 24.125, 61]
    assert [row[0] for row in found] == [61.5, 42.2, 0.1 + 0.2, 18.5, 85.5, 49.5]
    assert found == points(read_file(path.with_stem("original"), 3))


FORMS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "old Mac line ends and a title": f"Title\n\n{CLEAN}".replace("\n", "\r"),
    "bars": CLEAN.replace(",", " | "),
    "aligned by spaces": FRAME.to_string(index=False),
    "numpy.savetxt": "# " + CLEAN.replace(",", " "),
    "numpy.savetxt with commas": "# " + CLEAN,
    "index": FRAME.to_csv(),
    "whole floats": FRAME.astype(float).to_csv(index=False),
    "axes from 1": CLEAN.replace("_x", "_1").replace("_y", "_2"),
    "axes from 0": CLEAN.replace("_x", "0").replace("_y", "1"),
    "joined axes": CLEAN.replace("_", "").upper(),
    "units": CLEAN.replace("_x", ".x (cm)").replace("_y", " y [cm]"),
    "extra columns": FRAME.assign(a_label="p", id=[7, 9], by=3, a=4, choice=1, choice_x=2).to_csv(),
    "a label that is not UTF-8": FRAME.assign(label="café").to_csv().encode("latin-1"),
    "a column twice": pd.concat([FRAME, FRAME[["b_y"]]], axis=1).to_csv(),
    "a title of the same letters": "A is to B as C is to D\n\n" + CLEAN,
    "a note beside a row": f"{HEADER}\n{FIRST},check this\n{SECOND}\n",
    "a note on one row": f"{HEADER},note\n{FIRST}\n{SECOND},check this\n",
    "a number on one row": FRAME.assign(seconds=[None, 3], note=["1,2", None]).to_csv(),
    "ids without problems": f"id,{HEADER}\n1,{FIRST}\n2,{SECOND}\n3,,,,,,,,\n4\n",
}


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same_whole_numbers(read, form):
    stored = read(FORMS[form])
    assert points(stored) == FRAME.to_numpy().tolist()
    assert not stored.context.is_floating_point()
    assert stored.choices is stored.correct is stored.operation is None


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_a_problem_is_named_by_its_row_in_the_spreadsheet(read, separator):
    text = f'Title\n\n{HEADER},note\n\n{FIRST},"two\nlines"\n\n\n{SECOND},one\n'
    stored = read(text.replace(",", separator))
    assert [stored.place(0), stored.place(1)] == ["row 5", "row 8"]


@pytest.mark.parametrize("header", ["a,b,c,d", "a_x,b_x,c_x,d_x", "A1,B1,C1,D1"])
def test_points_on_a_line_need_no_axis(read, header):
    stored = read(f"{header},choice1,choice2\n1,2,3,4,9,4\n")
    assert (stored.context.tolist(), stored.answers.tolist()) == ([[[1], [2], [3]]], [[4]])
    assert (stored.choices.tolist(), stored.correct.tolist()) == ([[[9], [4]]], [1])


def test_choices_go_by_their_numbers(read):
    numbers = [10, 2, 1, *range(3, 10)]
    titles = ",".join(f"Option {n}" for n in numbers)
    stored = read(f"a,b,c,d,{titles}\n0,0,0,10,{','.join(map(str, numbers))}")
    assert (stored.choices.flatten().tolist(), stored.correct.item()) == (list(range(1, 11)), 9)


def test_the_answer_gets_a_fair_place_among_foils(read, monkeypatch):
    text = "a,b,c,d,foil1,foil2\n" + "0,0,0,7,8,9\n" * 900
    stored = read(text)
    choices = stored.choices[..., 0]
    assert choices[torch.arange(900), stored.correct].eq(7).all()
    assert choices[choices != 7].tolist() == [8, 9] * 900
    assert stored.correct.bincount().tolist() == pytest.approx([300] * 3, abs=45)
    monkeypatch.setattr(table, "_CELLS_AT_ONCE", 1000)
    assert digest(read(text)) == digest(stored)


def test_an_operation_is_a_name_or_a_sign(read):
    words = ["add", " Multiply ", "+", "*", "×", "ADDITION"]
    text = "a,b,c,Op\n" + "\n".join(f"1,2,3,{word}" for word in words)
    assert read(text, 2, OPERATIONS).operation.tolist() == [0, 1, 0, 1, 1, 0]
    with pytest.raises(DataError, match="row 2, column Op: expected add or multiply, got '1'"):
        read("a,b,c,Op\n1,2,3,1", 2, OPERATIONS)
    with pytest.raises(DataError, match="row 1: there is no column operation"):
        read(CLEAN, 2, OPERATIONS)


@pytest.mark.parametrize(("separator", "cell"), [(";", "{}"), ("\t", "{}"), (",", '"{}"')])
@pytest.mark.parametrize("minus", ["-", "\N{MINUS SIGN}"])
def test_decimal_commas_are_read_exactly(read, separator, cell, minus):
    values = np.random.default_rng(0).normal(size=(50, 4)).tolist()
    cells = [[cell.format(v).replace(".", ",").replace("-", minus) for v in row] for row in values]
    assert points(read("\n".join(map(separator.join, ["abcd", *cells])))) == values


def after_clean_rows(row, header=HEADER, rest=""):
    return "\n".join(["Title", header, FIRST + rest, "", SECOND + rest, row, FIRST + rest])


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (after_clean_rows("1,2,,4,5,6,7,8"), "row 6, column b_x: .* got an empty cell"),
        (after_clean_rows("1,2,3"), "row 6, column b_y: .* got an empty cell"),
        (after_clean_rows("1,2,NaN,4,5,6,7,8"), "row 6, column b_x: .* got 'NaN'"),
        (after_clean_rows("1,2,-inf,4,5,6,7,8"), "row 6, column b_x: .* got '-inf'"),
        (after_clean_rows("1,2,3e9,4,5,6,7,8"), r"row 6, column b_x: .*2\^31, got '3000000000"),
        (after_clean_rows("1,2,#REF!,4,5,6,7,8"), "row 6, column b_x: .* got '#REF!'"),
        (after_clean_rows("1,2,TRUE,4,5,6,7,8"), "row 6, column b_x: .* got '?T"),
        (after_clean_rows(HEADER), "row 6, column a_x: .* got 'a_x'"),
        (after_clean_rows("1,5,2,3,4,5,6,7,8"), "row 6: expected 8 columns, .* decimal comma"),
        (after_clean_rows("1,5,2,5,3,5,4,5,6,7,8"), "row 6: expected 8 columns"),
        (after_clean_rows('1,2,"3,4,5,6,7,8'), "a quote that opens in row 6 is never closed"),
        (f"{HEADER},note\n{FIRST},\n1,5,2,3,4,5,6,7,8,\n", "row 3: expected 9 columns"),
        (after_clean_rows(f"{SPLIT},", f"{HEADER},note", ","), "row 6: expected 9 columns"),
        (after_clean_rows(f"{SPLIT},,me", f"{HEADER},note,by", ",,"), "row 6: expected 10 col"),
        (after_clean_rows(f'{SPLIT},"a\nb"', f"{HEADER},note", ","), "row 6: expected 9 col"),
        (after_clean_rows(SPLIT, f"{HEADER},note"), "row 6: expected 8 cells, .* decimal comma"),
        (after_clean_rows(f"{FIRST},9", f"{HEADER},A_X", ",1"), "row 5: columns 1 and 9 both"),
        ("a;b;c;d\n1.5;2;3;4\n1.5;2;3;4\n\n1,5;2;3;4", "row 5, column a: .* mark '.', got '1,5'"),
        ("a;b;c;d\n1,5;2,5;3;4\n1.234;2;3;4", "row 3, column a: .* mark ',', got '1.234'"),
        ("a;b;c;d\n1;2;3;4\n1,234;2;3;4", "row 3: the comma of 1,234 could mark"),
        ("a;b;c;d\n1;2;3;4\n1.234;2;3;4", "row 3: .* dot of 1.234 could mark"),
        ("a,b,c,d,choice1,choice2\n1,2,3,4,4,5\n1,2,3,4.5,4,5", r"row 3: .*\(4.5\) .* not there"),
        ("a,b,c,d,choice1,choice2\n1,2,3,4,4,4", r"row 2: .*\(4\) .* there 2 times"),
        ("a,b,c,d,foil1\n1,2,3,4,5\n1,2,3,4,4", r"row 3: the answer \(4\) is one of the foils"),
    ],
)
def test_a_bad_row_is_named(read, text, message):
    with pytest.raises(DataError, match=rf"own\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("c_y", "cy_"), "row 1: there is no column c_y;"),
        ("a,b,c\n1,2,3", "no column d, which is the answer"),
        ("a_1,a_3,b_1,b_3,c_1,c_3,d_1,d_3\n" + FIRST, "no column a_2"),
        (CLEAN.replace("_y", "_w"), "expected the axes .* got w, x"),
        (CLEAN.replace("_y", "_2"), "expected the axes .* got 2, x"),
        (",".join(f"{p}_{n}" for p in "abcd" for n in range(9)), "1 to 8 dimensions, got 9"),
        ("a,b,c,d,e\n1,2,3,4,5", "there is a point e too"),
        ("a,b,c,d,choice1,choice3\n1,2,3,4,4,5", "no column choice2"),
        ("a,b,c,d,choice1\n1,2,3,4,4", "at least 2 choices"),
        ("a,b,c,d,choice1,choice2,foil1\n1,2,3,4,4,5,6", "choices or of foils, got both"),
        (f"{HEADER},choice_a_x,choice_a_y\n{FIRST},7,8", "choice_a_x looks like a choice"),
        (f"{HEADER},foil_x,foil_y\n{FIRST},1,1", "foil_x looks like a choice"),
        ("\n".join(ROWS), "expected a header such as a_x, a_y, .* d_y, and found none"),
        (f"{FIRST}\n{CLEAN}", "row 1: expected no data above the header in row 2"),
        (f"id,{HEADER}\n1,{FIRST}\n2,{SECOND}\nTotal,{SECOND}", "row 4, .* called 'Total'"),
        (f"Title\n{HEADER}", "no problems below its header in row 2"),
        (f"{HEADER}\n\n,,,\n", "no problems below its header in row 1"),
        ("", "is empty"),
    ],
)
def test_a_bad_layout_is_named(read, text, message):
    with pytest.raises(DataError, match=rf"own\.csv.*{message}"):
        read(text)


def test_too_many_rows_are_refused_before_any_is_parsed(read, monkeypatch):
    monkeypatch.setattr(files.stored, "MAX_NUMBERS", 16)
    assert len(read(CLEAN)) == 2
    monkeypatch.delattr(pd, "read_csv")
    with pytest.raises(DataError, match="at most 2 rows"):
        read(CLEAN + FIRST)


@pytest.mark.parametrize(("length", "dimensions"), [(1, 1), (2, 3), (3, 4), (8, 8), (29, 2)])
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".npz"])
def test_floats_come_back_exactly_in_every_format(tmp_path, suffix, length, dimensions):
    random = np.random.default_rng(0)
    shape = 30, length + 3, dimensions
    values = torch.tensor(random.normal(size=shape) * 10.0 ** random.integers(-20, 8, shape))
    correct, operation = torch.arange(30) % 3, torch.arange(30) % 2
    context, choices = values.split([length, 3], 1)
    whole = StoredProblems(context, choices[torch.arange(30), correct], choices, correct, operation)
    for stored in whole, dataclasses.replace(whole, choices=None, correct=None):
        write_file(path := tmp_path / f"own{suffix}", stored, OPERATIONS)
        found = dataclasses.replace(read_file(path, length, OPERATIONS), rows=None)
        torch.testing.assert_close(vars(found), vars(stored), rtol=0, atol=0)
        assert digest(found) == digest(stored)


def test_choices_that_a_table_could_not_tell_apart_are_not_written(tmp_path):
    ones = torch.ones(1, 3, 2)
    with pytest.raises(DataError, match="there 3 times"):
        write_file(tmp_path / "own.csv", StoredProblems(ones, ones[:, 0], ones, torch.tensor([0])))


def test_columns_of_one_axis_in_two_units_are_refused(tmp_path):
    path = tmp_path / "units.csv"
    path.write_text("a_x (cm),a_y (s),b_x (cm),b_y,c_x [cm],c_y,d_x (m),d_y\n1,2,3,4,5,6,7,8\n")
    with pytest.raises(files.DataError, match=r"c_x \[cm\] and d_x \(m\) lie on one axis"):
        files.read_file(path, 3)
    path.write_text(path.read_text().replace("(m)", "(CM)"))
    assert files.read_file(path, 3).answers.tolist() == [[7, 8]]
