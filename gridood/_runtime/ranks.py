"""The processes that share one run under torchrun. Outside `joined`, a process is alone.

Only `joined` turns sharing on, so a process group of the caller's own changes nothing here.
"""

import atexit
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from gridood._runtime import graphs

_T = TypeVar("_T")

# A gloo group for the hosts to talk through, which no GPU has to wait for.
_hosts: Any = None


def launched() -> int:
    """How many processes torchrun started, or 1 without it."""
    given = all(name in os.environ for name in ("RANK", "LOCAL_RANK", "MASTER_ADDR"))
    return int(os.environ.get("WORLD_SIZE", 1)) if given else 1


def is_first() -> bool:
    """Known from the environment, so also before the ranks have met."""
    return launched() == 1 or os.environ["RANK"] == "0"


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Share the work inside with the other processes of torchrun, if there are any."""
    global _hosts
    if launched() == 1 or _hosts is not None:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    _hosts = _host_group(device.type)
    try:
        yield
    except BaseException:
        # After an error, it could wait for a collective that will never end.
        atexit.unregister(_leave)
        atexit.unregister(_forget_host_group)
        raise
    finally:
        _hosts = None


@functools.cache
def _host_group(device_type: str) -> Any:
    """Made once for all of a program's runs, since torchrun's ranks cannot meet a second time."""
    if not distributed.is_initialized():
        # torch asks for this before collectives are captured in a CUDA graph. It keeps NCCL's
        # watchdog from ending a rank whose peer has died, so it is for this one group, with graphs.
        captured = graphs.enabled(torch.device(device_type))
        with _environment({"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"} if captured else {}):
            distributed.init_process_group("nccl" if device_type == "cuda" else "gloo")
        atexit.register(_leave)
    atexit.register(_forget_host_group)
    return distributed.new_group(backend="gloo")


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _forget_host_group() -> None:
    """A gloo thread that frees a collective's tensors while Python exits aborts the process.

    Those threads end only with the last reference to their group. torch's own modules keep one to
    the default group, so a run's last collectives go through ours.
    """
    _host_group.cache_clear()


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def world_size() -> int:
    return 1 if _hosts is None else distributed.get_world_size()


def rank() -> int:
    return 0 if _hosts is None else distributed.get_rank()


def share(items: int) -> slice:
    """This rank's part of so many items. The parts differ in size by one at most."""
    return slice(items * rank() // world_size(), items * (rank() + 1) // world_size())


def group(device: torch.device) -> "distributed.ProcessGroup | None":
    """The group for tensors on this device, or None for a process that is alone."""
    return _hosts if _hosts is None or device.type == "cpu" else distributed.group.WORLD


def all_reduce(values: Tensor) -> Tensor:
    """The sum over the ranks, in place."""
    if _hosts is not None:
        distributed.all_reduce(values, group=group(values.device))
    return values


def all_reduce_max(*numbers: int) -> list[int]:
    """The maximum of each number over the ranks."""
    if _hosts is None:
        return list(numbers)
    gathered = torch.tensor(numbers, device="cpu")
    distributed.all_reduce(gathered, distributed.ReduceOp.MAX, _hosts)
    return gathered.tolist()


def on_rank_zero(work: Callable[[], _T]) -> _T:
    """Do this on the first rank alone. Every rank gets its result, or its error."""
    if _hosts is None:
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except Exception as error:
            outcome[1] = error
    failure = outcome[1]  # the broadcast would drop its traceback
    distributed.broadcast_object_list(outcome, 0, _hosts)
    if outcome[1] is not None:
        raise failure or outcome[1]
    return outcome[0]
