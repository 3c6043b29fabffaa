"""The feedforward control."""

import torch

from gridood.studies.binding.network import Network, State
from gridood.studies.binding.rules.logistic import LogisticRule
from gridood.studies.binding.trials import Trials


class Backprop(LogisticRule):
    """One pass from the cue to the targets, with nothing fed back, down the cross-entropy."""

    def settle(self, network: Network, trials: Trials) -> State:
        hidden = torch.addmm(network.hidden_bias, trials.cued, network.up).sigmoid_()
        answers = torch.addmm(network.visible_bias, hidden, network.down.T).sigmoid_()
        senders = trials.cued.clone()
        network.visible(senders).addcmul_(answers, trials.free)
        return State(senders, hidden)

    def learn(self, network: Network, trials: Trials, rate: float) -> State:
        state = self.settle(network, trials)
        visible = network.visible(trials.answered - state.senders)
        hidden = (visible @ network.down) * state.hidden * (1 - state.hidden)
        self.apply(network, rate, trials.cued.T @ hidden, visible.T @ state.hidden, hidden, visible)
        return state
