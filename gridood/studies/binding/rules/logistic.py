"""The settling of logistic units, which CHL and Almeida-Pineda share."""

import torch
from torch import Tensor

from gridood.studies.binding.network import Network, State
from gridood.studies.binding.rules.rule import Rule
from gridood.studies.binding.trials import Trials


class LogisticRule(Rule):
    def settle(self, network: Network, trials: Trials) -> State:
        """Each cycle moves the hidden layer's net inputs, and then the free layers'."""
        step, feedback, down = self.spec.step_size, network.feedback, network.down.T.contiguous()
        drive = torch.addmm(network.hidden_bias, trials.cued, network.up)  # (B, H)
        # Only the part that the free layers feed back changes, and it is linear in their activity.
        # So the running mean is kept over V activities and not over H net inputs.
        recent, net = torch.zeros_like(trials.free), torch.zeros_like(trials.free)  # (B, V)
        answers, hidden = torch.zeros_like(trials.free), torch.empty_like(drive)
        for cycle in range(1, self.spec.cycles + 1):
            recent.lerp_(answers, step)
            risen = 1 - (1 - step) ** cycle
            torch.addmm(drive, recent, feedback, beta=risen, out=hidden).sigmoid_()
            net.lerp_(torch.addmm(network.visible_bias, hidden, down), step)
            answers = net.sigmoid().mul_(trials.free)
        senders = trials.cued.clone()
        network.visible(senders).add_(answers)
        return State(senders, hidden)

    def apply(
        self,
        network: Network,
        rate: float,
        up: Tensor,
        down: Tensor,
        hidden: Tensor,
        visible: Tensor,
    ) -> None:
        """Add changes to the weights, (S, H) and (V, H), and to the biases, (B, H) and (B, V)."""
        kept = (1 - min(1, rate * self.spec.weight_decay)) ** len(hidden)
        network.up.mul_(kept).add_(up, alpha=rate)
        network.down.mul_(kept).add_(down, alpha=rate)
        network.hidden_bias.add_(hidden.sum(0), alpha=rate)
        network.visible_bias.add_(visible.sum(0), alpha=rate)
