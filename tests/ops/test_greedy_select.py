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
    indices = native_backend("greedy_select", far_apart, 1100, similarity=2, ridge=0.1)[1]
    assert indices.tolist() == list(range(1100))


def test_diversity_0_is_top_k(backend):
    x, scores = torch.ones(6, 2), torch.tensor([1, 5, math.nan, 5, 9, 3])
    x[4, 0] = math.nan
    gains, indices = backend("greedy_select", x, 5, scores, diversity=0.0)
    assert indices.tolist() == [1, 3, 5, 0, -1]
    torch.testing.assert_close(gains[:4], (scores[indices[:4]] - 3.5) / 2.75**0.5)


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
