"""A small call stays on the calling thread, so it can never wait for another."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, torch
from gridood import GridCode, ops
from gridood.dpp import select

def threads():
    return len(os.listdir("/proc/self/task"))

torch.set_num_threads(1)
wide, scores = torch.randn(900, 600), torch.rand(900)
x, code, points = wide[:, :512].contiguous(), GridCode(), torch.rand(256, 2)
blocks = (torch.eye(100) + torch.zeros(4, 1, 1)).requires_grad_()
large = torch.eye(100).expand(500, -1, -1).contiguous()
likelihood = lambda: ops.inv_quad_logdet(blocks, x[:100, :1])
torch.set_num_threads(2)
calls = {
    "select": lambda: select(x.numpy(), 16, scores=scores.numpy()),
    "a slice": lambda: select(wide[:, :512], 16, scores=scores),
    "a code": lambda: code(points),
    "greedy_map": lambda: ops.greedy_map(blocks.detach(), 20),
    "both passes": lambda: ops.block_logdet(blocks).sum().backward(),
    "a likelihood": lambda: torch.autograd.grad(likelihood().inv_quad.sum(), blocks),
    "a transpose": lambda: ops.block_logdet(blocks.detach().mT),
    "a large call": lambda: ops.block_logdet(large),
}
for name, call in calls.items():
    before = threads()
    call()
    if threads() > before:
        print(name)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_only_a_large_call_starts_torchs_threads():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "a large call\n"
