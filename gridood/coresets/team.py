"""The processes that share one selection. A team without a group is one process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, distributed

_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Team:
    group: "distributed.ProcessGroup | None" = None
    progress: Callable[[str, int, int], object] | None = None

    @property
    def size(self) -> int:
        return 1 if self.group is None else self.group.size()

    @property
    def rank(self) -> int:
        return 0 if self.group is None else self.group.rank()

    def counted(self, stage: str, steps: Sequence[_T]) -> Iterator[_T]:
        for done, step in enumerate(steps, 1):
            yield step
            if self.progress is not None:
                self.progress(stage, done, len(steps))

    def share(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """This rank's parts. The longest goes first, each to the rank that has the fewest items."""
        loads, mine = [0] * self.size, []
        for part in sorted(parts, key=len, reverse=True):
            rank = loads.index(min(loads))
            loads[rank] += len(part)
            if rank == self.rank:
                mine.append(part)
        return mine

    def map(self, stage: str, work: Callable[[_T], _R], steps: Sequence[_T]) -> list[_R]:
        """The result of every step. The ranks take the steps in turn."""
        mine = self.counted(stage, steps[self.rank :: self.size])
        results = self.gather([work(step) for step in mine])
        return [results[n % self.size][n // self.size] for n in range(len(steps))]

    def map_rows(
        self, stage: str, work: Callable[[np.ndarray], Tensor], blocks: Sequence[np.ndarray]
    ) -> np.ndarray:
        """An int32 for each row of the blocks. Each rank takes one stretch of them."""
        start, stop = (len(blocks) * rank // self.size for rank in (self.rank, self.rank + 1))
        # Small results that were kept one by one would pin the heap between the large temporaries.
        values, done = np.empty(sum(map(len, blocks[start:stop])), np.int32), 0
        for block in self.counted(stage, blocks[start:stop]):
            values[done : done + len(block)] = work(block).int().cpu().numpy()
            done += len(block)
        return np.concatenate(self.gather(values))

    def gather(self, value: _T) -> list[_T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def add_up(self, values: Tensor) -> None:
        if self.size > 1:
            distributed.all_reduce(values, group=self.group)
