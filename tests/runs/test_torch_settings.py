"""A caller's default dtype and gradient mode change no result."""

import contextlib

import numpy as np
import pytest
import torch

import gridood
from gridood.codes.learned import AscentCode
from gridood.dpp import fit_gates

TINY = {"budget": "smoke", "region_size": 10, "steps": 4, "validate_every": 2, "regions": 2}


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "analogy", **TINY},
        {"task": "binding", "budget": "smoke", "agent_locations": 10, "test_items": 4},
    ],
    ids=["analogy", "binding"],
)
def test_runs_and_loaded_models(settings, tmp_path):
    def answers(model):
        if settings["task"] == "binding":
            return model.ask("what", model.splits()["train"][:3])
        return model(*torch.arange(36).view(3, 6, 2).chunk(2, 1))

    expected, result = gridood.run(settings, tmp_path, "cpu", progress=False)
    wanted = answers(expected)
    for setting in (float64_by_default, torch.inference_mode):
        with setting():
            model, again = gridood.run(settings, device="cpu", progress=False)
            loaded = gridood.load(tmp_path)
            assert again.scores == gridood.evaluate(loaded).scores == result.scores
            torch.testing.assert_close(answers(loaded), wanted)
        for other in (model, loaded):
            torch.testing.assert_close(other.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_gates_with_gradients_off_and_numpy_integers(mode):
    expected = fit_gates(torch.eye(4) + 0.5, seed=3, steps=5)
    with mode():
        found = fit_gates(torch.eye(4) + 0.5, seed=np.int64(3), steps=np.int32(5))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_code_learns_by_ascent_in_inference_mode():
    def learned():
        code = AscentCode([0.1], None, 4, 2, seed=0)
        code.fit([torch.cartesian_prod(torch.arange(9), torch.arange(9))])
        return code.wavevectors

    with torch.inference_mode():
        found = learned()
    assert torch.equal(found, learned())
