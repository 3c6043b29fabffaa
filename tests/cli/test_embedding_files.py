"""The formats in which people keep embeddings, and the ways in which those go wrong."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from gridood.cli.embeddings import json_lines, parquet, tables
from gridood.cli.embeddings.formats import shard_files
from gridood.cli.embeddings.shards import read_embeddings
from gridood.errors import DataError

# Even bfloat16 holds these exactly. NumPy prints each on several lines.
X = (np.random.default_rng(0).integers(-99, 99, (12, 16)) / 32).astype(np.float32)
IDS = [f"{n:03}" for n in range(12)]
WORDS = ["the", ",", '"', "1990", "nan", '"well', "null", "#", 'done"', ".\xa0.", "a;b", "\x85"]


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    for module in (json_lines, parquet, tables):
        monkeypatch.setattr(module, "ROWS_AT_ONCE", 5)


def frame(vectors):
    texts = [f'Passage {n}, with "quotes"; and more' for n in range(12)]
    return pd.DataFrame({"id": IDS, "text": texts, "n_tokens": range(400, 412), "v": vectors})


def as_csv(spell, **options):
    return frame([spell(row) for row in X]).to_csv(**options)


def joined(row, sign=","):
    return sign.join(map(str, row))


def word_lines(words=WORDS, end=""):
    return "".join(f"{w} {joined(row, ' ')}{end}\n" for w, row in zip(words, X, strict=True))


def as_jsonl(record):
    return "".join(json.dumps(record(n, row)) + "\n" for n, row in enumerate(X.tolist()))


def as_parquet(vectors):
    return lambda path: pq.write_table(pa.table({"id": IDS, "v": vectors}), path, row_group_size=7)


def saved(name, content):
    (path := Path(name)).parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(content.encode()) if isinstance(content, str) else content(path)
    return path


def read(*paths, **options):
    return read_embeddings(shard_files(list(map(Path, paths))), **options)


FORMS = {
    "lists.csv": as_csv(np.ndarray.tolist),
    "semicolons.csv": as_csv(np.ndarray.tolist, sep=";", index=False),
    "title.csv": "Embeddings, run 3\r\n\r\n" + as_csv(np.ndarray.tolist, lineterminator="\r\n"),
    "no header.csv": as_csv(np.ndarray.tolist, header=False, index=False),
    "numbered.csv": pd.Series(X.tolist(), [f"passage {n}" for n in range(12)]).to_csv(),
    "indexed.csv": pd.Series(X.tolist()).to_csv(header=False),
    "series.csv": pd.Series(X.tolist()).to_csv(index=False),
    "numpy.csv": as_csv(str),
    "numpy.tsv": as_csv(str, sep="\t"),
    "repr.csv": as_csv(repr),
    "scalars.csv": as_csv(lambda row: str(list(row))),
    "tensor.csv": as_csv(lambda row: f"tensor([{row.tolist()}], device='cuda:0')"),
    "postgres arrays.csv": as_csv(lambda row: "{" + joined(row) + "}"),
    "pgvector.tsv": "".join(f"{n}\t[{joined(row)}]\n" for n, row in enumerate(X)),
    "no brackets.csv": as_csv(lambda row: joined(row, " ")),
    "printed.txt": "".join(f"{row}\n" for row in X.tolist()),
    "glove.txt": word_lines(),
    "glove with a title.txt": "Word vectors\n" + word_lines(),
    "fasttext.vec": "12 16\n" + word_lines(end=" "),
    "node2vec.txt": "12 16\n" + word_lines(range(100, 40, -5)),
    "stray quotes.tsv": word_lines().replace(" ", "\t"),
    "records.jsonl": as_jsonl(lambda n, row: {"id": n, "tags": ["a"], "n": 3.5, "values": row}),
    "nested.json": as_jsonl(lambda n, row: {"body": {"data": [{"index": 0, "embedding": row}]}}),
    "bare.ndjson": "\ufeff" + as_jsonl(lambda n, row: row).replace("\n", "\r\n\r\n"),
    "wide.jsonl": pd.DataFrame(X).assign(id=IDS).to_json(orient="records", lines=True),
    "pandas.parquet": frame(list(X)).set_index("id").to_parquet,
    "fixed.parquet": as_parquet(pa.FixedSizeListArray.from_arrays(X.astype("f2").ravel(), 16)),
    "tensors.parquet": as_parquet(pa.FixedShapeTensorArray.from_numpy_ndarray(X)),
    "large.parquet": as_parquet(pa.array(X.tolist(), pa.large_list(pa.float64()))),
    "struct.parquet": as_parquet([{"type": 1, "indices": [1], "values": row} for row in X]),
    "batch of one.parquet": as_parquet(X[:, None].tolist()),
    "text.parquet": as_parquet(list(map(str, X.tolist()))),
    "tokens.parquet": frame(list(X)).assign(input_ids=[[1] * n for n in range(12)]).to_parquet,
    "wide.parquet": pd.DataFrame(X, index=IDS).rename(columns=str).to_parquet,
    "one.npz": lambda path: np.savez_compressed(path, e=X, ids=IDS),
    "half.safetensors": lambda path: save_file({"e": torch.tensor(X).half()}, path),
    "brain.safetensors": lambda path: save_file({"e": torch.tensor(X).bfloat16()}, path),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_rows(name):
    np.testing.assert_array_equal(read(saved(name, FORMS[name])).joined().float(), X)


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("numpy.csv", "id", IDS),
        ("glove.txt", "1", WORDS),
        ("records.jsonl", "id", list(map(str, range(12)))),
        ("pandas.parquet", "id", IDS),
        ("one.npz", "ids", IDS),
    ],
)
def test_ids_keep_their_spelling(name, column, expected):
    assert read(saved(name, FORMS[name]), texts=[column]).texts[column].tolist() == expected


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("fixed.parquet", "float16"), ("large.parquet", "float64"), ("brain.safetensors", "bfloat16")],
)
def test_vectors_keep_their_dtype(name, dtype):
    assert read(saved(name, FORMS[name])).joined().dtype == getattr(torch, dtype)


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("gaps", [[0], [3, 11], range(7)])
@pytest.mark.parametrize("missing", [None, []])
def test_a_missing_vector_keeps_its_place(ending, gaps, missing):
    expected = X.copy()
    expected[gaps], expected[8, 2] = np.nan, np.nan
    table = frame([missing if n in gaps else row for n, row in enumerate(expected.tolist())])
    WRITERS[ending](table, path := f"e.{ending}")
    np.testing.assert_array_equal(read(path).joined(), expected)


@pytest.mark.parametrize(("ending", "row"), [("csv", 11), ("jsonl", 10), ("parquet", 9)])
def test_a_vector_of_another_length_is_named(ending, row):
    vectors = X.tolist()
    vectors[9].pop()
    WRITERS[ending](frame(vectors), path := f"e.{ending}")
    with pytest.raises(DataError, match=f"{path}, row {row}, column v: expected 16 .* got 15"):
        read(path)


def two_arrays(path):
    with path.open("wb") as file:
        np.save(file, X)
        np.save(file, X)


FAULTS = {
    "dots.csv": (as_csv(lambda row: np.tile(row, 99)), r"row 2, column v: .* printed with \.\.\."),
    "cut.csv": (as_csv(lambda row: str(row.tolist())[:50]), "row 2, column v: .* never closed"),
    "unquoted.csv": ("".join(f"a,{row}\n" for row in X.tolist()), "row 1, .* needs quotes"),
    "matrix.csv": (as_csv(lambda row: row.reshape(2, 8).tolist()), "row 2, .* got a matrix"),
    "appended.csv": (2 * pd.DataFrame(X).to_csv(index=False), "row 14: the header is repeated"),
    "appended lists.csv": (2 * FORMS["lists.csv"], "row 14, column v: .* got 'v'"),
    "short.txt": (word_lines() + "end 0.5 0.25\n", "row 13: expected 16 numbers, got 2"),
    "joined.vec": (2 * FORMS["fasttext.vec"], "row 14: expected 16 numbers, got 1"),
    "base64.csv": (
        frame("AAAA").rename(columns={"v": "embedding"}).to_csv(),
        "column embedding is named like the embedding",
    ),
    "box.parquet": (
        pd.DataFrame(X).rename(columns=str).assign(box=X[:, :4].tolist()).to_parquet,
        "could be column box, or the columns 0, 1",
    ),
    "two.parquet": (frame(list(X)).assign(w=list(X)).to_parquet, "could be v or w. .* --columns"),
    "text.parquet": ("id,v\n", "not Parquet"),
    "cut.jsonl": (FORMS["records.jsonl"][:-9], "row 12: .* one item to a line"),
    "whole.json": (frame(X.tolist()).to_json(orient="records"), "row 1: .* lines=True"),
    "batches.npy": (two_arrays, r"goes on after its first array of \(12, 16\)"),
    "flat.npy": (lambda path: np.save(path, X[0]), r"expected shape .* got \(16,\)"),
    "two.npz": (lambda path: np.savez(path, a=X, b=X), "could be a or b"),
    "objects.npz": (lambda path: np.savez(path, a=X.astype(object)), "holds Python objects"),
    "text.safetensors": ("not at all one", "not safetensors"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name):
    content, message = FAULTS[name]
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(saved(name, content))


@pytest.mark.parametrize("ending", WRITERS)
def test_a_folder_is_read_in_natural_order(ending):
    saved("shards/_SUCCESS", "")
    saved("shards/notes.txt", "made today")
    table = frame(X.tolist())
    for number, rows in {1: table[:3], 2: table[3:9], 9: table[:0], 10: table[9:]}.items():
        if len(rows) or ending != "csv":
            WRITERS[ending](rows, f"shards/part-{number}.{ending}")
    items = read("shards", texts=["id"])
    np.testing.assert_array_equal(items.joined(), X)
    assert items.texts["id"].tolist() == IDS


def test_a_shard_of_missing_vectors_keeps_its_rows():
    frame([None] * 12).to_parquet("b.parquet")
    frame(list(X)).to_parquet("a.parquet")
    assert read("a.parquet", "b.parquet").usable().tolist() == [True] * 12 + [False] * 12


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (frame(list(X)), frame(list(X[:, :8])), "b.parquet, row 0 has 8 numbers, but .* have 16"),
        (frame(list(X)), frame(0).assign(v=None).add_prefix("_"), "b.parquet has the columns _id"),
        (pd.DataFrame(X[:, :8]), pd.DataFrame(X), "b.parquet has the columns 0, .* 15, but"),
    ],
)
def test_shards_that_disagree_are_named(first, second, message):
    first.rename(columns=str).to_parquet("a.parquet")
    second.rename(columns=str).to_parquet("b.parquet")
    with pytest.raises(DataError, match=f"the shards disagree: {message}"):
        read("a.parquet", "b.parquet")


def test_a_folder_of_several_kinds_and_a_file_named_twice_are_refused():
    saved("shards/a.csv", "")
    saved("shards/a.parquet", "")
    with pytest.raises(DataError, match="several kinds"):
        read("shards")
    with pytest.raises(DataError, match="named twice"):
        read("shards/a.csv", "shards/../shards/a.csv")


def test_the_spool_leaves_nothing_behind_even_while_it_is_used(monkeypatch):
    path = saved("e.parquet", FORMS["pandas.parquet"])
    monkeypatch.setenv("TMPDIR", "scratch")
    with pytest.raises(DataError, match=r"in scratch: .* Set TMPDIR"):
        read(path)
    os.mkdir("scratch")
    assert isinstance(read(path).shards[0].values, np.memmap)
    assert not os.listdir("scratch")
