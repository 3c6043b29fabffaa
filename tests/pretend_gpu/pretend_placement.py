"""Makes tensors say that they are on "cuda", and carries out the calls that name that device."""

import torch
from pretend_memory import GPU, on_gpu, place_on_gpu, tensors_in
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

_PROPERTIES = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: GPU.index,
}
_FROM_HOST_DATA = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_NAMING_ONLY = {torch.device, torch._C._nn._parse_to}


def _is_gpu(device):
    return torch.device(device).type == "cuda" if not isinstance(device, int) else True


class Placement(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, dict(kwargs or {})
        if function in _PROPERTIES and on_gpu(args[0]):
            return _PROPERTIES[function]
        if function in _NAMING_ONLY or function.__name__ == "__get__":
            return function(*args, **kwargs)
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._to(function, args[0], list(args[1:]), kwargs)

        given = tensors_in(*args, *kwargs.values())
        reads_gpu, destination = any(map(on_gpu, given)), None
        if kwargs.get("device") is not None and (destination := _is_gpu(kwargs["device"])):
            kwargs["device"] = "cpu"
        to_gpu = reads_gpu if destination is None else destination
        if function in _FROM_HOST_DATA:
            with gpu.calling(False, None):
                return self._moved(function(*args, **kwargs), to_gpu, blocking=True)
        if reads_gpu and function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("can't convert a cuda:0 tensor to numpy")
        if reads_gpu and function is Tensor.tolist:
            gpu.host_waits("tolist")
        if reads_gpu and function is Tensor.__deepcopy__:
            with _disable_current_modes():
                return place_on_gpu(function(*args, **kwargs))
        with gpu.calling(to_gpu, destination):
            return function(*args, **kwargs)

    def _to(self, function, tensor, args, kwargs):
        to_gpu = on_gpu(tensor) if function is Tensor.to else function is Tensor.cuda
        if function is Tensor.to:
            if args and isinstance(args[0], Tensor):
                to_gpu = on_gpu(args[0])
            elif args and isinstance(args[0], (str, int, torch.device)):
                to_gpu = _is_gpu(args[0])
                args[0] = "cpu" if to_gpu else args[0]
            elif kwargs.get("device") is not None:
                to_gpu = _is_gpu(kwargs["device"])
                kwargs["device"] = "cpu" if to_gpu else kwargs["device"]
            with self.gpu.calling(False, None):
                tensor = tensor.to(*args, **kwargs)
        return self._moved(tensor, to_gpu, blocking=not kwargs.get("non_blocking"))

    def _moved(self, tensor, to_gpu, blocking):
        if on_gpu(tensor) == to_gpu:
            return tensor
        return _Transfer.apply(tensor, self.gpu, blocking)


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, blocking):
        ctx.gpu = gpu
        gpu.transfer(blocking)
        with torch._C.DisableTorchFunction(), gpu.calling(False, not on_gpu(tensor)):
            return torch.ops.aten._to_copy(tensor, device=torch.device("cpu"))

    @staticmethod
    def backward(ctx, grad):
        return _Transfer.apply(grad, ctx.gpu, True), None, None
