import math

import pytest
import torch
from torch import nn

from gridood.nn.reasoner import Reasoner
from gridood.studies.relations.readouts.decoders import decode_whole_number
from gridood.studies.relations.reasoners.lstm import LSTMReasoner

FREQUENCIES = 0.3584 / 2 ** (torch.arange(60, dtype=torch.float64) / 2)


def phasors(values, error=0.0):
    angles = math.tau * values[:, None].double() * FREQUENCIES + error
    return torch.stack((angles.cos(), angles.sin()), dim=-1)


def test_the_search_finds_whole_numbers_of_any_size_through_noise_and_wrong_bands():
    torch.manual_seed(0)
    values = torch.cat((torch.randint(-(10**9), 10**9, (200,)), torch.arange(-3, 50)))
    predicted = phasors(values, 0.25 * torch.randn(len(values), 60))
    predicted[:, [17, 40]] *= -1
    reach = torch.full((len(values),), 4e9, dtype=torch.float64)
    assert torch.equal(decode_whole_number(predicted, FREQUENCIES, reach)[:, 0], values)


def test_a_search_does_not_depend_on_how_far_the_others_in_its_batch_reach():
    torch.manual_seed(0)
    predicted = torch.randn(50, 60, 2, dtype=torch.float64) * (FREQUENCIES > 1 / 64)[:, None]
    reach = torch.full((50,), 200.0, dtype=torch.float64)
    alone = decode_whole_number(predicted, FREQUENCIES, reach)
    reach[0] = 4e9
    assert torch.equal(decode_whole_number(predicted, FREQUENCIES, reach)[1:], alone[1:])
    assert alone.abs().max() <= 200


@pytest.mark.parametrize("steps", [range(2, 11, 4), range(10, 11), range(0, 9, 4)])
@pytest.mark.parametrize("states_after", [LSTMReasoner.states_after, Reasoner.states_after])
def test_the_states_along_a_sequence_and_their_derivatives_are_those_of_torch(steps, states_after):
    torch.manual_seed(0)
    ours, theirs = LSTMReasoner(5, 6), nn.LSTM(5, 6, batch_first=True)
    theirs.load_state_dict({f"{name}_l0": weight for name, weight in ours.state_dict().items()})
    tokens, weights = torch.randn(3, 11, 5, requires_grad=True), torch.randn(3, len(steps), 6)

    def derivatives(states, module):
        loss = (states * weights).sum()
        first = torch.autograd.grad(loss, (tokens, *module.parameters()), retain_graph=True)
        (slope,) = torch.autograd.grad(loss, tokens, create_graph=True)
        return states, first, torch.autograd.grad(slope.square().sum(), tokens)

    torch.testing.assert_close(
        derivatives(states_after(ours, tokens, steps), ours),
        derivatives(theirs(tokens)[0][:, list(steps)], theirs),
    )
