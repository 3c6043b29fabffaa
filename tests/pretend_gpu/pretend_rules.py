"""CUDA's rules, enforced on each op that the dispatcher runs."""

import functools

import torch
from pretend_memory import on_gpu, place_on_gpu, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The places of the two factors.
_PRODUCTS = {
    **dict.fromkeys((aten.mm, aten.bmm, aten.mv, aten.dot), (0, 1)),
    **dict.fromkeys((aten.addmm, aten.addmm_, aten.baddbmm, aten.baddbmm_), (1, 2)),
}
_READ_BY_HOST = {aten._linalg_check_errors, aten._linalg_svd, aten._linalg_eigh, aten.linalg_pinv}
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Facts:
    """What the rules need to know of an op, which is slow to look up at every call."""

    def __init__(self, op):
        family, arguments = op.overloadpacket, enumerate(op._schema.arguments)
        self.writes = [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]
        self.factors = _PRODUCTS.get(family)
        self.indexes = family in _INDEXING
        self.needs_values = family in _READ_BY_HOST or bool(_DATA_DEPENDENT & set(op.tags))
        self.draws = torch.Tag.nondeterministic_seeded in op.tags
        self.is_torchs = op.namespace == "aten"
        self.is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)


_facts = functools.cache(_Facts)


class DeviceRules(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Nothing is compiled here, and the guard against it is slow.

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        facts, kwargs = _facts(op), kwargs or {}
        with torch._C.DisableTorchFunction():
            if facts.is_composite and torch.is_inference_mode_enabled():
                with self:  # Autograd would have taken it apart.
                    return op._op_dk(_COMPOSITE, *args, **kwargs)
            return self._dispatch(op, facts, args, kwargs)

    def _dispatch(self, op, facts, args, kwargs):
        gpu, given = self.gpu, tensors_in(*args, *kwargs.values())
        on_host = [tensor for tensor in given if not on_gpu(tensor)]
        reads_gpu = len(on_host) < len(given)
        # torch's own code names the true device, so the call in progress says which is meant.
        makes_gpu = reads_gpu if given or not facts.is_torchs else gpu.calling_on_gpu
        if gpu.destination is not None and "device" in kwargs:
            makes_gpu = gpu.destination
        if not (reads_gpu or makes_gpu):
            return op(*args, **kwargs)

        written = tensors_in(*[args[i] if i < len(args) else kwargs[n] for i, n in facts.writes])
        if reads_gpu and on_host:
            self._check_mixing(op, facts, args, on_host, written)
        self._check(op, facts, args, kwargs)
        kernel = self._kernel(op, facts, args)
        if not op.is_view:
            gpu.enqueue()
        if gpu.capturing is None:
            result = kernel(*args, **kwargs)
        else:
            result = gpu.capturing.record(op, kernel, args, kwargs, written)
        if makes_gpu and not written and not op.is_view:
            for tensor in tensors_in(result):
                place_on_gpu(tensor)
        return result

    def _check_mixing(self, op, facts, args, on_host, written):
        """Only a copy, the indices of a GPU's tensor and a scalar may come from the host."""
        if op is aten.copy_.default:
            self.gpu.transfer(blocking=not (args[2:] and args[2]))
            return
        if facts.indexes and on_gpu(args[0]) and not all(map(on_gpu, tensors_in(args[1]))):
            self.gpu.transfer(blocking=True)
            on_host = [tensor for tensor in tensors_in(args[2:]) if not on_gpu(tensor)]
        if any(t.dim() and t.numel() for t in on_host) or not all(map(on_gpu, written)):
            raise RuntimeError(f"{op}: expected all tensors to be on the same device")

    def _check(self, op, facts, args, kwargs):
        gpu = self.gpu
        if facts.indexes:
            if any(index.dtype == torch.bool for index in tensors_in(args[1])):
                gpu.host_waits(op)
        elif facts.needs_values:
            gpu.host_waits(op)
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{op}: expected a 'cuda' device type for the generator")
        if facts.factors and not args[0].is_floating_point():
            raise RuntimeError(f"{op} is not implemented for {args[0].dtype} on a GPU")
        if gpu.capturing is not None and gpu.backend == "reference" and "logdet" in op.name():
            raise RuntimeError(f"{op}: the reference's factorisation cannot be captured")

    def _kernel(self, op, facts, args):
        """The op as a GPU would run it. A graph keeps the choice that was made at capture."""
        if facts.draws:
            return functools.partial(self.gpu.drawing, op)
        if not facts.factors:
            return op
        if args[0].dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            self.gpu.products["tf32"] += 1
            return functools.partial(_in_tf32, op, facts.factors)
        self.gpu.products[str(args[0].dtype).removeprefix("torch.")] += 1
        return op


def _in_tf32(op, factors, *args, **kwargs):
    """A product whose factors keep 10 of their 23 bits."""
    args = list(args)
    for place in factors:
        args[place] = ((args[place].view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)
    return op(*args, **kwargs)
