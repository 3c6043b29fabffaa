import math

import pytest
import torch
from samples import assert_near, paper_kernel, positive_blocks

from gridood import ops


def greedy_by_determinants(kernel, k):
    chosen, values = [], [0.0]
    for _ in range(k):
        trials = [[*chosen, i] for i in range(len(kernel)) if i not in chosen]
        scores = [kernel[trial][:, trial].logdet().item() for trial in trials]
        chosen = trials[scores.index(max(scores))]
        values.append(max(scores))
    return chosen, torch.tensor(values, dtype=torch.float64).diff()


@pytest.mark.parametrize(("size", "k"), [(1, 1), (5, 5), (33, 12), (70, 3), (300, 6)])
def test_each_pick_raises_the_determinant_most(backend, dtype, size, k):
    kernels = positive_blocks(2, size, dtype=dtype)
    gains, indices = backend("greedy_map_ex", kernels, k)
    assert indices.dtype == torch.int64
    assert torch.equal(indices, backend("greedy_map", kernels, k))
    for kernel, picked, gained in zip(kernels, indices, gains, strict=True):
        expected, expected_gains = greedy_by_determinants(kernel.double(), k)
        assert picked.tolist() == expected
        assert_near([gained], [expected_gains], dtype)


@pytest.mark.slow
def test_check_values_of_the_paper_kernel(device_backend):
    gains = device_backend("greedy_map_ex", paper_kernel(), 30)[0]
    assert (gains > 0).sum(-1).tolist() == [4, 6, 8, 12, 16, 17, 16, 16, 16]
    expected = [9.12, 11.52, 14.94, 20.45, 23.86, 23.56, 24.20, 24.27, 24.30]
    assert gains.clamp(min=0).sum(-1).tolist() == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_rank_below_k(backend, dtype, scale):
    features = torch.randn(6, 40, 4, dtype=dtype)
    kernels = scale * features @ features.mT
    gains, indices = backend("greedy_map_ex", kernels, 12)
    assert gains[:, :4].isfinite().all()
    assert (gains[:, 4:] == -math.inf).all()
    for kernel, picked in zip(kernels, indices.tolist(), strict=True):
        by_diagonal = kernel.diagonal().argsort(descending=True).tolist()
        assert picked[4:] == [i for i in by_diagonal if i not in picked[:4]][:8]


def rbf(points, length):
    return torch.exp(-(torch.cdist(points, points) ** 2) / (2 * length**2))


def jittered_kernels():
    """Full rank, but only by a jitter that is below the worst case of float32's rounding."""
    smooth = rbf(torch.rand(600, 2, dtype=torch.float64), 0.3)
    features = torch.nn.functional.normalize(torch.randn(200, 60, dtype=torch.float64))
    twins = torch.eye(100, dtype=torch.float64).repeat(2, 2)
    for kernel, jitter in (
        (smooth, 1e-5),
        (smooth, 3e-6),
        (features @ features.T, 1e-5),
        (twins, 1e-5),
    ):
        yield kernel + jitter * torch.eye(len(kernel))


def test_jitter_is_not_taken_for_rounding(backend):
    # Near ties send float32 and float64 different ways, more so as the jitter nears the rounding.
    for kernel, slack in zip(jittered_kernels(), (0.25, 1.5, 1.5, 1.5), strict=True):
        gains, indices = backend("greedy_map_ex", kernel.float(), 128)
        assert gains.isfinite().all()
        best = ops.greedy_map_ex(kernel, 128).gains.sum()
        assert kernel[indices][:, indices].logdet() > best - slack


@pytest.mark.parametrize("rank", [1, 16, 64])
def test_rounding_is_not_taken_for_rank(backend, dtype, rank):
    features = torch.randn(3, 150, rank, dtype=dtype)
    gains = backend("greedy_map_ex", features @ features.mT, rank + 3)[0]
    assert gains.isfinite().sum(-1).tolist() == [rank] * 3


def test_a_small_item_outranks_the_rounding_of_large_ones(backend, dtype):
    features = torch.randn(60, 8, dtype=dtype)
    kernel = torch.block_diag(features @ features.T, torch.tensor([[1e-20]], dtype=dtype))
    gains, indices = backend("greedy_map_ex", kernel, 10)
    assert indices[8] == 60
    assert gains[8:].tolist() == pytest.approx([math.log(1e-20), -math.inf])


def test_one_large_kernel_gives_the_same_picks_however_it_is_split(native_backend):
    kernel = rbf(torch.rand(1500, 2), 0.1) + 1e-5 * torch.eye(1500)
    # Alone it is shared among threads or thread blocks. In a batch, one of them takes all of it.
    # A real card has too many multiprocessors for this batch, so there it is split another way.
    threads, k = torch.get_num_threads(), 70 if native_backend.name == "emulator" else 400
    torch.set_num_threads(3)
    try:
        alone = native_backend("greedy_map_ex", kernel, k)
        batch = native_backend("greedy_map_ex", kernel.expand(3, -1, -1), k)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(alone[1], batch[1][2])
    assert torch.equal(alone[0], batch[0][2])


def test_ties_go_to_the_lowest_index(backend):
    for kernel in torch.eye(70), torch.ones(70, 70):
        assert backend("greedy_map", kernel, 70).tolist() == list(range(70))


@pytest.mark.parametrize("fill", [0, math.nan, math.inf])
@pytest.mark.parametrize("rank", [5, 40])
def test_padding_and_broken_items_are_absent(backend, dtype, fill, rank):
    features = torch.randn(2, 20, rank, dtype=dtype)
    kernels, real = features @ features.mT, torch.arange(20)[torch.arange(20) % 7 != 0]
    clean = backend("greedy_map_ex", kernels, 20)
    alone = backend("greedy_map_ex", kernels[0, real][:, real], 17)
    kernels[0, ::7] = kernels[0, :, ::7] = fill
    gains, indices = backend("greedy_map_ex", kernels, 20)
    assert indices[0].tolist() == [*real[alone[1]].tolist(), -1, -1, -1]
    no_gains = torch.full((3,), -math.inf if fill == 0 else math.nan)
    torch.testing.assert_close(gains[0], torch.cat([alone[0], no_gains]), equal_nan=True)
    assert torch.equal(indices[1], clean[1][1])


def test_an_entry_that_is_not_finite_breaks_the_item_that_meets_it(backend):
    kernel = torch.diag(torch.tensor([4.0, 3, 2, 1]))
    kernel[0, 2] = kernel[2, 0] = math.inf
    gains, indices = backend("greedy_map_ex", kernel, 4)
    assert indices.tolist() == [0, 1, 3, -1]
    assert gains.isnan().tolist() == [False, False, False, True]


def test_blocks_of_unequal_size_are_picked_from_as_if_alone():
    small, large = 0.01 * positive_blocks(1, 3)[0], positive_blocks(1, 6)[0]
    kernels = ops.diagonal_blocks(torch.block_diag(small, large), [3, 6], diagonal=0)
    expected = [[*ops.greedy_map(small, 3).tolist(), -1], ops.greedy_map(large, 4).tolist()]
    assert ops.greedy_map(kernels, 4).tolist() == expected


def test_absent_items_pass_no_gradient(backend):
    clean = positive_blocks(1, 4, dtype=torch.float64)[0].requires_grad_()
    dirty = torch.nn.functional.pad(clean, (1, 0, 1, 0), value=math.nan)
    found, expected = (
        torch.autograd.grad(backend("greedy_map_ex", kernel, len(kernel))[0][:4].sum(), clean)
        for kernel in (dirty, clean)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("shape", "k"), [((0, 4), 2), ((3, 4), 0), ((3, 0), 0)], ids=str)
def test_empty(backend, shape, k):
    assert backend("greedy_map", positive_blocks(*shape), k).shape == (shape[0], k)


def test_only_finite_gains_pass_a_gradient(backend):
    features = torch.randn(9, 3, dtype=torch.float64, requires_grad=True)
    gains, indices = backend("greedy_map_ex", features @ features.T, 5)
    (grad,) = torch.autograd.grad(gains, features, torch.ones_like(gains))
    picked = features[indices[:3]]
    torch.testing.assert_close(grad, torch.autograd.grad((picked @ picked.T).logdet(), features)[0])
