"""Fit a batch of Gaussian processes (GPs), each with its own length scale, variance and noise.

Each made-up series is a wave of its own frequency, sampled at random times with its own noise. One
call of `inv_quad_logdet` gives the likelihood of every series, and another gives the predictions.
"""

import math

import torch
from torch import Tensor, nn

from gridood import ops


class BatchOfGPs(nn.Module):
    """Independent GPs over one input, with a mean of zero and an RBF kernel."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.log_length = nn.Parameter(torch.zeros(count, 1, 1, dtype=torch.float64))
        self.log_variance = nn.Parameter(torch.zeros(count, 1, 1, dtype=torch.float64))
        self.log_noise = nn.Parameter(torch.full((count,), -2.0, dtype=torch.float64))

    def kernel(self, first: Tensor, second: Tensor) -> Tensor:
        """Times (B, P) and (B, M) -> covariances (B, P, M)."""
        squared = (first[:, :, None] - second[:, None]).square()
        return torch.exp(self.log_variance - squared * (-2 * self.log_length).exp() / 2)

    def log_likelihood(self, times: Tensor, values: Tensor) -> Tensor:
        inv_quad, logdet = ops.inv_quad_logdet(
            self.kernel(times, times), values[..., None], jitter=self.log_noise.exp()
        )
        return -(inv_quad[:, 0] + logdet + times.shape[1] * math.log(2 * math.pi)) / 2

    @torch.no_grad()
    def predict(self, times: Tensor, values: Tensor, later: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each series at the times `later`, without its noise."""
        cross = self.kernel(times, later)
        # With a = k + y and b = k - y, the mean kᵀK⁻¹y is (aᵀK⁻¹a - bᵀK⁻¹b) / 4.
        columns = torch.cat([cross, cross + values[..., None], cross - values[..., None]], -1)
        forms = ops.inv_quad_logdet(self.kernel(times, times), columns, jitter=self.log_noise.exp())
        explained, plus, minus = forms.inv_quad.chunk(3, -1)
        return (plus - minus) / 4, self.log_variance[:, 0].exp() - explained


def fit(times: Tensor, values: Tensor, steps: int = 100) -> BatchOfGPs:
    model = BatchOfGPs(len(times))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = -model.log_likelihood(times, values).sum()
        loss.backward()
        optimizer.step()
    return model


def main() -> dict[str, float]:
    torch.manual_seed(0)
    frequencies, noises = 0.5 + 2 * torch.rand(64, 1), 0.05 + 0.45 * torch.rand(64, 1)
    times, later = (10 * torch.rand(64, count, dtype=torch.float64) for count in (64, 100))
    values = (frequencies * times).sin() + noises * torch.randn_like(times)

    model = fit(times, values)
    mean, variance = model.predict(times, values, later)

    truth = (frequencies * later).sin()
    nearest = values.gather(1, (later[:, :, None] - times[:, None]).abs().argmin(-1))
    both_noises = torch.stack([(model.log_noise.detach() / 2).exp(), noises[:, 0]])
    figures = {
        "error": (mean - truth).abs().mean().item(),
        "error of the nearest sample": (nearest - truth).abs().mean().item(),
        "within two deviations": ((mean - truth).square() < 4 * variance).double().mean().item(),
        "correlation of fitted and true noise": both_noises.corrcoef()[0, 1].item(),
    }
    for name, figure in figures.items():
        print(f"{name}: {figure:.3f}")
    return figures


if __name__ == "__main__":
    main()
