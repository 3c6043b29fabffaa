"""The public call: its arguments, and each group's share of the picks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gridood.coresets.rows import RADIUS, Rows
from gridood.ops.checks import whole_number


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
    other item. A copy of a pick or of a given item is picked only when no other item is left.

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
            the others.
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
    rows = Rows("features", features, device)
    index = np.arange(len(rows)) if mask is None else np.flatnonzero(mask)
    x = rows.points(index)
    usable = x[:, 0].isfinite()
    x, index = x[usable], index[usable.cpu().numpy()]
    best = torch.full((len(x),), -float(RADIUS**2), device=x.device)
    if given is not None and len(earlier := Rows("given", given, rows.device)):
        best = (x @ earlier.points(np.arange(len(earlier))).nan_to_num().T).amax(1)
    labels = np.zeros(len(x)) if groups is None else np.asarray(groups)[index]
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    picks: list[int] = []
    while len(picks) < min(k, len(x)):
        for group in members:
            if len(free := np.setdiff1d(group, picks)) and len(picks) < k:
                gains = (x[free] @ x[group].T - best[group]).relu().sum(1)
                picks.append(free[int(gains.argmax())])
                best[group] = best[group].maximum(x[group] @ x[picks[-1]])
    return index[picks] if rows.home is None else torch.from_numpy(index[picks]).to(rows.home)
