"""`DPP` beside DPPy, on more items than can be enumerated."""

import numpy as np
import pytest
import torch

from gridood.dpp import DPP


@pytest.mark.oracle("dppy")
@pytest.mark.parametrize("k", [None, 6])
def test_samples_and_marginals_match_dppy(k):
    from dppy.finite_dpps import FiniteDPP

    points = torch.rand(30, 2, dtype=torch.float64)
    kernel = 2 * (-8 * torch.cdist(points, points) ** 2).exp()
    peer, state = FiniteDPP("likelihood", L=kernel.numpy()), np.random.RandomState(0)
    theirs = torch.zeros(600, 30, dtype=torch.bool)
    for row in theirs:
        draw = peer.sample_exact if k is None else peer.sample_exact_k_dpp
        row[draw(*([k] if k else []), random_state=state)] = True
    dpp = DPP(kernel)
    ours = dpp.sample(4000, k)

    def statistics(masks):
        pairs = (masks[:, None] & masks[..., None]).flatten(1)
        return torch.cat([pairs, dpp.log_prob(masks, k)[:, None]], 1)

    ours, theirs = statistics(ours), statistics(theirs)
    error = ours.std(0) * (1 / len(theirs) + 1 / len(ours)) ** 0.5
    assert ((ours.mean(0) - theirs.mean(0)).abs() <= 4.5 * error + 2 / len(theirs)).all()
    if k is None:
        peer.compute_K()
        torch.testing.assert_close(dpp.marginals(), torch.tensor(peer.K.diagonal()))
