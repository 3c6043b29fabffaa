"""A wide LSTM on the CPU in one kernel, against the same with torch's matrix products."""

import argparse
import functools
from collections.abc import Callable

import torch
from run import hardware
from timing import race
from torch import Tensor

from gridood.ops.lstm_layer import _step_by_step, lstm_layer

CPU = torch.device("cpu")
CONTEXT, CHOICES = 3, 7
# (units, inputs, problems, the share of problems that have a gradient)
JOBS = (
    (512, 100, 256, 1.0),
    (512, 100, 256, 0.5),
    (512, 900, 256, 1.0),
    (512, 100, 32, 1.0),
    (256, 100, 256, 1.0),
    (256, 100, 32, 1.0),
    (1024, 100, 256, 1.0),
)


def states_and_gradients(
    lstm: Callable[..., Tensor], tokens: list[Tensor], weights: list[Tensor], grad: Tensor
) -> tuple[Tensor, ...]:
    states = lstm(*tokens, *weights)
    return states, *torch.autograd.grad(states, weights, grad)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    print(hardware(CPU))
    torch.manual_seed(0)
    for units, inputs, problems, share in JOBS:
        tokens = [torch.randn(CONTEXT, problems, inputs), torch.randn(problems, CHOICES, inputs)]
        shapes = (4 * units, inputs), (4 * units, units), (4 * units,)
        weights = [(torch.randn(shape) / units**0.5).requires_grad_() for shape in shapes]
        grad = torch.randn(problems, CHOICES, units)
        grad[int(share * problems) :] = 0
        contenders = {
            name: functools.partial(states_and_gradients, lstm, tokens, weights, grad)
            for name, lstm in (("kernel", lstm_layer), ("products", _step_by_step))
        }
        torch.testing.assert_close(*(call() for call in contenders.values()), rtol=0, atol=2e-3)
        ours, theirs = (timing.median for timing in race(contenders, CPU, rounds).values())
        job = f"{units} units, {inputs} inputs, {problems} problems, {share:.0%} with a gradient"
        print(f"{job}: {ours * 1e3:.1f} ms, {theirs / ours:.2f}×", flush=True)


if __name__ == "__main__":
    main()
