import pytest
import torch
from torch import nn

from gridood.studies.relations.reasoners.lstm import LSTMReasoner


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("contexts", [1, 7], ids=["shared", "one per choice"])
def test_states_and_gradients_equal_nn_lstm_on_separate_sequences(length, contexts):
    torch.manual_seed(0)
    reasoner, lstm = LSTMReasoner(5, 6).double(), nn.LSTM(5, 6, batch_first=True).double()
    lstm.load_state_dict({f"{name}_l0": value for name, value in reasoner.state_dict().items()})
    context = torch.randn(4, contexts, length, 5, dtype=torch.float64, requires_grad=True)
    choices = torch.randn(4, 7, 5, dtype=torch.float64, requires_grad=True)

    states = reasoner(context, choices)
    sequences = torch.cat((context.expand(-1, 7, -1, -1), choices[:, :, None]), dim=2)
    expected = lstm(sequences.flatten(0, 1))[0][:, -1].view(4, 7, 6)
    torch.testing.assert_close(states, expected)

    weights = torch.randn_like(states)
    torch.testing.assert_close(
        torch.autograd.grad(states, [context, choices, *reasoner.parameters()], weights),
        torch.autograd.grad(expected, [context, choices, *lstm.parameters()], weights),
    )
