"""Agreement with other people's libraries. Needs `pip install ".[oracles]"`."""

import math

import numpy as np
import pytest
import torch
from samples import positive_blocks

from gridood import GridCode, ops


@pytest.mark.oracle("ratinabox")
def test_grid_cells_match_ratinabox():
    import ratinabox

    periods, orientations = np.array([0.3, 0.55]), np.array([0.0, 0.4])
    code = GridCode((1 / periods).tolist(), orientations=orientations.tolist(), rectify=False)
    # RatInABox places a cell by where its peak is, so solve each cell's phases for that.
    peaks = torch.linalg.solve(code.wavevectors[:, ::2], -code.phases[..., ::2].mT).mT
    offsets = math.tau * peaks.numpy() / periods[:, None, None]
    cells = ratinabox.GridCells(
        ratinabox.Agent(ratinabox.Environment()),
        {
            "n": 200,
            "gridscale": periods.repeat(100),
            "orientation": orientations.repeat(100),
            "phase_offset": offsets.reshape(200, 2),
            "description": "shifted_cosines",
        },
    )
    points = torch.rand(50, 2, dtype=torch.float64)
    theirs = torch.from_numpy(cells.get_state(evaluate_at=None, pos=points.numpy()).T)
    # Their rates are moved from [-1/2, 1] to [0, 1].
    torch.testing.assert_close((code(points) + 0.5) / 1.5, theirs)


@pytest.mark.oracle("dppy")
def test_gate_gradients_give_the_marginals_of_dppy():
    from dppy.finite_dpps import FiniteDPP

    kernel, gates = positive_blocks(30), (0.1 + 0.8 * torch.rand(30).double()).requires_grad_()
    (slope,) = torch.autograd.grad(ops.gated_logdet(kernel, gates), gates)
    # The objective is the log normaliser of a DPP whose items are weighted by the gates' odds.
    gates = gates.detach()
    weights = (gates / (1 - gates)).sqrt()
    process = FiniteDPP("likelihood", L=(weights[:, None] * kernel * weights).numpy())
    process.compute_K()
    marginals = torch.from_numpy(process.K.diagonal().copy())
    torch.testing.assert_close(gates + gates * (1 - gates) * slope, marginals)


@pytest.mark.oracle("dppy")
def test_greedy_picks_beat_the_samples_of_dppy():
    from dppy.finite_dpps import FiniteDPP

    kernel = positive_blocks(40)
    process = FiniteDPP("likelihood", L=kernel.numpy())
    state = np.random.RandomState(0)
    samples = torch.tensor([process.sample_exact_k_dpp(8, random_state=state) for _ in range(100)])
    sampled = ops.block_logdet(kernel[samples[:, :, None], samples[:, None, :]])
    assert ops.greedy_map_ex(kernel, 8).gains.sum() > sampled.max()
