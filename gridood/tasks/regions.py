"""Where a task is tested, and against which foils."""

from dataclasses import dataclass

UNIFORM = "uniform"


@dataclass(frozen=True)
class Regions:
    """`count` test regions of each kind, evenly spaced out to the farthest.

    `shift` and `scale` are the farthest's, with one number for each axis or one for all. Left
    empty, they continue the paper's spacing: region K is shifted by K sides, or scaled by K.
    """

    count: int = 9
    shift: tuple[int, ...] = ()
    scale: tuple[int, ...] = ()
    spread: int = 0  # if set, the side of the widest region that whole problems are drawn from
    foils: tuple[str, ...] = (UNIFORM,)
    periods: tuple[tuple[float, ...], ...] = ()  # (D, D): the lattice of the `lattice` foils

    def shift_of(self, k: int, side: int) -> tuple[int, ...]:
        return self._part(self.shift or (self.count * side,), k)

    def span_of(self, k: int, side: int) -> tuple[int, ...]:
        """The Kth part of `scale` sides."""
        return self._part(tuple(far * side for far in self.scale or (self.count,)), k)

    def scale_of(self, k: int) -> tuple[int, ...]:
        """From 1 to the farthest. A negative scale mirrors its axis in every region."""
        done, steps = (k - 1, self.count - 1) if self.count > 1 else (k, 1)
        return tuple(
            _signed(1 + (abs(far) - 1) * done // steps, far) for far in self.scale or (self.count,)
        )

    def spread_of(self, k: int, side: int) -> int:
        """Sides grow by equal factors, since each factor of 2 asks for one more bit."""
        return round(side * (self.spread / side) ** (k / self.count))

    def _part(self, farthest: tuple[int, ...], k: int) -> tuple[int, ...]:
        return tuple(_signed(abs(far) * k // self.count, far) for far in farthest)


def _signed(size: int, like: int) -> int:
    return -size if like < 0 else size
