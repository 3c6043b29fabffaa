"""Each fault would pass on a CPU and break on a GPU, and the pretend GPU must find it."""

import pytest
import torch
from pretend_cuda import pretend_gpu
from pretend_runs import check_whole_run, tiny

import gridood
from gridood import parts
from gridood._runtime import graphs
from gridood.nn.attention import Attention


class MaskOnTheHost(Attention):
    def forward(self, context, choices):
        return context, choices * torch.ones(self.width)


class WarmUpInPython(Attention):
    """Its count is saved with the weights, but a graph keeps the number that Python last saw."""

    count = 0

    def get_extra_state(self):
        return torch.tensor(min(self.count, 3))

    def set_extra_state(self, state):
        self.count = int(state)

    def forward(self, context, choices):
        self.count += self.training
        return context, choices * (self.count / 20 if self.training else 1)


@pytest.mark.usefixtures("registry_restored")
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (MaskOnTheHost, RuntimeError, "on the same device"),
        (WarmUpInPython, AssertionError, "with and without graphs"),
    ],
)
@pytest.mark.slow
def test_a_whole_run_fails_for_a_faulty_method(fault, error, message, tmp_path, monkeypatch):
    @gridood.register("method", "faulty")
    class Faulty(parts.Method):
        def build(self, cells):
            return fault(cells.width)

    with pytest.raises(error, match=message):
        check_whole_run(tiny(method="faulty"), tmp_path, monkeypatch)


def on_another_stream(x):
    with torch.cuda.stream(torch.cuda.Stream()):
        x.add_(1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: torch.cat((x, torch.ones(2))), "same device"),
        (lambda x: torch.ones(2)[x.long()], "same device"),
        (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
        (lambda x: x.uniform_(generator=torch.Generator()), "generator"),
        (lambda x: x.long()[None] @ x.long()[:, None], "not implemented"),
        (lambda x: x.numpy(), "numpy"),
        (on_another_stream, "races"),
    ],
)
def test_what_cuda_refuses_is_refused(fault, message):
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=message):
        fault(torch.ones(2, device="cuda"))


def captured(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x.unique(),
        lambda x: x[[1, 0]],
        lambda x: x + x.new_tensor([1, 2]),
        lambda x: x.copy_(torch.ones(2), non_blocking=True),
        lambda x: torch.optim.Adam([x], fused=True).step(),
    ],
)
def test_what_cannot_be_captured_is_refused(fault):
    with pretend_gpu():
        x = torch.ones(2, device="cuda")
        fault(x)
        with pytest.raises(RuntimeError, match="captur"):
            captured(lambda: fault(x))


def test_a_graph_does_nothing_until_replayed_and_keeps_its_addresses():
    with pretend_gpu():
        total, first = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda")
        inputs = [first]
        graph = captured(lambda: total.add_(inputs[0] * 2))
        assert total.tolist() == [0, 0]
        inputs[0] = first + 100
        first.fill_(3)
        graph.replay()
        assert total.tolist() == [6, 6]
        del first
        with pytest.raises(RuntimeError, match="freed"):
            graph.replay()


def test_a_step_that_begins_to_wait_late_is_named():
    calls = []
    with pretend_gpu(), graphs.side_stream(torch.device("cuda")):
        x = torch.ones((), device="cuda")
        step = graphs.Replayed(lambda: calls.append(x.item() if len(calls) > 10 else None))
        for _ in range(11):
            step()
        with pytest.raises(RuntimeError, match="GRIDOOD_CUDA_GRAPHS=0"):
            step()
