"""A CUDA graph for the pretend GPU: the ops of a capture, replayed on the same memory."""

import collections

import torch
from pretend_memory import on_gpu, tensors_in, with_tensors
from torch.utils._python_dispatch import _disable_current_modes


class Graph:
    """As on a GPU, a capture changes no memory, and no Python of the step runs in a replay."""

    def __init__(self, gpu):
        self.gpu = gpu
        self.ops, self.replays = [], 0
        self._calls = []
        self._own = set()  # the storages that the capture allocated
        self._borrowed = collections.Counter()  # the others, with the tensors that we hold on each
        self._before = {}  # the bytes of the borrowed storages that the capture wrote to

    def record(self, op, kernel, args, kwargs, written):
        """Capture an op. It is also run, for the shapes of its results, and `finish` undoes it."""
        for storage in {tensor.untyped_storage() for tensor in written} - self._own:
            if storage not in self._before:
                self._before[storage] = storage.clone()
        given = {tensor.untyped_storage() for tensor in tensors_in(*args, *kwargs.values())}
        frozen = with_tensors((args, kwargs), self._frozen)
        result = kernel(*args, **kwargs)
        made = {
            place: tensor.detach()
            for place, tensor in enumerate(tensors_in(result))
            if tensor.untyped_storage() not in given
        }
        self._own.update(tensor.untyped_storage() for tensor in made.values())
        is_work = (made or written) and torch.Tag.inplace_view not in op.tags
        self._calls.append((kernel if is_work else None, *frozen, made))
        if is_work and "empty" not in op.name():
            self.ops.append(op)
        return result

    def _frozen(self, tensor):
        """A GPU tensor's address and shape, or a host scalar's value, as they are at capture."""
        if not on_gpu(tensor):
            return tensor.detach().clone()
        if (storage := tensor.untyped_storage()) not in self._own:
            self._borrowed[storage] += 1
        return tensor.detach()

    def finish(self):
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            for storage, contents in self._before.items():
                storage.copy_(contents)
            for storage in self._own:
                storage.fill_(0xFF)  # NaN, until a replay
        self._before.clear()

    def replay(self):
        self.gpu.enqueue()
        self.replays += 1
        for storage, ours in self._borrowed.items():
            # The storage's Python object is a user too.
            if torch._C._storage_Use_Count(storage._cdata) <= ours + 1:
                raise RuntimeError("the graph uses memory that has been freed")
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for kernel, args, kwargs, made in self._calls:
                if kernel is not None:
                    results = tensors_in(kernel(*args, **kwargs))
                    for place, tensor in made.items():
                        tensor.copy_(results[place])
