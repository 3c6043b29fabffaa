"""`gridood coreset`, on shards with ids."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gridood
from gridood.cli import main

X = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)
IDS = np.array([f"doc-{n}" for n in range(60)])
MASK, DONE, CLASSES = np.arange(60) % 3 > 0, np.arange(60) % 10 == 1, np.arange(60) % 4 * 4
TABLE = pd.DataFrame({"id": IDS, "emb": list(X), "ok": MASK, "done": DONE, "class": CLASSES})


@pytest.fixture(autouse=True)
def _shards(_work_in_a_scratch_folder):
    os.mkdir("pool")
    for part, start in zip((1, 2, 10), (0, 20, 40), strict=True):
        TABLE[start : start + 20].to_parquet(f"pool/part-{part}.parquet")


@pytest.fixture
def picked(capsys):
    def run(words, command="coreset"):
        assert main([command, "--device", "cpu", *words.split()]) == 0
        out, err = capsys.readouterr()
        return out.splitlines(), err

    return run


def expected(k, **options):
    return IDS[gridood.coreset(X, k, **options)].tolist()


def test_ids_of_a_share_of_the_rows(picked):
    assert picked("pool -k 11% --id-column id")[0] == expected(7)
    diverse = IDS[gridood.dpp.select(X, 6)].tolist()
    assert picked("pool -k 10% --id-column id", "select")[0] == diverse


def test_columns_give_the_mask_the_groups_and_what_is_given(picked):
    flags = "--mask-column ok --given-column done --group-column class"
    wanted = expected(9, mask=MASK & ~DONE, given=X[DONE], groups=CLASSES)
    assert picked(f"pool -k 9 --id-column id {flags}")[0] == wanted


SAVERS = {
    "npy": lambda values, path: np.save(path, values),
    "txt": lambda values, path: Path(path).write_text("".join(f"{one}\n" for one in values)),
    "csv": lambda values, path: pd.Series(values).to_csv(path),
    "tsv": lambda values, path: pd.DataFrame({"id": IDS, "x": values}).to_csv(path, sep="\t"),
    "parquet": lambda values, path: pd.DataFrame({"id": IDS, "x": values}).to_parquet(path),
}


@pytest.mark.parametrize("ending", SAVERS)
def test_files_give_them_too(picked, ending):
    groups = np.array([f"class {n}" for n in CLASSES])
    SAVERS[ending](MASK, f"mask.{ending}")
    SAVERS[ending](groups, f"groups.{ending}")
    np.save("given.npy", X[DONE])
    flags = f"--mask mask.{ending} --groups groups.{ending} --given given.npy"
    wanted = expected(9, mask=MASK, given=X[DONE], groups=groups)
    assert picked(f"pool -k 9 --id-column id {flags}")[0] == wanted


def test_a_bad_row_is_reported_and_harms_no_other(picked):
    TABLE.assign(emb=[*X[:59], None], id=[*IDS[:59], None]).to_parquet("e.parquet")
    ids, err = picked("e.parquet -k 100% --id-column id")
    assert ids == expected(59, mask=np.arange(60) < 59)
    assert "the first is at index 59" in err
    assert "short, 59 of 60" in err


def test_files_in_the_order_of_a_glob_keep_it_and_say_so(picked):
    _, err = picked("pool/part-1.parquet pool/part-10.parquet pool/part-2.parquet -k 2")
    assert "in the order given, part-1.parquet, part-10.parquet, part-2.parquet" in err


def test_ids_stay_text(picked):
    ids = ["=1+2", "-5", "a,b", "x;=1", "two\nlines", "007", "نیم\u200cفاصله"]
    pd.DataFrame({"id": ids, "emb": list(X[:7])}).to_parquet("e.parquet")
    lines = {*ids} - {"two\nlines"} | {"two\\nlines"}
    assert {*picked("e.parquet -k 7 --id-column id")[0]} == lines
    picked("e.parquet -k 7 --id-column id --out picks.csv")
    for separator in ",;":
        with open("picks.csv", encoding="utf-8") as file:
            cells = {cell for (cell,) in csv.reader(file, delimiter=separator)}
        assert cells == lines - {"=1+2"} | {"'=1+2"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pool --id-column name", "part-1.parquet has no column 'name'"),
        ("pool --mask-column class", "expected true or false, or 1 or 0, got '4' for the item at"),
        ("pool --groups short.csv", "short.csv has 59 values, but"),
        ("pool --groups sorted.csv --id-column id", "row 4, column id: expected 'doc-2'"),
        ("gaps.parquet --id-column id", "1 row(s) have no id in id; the first is at index 0"),
        ("gaps.parquet --group-column id", "have no group in id"),
        ("counts.csv", "found only column n among text, n"),
        ("pool --given narrow.npy", "narrow.npy has 4 features, but"),
        ("narrow.npy --id-column id", "has no columns to name"),
        ("pool --no-header", "need a table in text"),
        ("pool --out pool/picks.csv", "would lie among the shards"),
        ("pool --groups short.csv --out short.csv --overwrite", "is an input"),
        ("pool --out short.csv", "exists; add --overwrite"),
        ("pool --out picks.parquet", "expected a text file"),
    ],
)
def test_refusals(refusal, words, message):
    TABLE["class"][:59].to_csv("short.csv", index=False)
    TABLE[["id", "class"]].sort_values("id").to_csv("sorted.csv", index=False)
    TABLE.assign(id=[None, *IDS[1:]]).to_parquet("gaps.parquet")
    pd.DataFrame({"text": IDS, "n": CLASSES}).to_csv("counts.csv", index=False)
    np.save("narrow.npy", X[:, :4])
    assert message in refusal("coreset", "-k", 2, *words.split())


@pytest.mark.slow
def test_two_ranks_print_the_picks_of_one_once(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command = ["-m", "gridood", "coreset", "pool", "-k", "9", "--id-column", "id", "--device=cpu"]
    done = subprocess.run(
        [*torchrun, "--standalone", "--local-addr", "127.0.0.1", *command],
        env={**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0]), "TMPDIR": "."},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout.splitlines() == expected(9), done.stderr
    assert done.stderr.count("60 rows of 8 features") == 1
    assert not list(tmp_path.glob("gridood-*"))
