"""The LSTM reasoner and its training step in plain PyTorch, in each form that might be fastest."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import gridood
from gridood._runtime import graphs
from gridood.nn.model import Model
from gridood.tasks.problems import Problems


class TorchModel(nn.Module):
    """A copy of a model on one band. Each form maps tokens (N, T, E) and (N, C, E) to states."""

    FORMS = ("separate", "cuDNN twice", "cuDNN, then cell", "cells")

    def __init__(self, model: Model, form: str) -> None:
        super().__init__()
        embedding, weights = model.network.embedding, model.network.reasoner.state_dict()
        sizes = embedding.width, model.network.reasoner.width
        if form == "cells":
            self.lstm = nn.LSTMCell(*sizes)
            self.lstm.load_state_dict(weights)
        else:
            self.lstm = nn.LSTM(*sizes, batch_first=True)
            self.lstm.load_state_dict({f"{name}_l0": weight for name, weight in weights.items()})
        self.score = nn.Linear(sizes[1], 1, bias=False)
        self.score.load_state_dict(model.readout.score.state_dict())
        # The codes are one product with a table, in float32.
        (wavevectors,), (phases,) = embedding.code.wavevectors, embedding.code.phases
        table = torch.cat([phases.cos(), -phases.sin()], -1).T / phases.shape[-1]
        self.register_buffer("wavevectors", wavevectors.float())
        self.register_buffer("table", table.float().contiguous())
        self.form, self.mean, self.deviation = (
            form,
            float(embedding.mean),
            float(embedding.deviation),
        )

    def forward(self, points: Tensor, length: int) -> Tensor:
        """Points (N, T + C, D), of which `length` are the context -> scores (N, C)."""
        # Not a matrix product, since TF32 or bfloat16 would ruin the angles.
        angles = (points[..., None, :] * self.wavevectors).sum(-1)
        tokens = (torch.cat([angles.cos(), angles.sin()], -1) @ self.table).relu_()
        if self.deviation != 1:
            tokens = tokens.sub_(self.mean).div_(self.deviation)
        return self.score(self._states(tokens[:, :length], tokens[:, length:])).squeeze(-1)

    def _states(self, context: Tensor, choices: Tensor) -> Tensor:
        problems, count, _ = choices.shape
        if self.form == "separate":
            sequences = torch.cat(
                [context[:, None].expand(-1, count, -1, -1), choices[:, :, None]], 2
            )
            return self.lstm(sequences.flatten(0, 1))[1][0].view(problems, count, -1)
        if self.form == "cells":
            state = None
            for token in context.unbind(1):
                state = self.lstm(token, state)
            return self._last_step(choices, *state)
        _, state = self.lstm(context)
        if self.form == "cuDNN, then cell":
            return self._last_step(choices, state[0][0], state[1][0])
        state = tuple(part[:, :, None].expand(-1, -1, count, -1).flatten(1, 2) for part in state)
        state = tuple(part.contiguous() for part in state)
        return self.lstm(choices.flatten(0, 1)[:, None], state)[0].reshape(problems, count, -1)

    def _last_step(self, choices: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
        """The recurrent term is made once for all the choices, as gridood makes it."""
        weight_ih, weight_hh, bias_ih, bias_hh = self.lstm.parameters()
        gates = functional.linear(choices, weight_ih, bias_ih)
        gates = gates + functional.linear(hidden, weight_hh, bias_hh)[:, None]
        input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, -1)
        cell = forget_gate.sigmoid() * cell[:, None] + input_gate.sigmoid() * cell_gate.tanh()
        return output_gate.sigmoid() * cell.tanh()


def points_of(problems: Problems) -> tuple[Tensor, int]:
    return torch.cat([problems.context, problems.choices], 1).float(), problems.context.shape[1]


def step_of(peer: nn.Module, problems: Problems, spec: gridood.Spec) -> Callable[[], None]:
    """A step on one batch, which it need not fetch. On a GPU it is replayed from a graph."""
    device, inputs = problems.correct.device, points_of(problems)
    graphed, halved = graphs.enabled(device), spec.precision == "bfloat16"
    optimizer = torch.optim.AdamW(
        peer.parameters(),
        lr=spec.learning_rate,
        weight_decay=spec.weight_decay,
        fused=True,
        capturable=graphed,
    )

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=halved, cache_enabled=False):
            loss = functional.cross_entropy(peer(*inputs), problems.correct)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return graphs.Replayed(step) if graphed else step
