"""GridRotary beside plain RoPE: its time alone and in a language model, and the scores' drift.

Each plain form is timed eagerly and compiled. Their tables are in the features' dtype, as Hugging
Face keeps them, which is faster and less exact than float32.
"""

import functools
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from harness import OURS, Case, Options, Row, Target, expect_kernel, timed
from torch import Tensor

from gridood.nn import GridRotary

HEAD_SIZE = 64
SHAPES = {"512 tokens": (4, 8, 512), "one token": (8, 8, 1)}
SPEEDS = 10_000 ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
EXAMPLE = Path(__file__).parents[2] / "examples/rotary_language_model.py"
SMOLLM2_135M = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM2_135M |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49_152}
TINY_MODEL = SMOLLM2_135M | {"hidden_size": 36, "num_hidden_layers": 1, "vocab_size": 10}

Form = tuple[Callable[..., Tensor], tuple[Tensor, ...]]  # A function of x, and its other arguments.


def by_complex(x: Tensor, table: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * table).flatten(-2).type_as(x)


def by_stack(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack((a * cos - b * sin, a * sin + b * cos), -1).flatten(-2)


def by_rotate_half(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return x * cos + torch.cat((-b, a), -1) * sin


def by_cat(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)


def by_roll(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return (x.roll(HEAD_SIZE // 2, -1) * signed_sin).addcmul_(x, cos)


def complex_table(positions: Tensor) -> Tensor:
    angles = torch.outer(positions.float(), SPEEDS.to(positions.device))
    return torch.complex(angles.cos(), angles.sin())


def plain_forms(positions: Tensor, interleaved: bool, dtype: torch.dtype) -> dict[str, Form]:
    table = complex_table(positions)
    cos, sin = (part.to(dtype).contiguous() for part in (table.real, table.imag))
    if interleaved:
        return {"complex": (by_complex, (table,)), "stack": (by_stack, (cos, sin))}
    return {
        "rotate_half": (by_rotate_half, (cos.repeat(1, 2), sin.repeat(1, 2))),
        "cat": (by_cat, (cos, sin)),
        "roll": (by_roll, (cos.repeat(1, 2), torch.cat((-sin, sin), -1))),
    }


def on_both(turn: Callable[..., Tensor], q: Tensor, k: Tensor, *tables: Tensor) -> Any:
    return turn(q, *tables), turn(k, *tables)


def with_backward(call: Callable[[], Any], inputs: list[Tensor], grads: list[Tensor]) -> Any:
    return torch.autograd.grad(call(), inputs, grads)


def drift() -> Iterator[Row]:
    q, k = torch.randn(2, 8, 256, HEAD_SIZE)
    rotary = GridRotary(HEAD_SIZE)

    def scores(offset: int) -> Tensor:
        positions = torch.arange(256) + offset
        pairs = rotary((q, k), positions), on_both(by_complex, q, k, complex_table(positions))
        return torch.stack([a @ b.mT / HEAD_SIZE**0.5 for a, b in pairs])

    for offset in (10**3, 10**6, 10**9, 10**15):
        ours, theirs = (scores(offset) - scores(0)).abs().flatten(1).amax(1)
        yield Row("GridRotary", f"drift at {offset:.0e}", float(ours))
        yield Row("float32 RoPE", f"drift at {offset:.0e}", float(theirs))


def times(job: str, interleaved: bool, dtype: torch.dtype, options: Options) -> Iterator[Row]:
    """A query and a key, with the angles found beforehand."""
    device, shape = options.device, SHAPES[job.removesuffix(" with backward")]
    trains = job.endswith("backward")
    q, k, *grads = (torch.randn(*shape, HEAD_SIZE, dtype=dtype, device=device) for _ in range(4))
    inputs = [x.requires_grad_(trains) for x in (q, k)]
    positions = torch.arange(512 - shape[-1], 512, device=device)
    rotary = GridRotary(HEAD_SIZE, interleaved=interleaved).to(device)
    contenders = {OURS: functools.partial(rotary, inputs, rotary.rotations(positions))}
    torch.compiler.reset()  # Or later cases would pass the recompile limit and run eagerly.
    for name, (turn, tables) in plain_forms(positions, interleaved, dtype).items():
        contenders[f"eager {name}"] = functools.partial(on_both, turn, q, k, *tables)
        if not options.quick and name != "complex":  # Inductor has no complex numbers.
            compiled = torch.compile(on_both, dynamic=False)
            contenders[f"compiled {name}"] = functools.partial(compiled, turn, q, k, *tables)
    if trains:
        contenders = {
            name: functools.partial(with_backward, call, inputs, grads)
            for name, call in contenders.items()
        }
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    for call in contenders.values():
        torch.testing.assert_close(call(), contenders[OURS](), atol=tolerance, rtol=0)

    if job == "512 tokens":
        contenders["copy"] = lambda: (q.clone(), k.clone())
    targets = [Target(1.2, wall=True)] if job == "one token" else []
    rows = list(timed(contenders, options, *targets, rounds=25))
    yield from rows
    if job == "512 tokens" and not options.quick:
        yield against_the_target({r.contender: r.value for r in rows if r.measure == "speed-up"})


def against_the_target(speed_ups: dict[str, float]) -> Row:
    """Twice as fast as eager and as fast as compiled, or else within 1.3 times a copy's time."""
    eager, compiled = (
        min(ratio for name, ratio in speed_ups.items() if name.startswith(mode))
        for mode in ("eager", "compiled")
    )
    share = max(min(eager / 2, compiled), 1.3 * speed_ups["copy"])
    return Row(OURS, "times the target's speed", share, at_least=1)


@torch.no_grad()
def whole_model(dtype: torch.dtype, new_tokens: int, options: Options) -> Iterator[Row]:
    """A forward pass to the 512th token, with the earlier ones cached. The weights are random."""
    from transformers import AutoModelForCausalLM, DynamicCache, LlamaConfig

    config = LlamaConfig(**options.pick(SMOLLM2_135M, tiny=TINY_MODEL), tie_word_embeddings=True)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype).to(options.device).eval()
    own = model.model.rotary_emb
    runpy.run_path(str(EXAMPLE))["use_grid_rotary"](model)
    tokens = torch.randint(config.vocab_size, (1, 512), device=options.device)
    cache = DynamicCache() if new_tokens < 512 else None
    if cache is not None:
        model(tokens[:, :-new_tokens], None, None, cache)  # Its keyword differs between releases.

    def logits(angles: torch.nn.Module) -> Tensor:
        model.model.rotary_emb = angles
        found = model(tokens[:, -new_tokens:], None, None, cache, logits_to_keep=1).logits
        if cache is not None:
            cache.crop(-new_tokens)
        return found

    sides = {OURS: model.model.rotary_emb, "its own RoPE": own}
    contenders = {name: functools.partial(logits, angles) for name, angles in sides.items()}
    tolerance = 1e-4 if dtype == torch.float32 else 0.2
    torch.testing.assert_close(*(call() for call in contenders.values()), atol=tolerance, rtol=0)
    yield from timed(contenders, options, rounds=15 if cache is None else 75)


def cases(options: Options) -> Iterator[Case]:
    expect_kernel("rotary", options.device)
    yield Case("scores at far positions", drift)
    dtypes = {"float32": torch.float32, "bfloat16": torch.bfloat16}
    for name, dtype in options.pick(dtypes, tiny={"float32": torch.float32}).items():
        for interleaved, pairing in (True, "interleaved"), (False, "halves"):
            for job in "512 tokens", "512 tokens with backward", "one token":
                rows = functools.partial(times, job, interleaved, dtype, options)
                yield Case(f"{job}, {pairing}, {name}", rows)
        for job, new_tokens in ("prompt", 512), ("next token", 1):
            rows = functools.partial(whole_model, dtype, new_tokens, options)
            yield Case(f"whole model, {job}, {name}", rows)
