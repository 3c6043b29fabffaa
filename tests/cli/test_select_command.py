"""`gridood select`, on files as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gridood import dpp
from gridood.cli import main
from gridood.cli.embeddings.shards import read_embeddings
from gridood.cli.embeddings.values import Owner, read_scores
from gridood.tasks.files.table import find_table

VALUES = np.random.default_rng(0).normal(size=(30, 4)).round(4)
SCORES = np.random.default_rng(1).normal(size=30).round(4)
FRAME = pd.DataFrame(VALUES, columns=list("abcd"))
PLAIN, NAMED = FRAME.to_csv(index=False, header=False), FRAME.to_csv(index=False)
IDS = np.random.default_rng(2).permutation(30) * 7 + 100


def with_column(name, values, **options):
    return pd.concat([pd.Series(values, name=name), FRAME], axis=1).to_csv(index=False, **options)


def saved(text, name="items.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def values_in(name):
    (shard,) = read_embeddings([Path(name)]).shards
    return shard.values


@pytest.fixture
def picked(capsys):
    def run(*arguments):
        assert main(["select", "--device", "cpu", *map(str, arguments)]) == 0
        out, err = capsys.readouterr()
        return list(map(int, out.split())), err

    return run


FORMS = {
    "no header": PLAIN,
    "header": NAMED,
    "pandas' defaults": pd.DataFrame(VALUES).to_csv(),
    "numbered header": pd.DataFrame(VALUES).to_csv(index=False),
    "index and no header": FRAME.to_csv(header=False),
    "R's row names": FRAME.to_csv(sep=" ", index_label=False),
    "id": with_column("doc_id", IDS),
    "words": with_column("title", [f'Café, "no. {n}"; x' for n in IDS]).encode("cp1252"),
    "words and no header": with_column("", [f"w{n}" for n in IDS], header=False, sep=" "),
    "line breaks in text": with_column("text", [f"two\nlines {n}" for n in IDS]),
    "tabs": NAMED.replace(",", "\t"),
    "decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "aligned": FRAME.to_string(index=False),
    "savetxt": "# a b c d\n" + PLAIN.replace(",", " "),
    "UTF-16": NAMED.replace(",", "\t").encode("utf-16"),
    "sentences": with_column("", [f"It is item {n} of many" for n in IDS], header=False, sep="\t"),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "blank lines": "\n" + NAMED.replace("\n", "\n\n  \n", 3) + "\n\n",
    "title": "Embeddings, second try\n\n" + NAMED,
    "padded title and no header": "Embeddings,,,\n" + PLAIN,
    "closing commas": NAMED.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form):
    np.testing.assert_allclose(values_in(saved(FORMS[form])), VALUES, 1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My data of today\nThis is item 7 of the set;0,5;1,25\n", [[0.5, 1.25]]),
        ("a cat, a mat, 3 dogs\t-0.5\t2\n", [[-0.5, 2]]),
        ("a mat, mat, dogs; the 3 mat,;2,3188;0,0806\n", [[2.3188, 0.0806]]),
        ("Title,\n0.5,0.25\n1.5,2\n", [[0.5, 0.25], [1.5, 2]]),
        ("Title\n5 8\n3 8\n", [[5, 8], [3, 8]]),
        ("My data of no kind\n5 8\n3 8\n", [[5, 8], [3, 8]]),
        ("0,5 0,75\n1,5 2\n", [[0.5, 0.75], [1.5, 2]]),
        ("x,y\n5,8\n3,8\n", [[5, 8], [3, 8]]),
        ("f 0\n0.5\n1.5\n", [[0.5], [1.5]]),
        ("id,text,x,y\np,first one,,\nq,second,0.5,1.5\n", [[np.nan, np.nan], [0.5, 1.5]]),
    ],
)
def test_small_tables_leave_little_to_judge_by(text, expected):
    np.testing.assert_allclose(values_in(saved(text)), expected, 1e-6)


def test_the_separator_settles_what_a_comma_means(picked):
    file, flags = saved("0,5\n1,25\n7,5\n"), ("-k", 1, "--similarity", "rbf", "--separator")
    assert "3 rows of 1 features" in picked(file, *flags, ";")[1]
    assert "3 rows of 2 features" in picked(file, *flags, ",", "--columns", "1:2")[1]


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i2"])
def test_an_array(picked, dtype):
    np.save("items.npy", np.asfortranarray((100 * VALUES).astype(dtype)))
    assert picked("items.npy", "-k", 4)[0] == dpp.select(np.load("items.npy"), 4).tolist()


def test_an_array_is_mapped():
    np.save("items.npy", VALUES)
    assert values_in("items.npy").filename.name == "items.npy"


def test_every_setting_arrives(picked):
    settings = {"diversity": 0.8, "similarity": "rbf", "length_scale": 2, "ridge": 0.1, "window": 4}
    expected = dpp.select(VALUES, 12, scores=SCORES, given=VALUES[:3], **settings).tolist()
    flags = ["-k", 12, *(f"--{name}={value}" for name, value in settings.items())]
    flags += ["--given", saved(FRAME[list("dcba")][:3].to_csv(), "given.csv")]
    assert picked(saved(with_column("s", SCORES)), "--score-column", "s", *flags)[0] == expected
    for options in ({}, {"index": False}, {"index": False, "header": False}):
        scores = saved(pd.Series(SCORES).to_csv(**options), "scores.csv")
        assert picked(saved(NAMED), "--scores", scores, *flags)[0] == expected


def test_an_rbf_needs_no_length_scale(picked):
    np.save("items.npy", 1000 * VALUES)
    expected = dpp.select(
        VALUES, 6, similarity="rbf", length_scale=torch.pdist(torch.tensor(VALUES)).median()
    )
    assert picked("items.npy", "-k", 6, "--similarity", "rbf")[0] == expected.tolist()


def test_a_given_row_comes_last_even_if_alone_it_would_be_read_as_float32(picked):
    frame = FRAME + 1e4
    given = saved(frame[:1].to_csv(index=False), "given.csv")
    assert (
        picked(saved(frame.to_csv(index=False)), "-k", 30, "--given", given, "--window", 1)[0][-1]
        == 0
    )


def test_columns_in_doubt_can_be_named(picked):
    file, expected = saved(with_column("", IDS, header=False)), dpp.select(VALUES, 4).tolist()
    assert picked(file, "-k", 4, "--ignore", 1)[0] == expected
    assert picked(file, "-k", 4, "--columns", "2:5")[0] == expected


def test_skipped_rows_and_a_short_list_are_reported(picked):
    picks, err = picked(saved("id,x,y\n1,1.5,0\n2,nan,1\n\n3,0,2.5\n4,7,\n"), "-k", 3)
    assert picks == [0, 2]
    for part in ("column(s) id", "2 row(s)", "index 1, in row 3", "short, 2 of 3", "row 4"):
        assert part in err


def test_a_first_row_without_numbers_keeps_its_index(picked):
    assert picked(saved("name,w,x,y,z\nnone yet,,,,\nb,1,2,3,4\n"), "-k", 1)[0] == [1]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("gaps", [[0], [1, 2], [29]])
def test_a_row_of_missing_values_keeps_its_index(header, gaps):
    frame = FRAME.copy()
    frame.loc[gaps] = np.nan
    found = values_in(saved(frame.to_csv(index=False, header=header)))
    np.testing.assert_allclose(found, frame, 1e-6)
    scores = read_scores(Path(saved(frame["a"].to_csv(index=False, header=header))), Owner("", 30))
    np.testing.assert_array_equal(scores, frame["a"])


def test_no_header_counts_a_first_row_that_could_be_a_title(picked):
    assert picked(saved("first,,\nsecond,0.5,0.1\n"), "-k", 1, "--no-header")[0] == [1]


def test_scores_with_unquoted_decimal_commas_are_not_cut_in_two(refusal):
    scores = saved("score\n0,5\n1,25\n", "scores.csv")
    message = refusal("select", saved("a,b\n0.5,1\n1,0.5\n"), "-k", 1, "--scores", scores)
    assert "0,5 could be two whole numbers, or one with a decimal comma" in message


def test_a_table_is_float32_unless_that_blurs_a_column():
    single = np.random.default_rng(0).standard_normal((9, 3), np.float32)
    for values in (single, VALUES + 1e9):
        text = pd.DataFrame(values).to_csv(index=False)
        found = values_in(saved(text))
        assert found.dtype == values.dtype
        np.testing.assert_allclose(found, values, 1e-15)


@pytest.mark.slow
def test_very_wide_rows():
    values = np.random.default_rng(0).normal(size=(3, 6000))
    np.savetxt("wide.csv", values, delimiter=",")
    np.testing.assert_allclose(find_table(Path("wide.csv")).read(), values)


def test_an_output_file_is_replaced_only_on_request(picked, refusal):
    command = (saved(NAMED), "--out", "picks.txt", "-k")
    assert picked(*command, 3)[0] == []
    assert "--overwrite" in refusal("select", *command, 2)
    assert np.loadtxt("picks.txt").tolist() == dpp.select(VALUES, 3).tolist()
    picked(*command, 2, "--overwrite")
    assert len(np.loadtxt("picks.txt")) == 2


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "", "is empty"),
        ("a,b\nc,d\n", "", "found none"),
        ("a,b\n1,2\n".encode("utf-16") + bytes(2), "", "not a table in text"),
        ("first,,\nsecond,0.5,0.1\n", "", "row 1: first could be a title or an item"),
        (NAMED + "1,2,oops,4\n", "", "row 32, column c: expected a number, got 'oops'"),
        ("0.5,oops,0.1,0.2\n" + PLAIN, "", "row 1, column 2"),
        (NAMED + "1,2,3,4,5\n", "", "row 32: expected 4 columns"),
        (NAMED + PLAIN * 3 + "1,2,3,4,5\n", "", "row 122"),
        (with_column("", IDS, header=False), "", "column 1 has whole numbers"),
        (with_column("score", SCORES), "", "column score is not named like a feature"),
        ("0,1,2\n5,3,3\n5,1,3\n", "", "row 1: 0, 1, 2 could be a header"),
        ("a;b\n1,234;5\n7;2,500\n", "", "decimals or thousands"),
        ("0,5\n1,25\n", "", "0,5 could be two whole numbers, or one with a decimal comma"),
        ("Title\n0;0.5;1.5\n", "", "column 1 may count the rows. Leave it out with --ignore"),
        (NAMED + "1,2,3\n", "", "row 32: expected 4 numbers, got 3"),
        ('t,a,b\n"so,,\nb,0.5,1\nc",1,0.5\n', "", "row 2: a quote mark opens a cell that swallows"),
        ('u,v\n"[1, 2]","[1, 2]"\n', "--score-column v", "column v: expected a number a row"),
        (NAMED, "--separator x", "--separator: expected"),
        (NAMED, "-k 0%", "-k: expected a share above 0%"),
        (NAMED, "--ignore e", "no column 'e'"),
        (NAMED, "-k 0", "-k: expected at least 1"),
        (NAMED, "--window 0", "--window: expected at least 1"),
        (NAMED, "--diversity 0.5", "--diversity weighs scores"),
        (NAMED, "--score-column a --diversity 2", "--diversity must be from 0 to 1"),
        (NAMED, "--length-scale 2", "needs --similarity rbf"),
        (NAMED, "--scores items.csv", "expected one column of scores"),
        (NAMED, "--given absent.npy", "cannot read absent.npy"),
        (NAMED, "--out items.csv --overwrite", "is an input"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(refusal, text, flags, message):
    assert message in refusal("select", saved(text), "-k", 2, *flags.split())


def test_a_damaged_array(refusal):
    np.save("items.npy", VALUES)
    saved(Path("items.npy").read_bytes()[:-9], "items.npy")
    assert "expected one whole array" in refusal("select", "items.npy", "-k", 2)
