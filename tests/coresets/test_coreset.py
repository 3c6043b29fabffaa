import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_cuda import pretend_gpu
from torch.utils._python_dispatch import TorchDispatchMode

import gridood
from gridood import coreset
from gridood.coresets import cells, greedy, refine, rows, search
from gridood.dpp import select


def clusters(size, width=16, seed=0):
    """Sorted by cluster. The largest holds 40% of the rows, and the smallest a handful."""
    rng = np.random.default_rng(seed)
    shares = np.arange(1, 31) ** -1.5
    labels = np.sort(rng.choice(30, size, p=shares / shares.sum()))
    return (rng.normal(size=(30, width))[labels] + 0.4 * rng.normal(size=(size, width))).astype(
        "f4"
    )


def cosines(x, y):
    x, y = (v.astype(float) / np.linalg.norm(v, axis=1, keepdims=True) for v in (x, y))
    return x @ y.T


def coverage(x, picks):
    return cosines(x, picks).max(1).mean()


def dense_greedy(x, k, given=None):
    similar, picks = cosines(x, x), []
    best = np.full(len(x), -1.0) if given is None else cosines(x, given).max(1)
    bounds = np.full(len(x), np.inf)
    while len(picks) < k:
        item = bounds.argmax()
        bounds[item] = np.maximum(similar[item] - best, 0).sum()
        if bounds.argmax() == item:
            picks.append(item)
            best = np.maximum(best, similar[item])
    return picks


def share_of_gain(x, picks, oracle, given=None):
    def covered(some):
        return coverage(x, x[some] if given is None else np.concatenate([given, x[some]]))

    rng = np.random.default_rng(0)
    chance = np.mean([covered(rng.choice(len(x), len(picks), replace=False)) for _ in range(5)])
    return (covered(picks) - chance) / (covered(oracle[: len(picks)]) - chance)


@pytest.fixture
def small_cells(monkeypatch):
    """A thousand rows then take the paths of a million."""
    monkeypatch.setattr(search, "EXACT_ITEMS", 512)
    monkeypatch.setattr(cells, "LARGEST_CELL", 384)
    monkeypatch.setattr(cells, "_USUAL_CELL", 192)
    monkeypatch.setattr(cells, "_MOST_PARTS", 4)
    monkeypatch.setattr(search, "_SAMPLES_FOR_A_PICK", 48)
    for module in search, refine:
        monkeypatch.setattr(module, "NEAR_PICKS", 16)


@pytest.fixture(params=["exact", "cells"])
def either_path(request):
    if request.param == "cells":
        request.getfixturevalue("small_cells")


@pytest.fixture(scope="module")
def pool():
    x = clusters(2000)
    return x, dense_greedy(x, 200)


X = clusters(900)


@pytest.mark.parametrize("given", [None, X[::50] + 0.1], ids=["alone", "given"])
def test_each_pick_among_few_items_is_the_best_one(given):
    similar = cosines(X, X)
    best = np.full(len(X), -1.0) if given is None else cosines(X, given).max(1)
    for pick in coreset(X, 40, given=given):
        gains = np.maximum(similar - best, 0).sum(1)
        assert gains[pick] >= 0.99 * gains.max()
        best = np.maximum(best, similar[pick])


def test_fewer_picks_among_few_items_are_the_first_of_more():
    assert coreset(X, 7).tolist() == coreset(X, 50)[:7].tolist()


@pytest.mark.parametrize("k", [1, 3, 10, 20, 60, 200])
def test_cells_gain_what_dense_greedy_selection_does(pool, small_cells, k):
    x, oracle = pool
    picks = coreset(x, k)
    assert len(set(picks)) == k
    assert share_of_gain(x, picks, oracle) >= 0.9


def test_the_first_picks_of_cells_are_a_coreset_too(pool, small_cells):
    x, oracle = pool
    picks = coreset(x, 200)
    assert min(share_of_gain(x, picks[:k], oracle) for k in (1, 5, 20, 80)) >= 0.85


def test_cells_go_on_from_the_given_items(pool, small_cells):
    x, given = pool[0], pool[0][:1000:10]
    picks = coreset(x, 60, given=given)
    assert not set(picks) & set(range(0, 1000, 10))
    assert share_of_gain(x, picks, dense_greedy(x, 60, given), given) >= 0.9


def test_a_small_cell_takes_most_of_the_picks_if_it_needs_them(small_cells):
    rng = np.random.default_rng(0)
    crowd = np.repeat(np.eye(32)[:4], 400, 0) + 0.003 * rng.normal(size=(1600, 32))
    scattered = np.eye(32)[4] + 0.15 * rng.normal(size=(150, 32))
    # In proportion it would get 10. Each of the crowd's dozen cells keeps one pick.
    assert (coreset(np.concatenate([crowd, scattered]), 120) >= 1600).sum() >= 100


@pytest.mark.parametrize("k", [4, 11, 12, 15])
def test_copies_come_after_every_other_item(either_path, k):
    kinds = np.concatenate([np.zeros(1500, int), np.ones(500, int), np.arange(2, 12)])
    picks = coreset(np.eye(12)[kinds] + 0.1, k)
    assert len(set(picks)) == k
    assert len(set(kinds[picks[:12]])) == min(k, 12)
    assert kinds[picks[:2]].tolist() == [0, 1]


def test_a_row_that_is_stored_three_times_is_picked_once(either_path):
    picks = coreset(np.tile(X[::2], (3, 1)), 300)
    assert len(set(picks % 450)) == 300


def test_copies_of_given_items_come_last(either_path):
    picks = coreset(X, 10, given=X[5:])
    assert sorted(picks[:5]) == [0, 1, 2, 3, 4]
    assert len(set(picks)) == 10
    assert coreset(X, 3, given=X).tolist() == [0, 1, 2]


def test_opposite_items_have_no_middle(either_path):
    x = np.tile([[1.0, 0], [-1, 0]], (400, 1))
    assert sorted(coreset(x, 2)) == [0, 1]
    assert len(coreset(x, 1)) == 1


def test_unusable_and_masked_rows_are_as_if_absent(either_path):
    x, mask = X.copy(), np.arange(len(X)) % 9 > 0
    x[1, 3], x[2], x[3, 0], x[500, 1], x[501] = np.nan, 0, np.inf, -np.inf, np.nan
    kept = np.setdiff1d(np.flatnonzero(mask), [1, 2, 3, 500, 501])
    picks = coreset(x, 30, mask=mask, given=x[:5])
    assert picks.tolist() == kept[coreset(X[kept], 30, given=X[[0, 4]])].tolist()
    assert sorted(coreset(x, 10**12, mask=mask)) == kept.tolist()


@pytest.mark.parametrize(
    ("features", "k"),
    [(X, 0), (X[:0], 3), ([], 3), ([X[:0]], 3), (np.full((4, 2), np.nan), 3), (pd.Series([]), 3)],
)
def test_there_may_be_nothing_to_pick(features, k):
    picks = coreset(features, k)
    assert (picks.shape, picks.dtype) == ((0,), np.int64)


def test_every_form_of_the_same_numbers_gives_the_same_picks(either_path, tmp_path):
    x = (8 * X).round()
    np.save(tmp_path / "x.npy", x.astype("f2"))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    forms = {
        "map": mapped,
        "shards": [mapped[:1], x[1:1], torch.from_numpy(x[1:400]), x[400:].astype("i1")],
        "strided": np.asfortranarray(x[::-1])[::-1],
        "big-endian": x.astype(">f4"),
        "huge": x * np.float32(2.0**120),
        "subnormal": x * np.float32(2.0**-140),
        "lists": x.tolist(),
        "column": pd.Series(list(x), index=range(len(x), 0, -1)),
        "table": pd.DataFrame(x).astype("Float32"),
        "float64": x.astype("f8") * 2.0**900,
    }
    before, expected = x.copy(), coreset(x, 25).tolist()
    for name, form in forms.items():
        picks = coreset(form, 25)
        assert (type(picks), picks.tolist()) == (np.ndarray, expected), name
    tensor = torch.from_numpy(x).requires_grad_()
    assert torch.equal(coreset(tensor, 25), torch.tensor(expected))
    assert torch.equal(coreset(tensor.bfloat16().split(100), 25), torch.tensor(expected))
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize("pick", [coreset, select])
def test_a_missing_cell_of_a_column_keeps_its_place(pick):
    column, x = pd.Series([None, *X[:50], np.nan, pd.NA, *X[50:60]]), X[:60]
    places = np.delete(np.arange(63), [0, 51, 52])
    assert pick(column, 8).tolist() == places[pick(x, 8)].tolist()
    with pytest.raises(ValueError, match="row 2 has 15 numbers and row 0 has 16"):
        pick(pd.Series([X[0], X[1], X[2, 1:]]), 2)
    with pytest.raises(TypeError, match=r"row 0 holds '\[1, 2\]'"):
        pick(pd.Series(["[1, 2]"]), 1)


@pytest.mark.parametrize("k", [20, 100])
def test_a_file_beyond_the_cache_is_read_in_order(small_cells, tmp_path, monkeypatch, k):
    x = np.random.default_rng(0).permutation(clusters(2000))
    np.save(tmp_path / "x.npy", x)
    expected, reads, points = coreset(x, k), [], rows.Rows.points
    monkeypatch.setattr(rows, "_CACHED_BYTES", x.nbytes - 1)
    monkeypatch.setattr(rows.Rows, "points", lambda *args: reads.append(args) or points(*args))
    assert coreset(np.load(tmp_path / "x.npy", mmap_mode="r"), k).tolist() == expected.tolist()
    assert len(reads) <= 10  # A few sweeps, and none for a cell.


@pytest.mark.slow
def test_no_tensor_grows_with_the_square_of_the_items():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            sizes.append(result.numel() if torch.is_tensor(result) else 0)
            return result

    with Watch():
        assert len(set(coreset(clusters(20_000, 4), 160))) == 160
    assert max(sizes) <= cells.LARGEST_CELL**2


def test_groups_get_equal_shares_in_turn(either_path):
    groups = np.array(["big"] * 700 + ["small"] * 3 + ["middle"] * 197)
    picks = coreset(X, 24, groups=groups)
    assert groups[picks[:9]].tolist() == ["big", "middle", "small"] * 3
    assert picks[groups[picks] == "big"].tolist() == coreset(X[:700], 11).tolist()
    assert picks[groups[picks] == "middle"].tolist() == (703 + coreset(X[703:], 10)).tolist()
    assert groups[coreset(X, 2, groups=groups)].tolist() == ["big", "middle"]
    numbers = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
    for form in groups.tolist(), pd.Series(groups, dtype="category"), numbers, numbers.double():
        assert coreset(X, 24, groups=form).tolist() == picks.tolist()


def test_a_masked_row_needs_no_group():
    picks = coreset(X[:3], 3, groups=["a", None, "b"], mask=[True, False, True])
    assert picks.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": -1}, ValueError, "k: expected at least 0"),
        ({"k": 0.1}, TypeError, "k"),
        ({"features": X[0]}, ValueError, r"must have shape \(N, D\)"),
        ({"features": X[None]}, ValueError, r"must have shape \(N, D\)"),
        ({"features": X[:, :0]}, ValueError, "D above 0"),
        ({"features": "x.npy"}, TypeError, "must hold real numbers"),
        ({"features": X * 1j}, TypeError, "must hold real numbers"),
        ({"features": torch.eye(3).to_sparse()}, TypeError, "dense tensor"),
        ({"features": np.ma.array(X)}, TypeError, "masked array"),
        ({"features": [X, X[:, 1:]]}, ValueError, r"features\[1\] has 15 .* features\[0\] has 16"),
        ({"features": [[1, 2], [3]]}, ValueError, "row 1 has 1 numbers"),
        ({"given": X[:2, 1:]}, ValueError, "given has 15 numbers in each row"),
        ({"given": np.array([3, 4])}, ValueError, r"given must have shape \(N, D\)"),
        ({"mask": [True]}, ValueError, r"mask must have shape \(N,\) = \(3,\)"),
        ({"mask": [0, 1, 2]}, TypeError, "mask must be bool"),
        ({"groups": [0, 1]}, ValueError, "groups must have shape"),
        ({"groups": ["a", np.nan, "b"]}, ValueError, "no label for row 1"),
        ({"groups": np.array([0, 1, np.nan])}, ValueError, "no label for row 2"),
        ({"progress": True}, TypeError, "progress must be a function"),
        ({"process_group": True}, TypeError, "process_group must be a group"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        coreset(**{"features": X[:3], "k": 2, **arguments})


def test_progress_ends_each_stage_and_can_stop_the_call(small_cells):
    last = {}
    coreset(X, 30, progress=lambda stage, done, total: last.update({stage: done == total}))
    assert {"read", "split", "pick", "refine 3"} <= last.keys()
    assert all(last.values())
    with pytest.raises(ZeroDivisionError):
        coreset(X, 30, progress=lambda *_: 1 / 0)


@pytest.mark.parametrize("width", [2, 384, 5000])
def test_closeness_is_exact(width):
    points = rows.on_lattice(torch.randn(200, width))
    points = torch.cat([points, -points])
    whole = points.double()
    exact = 2 * whole @ whole.T - whole.square().sum(1)
    assert torch.equal(greedy.closeness(points, points).double(), exact)
    assert torch.equal(greedy.own_closeness(points).double(), exact)
    assert exact.min() > greedy.UNSERVED


@pytest.mark.slow
def test_the_callers_modes_change_no_pick(either_path):
    expected, threads = coreset(X, 30).tolist(), torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        torch.set_default_dtype(torch.float64)
        with torch.autocast("cpu"), torch.inference_mode():
            assert coreset(X, 30).tolist() == expected
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)


@pytest.mark.slow
def test_a_gpu_does_the_products_in_tf32_and_picks_the_same(either_path):
    options = {"given": X[:3], "groups": torch.arange(len(X)) < 700}
    expected = coreset(X, 40, **options).tolist()
    with pretend_gpu() as gpu:
        assert coreset(X, 40, device="cuda", **options).tolist() == expected
        assert set(gpu.products) == {"tf32"}
        picks = coreset(
            torch.from_numpy(X).cuda(), 40, given=X[:3], groups=options["groups"].cuda()
        )
        assert picks.is_cuda
        assert picks.tolist() == expected


@pytest.mark.cuda
def test_a_real_gpu_covers_as_well_as_the_cpu(gpu):
    x = clusters(30_000, 64)
    picks = coreset(torch.from_numpy(x).to(gpu), 300)
    assert torch.equal(picks, coreset(torch.from_numpy(x).to(gpu), 300))
    expected = coverage(x, x[coreset(x, 300)])
    assert coverage(x, x[picks.tolist()]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_two_ranks_pick_what_one_process_does(tmp_path):
    np.save(tmp_path / "x.npy", clusters(10_000, 8))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    script = Path(__file__).with_name("coreset_on_ranks.py")
    subprocess.run(
        [*torchrun, "--standalone", "--local-addr", "127.0.0.1", script, tmp_path / "x.npy"],
        env={**os.environ, "PYTHONPATH": os.path.dirname(gridood.__path__[0])},
        check=True,
        timeout=600,
    )
