"""Where a run happens."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from gridood._runtime import ranks
from gridood.errors import RunError, SpecError
from gridood.ops.memory import is_out_of_memory

# A CPU wants the activations to stay in cache; a GPU wants few launches.
_CHOICES_PER_CHUNK = {"cpu": 2**12, "cuda": 2**15}


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The device that a name means. "auto" is the current GPU if there is one, else the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    name = str(name)
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    usable = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name not in usable:
        raise SpecError("device", f"auto or a device of this machine ({', '.join(usable)})", name)
    return torch.device(name)


def rank_device(name: str | torch.device = "auto") -> torch.device:
    """`resolve_device`, but under torchrun each process of a machine takes a GPU of its own."""
    device = resolve_device(name)
    if ranks.launched() == 1 or device.type == "cpu":
        return device
    if device.index is not None:
        raise SpecError("device", "cpu, cuda or auto under torchrun", str(name))
    here = int(os.environ["LOCAL_RANK"])
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", here + 1))
    if processes > (gpus := torch.cuda.device_count()):
        expected = f"cpu, since {processes} processes cannot share this machine's {gpus} GPU(s)"
        raise SpecError("device", expected, str(name))
    return torch.device("cuda", here)


def describe_hardware(device: torch.device) -> str:
    copies = f"{ranks.world_size()} ranks, each " if ranks.world_size() > 1 else ""
    if device.type == "cuda":
        return copies + torch.cuda.get_device_name(device)
    # Older releases of torch cannot name the processor.
    name = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("cpu_name")
    model = f" ({name})" if name else ""
    return f"{copies}{platform.machine()} CPU{model}, {torch.get_num_threads()} thread(s)"


@contextlib.contextmanager
def out_of_memory_hint(cure: str) -> Iterator[None]:
    """Turns a failed allocation, on any device, into one line that ends with `cure`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        request = re.search(r"allocate ([\d.]+ \w+)|(a \w+ tensor of shape \(.*\))", str(error))
        size = f" for {request[1] or request[2]}" if request else ""
        raise RunError(f"out of memory{size}: {cure}") from error


def memory_of(device: torch.device) -> int:
    """All of its memory, in bytes."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def problems_at_once(device: torch.device, choices: int) -> int:
    return _CHOICES_PER_CHUNK[device.type] // choices


def keep_freed_memory() -> None:
    """Stop glibc from returning a step's buffers to the system, only to fault them in again.

    It keeps up to twice the largest block that was freed, if that is under 32 MiB. This block's
    pages are never touched.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def random_state(device: torch.device) -> dict[str, Tensor]:
    """The states of the global generators that work on this device can draw from."""
    on_gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state(), **on_gpu}


def set_random_state(state: Mapping[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)


def worker_devices(device: str, workers: int | None) -> list[str]:
    """A device for each worker: by default one to each GPU, or to each core that torch may use."""
    chosen = resolve_device(device)
    if chosen == torch.device("cuda"):
        places = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    else:
        places = [str(chosen)] * (torch.get_num_threads() if chosen.type == "cpu" else 1)
    return [places[worker % len(places)] for worker in range(workers or len(places))]
