"""GridRotary beside plain RoPE: the time to turn queries and keys, and the drift of the scores.

The plain forms are the two in common use. Each side finds its angles once for q and k, either in
the call or beforehand.
"""

import functools
from collections.abc import Iterator

import torch
from harness import Case, Options, Row
from timing import race
from torch import Tensor

from gridood.nn import GridRotary

HEAD_SIZE = 64
SHAPES = {"one token": (8, 8, 1), "512 tokens": (4, 8, 512)}
SPEEDS = 10_000 ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)


def half_tables(positions: Tensor, speeds: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    angles = torch.outer(positions.float(), speeds).repeat(1, 2)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def by_halves(x: Tensor, tables: tuple[Tensor, Tensor]) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * tables[0] + torch.cat((-second, first), -1) * tables[1]


def complex_table(positions: Tensor, speeds: Tensor) -> Tensor:
    angles = torch.outer(positions.float(), speeds)
    return torch.complex(angles.cos(), angles.sin())


def by_complex(x: Tensor, table: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * table).flatten(-2).to(x.dtype)


def drift() -> Iterator[Row]:
    q, k = torch.randn(2, 8, 256, HEAD_SIZE)
    rotary = GridRotary(HEAD_SIZE)

    def scores(offset: int) -> Tensor:
        positions = torch.arange(256) + offset
        table = complex_table(positions, SPEEDS)
        pairs = rotary((q, k), positions), (by_complex(q, table), by_complex(k, table))
        return torch.stack([a @ b.mT / HEAD_SIZE**0.5 for a, b in pairs])

    for offset in (10**3, 10**6, 10**9, 10**15):
        ours, theirs = (scores(offset) - scores(0)).abs().flatten(1).amax(1)
        yield Row("GridRotary", f"drift at {offset:.0e}", float(ours))
        yield Row("float32 RoPE", f"drift at {offset:.0e}", float(theirs))


def times(name: str, dtype: torch.dtype, job: str, options: Options) -> Iterator[Row]:
    device = options.device
    inputs = [
        torch.randn(*SHAPES[name], HEAD_SIZE, dtype=dtype, device=device).requires_grad_(
            job == "with backward"
        )
        for _ in range(2)
    ]
    grads = [torch.randn_like(x) for x in inputs]
    positions, speeds = torch.arange(SHAPES[name][-1], device=device), SPEEDS.to(device)
    pairs, halves = (GridRotary(HEAD_SIZE, interleaved=i).to(device) for i in (True, False))
    sides = {
        "GridRotary": (lambda: pairs.rotations(positions), lambda table: pairs(inputs, table)),
        "plain, complex": (
            lambda: complex_table(positions, speeds),
            lambda table: [by_complex(x, table) for x in inputs],
        ),
        "GridRotary, halves": (
            lambda: halves.rotations(positions),
            lambda table: halves(inputs, table),
        ),
        "plain, halves": (
            lambda: half_tables(positions, speeds, dtype),
            lambda table: [by_halves(x, table) for x in inputs],
        ),
    }
    results = [turn(angles()) for angles, turn in sides.values()]
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    torch.testing.assert_close(results[::2], results[1::2], atol=tolerance, rtol=0)

    def call(side: str, table: object) -> None:
        angles, turn = sides[side]
        turned = turn(table if job == "angles given" else angles())
        if job == "with backward":
            torch.autograd.grad(turned, inputs, grads)

    contenders = {side: functools.partial(call, side, sides[side][0]()) for side in sides}
    for side, timing in race(contenders, device, options.rounds(11)).items():
        yield Row(side, "ms", 1e3 * timing.median, 1e3 * timing.low, 1e3 * timing.high)


def cases(options: Options) -> Iterator[Case]:
    yield Case("scores at far positions", drift)
    for name, dtype, job in (
        ("512 tokens", torch.float32, "forward"),
        ("512 tokens", torch.float32, "angles given"),
        ("512 tokens", torch.float32, "with backward"),
        ("512 tokens", torch.bfloat16, "forward"),
        ("one token", torch.float32, "forward"),
        ("one token", torch.float32, "angles given"),
    ):
        if name == "one token" or job == "with backward" or not options.tiny:
            label = f"{name}, {str(dtype).removeprefix('torch.')}, {job}"
            yield Case(label, functools.partial(times, name, dtype, job, options))
