"""The example's Gaussian processes against GPyTorch's exact ones."""

import runpy
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples/gaussian_processes.py"
pytestmark = [pytest.mark.slow, pytest.mark.oracle("gpytorch")]


def gpytorch_twin(ours, times, values):
    import gpytorch

    batch = times.shape[:1]
    logarithm = {"transform": torch.exp, "inv_transform": torch.log}

    def positive():
        return gpytorch.constraints.Positive(**logarithm)

    class Twin(gpytorch.models.ExactGP):
        def __init__(self):
            noise = gpytorch.likelihoods.GaussianLikelihood(None, positive(), batch)
            super().__init__(times[..., None], values, noise)
            rbf = gpytorch.kernels.RBFKernel(batch_shape=batch, lengthscale_constraint=positive())
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, None, positive(), batch_shape=batch)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], self.kernel(x))

    twin = Twin().double()
    logs = twin.kernel.base_kernel.raw_lengthscale, twin.kernel.raw_outputscale
    logs += (twin.likelihood.raw_noise,)
    for theirs, own in zip(logs, ours.parameters(), strict=True):
        theirs.data.copy_(own.view_as(theirs))
    return twin, logs


def test_likelihoods_gradients_and_predictions_agree():
    times, later = (5 * torch.rand(6, count, dtype=torch.float64) for count in (40, 9))
    values = times.sin() + 0.2 * torch.randn_like(times)
    ours = runpy.run_path(str(EXAMPLE))["fit"](times, values, steps=10)
    twin, logs = gpytorch_twin(ours, times, values)

    found = ours.log_likelihood(times, values)
    expected = twin.likelihood(twin(times[..., None])).log_prob(values)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=0)
    torch.testing.assert_close(
        [grad.flatten() for grad in torch.autograd.grad(found.sum(), list(ours.parameters()))],
        [grad.flatten() for grad in torch.autograd.grad(expected.sum(), logs)],
    )
    posterior = twin.eval()(later[..., None])
    torch.testing.assert_close(
        ours.predict(times, values, later), (posterior.mean, posterior.variance)
    )
