"""Running out of memory in an op. No request here can be granted, on any machine."""

import subprocess
import sys

import pytest
import torch

from gridood import ops
from gridood.nn import GridRotary
from gridood.ops.memory import is_out_of_memory

MANY = 10**7


def repeated(*shape, **options):
    return torch.ones((), **options).expand(shape)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
def test_an_output_too_large_for_memory_is_named(device_backend, mode):
    options = {"device": device_backend.device, "requires_grad": True}
    with mode(), pytest.raises(torch.OutOfMemoryError, match=r"float32 tensor of shape \(10000000"):
        ops.gated_logdet(repeated(MANY, 1, 1, 1, **options), repeated(MANY, 1, **options))


def test_so_is_one_of_a_call_that_skips_the_rules():
    with pytest.raises(torch.OutOfMemoryError, match="rotary: out of memory"):
        GridRotary(2)(repeated(MANY, MANY, 1, 2), torch.arange(1))


def test_so_is_a_copy_of_an_input():
    with pytest.raises(torch.OutOfMemoryError, match="copying an input"):
        ops.greedy_map(repeated(MANY, MANY), 1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_memory_that_cannot_be_had_is_named_and_the_next_call_works():
    program = """
import resource, pytest, torch
from gridood import ops
torch.set_num_threads(1)
block = torch.eye(3000)  # Its scratch is small enough to be kept between calls.
ops.block_logdet(block[:50, :50])
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**22, in_use + 2**22))
with pytest.raises(torch.OutOfMemoryError, match="block_logdet: out of memory for a uint8"):
    ops.block_logdet(block)
assert ops.block_logdet(block[:50, :50]) == 0"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.cuda
def test_a_gpu_that_an_assertion_has_broken_is_not_said_to_be_out_of_memory():
    program = """
import pytest, torch
from gridood import ops
blocks = torch.ones((), device="cuda").expand(10**4, 50, 50)
with pytest.raises(RuntimeError, match="device-side assert"):
    torch.ones(1, device="cuda")[torch.tensor([5], device="cuda")].cpu()
with pytest.raises(RuntimeError, match="broken the GPU: device-side assert") as caught:
    ops.block_logdet(blocks)
assert not isinstance(caught.value, torch.OutOfMemoryError)"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (RuntimeError("std::bad_alloc"), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (ValueError("a file named a: out of memory"), False),
    ],
)
def test_the_other_forms_of_a_failed_allocation_are_known(error, expected):
    assert is_out_of_memory(error) == expected
