"""`greedy_select` on every backend, against its definition and against the reference."""

import math

import pytest
import torch

from gridood import ops
from gridood.ops import reference

SIMILARITIES = pytest.mark.parametrize("similarity", [0, 1, 2], ids=["cosine", "dot", "rbf"])
# Sizes at which the CPU changes its method would take the emulator minutes.
ON_THE_CPU = pytest.mark.parametrize(
    "native_backend", ["avx512", "avx2", "baseline"], indirect=True
)


def kernel_of(x, similarity, length_scale=1.0):
    x = x.double()
    if similarity == 2:
        return (-(x[:, None] - x).square().sum(-1) / (2 * length_scale**2)).exp()
    x = torch.nn.functional.normalize(x, dim=-1) if similarity == 0 else x
    return x @ x.T


def by_determinants(kernel, log_quality, k, given_count=0, window=0):
    """The definition. The given items are the kernel's last."""
    size = len(log_quality)
    history, gains = list(range(size, size + given_count)), []
    for _ in range(k):
        held = history[max(0, len(history) - window + 1) :] if window else history
        sets = torch.tensor([[*held, i] for i in range(size)])
        gain = kernel[sets[:, :, None], sets[:, None]].logdet() + 2 * log_quality
        gain[[i for i in history if i < size]] = -math.inf
        gains.append(gain.max() - kernel[held][:, held].logdet())
        history.append(int(gain.argmax()))
    return torch.stack(gains), history[given_count:]


@SIMILARITIES
@pytest.mark.parametrize(
    ("given_count", "window"), [(0, 0), (3, 0), (0, 1), (0, 4), (5, 3), (1, 4)]
)
def test_picks_and_gains_are_those_of_the_definition(backend, similarity, given_count, window):
    x, log_quality = torch.randn(21 + given_count, 5).double(), torch.randn(21).double() / 3
    kernel = kernel_of(x, similarity, 2.0) + 0.01 * torch.eye(len(x), dtype=torch.float64)
    expected_gains, expected = by_determinants(kernel, log_quality, 11, given_count, window)
    settings = {"similarity": similarity, "length_scale": 2.0, "ridge": 0.01, "window": window}
    gains, indices = backend(
        "greedy_select", x[:21], 11, log_quality, None, None, x[21:], **settings
    )
    assert indices.tolist() == expected
    torch.testing.assert_close(gains, expected_gains)


def assert_like_reference(backend, *args, **settings):
    gains, indices = backend("greedy_select", *args, **settings)
    expected_gains, expected = reference.greedy_select(*args, **settings)
    assert torch.equal(indices, expected)
    tolerance = 1e-9 if gains.dtype == torch.float64 else 3e-4
    torch.testing.assert_close(gains, expected_gains, rtol=0, atol=tolerance)


@SIMILARITIES
@pytest.mark.parametrize("window", [0, 5])
@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_ragged_batches_with_bad_items(native_backend, similarity, window, kind):
    x, given = torch.randn(4, 45, 19).to(kind), torch.randn(4, 3, 19)
    scores, mask = 30 * torch.rand(4, 45), torch.rand(4, 45) > 0.2
    x[0, 3, 18], x[1, 7, 0], x[2, 5], given[0, 1, 4], given[1, 2] = (
        math.nan,
        math.inf,
        0,
        math.nan,
        0,
    )
    scores[0, 9], scores[1, 1], mask[3, 4:] = math.nan, math.inf, False
    settings = {"similarity": similarity, "length_scale": 4.0, "ridge": 0.01, "window": window}
    limits = torch.tensor([12, 7, 0, 99])
    assert_like_reference(native_backend, x, 12, scores, mask, limits, given, 0.6, **settings)


@ON_THE_CPU
@SIMILARITIES
@pytest.mark.parametrize(
    ("size", "dims", "k", "given_count"),
    [(4500, 11, 60, 0), (300, 70, 30, 150), (130, 37, 100, 2), (90, 1100, 27, 0)],
    ids=["shortlist", "many given", "gram", "long rows"],
)
@pytest.mark.parametrize("scored", [False, True], ids=["plain", "scored"])
def test_every_method_gives_the_plain_picks(
    native_backend, similarity, size, dims, k, given_count, scored
):
    x, given = torch.randn(size, dims).double(), torch.randn(given_count, dims).double()
    x[5], x[17, 3] = x[2], math.nan
    quality = torch.randn(size).double() / 4 if scored else None
    settings = {"similarity": similarity, "length_scale": dims**0.5, "ridge": 0.01}
    assert_like_reference(native_backend, x, k, quality, None, None, given, **settings)


def shortfalls(x, indices, similarity, length_scale, ridge):
    """How far each pick's float64 residual is below the best one, given the picks before it."""
    kernel = kernel_of(x, similarity, length_scale) + ridge * torch.eye(len(x))
    factor = torch.linalg.cholesky(kernel[indices][:, indices])
    rows = torch.linalg.solve_triangular(factor, kernel[indices], upper=False).square()
    residuals = kernel.diagonal() - rows.cumsum(0) + rows
    return residuals.amax(1) - factor.diagonal().square()


@pytest.mark.parametrize(
    ("similarity", "size", "dims", "ridge"),
    [
        (2, 600, 2, 1e-5),
        (2, 200, 2, 1e-5),
        (0, 600, 8, 1e-4),
        (0, 400, 60, 1e-4),
        (0, 600, 8, 4e-6),
    ],
)
def test_float32_stays_greedy_far_past_the_rank(native_backend, similarity, size, dims, ridge):
    x = torch.rand(size, dims)
    settings = {"similarity": similarity, "length_scale": 0.3, "ridge": ridge}
    indices = native_backend("greedy_select", x, 128, **settings)[1]
    assert len(set(indices.tolist()) - {-1}) == 128
    assert shortfalls(x, indices, similarity, 0.3, ridge).max() < 3e-6


@pytest.mark.parametrize("similarity", [0, 1])
@pytest.mark.parametrize("size", [20, 70, 200])
def test_without_a_ridge_the_list_ends_at_the_rank(backend, dtype, similarity, size):
    x = torch.randn(size, 5, dtype=dtype) @ torch.randn(5, 8, dtype=dtype)
    gains, indices = backend("greedy_select", x, 9, similarity=similarity)
    assert (indices >= 0).tolist() == gains.isfinite().tolist() == 5 * [True] + 4 * [False]


def test_an_rbf_is_the_same_far_from_the_origin(backend):
    x = (torch.rand(40, 3) * 64).round() / 64
    x[20:] += 512  # No centre is near both clusters.
    settings = {"similarity": 2, "length_scale": 0.5, "ridge": 1e-3}
    assert_like_reference(backend, x + 4096, 12, torch.rand(40), **settings)


def test_ties_go_to_the_lowest_index(backend, dtype):
    x = torch.eye(4, dtype=dtype).repeat_interleave(9, 0)
    indices = backend("greedy_select", x, 4, ridge=0.1)[1]
    assert indices.tolist() == [0, 9, 18, 27]


@ON_THE_CPU
def test_ties_go_to_the_lowest_index_across_shortlists(native_backend):
    far_apart = 100 * torch.arange(5000.0)[:, None]
    indices = native_backend(
        "greedy_select", far_apart, 1100, similarity=2, length_scale=1.0, ridge=0.1
    )[1]
    assert indices.tolist() == list(range(1100))


def test_diversity_0_is_top_k(backend):
    x, scores = torch.ones(6, 2), torch.tensor([1, 5, math.nan, 5, 9, 3])
    x[4, 0] = math.nan
    gains, indices = backend("greedy_select", x, 5, scores, diversity=0.0)
    assert indices.tolist() == [1, 3, 5, 0, -1]
    torch.testing.assert_close(gains[:4], (scores[indices[:4]] - 3.5) / 2.75**0.5)


def picks_of(backend, x, k, quality=None, mask=None, given=None, **settings):
    args = x, k, quality, mask, None, given
    return backend("greedy_select", *args, relative_ridge=1e-4, **settings)[1].tolist()


@SIMILARITIES
@pytest.mark.parametrize("window", [0, 1, 3])
@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float64], ids=str)
def test_copies_and_given_rows_come_last(backend, similarity, window, kind):
    rows = torch.randn(14, 3).to(kind)
    rows[:, 0] = 0
    x, given = rows.repeat(3, 1), rows[:4].to(torch.promote_types(kind, torch.float32))
    x[14:28, 0] = -0.0
    scores = torch.rand(42) + 3 * (torch.arange(42) % 14 % 5 == 0)
    settings = {"diversity": 0.05, "similarity": similarity, "window": window}
    picks = picks_of(backend, x, 42, scores, given=given, **settings)
    best_of_each = 14 * scores.view(3, 14).argmax(0) + torch.arange(14)
    assert sorted(picks[:10]) == sorted(best_of_each[4:].tolist())
    assert sorted(picks) == list(range(42))


def test_a_masked_copy_displaces_nothing_and_a_near_copy_is_no_copy(backend):
    x = torch.tensor([[1, 0], [1, 0], [1, 0], [1, 1e-30], [0, 1]])
    log_quality, mask = torch.tensor([90.0, 80, 70, 60, 0]), torch.arange(5) > 0
    assert picks_of(backend, x, 4, log_quality, mask) == [1, 3, 4, 2]


@ON_THE_CPU
@pytest.mark.parametrize(("size", "window"), [(9000, 0), (60, 0), (300, 4)])
def test_every_method_orders_copies_as_the_reference_does(native_backend, size, window):
    rows = torch.randn(25, 9).double()
    x, log_quality = rows[torch.randint(25, (size,))], 3 * torch.randn(size).double()
    assert_like_reference(
        native_backend, x, 40, log_quality, None, None, rows[:3], ridge=0.01, window=window
    )


@pytest.mark.parametrize("window", [0, 4])
def test_large_log_qualities_round_nothing_away(backend, window):
    x, log_quality = torch.randn(60, 40), torch.randn(60).double() / 10
    first, last = torch.arange(60) == 7, torch.arange(60) >= 10
    for offset in 1e7, -1e9, 1e7 * first, -1e7 * last, -1e30 * first:
        shifted = log_quality + offset
        expected = reference.greedy_select(
            x.double(), 20, shifted, relative_ridge=1e-4, window=window
        )
        assert picks_of(backend, x, 20, shifted, window=window) == expected[1].tolist()
        if not torch.is_tensor(offset):
            assert picks_of(backend, x, 20, log_quality, window=window) == expected[1].tolist()


def student(degrees, size):
    return torch.randn(size) / torch.randn(size, degrees).square().mean(-1).sqrt()


def with_hits(scores, *hits):
    return torch.cat([torch.tensor(hits), scores[len(hits) :]])


def two_classes(size, share):
    return torch.randn(size) + torch.where(torch.rand(size) < share, 8, -8)


ORDINARY = {
    "cosines": lambda n: 0.8 + 0.02 * torch.randn(n),
    "BM25, mostly zero": lambda n: (7 + torch.rand(n) / 5) * (torch.arange(n) % 3 == 0),
    "logits": lambda n: two_classes(n, 0.2),
    "probabilities": lambda n: two_classes(n, 0.5).sigmoid(),
    "probabilities, one miss": lambda n: with_hits(torch.randn(n) + 8, -8).sigmoid(),
    "log-probabilities, one miss": lambda n: with_hits(torch.randn(n) + 8, -7.3).sigmoid().log(),
    "log-probabilities": lambda n: two_classes(n, 0.3).sigmoid().log(),
    "softmax": lambda n: (8 * torch.randn(n)).softmax(0),
    "reciprocal ranks": lambda n: 1 / (60.0 + torch.randperm(n)),
    "counts": lambda n: (1 / torch.rand(n)).floor(),
    "two heavy tails": lambda n: student(3, n),
    "grades": lambda n: torch.randint(-1, 2, (n,)).float(),
    "a dominant hit": lambda n: with_hits(torch.rand(n), 1e4),
    "tied hits": lambda n: with_hits(torch.rand(n) / 2, 0.95, 0.9500001),
    "negated distances, with the query": lambda n: with_hits(
        -1500 - 50 * torch.rand(n + 2), 0, -1e-3
    ),
    "timestamps": lambda n: 1.7e9 + 1e5 * torch.rand(n).double(),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_scores_are_all_standardised(backend, kind):
    for size in 2, 3, 5, 12, 60:
        scores = torch.stack([ORDINARY[kind](size) for _ in range(4)]).double()
        z = ((scores - scores.mean(1, True)) / scores.std(1, False, True)).nan_to_num()
        x = torch.ones(*scores.shape, 1).double()
        gains, indices = backend("greedy_select", x, scores.shape[1], scores, diversity=0.0)
        torch.testing.assert_close(gains, z.gather(1, indices))


PADDINGS = {
    "FAISS": [-3.4e38],
    "float64's lowest": [torch.finfo(torch.float64).min],
    "one": [-1e4],
    "most of the list": 100 * [-1e4],
    "two kinds": 9 * [-1e4, -3.4e38],
}


@pytest.mark.parametrize("kind", ["cosines", "BM25, mostly zero", "logits", "grades"])
@pytest.mark.parametrize("size", [1, 3, 30])
def test_padding_scores_are_as_good_as_absent(backend, kind, size):
    x, real = torch.randn(size + 100, 6).double(), ORDINARY[kind](size).double()
    settings = {"diversity": 0.6, "ridge": 0.01}
    gains, indices = backend("greedy_select", x[:size], size, real, **settings)
    for padding in PADDINGS.values():
        scores = torch.cat([torch.tensor(padding, dtype=torch.float64), real])
        found = backend(
            "greedy_select", x.roll(len(padding), 0)[: len(scores)], size + 1, scores, **settings
        )
        assert torch.equal(found[1][:size], indices + len(padding))
        torch.testing.assert_close(found[0][:size], gains)
        assert 0 <= found[1][size] < len(padding)


@pytest.mark.parametrize("diversity", [0.1, 1.0])
@pytest.mark.parametrize(
    ("offset", "width", "padding"),
    [
        (0.016, 0.01, 40 * [-1]),
        (1.7e9, 1e5, [0, 0]),
        (0, 1, [-1e4 + i / 40 for i in range(40)]),
        (0, 1, [-1e3, -2e3, -1e4, -1e5, -1e9]),
        (-6e4, 1e4, 40 * [-3.4e38]),
    ],
    ids=["-1", "missing times", "an added mask", "many kinds", "negated distances"],
)
def test_other_kinds_of_padding(backend, offset, width, padding, diversity):
    real = offset + width * torch.rand(20).double()
    scores = torch.cat([real, torch.tensor(padding).double()])
    x, settings = torch.randn(len(scores), 24), {"diversity": diversity, "similarity": 2}
    expected = picks_of(backend, x[:20], 20, real, **settings)
    assert picks_of(backend, x, 20, scores, **settings) == expected


def test_a_pinned_item_comes_first_and_leaves_the_rest_their_weights(backend):
    x, scores = torch.randn(30, 8), torch.rand(30)
    expected = picks_of(backend, x[2:], 9, scores[2:], given=x[:1], diversity=0.5)
    picks = picks_of(backend, x, 10, with_hits(scores, 1e9, -1e4), diversity=0.5)
    assert picks == [0, *(pick + 2 for pick in expected)]


def test_gaps_of_every_size_are_judged_as_the_reference_judges_them(native_backend):
    count = 40 if native_backend.name == "emulator" else 2000
    levels = 10 ** (12 * torch.rand(count, 4).double() - 3) * (torch.rand(count, 4) - 0.7).sign()
    widths = 10 ** (6 * torch.rand(count, 4) - 5) * (torch.rand(count, 4) < 0.6)
    groups = torch.multinomial(torch.rand(count, 4) ** 3, 24, replacement=True)
    scores = levels.gather(1, groups) + widths.gather(1, groups) * torch.rand(count, 24)
    x = torch.ones(count, 24, 1).double()
    gains, indices = native_backend("greedy_select", x, 24, scores, diversity=0.0)
    expected = reference.greedy_select(x, 24, scores, diversity=0.0)
    torch.testing.assert_close((gains, indices), expected, rtol=0, atol=1e-6)
    assert 0.2 < (gains[:, -1] < -1e5).double().mean() < 0.8


def test_each_list_has_its_median_distance_as_length_scale(backend):
    x = torch.randn(3, 40, 5).double() * torch.tensor([1e-6, 1, 1e6])[:, None, None]
    gains, indices = backend("greedy_select", x, 9, similarity=2)
    for b, row in enumerate(x):
        length = torch.pdist(row).median().item()
        expected = reference.greedy_select(row, 9, similarity=2, length_scale=length)
        torch.testing.assert_close((gains[b], indices[b]), expected)


def test_copies_and_unusable_rows_do_not_move_the_length_scale(backend):
    x = torch.randn(150, 4).double()
    dirty = torch.stack([x, 1e3 * x, x * math.nan, x[:1].expand(150, 4), x], 1).flatten(0, 1)
    found = backend("greedy_select", dirty, 8, None, torch.arange(750) % 5 != 1, similarity=2)
    gains, indices = reference.greedy_select(x, 8, similarity=2)
    torch.testing.assert_close(found, (gains, 5 * indices))


@pytest.mark.parametrize(("shape", "k"), [((0, 4, 2), 3), ((2, 0, 2), 3), ((2, 4, 2), 0)])
def test_empty_problems(backend, shape, k):
    gains, indices = backend("greedy_select", torch.ones(shape), k)
    assert torch.equal(indices, torch.full((shape[0], k), -1))
    assert torch.equal(gains, torch.full((shape[0], k), -math.inf))


@pytest.mark.parametrize(
    ("shape", "k", "similarity", "window"),
    [
        ((9000, 40), 150, 0, 0),
        ((9000, 40), 150, 2, 0),
        ((400, 300), 200, 0, 0),
        ((3, 3000, 40), 30, 1, 6),
    ],
)
def test_threads_change_no_bit(shape, k, similarity, window):
    x, before = torch.randn(shape).bfloat16(), torch.get_num_threads()
    settings = {"similarity": similarity, "length_scale": 6.0, "ridge": 1e-3, "window": window}
    results = []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(ops.greedy_select(x, k, **settings))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


# N, D, k, given items and the window, at which a GPU takes each of its paths.
LARGE = {
    "directions past the rank": (20_000, 48, 300, 40, 0),
    "long rows": (9000, 1030, 70, 0, 0),
    "a factor for few items": (5000, 700, 100, 3, 0),
    "heats": (300_000, 12, 60, 0, 0),
    "short rounds": (100_000, 3, 200, 0, 0),
    "steps": (200_000, 36, 3, 2, 0),
    "window": (50_000, 20, 40, 5, 8),
    "whole gram": (900, 260, 64, 7, 0),
}
AT_LARGE_SIZES = pytest.mark.parametrize(
    ("size", "dims", "k", "given_count", "window"), LARGE.values(), ids=LARGE
)


def on_gpu(gpu, *args, **settings):
    moved = [arg.to(gpu) if torch.is_tensor(arg) else arg for arg in args]
    return [part.cpu() for part in ops.greedy_select(*moved, **settings)]


@pytest.mark.cuda
@SIMILARITIES
@AT_LARGE_SIZES
def test_a_gpu_makes_the_cpus_picks(gpu, similarity, size, dims, k, given_count, window):
    x, given = torch.randn(size, dims).double(), torch.randn(given_count, dims).double()
    args = x, k, torch.rand(size), torch.rand(size) < 0.9, None, given, 0.9
    settings = {"similarity": similarity, "length_scale": dims**0.5, "ridge": 0.01}
    gains, indices = on_gpu(gpu, *args, **settings, window=window)
    expected_gains, expected = ops.greedy_select(*args, **settings, window=window)
    assert torch.equal(indices, expected)
    torch.testing.assert_close(gains, expected_gains, rtol=0, atol=1e-8)


@pytest.mark.cuda
@pytest.mark.parametrize("similarity", [0, 2], ids=["cosine", "rbf"])
@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16], ids=str)
@AT_LARGE_SIZES
def test_storage_changes_no_bit_on_a_gpu(gpu, similarity, kind, size, dims, k, given_count, window):
    x, given = torch.randn(size, dims).to(gpu, kind), torch.randn(given_count, dims)
    settings = {"similarity": similarity, "length_scale": dims**0.5, "ridge": 0.01}

    def select(features):
        return on_gpu(gpu, features, k, None, None, None, given, **settings, window=window)

    def unaligned(features):
        return features.new_empty(size * dims + 1)[1:].view(size, dims).copy_(features)

    expected = select(x.float())
    assert len(set(expected[1].tolist()) - {-1}) == k
    for features in x, unaligned(x), unaligned(x.float()):
        torch.testing.assert_close(select(features), expected, rtol=0, atol=0)


@pytest.mark.cuda
@pytest.mark.parametrize(("size", "dims", "k"), [(20_000, 96, 400), (300_000, 8, 64)])
def test_float32_directions_stay_greedy_on_a_gpu(gpu, size, dims, k):
    x, ridge = torch.randn(size, dims).to(gpu, torch.bfloat16), 1e-4
    gains, indices = ops.greedy_select(x, k, ridge=ridge)
    unit = torch.nn.functional.normalize(x.double(), dim=-1)
    similarities = unit[indices] @ unit.T
    factor = torch.linalg.cholesky(similarities[:, indices] + ridge * torch.eye(k, device=gpu))
    rows = torch.linalg.solve_triangular(factor, similarities, upper=False).square()
    best = (1 + ridge - rows.cumsum(0) + rows).index_fill(1, indices, 0).amax(1)
    assert (best - factor.diagonal().square()).max() < 3e-6
    assert (gains.exp() - factor.diagonal().square()).abs().max() < 3e-6


@pytest.mark.cuda
@pytest.mark.parametrize("dims", [128, 127])
def test_a_gpu_needs_neither_a_factor_nor_a_copy(gpu, dims):
    x = torch.randn(1_000_000, dims, dtype=torch.bfloat16, device=gpu)
    torch.cuda.reset_peak_memory_stats(gpu)
    before = torch.cuda.memory_allocated(gpu)
    indices = ops.greedy_select(x, 200, ridge=1e-4).indices
    assert torch.cuda.max_memory_allocated(gpu) - before < 64e6
    assert len(set(indices.tolist()) - {-1}) == 200


@pytest.mark.cuda
@pytest.mark.parametrize("levels", [0, 1, 50], ids=["distinct", "equal", "tied"])
@pytest.mark.parametrize(
    ("shape", "k"),
    [((2_000_000,), 100), ((1_000_000,), 200_000), ((3, 50_000), 60_000), ((600, 3000), 10)],
)
def test_a_gpu_ranks_as_the_cpu_does(gpu, shape, k, levels):
    scores = torch.randint(levels, shape).float() if levels else torch.randn(shape)
    args = torch.ones(*shape, 1), k, scores, torch.rand(shape) < 0.9
    gains, indices = on_gpu(gpu, *args, diversity=0.0)
    expected_gains, expected = ops.greedy_select(*args, diversity=0.0)
    assert torch.equal(indices, expected)
    torch.testing.assert_close(gains, expected_gains)


@pytest.mark.cuda
def test_a_gpu_ranks_by_gain_under_a_window_of_1(gpu):
    x, scores = torch.randn(300_000, 5).double(), torch.randn(300_000)
    settings = {"diversity": 0.5, "similarity": 1, "window": 1}
    expected = list(ops.greedy_select(x, 50, scores, **settings))
    torch.testing.assert_close(on_gpu(gpu, x, 50, scores, **settings), expected)
