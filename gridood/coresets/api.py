"""The public call: its arguments, and each group's share of the picks."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridood._runtime.columns import is_missing
from gridood._runtime.torch_modes import matmul_precision
from gridood.coresets.cells import by_label
from gridood.coresets.greedy import UNSERVED, closeness
from gridood.coresets.rows import Rows, blocks, sample
from gridood.coresets.search import EXACT_ITEMS, Search
from gridood.coresets.team import Team
from gridood.ops.checks import whole_number

_NO_DIRECTION = 2 * UNSERVED  # which is no closeness


def coreset(
    features: Any,
    k: int,
    *,
    given: Any = None,
    mask: Any = None,
    groups: Any = None,
    device: torch.device | str | None = None,
    process_group: "torch.distributed.ProcessGroup | None" = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> Any:
    """Pick k items that represent the data, best first.

    The picks raise the coverage, which is the mean cosine from each item to its nearest pick. This
    is facility location. The same input gives the same picks.

    An item that is masked, is all zeros, or holds NaN or infinity is never picked and affects no
    other item. A copy of a pick or of a given item is picked only when no other item is left in
    its group.

    Args:
        features: The embeddings of N items, of shape `(N, D)`, as a tensor, array, memory map or
            pandas column of vectors. A list of such 2-D shards counts as their concatenation.
            Tensors, arrays and maps are read a few rows at a time, and may be larger than memory.
        k: How many items to pick, which may be 0 or more than N.
        given: The embeddings of items that you already have, of shape `(M, D)`, in any form that
            `features` takes. They count as earlier picks, and may be among the N items too.
        mask: Booleans of shape `(N,)`, true where an item may be picked.
        groups: A label for each item, such as its class or source, as numbers or strings. Each
            group is covered by an equal share of the picks. What a small group cannot use goes to
            the others. The groups take turns in the result, and each is covered on its own.
        device: Where to compute. The default is the device of `features`. Rows are moved there as
            they are needed.
        process_group: The ranks that share the work, such as `torch.distributed.group.WORLD`. Each
            must make the same call on the same data, and each gets the picks of one process.
        progress: A function that receives the name of a stage, how many of its steps are done, and
            how many it has. If it raises an exception, the selection stops.

    Returns:
        The int64 indices of the picks, of shape `(k,)`, or fewer if the items run out. The result
        is a tensor on the device of `features` if that is a tensor, and otherwise a NumPy array.
    """
    k = whole_number("k", k, least=0)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (stage, done, total), got {progress!r}")
    if process_group is not None and not isinstance(process_group, torch.distributed.ProcessGroup):
        raise TypeError(f"process_group must be a group that has this rank, got {process_group!r}")
    rows = Rows("features", features, device)
    earlier = Rows("given", [] if given is None else given, rows.device)
    if len(rows) and len(earlier) and earlier.width != rows.width:
        raise ValueError(
            f"given has {earlier.width} numbers in each row, but features has {rows.width}"
        )
    index = np.arange(len(rows)) if mask is None else _allowed(mask, len(rows))
    labels = None if groups is None else _labels(groups, len(rows), index)
    team = Team(process_group, progress)
    if team.size > 1:
        _expect_same_call(team, k, rows, earlier, index, labels)

    picks = index[:0]
    if k and len(index):
        # TF32 holds the points exactly, and a caller's lower precision would not.
        with matmul_precision("tf32"), torch.autocast(rows.device.type, enabled=False):
            index, served = _scan(rows, earlier, index, team)
            members = [index] if labels is None else by_label(index, labels[index])
            picks = _in_turns(Search(rows, served, team), members, min(k, len(index)))
    return picks if rows.home is None else torch.from_numpy(picks).to(rows.home)


def _for_each_item(name: str, values: Any, size: int) -> np.ndarray:
    array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if array.shape != (size,):
        raise ValueError(f"{name} must have shape (N,) = ({size},), got {array.shape}")
    return array


def _allowed(mask: Any, size: int) -> np.ndarray:
    allowed = _for_each_item("mask", mask, size)
    if size and allowed.dtype != bool:
        raise TypeError(f"mask must be bool, true where an item may be picked, got {allowed.dtype}")
    return np.flatnonzero(allowed)


def _labels(groups: Any, size: int, index: np.ndarray) -> np.ndarray:
    """A number for the group of each of the rows `index`."""
    if isinstance(groups, list | tuple):
        groups = np.array(groups, object)  # NumPy would turn NaN among strings into "nan".
    names = _for_each_item("groups", groups, size)[index]
    labels = np.zeros(size, np.int64)
    if names.dtype == object:
        numbers: dict[object, int] = {}
        labels[index] = [
            -1 if is_missing(x) else numbers.setdefault(x, len(numbers)) for x in names
        ]
    else:
        labels[index] = np.where(names != names, -1, np.unique(names, return_inverse=True)[1])
    if len(missing := np.flatnonzero(labels < 0)):
        raise ValueError(f"groups has no label for row {missing[0]}: give it one, or mask the row")
    return labels


def _expect_same_call(
    team: Team, k: int, rows: Rows, earlier: Rows, index: np.ndarray, labels: np.ndarray | None
) -> None:
    """Ranks that each pass their own part of the data would get wrong picks, or wait for ever."""

    def glimpse(of: Rows) -> tuple[int, int]:
        some = sample(np.arange(len(of)), 64)
        points = of.points(some).nan_to_num().cpu().numpy() if len(of) else some
        return len(of), zlib.crc32(points.tobytes())

    call = {"k": k, "features": glimpse(rows), "given": glimpse(earlier)}
    call |= {"mask": zlib.crc32(index.data), "groups": labels is None or zlib.crc32(labels.data)}
    calls = team.gather(call)
    for name in call:
        if any(other[name] != call[name] for other in calls):
            raise ValueError(f"the ranks differ in {name}: each must pass the same, and all of it")


def _scan(
    rows: Rows, earlier: Rows, index: np.ndarray, team: Team
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a direction, and the closeness of every row to the given items."""

    def read(block: np.ndarray) -> Tensor:
        points = rows.points(block)
        best = torch.full_like(points[:, 0], UNSERVED)
        for part in blocks(np.arange(len(earlier))):
            close = closeness(points, earlier.points(part))
            best = best.maximum(close.nan_to_num_(UNSERVED).amax(1))
        return best.masked_fill_(points[:, 0].isnan(), _NO_DIRECTION)

    served = np.empty(len(rows), np.int32)
    served[index] = team.map_rows("read", read, blocks(index))
    return index[served[index] != _NO_DIRECTION], served


def _in_turns(search: Search, members: list[np.ndarray], k: int) -> np.ndarray:
    """Each group's first pick, then each one's second, and so on. Larger groups go first."""
    if not k:
        return np.empty(0, np.int64)
    members = sorted(members, key=lambda group: (-len(group), group[0]))
    shares = _equal_shares([len(group) for group in members], k)
    jobs = [(group, share) for group, share in zip(members, shares, strict=True) if share]
    # The ranks share the cells of a large group, and take small groups whole.
    found = [search.picks(*job) for job in jobs if len(job[0]) > EXACT_ITEMS]
    found += search.team.map("pick", lambda job: search.picks(*job), jobs[len(found) :])
    turns = np.concatenate([np.arange(len(picks)) for picks in found])
    return np.concatenate(found)[np.argsort(turns, kind="stable")]


def _equal_shares(sizes: list[int], k: int) -> list[int]:
    """Sizes descend. From the smallest up, each group takes its part of what is left."""
    shares = [0] * len(sizes)
    for n in reversed(range(len(sizes))):
        shares[n] = min(sizes[n], k // (n + 1))
        k -= shares[n]
    return shares
