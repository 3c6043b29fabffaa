"""Running out of memory, which torch and its libraries report in several ways."""

import re
from collections.abc import Callable
from typing import Any

import torch

_FAILED_ALLOCATION = re.compile(
    r": out of memory|DefaultCPUAllocator: |std::bad_alloc|_STATUS_\w*ALLOC\w*_FAILED"
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_FAILED_ALLOCATION.search(str(error)))


def backend_kernel(op: Any) -> Callable[..., Any]:
    """The kernel for the BackendSelect key, the one key that even inference mode goes through.

    It gives a failed allocation its type, which torch's stable ABI cannot pass.
    """
    own_key = torch.DispatchKey.BackendSelect

    def kernel(keyset: Any, *args: Any) -> Any:
        try:
            return op.redispatch(keyset.remove(own_key), *args)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error) and not isinstance(error, torch.OutOfMemoryError):
                raise torch.OutOfMemoryError(str(error)) from None
            raise

    return kernel
