"""Cards and drivers that the CUDA library cannot serve, with stand-ins for both."""

import json
import warnings

import pytest
import torch

from gridood import ops
from gridood.ops import cuda_support, native

DEFAULT = "80;90-real;100-real;120-real"


@pytest.mark.parametrize("card", [(8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (10, 3), (12, 1)])
def test_the_default_build_serves_these_on_any_driver_of_its_major_version(card):
    assert cuda_support.obstacle(DEFAULT.split(";"), (12, 9), [card], (12, 0)) is None


@pytest.mark.parametrize(
    ("built", "card", "driver", "named"),
    [
        ("80-real;90", (12, 0), (12, 9), None),
        ("80-real;90", (12, 0), (13, 0), None),
        ("80-real;90", (12, 0), (12, 8), "CUDA 12.8, and so cannot compile its PTX"),
        ("90-virtual", (9, 0), (12, 8), "TORCH_CUDA_ARCH_LIST=9.0"),
        (DEFAULT, (8, 7), (12, 6), "TORCH_CUDA_ARCH_LIST=8.7"),
        (DEFAULT, (11, 0), (13, 0), None),
        (DEFAULT, (9, 0), (11, 8), "supports only CUDA 11.8: upgrade the driver"),
        ("75;80", (7, 5), (12, 9), "compute capability 7.5, and the kernels need 8.0"),
        ("80-real", (9, 0), (12, 9), "not built for a GPU of compute capability 9.0"),
        ("86-real", (8, 0), (12, 9), "not built for"),
        ("90a", (10, 0), (12, 9), "not built for"),
        ("100f", (10, 3), (12, 8), None),
    ],
)
def test_what_cannot_serve_is_named_with_the_cure(built, card, driver, named):
    found = cuda_support.obstacle(built.split(";"), (12, 9), [card], driver)
    assert found is None if named is None else named in found


def test_major_versions_alone_are_taken_too():
    assert "supports only CUDA 12" in cuda_support.obstacle(["90"], 13, [(9, 0)], driver=12)
    assert cuda_support.obstacle(["90"], 13, [(12, 0)], driver=13) is None


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the machine these cards, on a torch that has not had the library loaded."""

    def with_cards(*cards):
        facts = tmp_path / "cuda.json"
        facts.write_text(json.dumps({"architectures": DEFAULT, "toolkit": "12.9"}))
        monkeypatch.setattr(native, "CUDA_BUILD_FACTS", facts)
        monkeypatch.setattr(native, "CUDA_LIBRARY", facts)
        monkeypatch.setattr(native, "UNSERVED_CARDS", {})
        monkeypatch.setitem(native._STARTED, "cuda", native._NO_GPU)
        monkeypatch.setattr(cuda_support, "_driver_version", lambda: (12, 4))
        monkeypatch.setattr(torch.ops, "load_library", lambda path: None)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "init", lambda: None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: cards[card])

    return with_cards


def test_an_old_card_leaves_the_kernels_on_for_the_others(machine):
    machine((7, 5), (9, 0))
    current, old, new = (ops.backend("grid_code", name) for name in ("cuda", "cuda:0", "cuda:1"))
    assert (current.name, old.name, new.name) == ("reference", "reference", "cuda")
    assert "compute capability 7.5" in old.reason
    assert new.reason.endswith("but not for cuda:0")


def test_the_library_is_not_loaded_if_it_serves_no_card(machine, monkeypatch):
    machine((7, 5))
    monkeypatch.setattr(torch.ops, "load_library", pytest.fail)
    assert ops.backend("grid_code", "cuda").name == "reference"


def test_the_builds_reason_for_leaving_cuda_out_is_passed_on(machine, monkeypatch, tmp_path):
    machine((9, 0))
    monkeypatch.setattr(native, "CUDA_LIBRARY", tmp_path / "absent.so")
    monkeypatch.setattr(native, "WHY_NO_CUDA", tmp_path / native.WHY_NO_CUDA.name)
    (tmp_path / "why-no-cuda.txt").write_text("nvcc is too old")
    assert ops.backend("grid_code", "cuda").reason == "nvcc is too old"


def test_a_torch_for_amd_gpus_is_not_taken_to_have_the_kernels(monkeypatch):
    monkeypatch.setitem(native._STARTED, "cuda", ("unavailable", "it is built without CUDA"))
    assert not native.has_kernel("lstm_step", "cuda")


def gradient(function, x):
    return torch.autograd.grad(function(x.requires_grad_()), x)[0]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda f, x: f(x), 4.0),
        (torch.inference_mode()(lambda f, x: f(x.clone())), 4.0),
        (lambda f, x: gradient(f, x).trace(), 2 / torch.e**2),
        (lambda f, x: torch.func.grad(f)(x).trace(), 2 / torch.e**2),
        (lambda f, x: torch.vmap(f)(x[None])[0], 4.0),
    ],
)
def test_no_kernel_runs_on_a_card_that_is_not_served(monkeypatch, call, expected):
    # The CPU stands in for that card. The warning comes with the reference alone.
    monkeypatch.setattr(native, "UNSERVED_CARDS", {torch.device("cpu"): "it is too old"})
    monkeypatch.setattr(native, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [call(ops.block_logdet, torch.e**2 * torch.eye(2)).item() for _ in range(2)]
    assert found == pytest.approx([expected, expected])
    (warning,) = (w for w in caught if w.category is ops.ReferenceFallbackWarning)
    assert str(warning.message).endswith("on cpu, which is slower: it is too old")
