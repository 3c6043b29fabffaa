"""Rows of a file as batches of problems, with foils drawn where the file has none."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gridood.tasks.problems import Problems, StoredProblems, blocks_of
from gridood.tasks.regions import Box
from gridood.tasks.rng import hash_rows, random_words, stream_key

# Float coordinates that differ by less than this part of a file's extent are the same point.
_GRAIN = 2**-18
_FLOAT_SIDE = 100  # locations along the longest side of a region of floats
_SAMPLED = 4096  # rows
# No seed enters, so that every run on a file sees the same problems.
_KEY = stream_key("foils of a file")


class FileRows:
    """Some of a file's problems, in a given order.

    A drawn foil is the answer of another of these rows with the same operation. Each member of a
    set of choices is as likely as any other to be the answer, however the answers are spread.
    """

    def __init__(self, stored: StoredProblems, rows: Tensor, choices: int, box: Box) -> None:
        self.stored, self.rows, self.box = stored, rows, box
        self.choices = choices if stored.choices is None else stored.choices.shape[1]
        self._rings: list[_Ring] = []
        if stored.choices is None:
            # Of each of these rows: which ring it is on, and where.
            self._ring = (
                torch.zeros_like(rows) if stored.operation is None else stored.operation[rows]
            )
            self._place = torch.empty_like(rows)
            hashes = fingerprints(stored.answers, box)[rows]
            for number in range(int(self._ring.max()) + 1):
                own = self._ring == number
                ring, self._place[own] = _Ring.of(rows[own], hashes[own], choices)
                self._rings.append(ring)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_few_answers(self) -> bool:
        """Whether some foils are uniform over the file's box, for want of different answers."""
        return any(0 < len(ring.rows) < self.choices for ring in self._rings)

    @property
    def reach(self) -> Box:
        """The box that all the choices lie in.

        A few points fall short of the edges of the region that they were drawn from. Uniform foils
        go on to where those edges are expected, or else the outermost choice would be the answer.
        """
        if not self.has_few_answers:
            return self.box
        box, points = self.box, self.stored.context[..., 0].numel() + len(self.stored)
        gaps = [
            span / (points - 1) if box.floats else round(span / (points - 1)) for span in box.spans
        ]
        # Points that are never negative may be meant for a logarithm.
        low = [
            at - gap if at < 0 else max(0, at - gap) for at, gap in zip(box.low, gaps, strict=True)
        ]
        high = [at + gap for at, gap in zip(box.high, gaps, strict=True)]
        if not box.floats and max(box.spans) < self.choices:
            longest = box.spans.index(max(box.spans))
            high[longest] = max(high[longest], low[longest] + self.choices - 1)
        return replace(box, low=tuple(low), high=tuple(high))

    @property
    def commonest_share(self) -> float:
        """The share of an answer that is too common to hide among drawn foils, or else 0."""
        return max((ring.commonest for ring in self._rings), default=0)

    def take(self, indices: Tensor) -> Problems:
        """The problems with these indices (N,), on the indices' device."""
        stored, dtype, here = self.stored, self.box.dtype, indices.cpu()
        rows = self.rows[here]
        if stored.choices is None or stored.correct is None:
            choices, correct = self._drawn(here)
        else:
            choices, correct = stored.choices[rows].to(dtype), stored.correct[rows]
        operation, marks = (
            None if part is None else part[rows] for part in (stored.operation, stored.marks)
        )
        problems = Problems(
            stored.context[rows].to(dtype), choices, correct, operation, marks=marks
        )
        return problems.map(lambda part: part.to(indices.device))

    def _drawn(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        count, answers = self.choices, self.stored.answers[self.rows[indices]].to(self.box.dtype)
        words = random_words(_KEY, indices + fingerprints(answers, self.box), count + 1)
        words, correct = words[:, :count], words[:, count] % count
        choices = answers.new_empty(len(indices), count, answers.shape[1])
        for number, ring in enumerate(self._rings):
            own = self._ring[indices] == number
            if len(ring.rows) >= count:
                places = _apart(
                    self._place[indices[own]], words[own], correct[own], len(ring.rows), ring.gap
                )
                choices[own] = self.stored.answers[ring.rows[places]].to(choices.dtype)
            elif len(ring.rows):
                choices[own] = _in_box(answers[own], words[own], correct[own], self.reach)
        choices[torch.arange(len(indices)), correct] = answers
        return choices, correct


@dataclass(frozen=True)
class _Ring:
    """Rows in a random circle, on which any two that are `gap` apart have different answers."""

    rows: Tensor
    gap: int
    commonest: float = 0

    @classmethod
    def of(cls, rows: Tensor, hashes: Tensor, choices: int) -> tuple["_Ring", Tensor]:
        """The ring of rows whose answers have these fingerprints, and each row's place on it."""
        ranked, order = hashes.sort(stable=True)
        _, which, counts = ranked.unique_consecutive(return_inverse=True, return_counts=True)
        places, gap = torch.empty_like(order), int(counts.max()) if len(rows) else 0
        if gap * choices <= len(rows):
            places[order] = torch.arange(len(rows))
            return cls(rows[order], gap), places
        # No distinct foils could hide the commonest answer. Each answer then stands once.
        places[order] = which
        commonest = gap / len(rows) if gap > 1 else 0
        return cls(rows[order[counts.cumsum(0) - counts]], 1, commonest), places


def _apart(own: Tensor, words: Tensor, correct: Tensor, length: int, gap: int) -> Tensor:
    """Places (N, C) at least `gap` apart on a ring, turned until the `correct`th is `own` (N,)."""
    count = words.shape[1]
    places = (words % (length - count * gap + 1)).sort(dim=1).values + gap * torch.arange(count)
    return (own[:, None] + places - places.gather(1, correct[:, None])) % length


def _in_box(answers: Tensor, words: Tensor, correct: Tensor, box: Box) -> Tensor:
    """Distinct points (N, C, D), a whole number of steps from the answer, wrapped into the box."""
    count, dimensions = words.shape[1], answers.shape[1]
    low = answers.new_tensor(box.low)
    step = box.step / count if box.floats else 1
    counts = [max(1, int(span / step)) if box.floats else int(span) + 1 for span in box.spans]
    longest = counts.index(max(counts))  # The points differ along this axis.
    sides = torch.tensor(counts)
    steps = random_words(_KEY, words.flatten(), dimensions).view(*words.shape, dimensions) % sides
    steps[..., longest] = _apart(torch.zeros_like(correct), words, correct, counts[longest], 1)
    steps = steps - steps.take_along_dim(correct[:, None, None], dim=1)
    start = ((answers - low) // step).long()[:, None]
    return answers[:, None] + ((start + steps) % sides - start).to(answers.dtype) * step


def box_of(stored: StoredProblems) -> Box:
    """The least box that holds a file's points."""
    low, high = stored.ends
    if stored.context.is_floating_point():
        return Box(low, high, _FLOAT_SIDE, floats=True)
    return Box(low, high, int(max(end - start for start, end in zip(low, high, strict=True))) + 1)


def fingerprints(points: Tensor, box: Box, operation: Tensor | None = None) -> Tensor:
    """A number (N,) for each row of points (N, ..., D), which is the same where the rows are."""
    hashes = []
    for block in blocks_of(points):
        exact = block.double() - torch.tensor(box.low, dtype=torch.float64)
        if box.floats:
            exact = (exact / (max(box.spans) * _GRAIN)).round()
        hashes.append(hash_rows(_KEY, (exact + 0.0).flatten(1).contiguous().view(torch.int64)))
    return torch.cat(hashes) if operation is None else torch.cat(hashes) ^ operation


def sample_of(stored: StoredProblems, rows: Tensor | None = None) -> Problems:
    """A fixed random sample of these rows, or of all. Each has its answer as its only choice."""
    rows = torch.arange(len(stored)) if rows is None else rows
    if len(rows) > _SAMPLED:
        rows = rows[random_words(_KEY, torch.arange(_SAMPLED), 1)[:, 0] % len(rows)]
    dtype = torch.float64 if stored.context.is_floating_point() else torch.int64
    context, answers = stored.context[rows].to(dtype), stored.answers[rows, None].to(dtype)
    operation = None if stored.operation is None else stored.operation[rows]
    return Problems(context, answers, torch.zeros_like(rows), operation)
