"""`select` as users call it. tests/ops/test_greedy_select.py checks the kernels' picks."""

import math
import re
import signal

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from gridood.dpp import select, select_ex
from gridood.ops import usage


def test_scores_are_standardised_over_the_usable_items():
    x, scores, mask = torch.randn(50, 8), 30 * torch.rand(50), torch.arange(50) < 40
    z = (scores - scores[:40].mean()) / scores[:40].std(correction=0)
    found = select_ex(x, 7, scores=scores.masked_fill(~mask, 1e9), diversity=0.2, mask=mask)
    torch.testing.assert_close(found, select_ex(x[:40], 7, log_quality=2 * z[:40]))


def test_the_ends_of_the_knob_and_equal_scores():
    x, scores = torch.randn(50, 8), torch.rand(50)
    assert torch.equal(select(x, 7, scores=scores, diversity=0), scores.topk(7).indices)
    assert torch.equal(select(x, 7, scores=scores, diversity=1e-12), scores.topk(7).indices)
    assert torch.equal(select(x, 7, scores=scores, diversity=1), select(x, 7))
    assert torch.equal(select(x, 7, scores=torch.full((50,), 0.1)), select(x, 7))
    huge = 1e300 * scores.double()
    assert torch.equal(select(x, 7, scores=huge), select(x, 7, scores=scores))


def cosines(x, query):
    return torch.cosine_similarity(x.double(), query.double()[..., None, :], dim=-1)


@pytest.mark.parametrize("options", [{}, {"diversity": 0}, {"diversity": 0.8, "similarity": "rbf"}])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int8])
def test_the_scores_of_a_query_are_its_cosines(options, dtype):
    x = (30 * torch.randn(3, 50, 16) * torch.rand(3, 50, 1)).to(dtype)
    query, mask = 7 * torch.randn(3, 16), torch.rand(3, 50) > 0.3
    for asked in (query, query[0], 1e-30 * query):
        found = select_ex(x, 8, query=asked, mask=mask, **options)
        expected = select_ex(x, 8, scores=cosines(x, asked), mask=mask, **options)
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)


def test_a_query_meets_large_features_in_parts():
    x, query = torch.randn(3, 3000, 128).half(), torch.randn(3, 128)
    expected = cosines(x, query).topk(10).indices
    assert torch.equal(select(x, 10, query=query, diversity=0), expected)


def test_a_query_with_lists_arrays_and_no_hits():
    x, query = torch.randn(30, 8), torch.randn(8)
    expected = select(x, 5, query=query).numpy()
    np.testing.assert_array_equal(select(x.numpy(), 5, query=query.numpy()), expected, strict=True)
    np.testing.assert_array_equal(select(x.tolist(), 5, query=query.tolist()), expected)
    assert select([], 5, query=query.tolist()).shape == (0,)
    assert select(torch.ones(0, 4, 8), 5, query=query).shape == (0, 5)


def test_an_item_with_no_cosine_is_never_picked_and_harms_no_other():
    x, query = torch.randn(20, 8), torch.randn(8)
    dirty = torch.cat([torch.tensor([[0], [math.nan], [math.inf]]).expand(3, 8), x])
    assert torch.equal(select(dirty, 23, query=query), select(x, 20, query=query) + 3)


def test_copies_tie_exactly_under_a_query_and_autocast_changes_nothing():
    x, query = torch.randn(103, 383), torch.randn(383)
    assert select(x[0].repeat(103, 1), 103, query=query, diversity=0).tolist() == [*range(103)]
    with torch.autocast("cpu"):
        found = select_ex(x, 20, query=query)
    torch.testing.assert_close(found, select_ex(x, 20, query=query), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
def test_a_query_in_traced_calls():
    def call(x, query):
        return select(x, 4, query=query)

    x, query = torch.randn(2, 20, 8), torch.randn(2, 8)
    blank = query.index_fill(0, torch.tensor(1), 0)
    for traced in (torch.vmap(call), make_fx(call)(x, query), torch.jit.trace(call, (x, query))):
        assert traced(x, blank).tolist() == [call(x[0], query[0]).tolist(), [-1] * 4]
    assert call(x.to("meta"), query.to("meta")).shape == (2, 4)


def test_eight_bit_floats_are_widened():
    x = torch.randn(30, 8).to(torch.float8_e4m3fn)
    assert torch.equal(select(x, 5), select(x.float(), 5))


def test_large_qualities_do_not_overflow():
    x, log_quality = torch.randn(60, 16), torch.linspace(0, 300, 60)
    gains, indices, _ = select_ex(x, 60, log_quality=log_quality)
    assert gains.isfinite().all()
    assert torch.equal(indices, select(x.double(), 60, log_quality=log_quality))


@pytest.mark.parametrize("similarity", ["cosine", "dot", "rbf"])
def test_bad_items_are_never_picked_and_harm_no_other(similarity):
    x, scores = torch.randn(30, 12), torch.rand(30)
    dirty, dirty_scores = (
        torch.cat([torch.randn(5, 12), x]),
        torch.cat([torch.full((5,), 99), scores]),
    )
    dirty[0, 3], dirty[1, 11], dirty_scores[2] = math.nan, -math.inf, math.nan
    dirty[3] = 1e30 if similarity == "rbf" else 0
    picks = select(
        dirty, 33, scores=dirty_scores, mask=torch.arange(35) != 4, similarity=similarity
    )
    clean = select(x, 30, scores=scores, similarity=similarity)
    assert torch.equal(picks, clean + 5)


@pytest.mark.parametrize(("similarity", "size"), [("cosine", 1), ("dot", 1e-6), ("dot", 1e6)])
@pytest.mark.parametrize("ridge", [None, 1e-30])
def test_picks_stay_spread_above_the_rank(similarity, size, ridge):
    x = size * torch.eye(4).repeat_interleave(20, 0)
    picks = select(x, 12, similarity=similarity, ridge=ridge)
    assert (picks // 20).bincount().tolist() == [3, 3, 3, 3]


def test_a_k_for_each_row():
    x = torch.randn(3, 20, 8)
    expected = select(x, 5).masked_fill(torch.arange(5) >= torch.tensor([[2], [5], [0]]), -1)
    for k in ([2, 5, 0], np.array([2, 5, 0], np.uint8), torch.tensor([2, 5, 0])):
        assert torch.equal(select(x, k), expected)
    assert torch.equal(select(x, [2, 5, 0], max_k=3), expected[:, :3])
    assert torch.equal(select(x, np.int32(5))[1], expected[1])


@pytest.mark.parametrize("window", [None, 4])
def test_a_second_page_continues_the_first(window):
    x, log_quality = torch.randn(80, 24), torch.rand(80)
    whole = select(x, 16, log_quality=log_quality, window=window)
    unseen = torch.ones(80, dtype=torch.bool).index_fill(0, whole[:8], False)
    page = select(x, 8, log_quality=log_quality, window=window, mask=unseen, given=x[whole[:8]])
    assert torch.equal(page, whole[8:])
    assert torch.equal(select(x, 16, log_quality=log_quality, window=window, given=[]), whole)


@pytest.mark.parametrize("window", [None, 1, 4])
@pytest.mark.parametrize("similarity", ["cosine", "rbf"])
def test_a_second_page_needs_only_the_first_as_given(window, similarity):
    x = torch.randn(200, 6).double()
    options = {"scores": torch.randn(200).exp(), "window": window, "similarity": similarity}
    whole = select(x, 30, **options)
    assert torch.equal(select(x, 15, given=x[whole[:15]], **options), whole[15:])


def test_given_rows_are_not_picked_past_the_rank():
    x = torch.randn(300, 8)
    assert sorted(select(x, 200, given=x[:100]).tolist()) == list(range(100, 300))


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float16, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.float64, torch.float32),
        (torch.float32, torch.float8_e4m3fn),
    ],
    ids=str,
)
def test_given_rows_are_known_in_another_precision(dtypes):
    x, scores = torch.randn(2, 100, 16, dtype=torch.float64), -torch.arange(100.0)
    x[0, 7, 0] = math.nan
    features, given = x.to(dtypes[0]), x[:, :40].to(dtypes[1])
    picks = select(features, 50, scores=scores, given=given)
    assert picks.min() == 40
    assert torch.equal(picks, select(features, 50, scores=scores, given=features[:, :40]))


def test_an_rbf_gives_the_same_picks_at_any_scale_and_place():
    x = (64 * torch.randn(1000, 48)).round()
    picks = select(x, 12, similarity="rbf")
    assert picks.tolist() != list(range(12))
    for moved in (x * 2.0**-30, x * 2.0**30, x + 1e6, 0.37 * x.double() - 1e9):
        assert torch.equal(select(moved, 12, similarity="rbf"), picks)


def length_scale_of(x):
    """From the second pick's gain, which is log(1 - similarity²)."""
    gains, indices, _ = select_ex(
        x, 2, similarity="rbf", ridge=0, log_quality=-50 * torch.arange(len(x))
    )
    assert indices.tolist() == [0, 1]
    return torch.dist(x[0], x[1]) / (-torch.log1p(-(gains[1] + 100).exp())).sqrt()


@pytest.mark.parametrize("order", ["sorted", "in turn", "with outliers", "with zeros"])
def test_the_length_scale_is_near_the_median_distance(order):
    topics = torch.arange(2048) // 128 if order == "sorted" else torch.arange(2048) % 16
    x = (10 * torch.randn(16, 32)[topics] + torch.randn(2048, 32)).double()
    median = torch.pdist(x).median()
    if order == "with outliers":
        x[9::20] *= 1e9
    if order == "with zeros":
        x = torch.cat([x, x.new_zeros(50_000, 32)])
    assert 0.9 < length_scale_of(x) / median < 1.1


@pytest.mark.parametrize(("kind", "offset"), [(np.int16, 3e4), (np.int32, 2e9), (np.int64, 1e15)])
def test_large_integers_give_the_picks_of_float64(kind, offset):
    x = (offset + 100 * torch.rand(200, 4).double().numpy()).astype(kind)
    for similarity in ("cosine", "rbf"):
        found = select(x, 20, similarity=similarity, given=x[:3])
        expected = select(x.astype(float), 20, similarity=similarity, given=x[:3].astype(float))
        np.testing.assert_array_equal(found, expected)


def test_a_single_short_list_holds_only_real_picks():
    x, mask = torch.randn(5, 8), torch.arange(5) != 2
    for k in (5, 10**12, torch.tensor(9)):
        assert sorted(select(x, k, mask=mask).tolist()) == [0, 1, 3, 4]
    assert len(select(x[:, :2], 5, ridge=0)) == 2
    assert select(x.numpy(), 3, mask=np.zeros(5, bool)).shape == (0,)
    found, whole = select_ex(x, 9, mask=mask), select_ex(x, 4, mask=mask)
    torch.testing.assert_close(found, whole)


@pytest.mark.parametrize("empty", [[], np.array([]), np.zeros((0, 0)), torch.zeros(0, 3)], ids=str)
def test_an_empty_list_gives_no_picks(empty):
    for options in ({}, {"scores": [], "mask": [], "given": np.ones((2, 3))}, {"given": []}):
        assert select(empty, 3, **options).shape == (0,)
        assert select_ex(empty, 3, similarity="rbf", **options).factor.shape == (0, 0)


@pytest.mark.filterwarnings("ignore")
def test_batches_and_traced_calls_keep_their_width():
    def call(x):
        return select(x, 5, similarity="rbf")

    x, short = torch.randn(6, 3), torch.randn(6, 3).index_fill(0, torch.arange(3), math.nan)
    expected = [*call(short).tolist(), -1, -1]
    assert call(short[None])[0].tolist() == torch.vmap(call)(short[None])[0].tolist() == expected
    for traced in (
        torch.compile(call, fullgraph=True, backend="eager"),
        make_fx(call)(x),
        torch.jit.trace(call, x),
    ):
        assert traced(short).tolist() == expected
    with FakeTensorMode() as mode:
        assert (
            call(mode.from_tensor(short)).shape
            == call(torch.ones(2, 3, device="meta")).shape
            == (5,)
        )


def test_scores_masks_and_given_items_broadcast_over_the_batch():
    x = torch.randn(2, 3, 20, 8)
    shared = {"scores": torch.rand(20), "mask": torch.rand(20) > 0.3, "given": torch.randn(2, 8)}
    assert torch.equal(select(x, 4, **shared)[1, 2], select(x[1, 2], 4, **shared))


@pytest.mark.parametrize("similarity", ["cosine", "dot", "rbf"])
def test_the_factor_and_the_gains_agree(similarity):
    x, given = torch.randn(2, 9, 6).double(), torch.randn(2, 3, 6).double()
    log_quality, given[0, 1, 0] = torch.rand(2, 9).double(), math.nan
    options = {"log_quality": log_quality, "similarity": similarity, "given": given}
    gains, indices, factor = select_ex(x, [5, 3], **options)
    pivots = factor.diagonal(dim1=-2, dim2=-1)
    expected = 2 * (pivots.log() + log_quality.gather(1, indices.clamp(min=0)))
    torch.testing.assert_close(gains, expected)
    assert not factor[1, 3:].any()


def test_the_factor_is_that_of_the_picks():
    x = torch.randn(30, 6)
    _, indices, factor = select_ex(x, 8, similarity="dot", ridge=0.5)
    torch.testing.assert_close(
        factor, torch.linalg.cholesky(x[indices] @ x[indices].T + torch.eye(8) / 2)
    )
    assert select_ex(x, 8, window=3).factor is None


@pytest.mark.filterwarnings("error")
def test_numpy_in_gives_numpy_out(tmp_path):
    x, scores = torch.randn(40, 8).half().float(), torch.randperm(40)
    expected, array = select(x, 6, scores=scores).numpy(), x.numpy()
    np.save(tmp_path / "x.npy", array)
    for features in (
        array,
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        np.asfortranarray(array),
        array[::-1].copy()[::-1],
        array.astype(">f4"),
        array.astype(np.float16),
        array.tolist(),
    ):
        picks = select(features, 6, scores=scores.tolist())
        assert isinstance(picks, np.ndarray)
        np.testing.assert_array_equal(picks, expected, strict=True)
    assert all(isinstance(part, np.ndarray) for part in select_ex(array, 6))
    counts = np.arange(24, dtype=np.uint8).reshape(8, 3)
    np.testing.assert_array_equal(select(counts, 3), select(counts.astype(np.float32), 3))


def test_features_that_need_gradients_and_usage():
    with usage.recording():
        found = select_ex(torch.randn(9, 4, requires_grad=True), 3)
        assert list(usage.backends_called()) == ["greedy_select"]
    assert not any(part.requires_grad for part in found)


X, SCORES = torch.ones(2, 5, 3), torch.ones(2, 5)
REFUSALS = [
    ({"features": torch.ones(5)}, "features must have shape (..., N, D) with D above 0, got (5,)"),
    ({"features": [[1, 2], [3]]}, "features must be rectangular"),
    ({"features": np.array([["a"]])}, "features must hold real numbers"),
    ({"features": X.cfloat()}, "features must be a dense tensor of real numbers"),
    ({"features": np.ma.ones((4, 2))}, "features is a masked array"),
    ({"k": -1}, "k: expected at least 0, got -1"),
    ({"k": [1, -2]}, "k must be at least 0, got -2"),
    ({"k": 2.5}, "k: expected an integer, got 2.5"),
    ({"k": [1.0, 2.0]}, "k must hold integers"),
    ({"k": [1, 2, 3]}, "k must have shape (...) = (2,), got (3,)"),
    ({"max_k": 3}, "max_k is for a k with a number for each row"),
    ({"scores": SCORES[:, :1]}, "scores must have shape (..., N) = (2, 5), got (2, 1)"),
    ({"scores": SCORES.to("meta")}, "scores must be on cpu like features, got meta"),
    ({"log_quality": SCORES.T}, "log_quality must have shape (..., N)"),
    ({"scores": SCORES, "log_quality": SCORES}, "scores or log_quality, not both"),
    ({"scores": SCORES, "diversity": math.nan}, "diversity must be from 0 to 1, got nan"),
    ({"query": X[0, 0], "scores": SCORES}, "query sets the scores"),
    ({"query": X[0, 0], "log_quality": SCORES}, "without scores or log_quality"),
    ({"query": torch.ones(4)}, "query must have shape (..., D) = (2, 3), got (4,)"),
    ({"query": X[0]}, "query must have shape (..., D) = (2, 3), got (5, 3)"),
    ({"query": "cheap flights"}, "query must hold real numbers"),
    ({"query": X[0, 0].to("meta")}, "query must be on cpu like features"),
    ({"features": X[0], "query": [0, 0, 0]}, "query is all zeros"),
    ({"query": [[1, 2, 3], [1, math.nan, 3]]}, "query 1 of the batch holds NaN or infinity"),
    ({"diversity": 0.3}, "diversity=0.3 weighs scores, but there are no scores"),
    ({"diversity": 1, "log_quality": SCORES}, "there are no scores"),
    ({"similarity": "l2"}, "similarity must be 'cosine', 'dot' or 'rbf', got 'l2'"),
    ({"length_scale": 2}, "length_scale is for similarity='rbf'"),
    ({"similarity": "rbf", "length_scale": 0}, "length_scale must be finite and above 0"),
    ({"ridge": -1}, "ridge must be finite and at least 0"),
    ({"mask": SCORES}, "mask must be bool"),
    ({"mask": SCORES[:, :4].bool()}, "mask must have shape (..., N)"),
    ({"given": torch.ones(4, 2)}, "given must have shape (..., M, D) = (2, 4, 3), got (4, 2)"),
    ({"given": torch.ones(3)}, "given must have shape (..., M, D)"),
    ({"window": 2**70}, "window: expected less than 2**63"),
    ({"scores": SCORES, "diversity": SCORES[:, 0]}, "diversity must be one number"),
    ({"similarity": "rbf", "length_scale": "1"}, "length_scale must be one number"),
    ({"ridge": "1e-4"}, "ridge must be one number"),
    ({"progress": True}, "progress must be a function"),
    ({"window": 0}, "window: expected at least 1, got 0"),
]


@pytest.mark.parametrize(("options", "message"), REFUSALS, ids=[case[1] for case in REFUSALS])
def test_a_bad_argument_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        select(**{"features": X, "k": 2, **options})


def test_a_problem_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(torch.OutOfMemoryError, match=r"needs 160\d\d\.\d GB"):
        select(torch.zeros(2_000_000, 1), 2_000_000, similarity="rbf")
    with pytest.raises(torch.OutOfMemoryError, match=r"the factor needs 32000\.0 GB"):
        select_ex(torch.ones(1_000_000, 1), 1_000_000)


@pytest.mark.parametrize(("size", "k"), [(0, 3), (2, 5), (4, 0)])
def test_fewer_items_than_picks(size, k):
    gains, indices, factor = select_ex(torch.randn(2, size, 3), k)
    made = (torch.arange(k) < size).expand(2, k)
    for found in (gains.isfinite(), indices >= 0, factor.diagonal(dim1=1, dim2=2) > 0):
        assert torch.equal(found, made)


def long_problem():
    return {"features": torch.randn(20_000, 64), "k": 4000, "similarity": "rbf", "length_scale": 8}


def test_progress_ends_at_the_number_of_picks():
    x, seen = torch.randn(3, 6, 4), []
    assert torch.equal(select(x, 8, progress=seen.append), select(x, 8))
    assert seen[-1] == 18


def test_progress_comes_on_the_way_and_can_stop_the_work():
    def stop(picks):
        if picks > 0:
            raise InterruptedError(picks)

    with pytest.raises(InterruptedError) as caught:
        select(**long_problem(), progress=stop)
    assert caught.value.args[0] < 4000


def test_a_signal_ends_a_long_selection(monkeypatch):
    from gridood.ops import progress

    problem, state = long_problem(), progress._SelectionProgress()
    monkeypatch.setattr(progress, "_SelectionProgress", lambda: state)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            select(**problem)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert state.stopped
    assert state.picks < 4000


def everything(x, scores, mask, k):
    options = {"scores": scores, "diversity": 0.7, "mask": mask, "given": x[:, :2]}
    return (
        *select_ex(x, 4, **options),
        select(x, k, max_k=5, similarity="rbf", window=3, **options),
        select(x, 4, query=x[:, -1], mask=mask, given=x[:, :2].half()),
    )


def ragged(count, size, device="cpu"):
    mask, k = torch.rand(count, size) > 0.2, torch.randint(6, (count,))
    return [
        part.to(device) for part in (torch.randn(count, size, 9), torch.rand(count, size), mask, k)
    ]


@pytest.mark.slow
def test_compiles_as_one_graph():
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, inputs in (("default", ragged(3, 20)), ("fail_on_recompile", ragged(6, 31))):
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(*inputs), everything(*inputs))
    x, *_, k = inputs
    per_row = torch.compile(select, fullgraph=True, backend="aot_eager")
    assert torch.equal(per_row(x, k), select(x, k))


def test_vmap():
    x, scores, mask, k = ragged(3, 20)

    def one(x, scores, mask, k):
        return select(x, k, max_k=5, scores=scores, mask=mask)

    assert torch.equal(torch.vmap(one)(x, scores, mask, k), one(x, scores, mask, k))


@pytest.mark.cuda
def test_runs_in_a_cuda_graph(gpu):
    static, fresh = ragged(3, 200, gpu), ragged(3, 200, gpu)
    everything(*static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = everything(*static)
    for old, new in zip(static, fresh, strict=True):
        old.copy_(new)
    graph.replay()
    torch.testing.assert_close(captured, everything(*fresh))


@pytest.mark.cuda
def test_a_single_list_is_cut_short_on_a_gpu_unless_it_is_captured(gpu):
    x = torch.randn(3, 8, device=gpu)
    picks, graph = select(x, 5, similarity="rbf"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = select(x, 5, similarity="rbf")
    graph.replay()
    assert captured.tolist() == [*picks.tolist(), -1, -1]


@pytest.mark.oracle("pyversity")
def test_the_default_is_pyversitys():
    import pyversity

    x, scores = (torch.randn(300, 64) + 0.5).numpy(), torch.rand(300).numpy()
    expected = pyversity.diversify(x, scores, 20, strategy="dpp").indices
    assert select(x, 20, scores=scores).tolist() == expected.tolist()
