"""One training step of the paper's LSTM-512, as `gridood run` takes it, against its peers."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
from speed.torch_step import TorchModel, points_of, step_of
from torch import Tensor, nn

import gridood
from gridood._runtime import graphs
from gridood._runtime.torch_modes import matmul_precision
from gridood.nn.model import Model
from gridood.nn.reasoner import Reasoner
from gridood.studies.relations.trainer import RelationsTrainer
from gridood.tasks.problems import TRAIN

SPEC = gridood.spec("analogy", budget="paper")
BAND = 8
STEPS_TO_CAPTURE = 13

Steps = dict[str, Callable[[], object]]


class SeparateSequences(Reasoner):
    """Every (context, choice) as its own sequence, all in one call to nn.LSTM."""

    def __init__(self, shared: Reasoner) -> None:
        super().__init__()
        weights = {f"{name}_l0": weight for name, weight in shared.state_dict().items()}
        self.width = shared.width
        self.lstm = nn.LSTM(weights["weight_ih_l0"].shape[1], shared.width, batch_first=True)
        self.lstm.load_state_dict(weights)

    def forward(self, context: Tensor, choices: Tensor) -> Tensor:
        problems, count, _ = choices.shape
        sequences = torch.cat((context.expand(-1, count, -1, -1), choices[:, :, None]), dim=2)
        _, (last, _) = self.lstm(sequences.flatten(0, 1))
        return last.view(problems, count, self.width)


@contextlib.contextmanager
def _as_the_product(model: Model, spec: gridood.Spec) -> Iterator[Callable[[], object]]:
    with contextlib.closing(RelationsTrainer(spec, model).take_steps()) as steps:
        next(steps)  # This enters the trainer's stream.
        yield functools.partial(next, steps)


@contextlib.contextmanager
def against_separate_sequences(model: Model, spec: gridood.Spec) -> Iterator[Steps]:
    """Whole steps that differ only in the reasoner."""
    separate = spec.build_model([BAND])
    separate.load_state_dict(model.state_dict())
    separate.network.reasoner = SeparateSequences(model.network.reasoner)
    problems = model.task.problems(TRAIN, torch.arange(spec.batch_size))
    with torch.no_grad():
        scores = [each(problems.context, problems.choices) for each in (model, separate)]
    torch.testing.assert_close(*scores, rtol=1e-4, atol=1e-6)
    with _as_the_product(model, spec) as ours, _as_the_product(separate, spec) as theirs:
        yield {"gridood": ours, "separate": theirs}


@contextlib.contextmanager
def against_pytorch(model: Model, spec: gridood.Spec, compile_peer: bool) -> Iterator[Steps]:
    """Every contender is a graph on a GPU. cuDNN keeps its default, which is to round to TF32."""
    device = model.device
    problems = model.task.problems(TRAIN, torch.arange(spec.batch_size, device=device))
    peers = {f"PyTorch {form}": TorchModel(model, form).to(device) for form in TorchModel.FORMS}
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        scores = model(problems.context, problems.choices)
        for peer in peers.values():
            torch.testing.assert_close(peer(*points_of(problems)), scores, rtol=1e-3, atol=1e-5)
    if compile_peer:
        peers["compiled"] = torch.compile(TorchModel(model, "cells").to(device), dynamic=False)

    with (
        _as_the_product(model, spec) as ours,  # Its stream serves the peers' graphs too.
        matmul_precision(spec.precision),
    ):
        theirs = {name: step_of(peer, problems, spec) for name, peer in peers.items()}
        steps = {"gridood": ours, **theirs}
        if graphs.enabled(device):
            _capture(steps)
        yield steps


def _capture(steps: Steps) -> None:
    for name, step in steps.items():
        for _ in range(STEPS_TO_CAPTURE):
            step()
        if isinstance(step, graphs.Replayed) and step.graph is None:
            raise AssertionError(f"{name} is not captured in a graph")


@contextlib.contextmanager
def long_sequences(device: torch.device) -> Iterator[Steps]:
    """Both passes of raven's LSTM, which gives a state at the end of each row, against nn.LSTM."""
    spec = gridood.spec("raven")
    network = spec.build_model([0]).network.to(device)
    ours, length, row = network.reasoner, len(network.places) - 1, network.row_length
    theirs = SeparateSequences(ours).lstm.to(device)
    tokens = torch.randn(3 * spec.batch_size, length, theirs.input_size, device=device)
    wanted = range(row - 2, length, row)

    def gradients(states: Tensor, module: nn.Module) -> tuple[Tensor, ...]:
        return torch.autograd.grad(states.square().sum(), list(module.parameters()))

    steps: Steps = {
        "gridood": lambda: gradients(ours.states_after(tokens, wanted), ours),
        "PyTorch nn.LSTM": lambda: gradients(theirs(tokens)[0][:, row - 2 :: row], theirs),
    }
    with graphs.side_stream(device):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            torch.testing.assert_close(*(step() for step in steps.values()), rtol=1e-3, atol=1e-3)
        if graphs.enabled(device):
            steps = {name: graphs.Replayed(step) for name, step in steps.items()}
            _capture(steps)
        yield steps


def contenders(
    device: torch.device, precision: str = "float32", compile_peer: bool = False
) -> contextlib.AbstractContextManager[Steps]:
    torch.manual_seed(0)
    spec = SPEC.replace(precision=precision)
    model = spec.build_model([BAND]).to(device)
    if device.type == "cpu":
        return against_separate_sequences(model, spec)
    return against_pytorch(model, spec, compile_peer)
