"""`kwta_settle` and `leabra_update` on every backend. tests/studies checks them as a rule."""

import pytest
import torch

from gridood import ops
from gridood.ops import reference

SIZES = (7, 4, 5)


def settling(*batch, hidden=43, dtype=torch.float64):
    """Trial i frees the layers in the bits of i."""
    count = torch.Size(batch).numel()
    free = (torch.arange(count)[:, None] >> torch.arange(3)) % 2 == 1
    floats = {"dtype": dtype}
    return [
        torch.rand(*batch, 22, **floats) * (torch.rand(*batch, 22) < 0.4),
        free.view(*batch, 3),
        0.15 * torch.rand(22, hidden, **floats),
        3 / hidden * torch.rand(16, hidden, **floats),
        0.01 * torch.randn(hidden, **floats),
        0.01 * torch.randn(16, **floats),
        torch.sigmoid(40 * (torch.linspace(0, 1, 257, **floats) - 0.25)),
        SIZES,
        (1, 2, 3, hidden // 4),
    ]


def updating(trials=9, hidden=43, dtype=torch.float64):
    shapes = [(2, trials, 22), (2, trials, hidden), (22, hidden), (16, hidden), (hidden,), (16,)]
    senders, *others = (torch.rand(shape, dtype=dtype) for shape in shapes)
    return [senders * (torch.rand_like(senders) < 0.3), *others, (6, *SIZES), 0.1, 0.3]


CALLS = {"kwta_settle": lambda **sizes: settling(8, **sizes), "leabra_update": updating}
each_op = pytest.mark.parametrize("op", CALLS)


def assert_close(found, expected, tolerance=0.0):
    torch.testing.assert_close(tuple(found), tuple(expected), rtol=0, atol=tolerance)


@pytest.mark.parametrize("options", [{}, {"instant": True, "tonic": 0.1}])
def test_settling_equals_the_reference(native_backend, dtype, options):
    args = settling(2, 4, dtype=dtype)
    found = native_backend("kwta_settle", *args, min_cycles=2, max_cycles=25, **options)
    expected = reference.kwta_settle(*args, min_cycles=2, max_cycles=25, **options)
    assert_close(found, expected, 1e-4 if dtype == torch.float32 else 1e-11)
    assert len(found[2].unique()) > 2  # The trials stop on their own.


@pytest.mark.parametrize("trials", [0, 1, 37])
def test_the_update_equals_the_reference(native_backend, dtype, trials):
    args = updating(trials, dtype=dtype)
    expected = reference.leabra_update(*args)
    assert_close(
        native_backend("leabra_update", *args), expected, 1e-5 if dtype == torch.float32 else 1e-13
    )
    assert torch.equal(expected[0], args[2]) == (trials == 0)


def test_the_winners_of_a_visible_layer_end_above_threshold(backend):
    args = settling(8)
    args[5], args[6] = (
        0 * args[5],
        torch.linspace(0, 1, 2).double(),
    )  # The activity is the potential.
    senders, _, _ = backend("kwta_settle", *args, instant=True, min_cycles=1, max_cycles=4)
    assert [int((layer > 0.25).sum()) for layer in senders[7, 6:].split(SIZES)] == [1, 2, 3]


def test_a_trial_that_meets_a_nan_fails_alone(backend):
    args = settling(4)
    options = {"min_cycles": 3, "max_cycles": 3}
    sound = backend("kwta_settle", *args, **options)
    args[0][1, 0] = args[0][3, 6] = torch.nan  # The second lies in a free layer, and is not read.
    senders, hidden, _ = backend("kwta_settle", *args, **options)
    assert hidden[1].isnan().all()
    assert senders[1].isnan().nonzero().flatten().tolist() == [0, *range(6, 13)]
    assert torch.equal(hidden[[0, 2, 3]], sound[1][[0, 2, 3]])


def test_a_nan_in_a_phase_reaches_the_weights(backend):
    args = updating()
    args[1][1, :, 5] = torch.nan
    up, _, hidden_bias, _ = backend("leabra_update", *args)
    assert up[:, 5].isnan().all()
    assert hidden_bias.isnan().nonzero().tolist() == [[5]]


def test_results_depend_on_neither_batch_nor_threads_nor_layout(device_backend):
    args, update, threads = (
        settling(64, dtype=torch.float32),
        updating(64, 600),
        torch.get_num_threads(),
    )
    try:
        found = []
        for count in (1, 2):
            torch.set_num_threads(count)
            found.append(
                (*device_backend("kwta_settle", *args), *device_backend("leabra_update", *update))
            )
    finally:
        torch.set_num_threads(threads)
    assert_close(*found)
    some = [args[0][3::5], args[1][3::5], args[2].T.contiguous().T, *args[3:]]
    assert_close(device_backend("kwta_settle", *some), [part[3::5] for part in found[0][:3]])
    assert device_backend("kwta_settle", *settling(0))[1].shape == (0, 43)


@pytest.mark.slow
@each_op
def test_opcheck(device_backend, op):
    args = [arg.to(device_backend.device) if torch.is_tensor(arg) else arg for arg in CALLS[op]()]
    settings = (0.6, 0.4, 0.0, 0.25, 2, 5, 0.005, False) if op == "kwta_settle" else ()
    torch.library.opcheck(getattr(torch.ops.gridood, op).default, (*args, *settings))


@each_op
def test_vmap_over_networks_and_no_gradient(op):
    args, function = CALLS[op](), getattr(ops, op)
    ups = torch.stack([args[2], args[2] / 2]).requires_grad_()

    def call(up):
        return tuple(function(*args[:2], up, *args[3:]))

    found = torch.vmap(call)(ups)
    assert_close([part[1] for part in found], call(ups[1]))
    assert not any(part.requires_grad for part in found)


@pytest.mark.parametrize(
    ("op", "place", "wrong", "message"),
    [
        (
            "kwta_settle",
            0,
            torch.zeros(8, 21).double(),
            r"clamped must have shape \(..., S\) with S = 22",
        ),
        ("kwta_settle", 0, torch.zeros(8, 22).half(), "clamped must be float32 or float64"),
        ("kwta_settle", 1, torch.zeros(8, 3), "free must be bool"),
        ("kwta_settle", 1, torch.zeros(7, 3).bool(), r"free must have shape \(..., L\) = \(8, 3\)"),
        ("kwta_settle", 3, torch.zeros(16, 43), "down must be float64 like clamped, got float32"),
        (
            "kwta_settle",
            5,
            torch.zeros(15).double(),
            r"visible_bias must have shape \(V\) = \(16\)",
        ),
        ("kwta_settle", 6, torch.zeros(1).double(), "curve must have shape"),
        ("kwta_settle", 7, (7, 4, 12), "sum to at most S = 22"),
        ("kwta_settle", 8, (1, 2, 3, 43), r"below the layers' sizes \(7, 4, 5, 43\)"),
        ("kwta_settle", 8, (1, 2, 3), "winners must"),
        ("kwta_settle", "min_cycles", 61, r"cycles must rise .* got \(61, 60\)"),
        ("kwta_settle", "share", torch.nan, "must be finite"),
        (
            "leabra_update",
            0,
            torch.zeros(3, 9, 22).double(),
            r"senders must have shape \(2, B, S\)",
        ),
        ("leabra_update", 1, torch.zeros(2, 8, 43).double(), r"\(2, B, H\) = \(2, 9, 43\)"),
        ("leabra_update", 3, torch.zeros(23, 43).double(), "V at most S"),
        ("leabra_update", 4, torch.zeros(43), "hidden_bias must be float64 like senders"),
        ("leabra_update", 6, (6, 7), "sum to S = 22"),
        ("leabra_update", 7, torch.inf, "must be finite"),
    ],
)
def test_a_wrong_argument_is_named_alike_everywhere(op, place, wrong, message):
    args, options = CALLS[op](), {}
    (options if isinstance(place, str) else args)[place] = wrong
    on_meta = [arg.to("meta") if torch.is_tensor(arg) else arg for arg in args]
    complaints = set()
    for module, given in ((ops, args), (ops, on_meta), (reference, args)):
        with pytest.raises(RuntimeError, match=message) as refusal:
            getattr(module, op)(*given, **options)
        complaints.add(str(refusal.value))
    assert len(complaints) == 1
