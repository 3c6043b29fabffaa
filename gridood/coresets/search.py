"""The picks of one group of items: exact for a few thousand, and cell by cell for more."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gridood.coresets.cells import own_cells
from gridood.coresets.greedy import closeness, greedy, own_closeness
from gridood.coresets.refine import NEAR_PICKS, refined
from gridood.coresets.rows import Rows, Source, blocks, sample
from gridood.coresets.team import Team

EXACT_ITEMS = 8192  # Their matrix takes 268 MB.
_SAMPLES_FOR_A_PICK = 128
_MOST_REFINED_NUMBERS = 2**25  # Refining holds k x D sums.
_LEADERS, _LEADING_CANDIDATES, _LEADING_ITEMS = 128, 2048, 4096


@dataclass(frozen=True)
class Search:
    rows: Rows
    served: np.ndarray  # (N,) each row's closeness to the given items
    team: Team

    def picks(self, index: np.ndarray, k: int) -> np.ndarray:
        """k of the rows `index`, best first."""
        if len(index) <= EXACT_ITEMS:
            picks, _ = self._in_cell(self.rows, index, k)
        else:
            picks = self._among_many(index, k)
        if len(picks) == k:
            return picks
        copies = index[~np.isin(index, picks)]
        return np.concatenate([picks, copies[: k - len(picks)]])

    def _among_many(self, index: np.ndarray, k: int) -> np.ndarray:
        rows, team = self.rows, self.team
        drawn = sample(index, max(EXACT_ITEMS, k * _SAMPLES_FOR_A_PICK))
        cells, source = self._cells(drawn)
        picks = self._merged(source, cells, k, len(drawn))
        if len(drawn) < len(index):
            is_short = len(picks) < k  # The sample was mostly copies.
            if is_short or k > NEAR_PICKS:
                cells, source = self._cells(index)
            else:  # Every item is compared with every pick, so it needs no cell.
                cells, source = team.share(blocks(index)), rows
            if is_short:
                picks = self._merged(source, cells, k, len(index))
        if len(picks) == k and k * rows.width <= _MOST_REFINED_NUMBERS:
            picks = refined(picks, self._points(picks), source, cells, self.served, team)
        return self._best_first(picks, index) if len(picks) else picks

    def _cells(self, index: np.ndarray) -> tuple[list[np.ndarray], Source]:
        if len(index) <= EXACT_ITEMS:
            return self.team.share([index]), self.rows
        return own_cells(self.rows, index, self.team)

    def _in_cell(self, source: Source, cell: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to k greedy picks, and their gains."""
        steps = greedy(own_closeness(source.points(cell)), self._served(cell))
        places, gains = np.array([*itertools.islice(steps, k)], np.int64).reshape(-1, 2).T
        return cell[places], gains

    def _merged(self, source: Source, cells: list[np.ndarray], k: int, items: int) -> np.ndarray:
        """The k greatest gains of all cells, so that no cell's share is fixed beforehand."""
        depths = [min(k, 2 * k * len(cell) // items + 16) for cell in cells]
        # Columns: the gain's negative, the step in the cell, the row, and whether more may follow.
        tables = [np.empty((0, 4), np.int64)] * (len(cells) + 1)
        waiting = list(range(len(cells)))
        while True:
            for n in self.team.counted("pick", waiting):
                members = cells[n][:EXACT_ITEMS]  # A larger cell is nothing but copies.
                picks, gains = self._in_cell(source, members, depths[n])
                gains = gains * (len(cells[n]) / len(members))
                steps = np.arange(1, len(picks) + 1)
                columns = [-gains.astype(np.int64), steps, picks, steps == depths[n]]
                tables[n] = np.stack(columns, 1)
            table = np.concatenate(self.team.gather(np.concatenate(tables)))
            _, steps, picks, is_last = table[np.lexsort(table.T[::-1])[:k]].T
            used_up = set(picks[(is_last == 1) & (steps < k)].tolist())
            if not used_up:
                return np.ascontiguousarray(picks)
            waiting = [n for n, own in enumerate(tables) if len(own) and own[-1, 2] in used_up]
            for n in waiting:
                depths[n] = min(k, 4 * depths[n])

    def _best_first(self, picks: np.ndarray, index: np.ndarray) -> np.ndarray:
        """A cell's gains ignore the other cells, which misorders the first picks most of all."""
        items = sample(index, _LEADING_ITEMS)
        close = closeness(self.rows.points(items), self._points(picks[:_LEADING_CANDIDATES]))
        steps = itertools.islice(greedy(close.int(), self._served(items)), _LEADERS)
        leaders = [place for place, _ in steps]
        return np.concatenate([picks[leaders], np.delete(picks, leaders)])

    def _points(self, picks: np.ndarray) -> Tensor:
        ascending, places = np.unique(picks, return_inverse=True)
        return self.rows.points(ascending)[torch.from_numpy(places)]

    def _served(self, index: np.ndarray) -> Tensor:
        return torch.from_numpy(self.served[index]).to(self.rows.device)
