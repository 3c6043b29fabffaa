"""`DPP` against the probabilities of every subset, found by enumeration."""

import itertools
import math
from pathlib import Path

import mpmath
import pytest
import torch
from doc_blocks import blocks_of
from torch.testing import assert_close

from gridood.dpp import DPP, root_sampling

ITEMS = 6
SUBSETS = (torch.arange(2**ITEMS)[:, None] >> torch.arange(ITEMS)) % 2 == 1
forms = pytest.mark.parametrize("form", ["kernel", "features"])


def make(form, features):
    return DPP(features=features) if form == "features" else DPP(features @ features.mT)


def mask_of(*items):
    return torch.isin(torch.arange(ITEMS), torch.tensor(items, dtype=torch.int64))


def enumerated(features, k=None, allowed=True):
    rows = features.double()
    weights = torch.stack([(rows[s] @ rows[s].T).det() for s in SUBSETS])
    sizes = SUBSETS.sum(-1)
    weights = weights * (sizes <= rows.shape[1]) * (True if k is None else sizes == k) * allowed
    return weights / weights.sum()


def fits(samples, chances):
    """Pearson's test, five standard deviations out. An impossible subset fails it at once."""
    counts = (samples.long() << torch.arange(ITEMS)).sum(-1).bincount(minlength=2**ITEMS)
    expected = chances * len(samples)
    common = expected > 5
    statistic = ((counts - expected) ** 2 / expected)[common].sum()
    rare = counts[~common].sum() <= 2 * expected[~common].sum() + 10
    limit = common.sum() + 5 * (2 * common.sum()).sqrt()
    return bool(statistic < limit and rare and not counts[chances < 1e-12].any())


@forms
@pytest.mark.parametrize("k", [None, 0, 1, 3])
@pytest.mark.parametrize("width", [3, 8])
def test_a_batch_matches_enumeration(form, k, width, dtype):
    features = torch.randn(2, ITEMS, width, dtype=dtype) * 0.7
    dpp, chances = make(form, features), torch.stack([enumerated(f, k) for f in features], 1)
    close = {"atol": 1e-5 if dtype == torch.float32 else 1e-10, "rtol": 0, "check_dtype": False}
    assert_close(dpp.log_prob(SUBSETS[:, None], k).exp(), chances, **close)
    assert_close(dpp.marginals(k), chances.T @ SUBSETS.double(), **close)
    samples = dpp.sample(10_000, k)
    assert (samples.shape, dpp.log_prob(samples[:3], k).dtype) == ((10_000, 2, ITEMS), dtype)
    assert all(fits(samples[:, b], chances[:, b]) for b in range(2))


@pytest.mark.parametrize("k", [1, 2, 3])
def test_samples_from_any_root_match_enumeration(k, dtype):
    features = torch.randn(ITEMS, 8, dtype=dtype) * torch.rand(8)
    lengths = features.norm(dim=0)
    skewed = root_sampling.Root(lengths.double() ** 2, (features / lengths).T.contiguous())
    for root in (skewed, root_sampling.root_of(features @ features.T, k)):
        samples = root_sampling.sample(root, 10_000, k, None)
        assert len(samples) == 10_000
        assert fits(samples, enumerated(features, k))


def large_kernel(dtype=torch.float32):
    points, quality = torch.rand(256, 6, dtype=torch.float64), torch.randn(256).mul(0.3).exp()
    return ((-(torch.cdist(points, points) ** 2)).exp() * quality.outer(quality)).to(dtype)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e36])
def test_a_large_kernel_is_sampled_without_its_eigenvectors(scale, monkeypatch):
    kernel = large_kernel()
    chances, dpp = DPP(kernel).marginals(4), DPP(kernel * scale)
    monkeypatch.setattr(DPP, "_spectrum", None)
    samples = torch.cat([dpp.sample(1000, 4) for _ in range(3)])
    assert (samples.sum(-1) == 4).all()
    expected = 3000 * chances
    assert ((samples.sum(0) - expected) ** 2 / expected).sum() < 256 + 5 * 512**0.5


def test_a_seed_gives_the_same_samples_whatever_is_cached():
    kernel = large_kernel()
    used = DPP(kernel)
    used.marginals(), used.sample(1, 2)
    first, second = (d.sample(9, 4, torch.Generator().manual_seed(1)) for d in (used, DPP(kernel)))
    assert torch.equal(first, second)
    kernel[0, 0] = 1e4
    assert used.sample(50, 4)[:, 0].sum() > 45


def test_eigenvectors_take_over_where_a_root_will_not_do(monkeypatch):
    features = torch.randn(256, 3, dtype=torch.float64)
    singular = features @ features.T
    for kernel in (singular, singular + 3e-14 * torch.eye(256)):
        assert (DPP(kernel).sample(5, 3).sum(-1) == 3).all()
    with pytest.raises(ValueError, match="k: expected at most 3"):
        DPP(singular).sample(5, 4)
    parallel = root_sampling.Root(torch.ones(9).double(), torch.full((9, 256), 1 / 16))
    monkeypatch.setattr(root_sampling, "root_of", lambda *_: parallel)
    assert DPP(large_kernel()).sample(5, 4).sum(-1).tolist() == [4] * 5


def test_the_check_of_samples_rejects_near_misses():
    features = torch.randn(ITEMS, 4)
    dpp, chances = DPP(features=features), enumerated(features)
    assert fits(dpp.sample(10_000), chances)
    assert not fits(torch.rand(10_000, ITEMS) < dpp.marginals(), chances)
    assert not fits(DPP(features=1.1 * features).sample(10_000), chances)


@forms
@pytest.mark.parametrize("k", [None, 3])
def test_conditioning_matches_enumeration(form, k):
    features = torch.randn(ITEMS, 4, dtype=torch.float64)
    include, exclude = torch.stack([mask_of(), mask_of(1), mask_of(0, 4, 5)]), mask_of(2)
    at_once = make(form, features).condition(include, exclude)
    in_turn = make(form, features).condition(exclude=exclude).condition(include).condition(include)
    for dpp in (at_once, in_turn):
        samples = dpp.sample(5000, k)
        for row, inside in enumerate(include):
            chances = enumerated(features, k, SUBSETS[:, inside].all(-1) & ~SUBSETS[:, 2])
            assert_close(dpp.log_prob(SUBSETS[:, None], k)[:, row].exp(), chances)
            assert_close(dpp.marginals(k)[row], chances @ SUBSETS.double())
            assert fits(samples[:, row], chances)


@forms
def test_a_copy_of_an_included_item_is_never_drawn(form, dtype):
    features = torch.randn(ITEMS, 3, dtype=dtype)
    features[1] = 3 * features[0]
    dpp = make(form, features)
    assert dpp.condition(mask_of(0)).marginals(3)[1] == 0
    with pytest.raises(ValueError, match="include: these items are never drawn together"):
        dpp.condition(mask_of(0, 1))
    with pytest.raises(ValueError, match="k: expected at most 3"):
        dpp.condition(mask_of(2, 3, 4)).sample(1, 4)


@forms
@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("width", [3, 8])
def test_gradients(form, k, width):
    features = torch.randn(ITEMS, width, dtype=torch.float64, requires_grad=True)
    masks = torch.stack([mask_of(0, 2, 3), mask_of(0, 1, 5) if k else mask_of(0)])

    def figures(features):
        dpp = make(form, features)
        given = dpp.condition(mask_of(0), mask_of(4))
        return dpp.log_prob(masks, k), given.log_prob(masks, k), dpp.marginals()

    assert torch.autograd.gradcheck(figures, features, fast_mode=True)


def test_the_gradient_of_a_singular_kernel_counts_its_null_space():
    features = torch.randn(ITEMS, 3, dtype=torch.float64)
    kernel = (features @ features.T).requires_grad_()
    pairs = torch.stack([kernel[s][:, s].det() for s in SUBSETS[SUBSETS.sum(-1) == 2]])
    ours = DPP(kernel).log_prob(mask_of(0, 1), 2)
    expected = (pairs[0] / pairs.sum()).log()
    assert_close(torch.autograd.grad(ours, kernel), torch.autograd.grad(expected, kernel))


@forms
@pytest.mark.parametrize("k", [None, 5])
def test_qualities_that_span_many_orders_of_magnitude(form, k, dtype):
    quality = torch.tensor([0.0, 17, -1, 9, -0.5, 0.5], dtype=dtype).exp()
    features = quality[:, None] * torch.randn(ITEMS, 12, dtype=dtype) / 3
    dpp, chances = make(form, features), enumerated(features, k)
    assert_close(dpp.log_prob(SUBSETS, k).exp().double(), chances, atol=1e-5, rtol=0)
    assert fits(dpp.sample(5000, k), chances)


def test_a_large_k_does_not_overflow():
    values = torch.logspace(15, 5, 150)
    polynomials = [mpmath.mpf(1)] + [0] * 100
    for value, degree in itertools.product(values.tolist(), range(100, 0, -1)):
        polynomials[degree] += value * polynomials[degree - 1]
    expected = values[:100].double().log().sum() - float(mpmath.log(polynomials[100]))
    dpp = DPP(values.diag())
    assert_close(dpp.log_prob(torch.arange(150) < 100, 100), expected.float())
    samples = dpp.sample(60, 100)
    assert (samples.sum(-1) == 100).all()
    assert_close(samples.float().mean(0), dpp.marginals(100), atol=0.25, rtol=0)


def test_many_items_need_no_square_matrix():
    dpp = DPP(features=torch.randn(300_000, 4))  # Its kernel would take 360 GB.
    samples = dpp.sample(3, 4)
    assert dpp.condition(samples[0]).log_prob(samples[0], 4) == 0
    assert dpp.log_prob(samples).isfinite().all()
    assert dpp.log_prob(torch.ones(300_000, dtype=torch.bool)) == -math.inf
    assert_close(dpp.marginals(3).sum(), torch.tensor(3.0))


@forms
def test_empty_sets(form):
    dpp = make(form, torch.zeros(ITEMS, 2))
    assert not dpp.sample(4).any()
    assert dpp.log_prob(SUBSETS[:2]).tolist() == [0, -math.inf]
    assert dpp.sample(0).shape == (0, ITEMS)
    assert dpp.log_prob(SUBSETS[:0]).shape == (0,)


@forms
def test_k_above_the_rank(form, dtype):
    features = torch.randn(2, 200, 5, dtype=dtype)
    features[1, :, 4] = features[1, :, :4].sum(-1)
    dpp = make(form, features)
    assert (dpp.sample(5, 4).sum(-1) == 4).all()
    with pytest.raises(ValueError, match=r"k: expected at most 4, .* index \(1,\), got 5"):
        dpp.sample(1, 5)


def test_a_small_ridge_counts_in_float32():
    points = torch.rand(600, 2, dtype=torch.float64)
    kernel = (-(torch.cdist(points, points) ** 2) / 0.18).exp().float()
    with pytest.raises(ValueError, match="the kernel's rank"):
        DPP(kernel).sample(1, 128)
    assert DPP(kernel + 1e-5 * torch.eye(600)).sample(1, 128).sum() == 128


def test_an_impossible_subset_passes_no_gradient():
    kernel = torch.ones(ITEMS, ITEMS, requires_grad=True)
    value = DPP(kernel).log_prob(mask_of(0, 1))
    assert value == -math.inf
    assert not torch.autograd.grad(value, kernel)[0].any()


def test_a_generator_repeats_and_leaves_the_global_one_alone():
    dpp, state = DPP(torch.eye(30).numpy()), torch.get_rng_state()
    first, second = (dpp.sample(9, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert first.equal(second)
    assert state.equal(torch.get_rng_state())


def fused_step(data):
    data.grad = -torch.eye(ITEMS)
    torch.optim.Adam([data], 1.0, fused=True).step()


def answers(dpp):
    masks = torch.stack([mask_of(0, 1), mask_of(0, 3)])
    found = [dpp.log_prob(masks), dpp.log_prob(masks, 2), dpp.marginals(), dpp.marginals(2)]
    return found + [dpp.sample(20, k, torch.Generator().manual_seed(0)) for k in (None, 2)]


@forms
@pytest.mark.parametrize(
    "edit",
    [
        fused_step,
        lambda data: data.data.diagonal().add_(1),
        lambda data: data.detach().numpy().__imul__(9),
        lambda data: setattr(data, "data", 3 * data.data.double()),
    ],
    ids=["fused optimiser", "data", "numpy", "replaced"],
)
def test_every_method_follows_the_values(form, edit):
    features = torch.randn(ITEMS, ITEMS)
    data = torch.nn.Parameter(features if form == "features" else features @ features.T)

    def both(values):
        dpp = DPP(**{form: values})
        return dpp, dpp.condition(mask_of(0)).condition(exclude=mask_of(5))

    used = both(data)
    before = [answers(dpp) for dpp in used]
    edit(data)
    for dpp, fresh, old in zip(used, both(data.detach().clone()), before, strict=True):
        assert_close(answers(dpp), answers(fresh))
        assert not answers(dpp)[0].equal(old[0])


def test_it_follows_arrays_of_integers_and_checks_what_they_become():
    kernel = torch.eye(300, dtype=torch.int64).numpy()
    dpp = DPP(kernel)
    dpp.sample(1, 4)
    kernel[7, 7] = 10**6
    assert dpp.sample(20, 4)[:, 7].all()
    kernel[0, 0] = -1
    with pytest.raises(ValueError, match="a diagonal from 0 up"):
        dpp.marginals()


@forms
@pytest.mark.parametrize("k", [None, 2])
def test_it_trains_on_after_inference_mode(form, k):
    features = torch.randn(ITEMS, ITEMS)
    data = torch.nn.Parameter(features if form == "features" else features @ features.T)
    with torch.inference_mode():
        dpp = DPP(**{form: data})
        used = dpp, dpp.condition(mask_of(0))
        for each in used:
            answers(each)

    def gradient(dpp):
        return torch.autograd.grad(dpp.log_prob(mask_of(0, 1), k) + dpp.marginals()[3], data)

    fresh = DPP(**{form: data})
    for each, other in zip(used * 2, (fresh, fresh.condition(mask_of(0))) * 2, strict=True):
        assert_close(gradient(each), gradient(other))


@forms
@pytest.mark.parametrize("scale", [30, 3000, 1e9])
def test_a_large_kernel_of_low_rank_matches_enumeration(form, scale, dtype):
    features = scale * torch.randn(ITEMS, 3, dtype=dtype)
    dpp, close = make(form, features), {"atol": 1e-3, "rtol": 0, "check_dtype": False}
    for found, allowed in (dpp, True), (dpp.condition(mask_of(0)), SUBSETS[:, 0]):
        chances = found.log_prob(SUBSETS).exp()
        assert_close(chances, enumerated(features, allowed=allowed), **close)
        assert_close(chances.sum(), torch.tensor(1), **close)


def test_a_large_kernel_of_low_rank_has_its_features_gradient():
    features = (3000 * torch.randn(ITEMS, 3)).requires_grad_()
    found, expected = (
        torch.autograd.grad(dpp.log_prob(mask_of(0, 2, 3)), features)[0]
        for dpp in (make("kernel", features.double() * 100), DPP(features=features.double() * 100))
    )
    assert_close(found, expected, atol=1e-2 * expected.abs().max(), rtol=0)


def test_conditioning_makes_no_rank_out_of_rounding():
    features, given = 3000 * torch.randn(20, 100, 20), torch.arange(100) < 15
    sizes = make("kernel", features).condition(given).marginals().sum(-1)
    assert_close(sizes, torch.full((20,), 20.0), atol=1e-2, rtol=0)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize(
    "call",
    [
        lambda dpp: dpp.log_prob(mask_of(0)),
        lambda dpp: dpp.log_prob(mask_of(0), 1),
        lambda dpp: dpp.marginals(),
        lambda dpp: dpp.sample(),
        lambda dpp: dpp.condition(mask_of(0)),
    ],
)
def test_an_indefinite_kernel_is_refused(call, scale):
    kernel = torch.block_diag(scale * torch.tensor([[1, 1.5], [1.5, 1]]), torch.eye(4))
    with pytest.raises(ValueError, match="kernel: expected a positive semidefinite"):
        call(DPP(kernel))


def test_a_kernel_that_rounding_left_asymmetric_is_averaged():
    features = torch.randn(ITEMS, 12)
    kernel = features @ features.T + 0.05 * torch.randn(ITEMS, ITEMS)
    assert_close(answers(DPP(kernel)), answers(DPP((kernel + kernel.T) / 2)))


def test_qualities_too_far_apart_are_refused_where_the_weak_ones_matter():
    features = torch.randn(ITEMS, 8, dtype=torch.float64)
    features[2] *= 1e18
    assert DPP(features=features).marginals(1)[2] == pytest.approx(1)
    for k in (None, 3):
        with pytest.raises(ValueError, match="times smaller than the largest"):
            DPP(features=features).marginals(k)


@pytest.mark.cuda
@forms
def test_on_a_gpu(form, gpu):
    features = torch.randn(ITEMS, 4)
    dpp = make(form, features.to(gpu)).condition(mask_of(0))
    chances = enumerated(features, 3, SUBSETS[:, 0])
    assert fits(dpp.sample(10_000, 3).cpu(), chances)
    assert_close(dpp.log_prob(SUBSETS, 3).exp().cpu(), chances.float(), atol=1e-4, rtol=0)


@pytest.mark.slow
@forms
def test_every_tensor_stays_on_the_device(form):
    from pretend_cuda import pretend_gpu

    with pretend_gpu():
        features = torch.randn(2, ITEMS, 4, device="cuda", requires_grad=True)
        dpp = make(form, features).condition(mask_of(0))
        for k in (None, 3):
            samples = dpp.sample(5, k, torch.Generator())
            assert dpp.marginals(k).is_cuda
            assert dpp.log_prob(samples, k).is_cuda
        with pytest.raises(ValueError, match="k: expected at most 4"):
            dpp.sample(1, 5)
        assert DPP(large_kernel().to("cuda")).sample(3, 4).is_cuda


def test_the_manual_gives_gradients_and_keeps_included_items():
    page = (Path(__file__).parents[2] / "docs/selection.md").read_text("utf-8")
    (block,) = (block for block in blocks_of(page) if "import DPP" in block.code)
    exec(block.code, names := {"torch": torch})
    assert names["features"].grad.isfinite().all()
    assert names["chances"][:3].tolist() == [1, 1, 1]


EYE = torch.eye(ITEMS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DPP(), "either kernel or features"),
        (lambda: DPP("L"), "kernel: expected a tensor"),
        (lambda: DPP(torch.ones(3, 4)), r"kernel: expected shape .* got \(3, 4\)"),
        (lambda: DPP(features=torch.ones(3)), "features: expected shape"),
        (lambda: DPP(features=EYE.log()), r"features: .* got -inf at \(0, 1\)"),
        (lambda: DPP(torch.ones(3, 3).tril()), "kernel: expected a symmetric"),
        (lambda: DPP(2 - EYE).sample(1), "kernel: expected a positive semidefinite"),
        (lambda: DPP(4 - 3 * EYE).log_prob(mask_of()), "kernel: expected a positive semi"),
        (lambda: DPP(EYE).log_prob(torch.arange(ITEMS)), "mask: expected a boolean"),
        (lambda: DPP(EYE.expand(3, -1, -1)).log_prob(SUBSETS), "mask: expected leading"),
        (lambda: DPP(EYE).sample(-1), "n: expected at least 0"),
        (lambda: DPP(EYE).sample(1, 2.5), "k: expected an integer"),
        (lambda: DPP(EYE).sample(1, 7), "k: expected at most the 6 items"),
        (lambda: DPP(EYE).sample(1, generator=0), "generator: expected"),
        (lambda: DPP(EYE).condition(mask_of(1), mask_of(1)), "exclude: item 1"),
        (lambda: DPP(EYE).condition(mask_of(1, 2)).sample(1, 1), "k: expected at least the 2"),
        (lambda: DPP(EYE).sample(10**13), r"samples of 6 items would take [\d,.]+ GB"),
        (lambda: DPP(torch.ones(1).expand(10**6, 10**6)), "would take 12,000.0 GB"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError, torch.OutOfMemoryError), match=message):
        call()
