import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gridood import GridCode
from gridood.nn import DPPAttention

RANKS = (8, 32, 2, 16)


def of_ranks(rows, ranks=RANKS, size=32):
    return torch.cat([torch.randn(rows, rank) @ torch.randn(rank, size) for rank in ranks], -1)


def learner(data, batch, **options):
    attention = DPPAttention(data.shape[-1], 4, learn=True, **options)
    with torch.no_grad():
        for rows in data.split(batch):
            attention(rows)
    return attention


@pytest.mark.parametrize("rows", [128, 1024, 16384])
@pytest.mark.parametrize("size", [32, 64])
def test_groups_are_ranked_by_their_true_rank(rows, size):
    for _ in range(20 if rows == 128 else 1):
        attention = DPPAttention(4 * size, 4).fit(of_ranks(rows, size=size))
        assert attention.scores.argsort().tolist() == [2, 0, 3, 1]
        assert attention.chosen == 1
        opened = attention.gates.view(4, size).sum(-1).tolist()
        assert all(rank / 2 <= count <= rank for count, rank in zip(opened, RANKS, strict=True))


def test_the_kernel_and_score_follow_their_definitions():
    data = of_ranks(50, (3,), size=6).double()
    attention = DPPAttention(6, 1, threshold=0.05).fit(data)
    variances = data.var(0)
    units = variances.clamp(min=variances.sort().values[3]).sqrt()
    kernel = (data / units).T.cov() / 0.05
    torch.testing.assert_close(attention.kernel[0], kernel)
    opened = attention.gates.bool()
    torch.testing.assert_close(attention.scores[0], kernel[opened][:, opened].logdet())


@pytest.mark.parametrize("batch", [1, 64, 128])  # Each leaves a last batch of one.
def test_the_batch_size_changes_nothing(batch):
    data = of_ranks(129)
    whole = DPPAttention(128, 4).fit(data)
    for other in (DPPAttention(128, 4).fit(data.split(batch)), learner(data, batch)):
        torch.testing.assert_close(other.scores, whole.scores)
    assert torch.equal(DPPAttention(128, 4).fit(data.split(batch)).gates, whole.gates)


def test_rows_scale_and_offset_change_nothing():
    data = of_ranks(256).double()
    scales = torch.tensor([1e20, 1e-20, 1e3, -1]).repeat_interleave(32)
    expected = DPPAttention(128, 4).fit(data)
    for changed in (data.repeat(10, 1), (data * scales).float(), data + 1e4):
        found = DPPAttention(128, 4).fit(changed)
        torch.testing.assert_close(found.scores, expected.scores, rtol=1e-5, atol=0)
        assert found.chosen == 1
        assert torch.equal(found.gates, expected.gates)


@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize("scales", [[100], [1e12], [1e-6], [1e3, 1e6, 1e2, 0.1, 1e4]], ids=str)
def test_the_units_of_single_features_do_not_decide(scales, learn):
    data = of_ranks(256).double()
    changed = data.view(256, 4, 32).clone()
    changed[:, 1:, : len(scales)] *= torch.tensor(scales)
    expected, found = (
        learner(rows, 64) if learn else DPPAttention(128, 4).fit(rows)
        for rows in (data, changed.flatten(1))
    )
    torch.testing.assert_close(found.scores, expected.scores, rtol=0.15, atol=0)
    assert (found.scores.argsort().tolist(), found.chosen) == ([2, 0, 3, 1], 1)


def test_a_loud_feature_does_not_decide_among_pairs():
    first, second, third = torch.randn(3, 200)
    data = torch.stack((1e6 * first, second, third, 2 * third), -1)
    assert DPPAttention(4, 2).fit(data).chosen == 0


def test_faint_noise_adds_no_directions():
    live = of_ranks(300, (3,), 8)
    attention = DPPAttention(16, 1).fit(torch.cat((live, 1e-4 * torch.randn(300, 8)), -1))
    assert attention.gates.view(2, 8).sum(-1).tolist() == [3, 0]


def test_loaders_arrays_and_leading_dimensions():
    data = of_ranks(120)
    expected = DPPAttention(128, 4).fit(data).scores
    loader = DataLoader(TensorDataset(data, torch.arange(120)), batch_size=17)
    sources = loader, (x for x, _ in loader), data.numpy()[::-1], data.view(4, 5, 6, 128)
    for source in (*sources, [data[:0], data], data.clone().requires_grad_()):
        attention = DPPAttention(np.int64(128), np.int32(4)).fit(source)
        torch.testing.assert_close(attention.scores, expected)
    for shape in ((), (1,), (0,), (2, 3, 4)):
        features = torch.randn(*shape, 128)
        assert torch.equal(attention(features), features[..., 32:64])


def test_labels_of_unequal_groups_in_any_order():
    parts = {"a": of_ranks(200, (2,), 9), "b": torch.randn(200, 5), "c": torch.randn(200, 1)}
    labels = [label for label, part in parts.items() for _ in part.T]
    order = torch.randperm(15)
    data, labels = torch.cat([*parts.values()], -1)[:, order], [labels[i] for i in order]
    attention = DPPAttention(15, labels).fit(data)
    alone = [DPPAttention(part.shape[1], 1).fit(part).scores for part in parts.values()]
    torch.testing.assert_close(attention.scores, torch.cat(alone))
    assert (attention.labels, attention.chosen, attention.out_features) == (("a", "b", "c"), "b", 5)
    in_b = torch.tensor([label == "b" for label in labels])
    assert torch.equal(attention(data), data[:, in_b])
    assert attention.gates[in_b].all()
    assert DPPAttention(15, torch.tensor([ord(x) for x in labels])).fit(data).chosen == ord("b")

    again = DPPAttention(15, labels)
    again.load_state_dict(attention.state_dict())
    assert torch.equal(again(data), data[:, in_b])
    with pytest.raises(RuntimeError, match="other groups"):
        DPPAttention(15, sorted(labels)).load_state_dict(attention.state_dict())
    # A choice that may change in training has the largest group's width.
    learning = DPPAttention(15, labels, learn=True)
    assert torch.equal(learning(data), nn.functional.pad(data[:, in_b], (0, 4)))
    assert learning.penalty().isfinite()


def test_it_picks_the_papers_band_of_a_grid_code():
    region = torch.cartesian_prod(torch.arange(100), torch.arange(100))
    assert DPPAttention(900, 9).fit(map(GridCode(), region.split(2000))).chosen == 8


def test_dead_and_constant_features_count_for_nothing():
    live = of_ranks(300, (3,), 8)
    rounded = torch.randn(300, 8, 5).softmax(-1).sum(-1)  # 1, give or take a rounding
    assert rounded.std() > 0
    data = torch.cat((live, torch.zeros(300, 4), torch.full((300, 4), 0.1), rounded, 0 * live), -1)
    attention = DPPAttention(32, 2).fit(data)
    alone = DPPAttention(8, 1).fit(live)
    assert attention.scores.tolist() == pytest.approx([alone.scores.item(), 0])
    assert torch.equal(attention.gates, nn.functional.pad(alone.gates, (0, 24)))

    learning = DPPAttention(32, 2, learn=True, output="gated")
    learning(data.requires_grad_())
    learning.penalty().backward()
    assert data.grad.isfinite().all()


def test_constant_features_give_no_choice():
    attention = DPPAttention(128, 4).fit(of_ranks(128))
    before = copy.deepcopy(attention.state_dict())
    with pytest.raises(ValueError, match="data: every feature is constant"):
        attention.fit(torch.ones(10, 128))
    torch.testing.assert_close(attention.state_dict(), before)
    with pytest.warns(UserWarning, match="every feature was constant"):
        nn.Sequential(learner(torch.ones(10, 8), 5)).eval()


@pytest.mark.parametrize("batch", [8, 64, 1024])
def test_learned_gates_open_by_rank_at_any_batch_size(batch):
    data = torch.cat([torch.randn(2048, rank).repeat(1, 8 // rank) for rank in (2, 8, 1, 4)], -1)
    batches = itertools.cycle((data + 0.01 * torch.randn_like(data)).split(batch))
    attention = DPPAttention(32, 4, learn=True)
    optimizer = torch.optim.Adam(attention.parameters(), lr=0.2)
    for rows in itertools.islice(batches, 100):
        attention(rows)
        optimizer.zero_grad()
        attention.penalty().backward()
        optimizer.step()
    opened = (attention.gates > 0.5).view(4, 8).sum(-1)
    assert (opened.tolist(), attention.chosen) == ([2, 8, 1, 4], 1)


def test_the_penalty_makes_the_chosen_features_diverse():
    encoder, attention = nn.Linear(8, 16), DPPAttention(16, 2, learn=True, window=256)
    with torch.no_grad():
        encoder.weight.add_(0.3)  # The features start much alike.
        attention.fit(encoder(torch.randn(256, 8)))
    chosen, before = attention.chosen, attention.scores
    optimizer = torch.optim.Adam([*encoder.parameters(), *attention.parameters()], lr=0.02)
    for _ in range(100):
        attention(encoder(torch.randn(64, 8)))
        optimizer.zero_grad()
        attention.penalty().backward()
        optimizer.step()
    assert attention.chosen == chosen
    assert attention.scores[chosen] > before[chosen] + 3
    assert not encoder.weight.grad.view(2, -1)[1 - chosen].any()


def test_the_penaltys_gradient_is_that_of_its_value():
    logits = torch.randn(6, dtype=torch.float64, requires_grad=True)

    def penalty(rows, logits):
        attention = DPPAttention(6, 2, learn=True, output="gated")
        del attention.logits
        attention.logits = logits
        torch.testing.assert_close(attention(rows), rows * logits.sigmoid())
        return attention.penalty()

    assert torch.autograd.gradcheck(penalty, (torch.randn(5, 6).double().requires_grad_(), logits))


@pytest.mark.parametrize("logit", [-200.0, 20.0, 200.0])
@pytest.mark.parametrize("rows", [1, 3, 500])
def test_saturated_gates_on_a_singular_kernel_stay_finite(logit, rows):
    data = of_ranks(rows, (1, 2, 1, 2)).requires_grad_()
    attention = DPPAttention(128, 4, learn=True, output="gated")
    nn.init.constant_(attention.logits, logit)
    attention(data)
    penalty = attention.penalty()
    penalty.backward()
    assert penalty.dtype == torch.float32
    assert all(x.isfinite().all() for x in (penalty, data.grad, attention.logits.grad))


def test_the_running_kernel_forgets_skips_overflows_and_rests_in_eval():
    attention = learner(torch.cat((of_ranks(512), of_ranks(4096, (32, 2, 2, 2)))), 64, window=256)
    assert attention.chosen == 0
    kernel = attention.kernel
    attention(torch.full((4, 128), torch.inf))
    assert attention.penalty().isfinite()
    attention.eval()(of_ranks(64))
    assert torch.equal(attention.kernel, kernel)


def test_ties_go_to_the_last_group_but_do_not_move_a_choice_in_training():
    data = torch.randn(4096, 16)
    assert DPPAttention(16, 4).fit(data).chosen == 3
    exact = DPPAttention(16, 4, tolerance=0).fit(data)
    assert exact.chosen == exact.scores.argmax()
    first = torch.randn(64, 16) * (torch.arange(16) < 4)
    assert learner(torch.cat((first, data)), 64).chosen == 0


@pytest.mark.parametrize("learn", [False, True])
def test_copies_casts_and_autocast(learn):
    data = of_ranks(200)
    with torch.inference_mode():
        inside = DPPAttention(128, 4, learn=learn).fit(data)
    attention = DPPAttention(128, 4, learn=learn)
    with torch.autocast("cpu", torch.bfloat16):
        attention.fit(data)
        assert torch.equal(attention.scores, inside.scores)
        assert attention(nn.Linear(128, 128)(data[:1])).dtype == torch.bfloat16
        assert not learn or attention.penalty().isfinite()
    with torch.device("meta"):
        loaded = DPPAttention(128, 4, learn=learn)
    loaded.to_empty(device="cpu").load_state_dict(attention.state_dict())
    cast = copy.deepcopy(attention).to(torch.bfloat16)
    for other in (loaded, cast, pickle.loads(pickle.dumps(attention))):
        assert torch.equal(other.kernel, attention.kernel)
        assert torch.equal(other.eval()(data), data[:, 32:64])
    assert attention.eval().to("meta")(data.to("meta")).shape == (200, 32)


@pytest.mark.slow
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_checkpoint_that_was_cast_whole_trains_on(dtype, assign):
    data = of_ranks(256, size=80)  # bfloat16 rounds the indices of features past 256.
    saved, loaded = DPPAttention(320, 4, learn=True).fit(data), DPPAttention(320, 4, learn=True)
    saved.logits.data.fill_(30)
    saved.rows_seen.fill_(10**6)  # Past the largest float16.
    loaded.load_state_dict({k: v.to(dtype) for k, v in saved.state_dict().items()}, assign=assign)
    assert [b.dtype for b in loaded.buffers()] == [b.dtype for b in saved.buffers()]
    assert loaded.penalty().isfinite()
    assert torch.equal(loaded(data[:1]), saved(data[:1]))
    torch.testing.assert_close(loaded.scores, saved.scores, rtol=0.05, atol=0)


def test_a_cast_that_lost_the_kernel_or_the_choice_is_refused():
    loud = DPPAttention(128, 4, learn=True).fit(1000 * of_ranks(128))
    many = DPPAttention(300, 300).fit(torch.randn(8, 300))
    for saved, dtype, name in (loud, torch.float16, "covariance"), (many, torch.bfloat16, "choice"):
        with pytest.raises(RuntimeError, match=f"{name}: too large for {dtype}"):
            saved.load_state_dict({k: v.to(dtype) for k, v in saved.state_dict().items()})


@pytest.mark.slow
def test_it_compiles_whole_and_exports():
    data = of_ranks(64, size=4)
    eager = DPPAttention(16, 4, learn=True)
    traced = copy.deepcopy(eager)

    def loss(attention, rows):
        return attention(rows).square().mean() + attention.penalty()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for rows in data.requires_grad_().split(32):
        found, expected = (
            torch.autograd.grad(f(module, rows), (rows, module.logits))
            for f, module in ((compiled, traced), (loss, eager))
        )
        torch.testing.assert_close(found, expected)
    torch.testing.assert_close(traced.state_dict(), eager.state_dict())

    fitted = DPPAttention(16, 4).fit(data)
    program = torch.export.export(fitted, (data,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    assert torch.equal(program.module()(data[:5]), fitted(data[:5]))


@pytest.mark.cuda
def test_a_gpu_makes_the_same_choice(gpu):
    data = of_ranks(200)
    attention = DPPAttention(128, 4, learn=True).to(gpu).fit(data)
    torch.testing.assert_close(attention.scores.cpu(), DPPAttention(128, 4).fit(data).scores)
    assert torch.equal(attention(data.to(gpu)).cpu(), data[:, 32:64])
    assert attention.penalty().isfinite()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a(torch.ones(3, 8)), RuntimeError, r"not been fitted: call \.fit"),
        (lambda a: a.scores, RuntimeError, "not been fitted"),
        (lambda a: a.chosen, RuntimeError, "not been fitted"),
        (lambda a: a.gates, RuntimeError, "not been fitted"),
        (lambda a: a.penalty(), RuntimeError, "learn=True"),
        (lambda a: a(torch.ones(3, 7)), ValueError, r"\(\.\.\., 8\), got \(3, 7\)"),
        (lambda a: a.fit(torch.ones(1, 8)), ValueError, "at least 2 rows"),
        (lambda a: a.fit([]), ValueError, "at least 2 rows"),
        (lambda a: a.fit([{"x": torch.ones(3, 8)}]), TypeError, "got dict"),
        (lambda a: a.fit(torch.eye(8) / (torch.arange(8) - 5)), ValueError, r"features \[5\]"),
        (lambda a: DPPAttention(8, 2, learn=True).eval()(torch.ones(8)), RuntimeError, "training"),
        (lambda a: DPPAttention(8, 3), ValueError, "3 does not divide 8"),
        (lambda a: DPPAttention(8, [3, 5]), ValueError, "a label for each of 8"),
        (lambda a: DPPAttention(2, [0, "a"]), TypeError, "all integers or all strings"),
        (lambda a: DPPAttention(8, 2.0), TypeError, "groups: expected an integer"),
        (lambda a: DPPAttention(8, 2, output="all"), ValueError, "output"),
        (lambda a: DPPAttention(8, 2, threshold=0), ValueError, "threshold"),
        (lambda a: DPPAttention(8, 2, threshold=1), ValueError, "threshold"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(DPPAttention(8, 2))


def test_a_repeat_tells_signal_from_noise_and_is_saved():
    torch.manual_seed(0)
    signal = torch.randn(3000, 18) * torch.tensor([1.0, 1.0, 0.0]).repeat_interleave(6)
    noise = torch.tensor([0.05, 0.2, 1.0]).repeat_interleave(6)
    first, second = (signal + noise * torch.randn_like(signal) for _ in range(2))
    layer = DPPAttention(18, 3).fit(first)
    assert layer.chosen == 2
    layer.fit(first.split(700), repeat=second.split(700))
    assert (layer.chosen, layer.scores[2]) == (0, 0)
    assert layer.scores[1] > 0.95 * layer.scores[0]
    torch.testing.assert_close(DPPAttention(18, 3).fit(first, repeat=second).kernel, layer.kernel)

    loaded = DPPAttention(18, 3)
    loaded.load_state_dict(layer.state_dict())
    assert loaded.kernel.equal(layer.kernel)
    assert "noise" not in loaded.fit(first).state_dict()
    with pytest.raises(ValueError, match="repeat: expected batches"):
        layer.fit(first.split(1000), repeat=second.split(1000)[:2])
    with pytest.raises(ValueError, match="repeat: expected none with learn"):
        DPPAttention(18, 3, learn=True).fit(first, repeat=second)


def test_a_repeat_may_have_another_baseline_but_not_another_order():
    torch.manual_seed(0)
    signal = torch.randn(500, 12) * torch.tensor([1.0, 0.0]).repeat_interleave(6)
    first, second = (signal + 0.2 * torch.randn_like(signal) for _ in range(2))
    layer = DPPAttention(12, 2).fit(first, repeat=second)
    drifted = DPPAttention(12, 2).fit(first.split(200), repeat=(second + 10).split(200))
    torch.testing.assert_close(drifted.scores, layer.scores, rtol=1e-4, atol=0)
    with pytest.raises(ValueError, match="repeat: it shares too little"):
        layer.fit(first, repeat=second.flip(0))
