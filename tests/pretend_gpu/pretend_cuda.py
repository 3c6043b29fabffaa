"""A pretend GPU: the CPU's numbers under CUDA's rules for devices, streams and graphs.

Inside `with pretend_gpu() as gpu:`, torch offers one device "cuda". Its ops run on the CPU, and
what CUDA would refuse raises an error. It says nothing of speed, of NCCL or of cuBLAS.
"""

import collections
import contextlib
import functools
import sys
import types
import warnings
from unittest import mock

import torch
import torch._dynamo  # Optimizers import it on first use, and it must see the true torch.
from pretend_graph import Graph
from pretend_memory import GPU, on_gpu
from pretend_placement import Placement
from pretend_rules import DeviceRules

from gridood import ops


class Stream:
    def __init__(self, gpu, device=None):
        self.gpu = gpu

    def wait_stream(self, other):
        if other in self.gpu.in_order:
            self.gpu.in_order.add(self)

    def synchronize(self):
        self.gpu.host_waits("synchronize")

    def is_capturing(self):
        return self.gpu.capturing is not None


class Gpu:
    """The state of the device, and a record of what it was asked to do."""

    def __init__(self, backend):
        self.backend = backend
        self.graphs, self.capturing = [], None
        self.products = collections.Counter()  # by precision
        self.waits = 0
        self.hung = False  # as after a collective with a dead peer
        self.sync_debug_mode = 0
        self.stream = self.default_stream = Stream(self)
        self.in_order = set()  # The streams that follow all unfinished work. Empty if none is.
        self.generator = torch.Generator()
        self.calling_on_gpu, self.destination = False, None

    @contextlib.contextmanager
    def calling(self, on_gpu, destination):
        """Say whether a call works on the GPU, and whether a `device` that it names is the GPU."""
        outer = self.calling_on_gpu, self.destination
        self.calling_on_gpu, self.destination = on_gpu, destination
        try:
            yield
        finally:
            self.calling_on_gpu, self.destination = outer

    def enqueue(self):
        if self.in_order and self.stream not in self.in_order:
            raise RuntimeError("this stream races with another that it has not waited for")
        self.in_order = {self.stream}

    def host_waits(self, cause):
        if self.capturing is not None:
            raise RuntimeError(f"{cause}: operation not permitted when stream is capturing")
        if self.hung:
            raise TimeoutError(f"{cause} would wait for ever")
        if self.sync_debug_mode in ("error", 2):
            raise RuntimeError("called a synchronizing CUDA operation")
        if self.sync_debug_mode in ("warn", 1):
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
        self.waits += 1
        if self.stream in self.in_order:
            self.in_order = set()

    def transfer(self, blocking):
        if self.capturing is not None:
            raise RuntimeError("a copy between host and device cannot be captured")
        if blocking:
            self.host_waits("a copy")

    def drawing(self, op, *args, **kwargs):
        """Run an op on this device's own random numbers."""
        host = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            return op(*args, **kwargs)
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(host)

    @contextlib.contextmanager
    def using(self, stream):
        outer, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = outer

    @contextlib.contextmanager
    def capture(self, graph, stream=None, capture_error_mode="global"):
        if stream is self.default_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        self.host_waits("capture")
        self.in_order, self.capturing, drawn = set(), graph, self.generator.get_state()
        try:
            with self.using(stream or Stream(self)):
                yield
        finally:
            self.in_order, self.capturing = set(), None
            self.generator.set_state(drawn)
            graph.finish()
        self.graphs.append(graph)


def _cuda_module(gpu, capability):
    properties = types.SimpleNamespace(
        name="pretend GPU", major=capability[0], minor=capability[1], total_memory=2**34
    )
    return {
        "is_available": lambda: True,
        "init": lambda: None,
        "device_count": lambda: 1,
        "current_device": lambda: GPU.index,
        "set_device": lambda device: None,
        "device": lambda device: contextlib.nullcontext(),
        "get_device_name": lambda device=None: properties.name,
        "get_device_capability": lambda device=None: capability,
        "get_device_properties": lambda device=None: properties,
        "manual_seed_all": gpu.generator.manual_seed,
        "get_rng_state": lambda device=None: gpu.generator.get_state(),
        "set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
        "Stream": functools.partial(Stream, gpu),
        "stream": gpu.using,
        "current_stream": lambda device=None: gpu.stream,
        "synchronize": lambda device=None: gpu.host_waits("synchronize"),
        "CUDAGraph": functools.partial(Graph, gpu),
        "graph": gpu.capture,
        "is_current_stream_capturing": lambda: gpu.capturing is not None,
        "get_sync_debug_mode": lambda: gpu.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_debug_mode", mode),
    }


def _rest_of_torch(gpu):
    """Patches for the places where torch's C++ would see that the tensors are on the CPU."""
    group, backward = (
        torch._C._group_tensors_by_device_and_dtype,
        torch.autograd._engine_run_backward,
    )
    start_autocast = torch.autocast.__init__

    def on_cpu(function):
        return lambda device="cuda": function("cpu" if device == "cuda" else device)

    def grouped(lists, with_indices):
        groups = group(lists, with_indices).items()
        return {(GPU if on_gpu(g[0][0][0]) else at, dtype): g for (at, dtype), g in groups}

    def backward_with_placement(*args, **kwargs):
        with Placement(gpu):  # A mode is set aside during the call that it handles.
            return backward(*args, **kwargs)

    def autocast(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    return [
        (torch._C, "_group_tensors_by_device_and_dtype", grouped),
        (torch.autograd, "_engine_run_backward", backward_with_placement),
        (torch.autocast, "__init__", autocast),
        (torch, "is_autocast_enabled", on_cpu(torch.is_autocast_enabled)),
        (torch, "get_autocast_dtype", on_cpu(torch.get_autocast_dtype)),
        (torch.accelerator, "current_accelerator", lambda check_available=False: GPU),
        (torch.accelerator, "current_stream", lambda device=None: gpu.stream),
    ]


@contextlib.contextmanager
def pretend_gpu(backend="cuda", capability=(9, 0)):
    """`backend` is what gridood believes to serve its ops there: "cuda" or "reference"."""

    gpu = Gpu(backend)
    # The one patch of gridood itself, in the place of loading its CUDA library.
    started = sys.modules[ops.backend.__module__]._STARTED
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.dict(started, cuda=(backend, "it is a pretend GPU")))
        patches.enter_context(mock.patch.multiple(torch.cuda, **_cuda_module(gpu, capability)))
        for owner, name, replacement in _rest_of_torch(gpu):
            patches.enter_context(mock.patch.object(owner, name, replacement))
        with Placement(gpu), DeviceRules(gpu):
            yield gpu
