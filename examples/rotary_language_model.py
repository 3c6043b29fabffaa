"""Put GridRotary into a Hugging Face language model, and move its prompt a billion tokens on.

    python examples/rotary_language_model.py [--name HuggingFaceTB/SmolLM2-135M-Instruct]

The model keeps its logits and its answers. Far from the origin it still does, where its own float32
angles fail. The example needs transformers.
"""

import argparse
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gridood.nn import GridRotary

MODEL, FAR = "HuggingFaceTB/SmolLM2-135M-Instruct", 10**9
PROMPT = "The hippocampus and the entorhinal cortex help an animal to"


class SharedAngles(nn.Module):
    """Stands in for a model's `rotary_emb`, whose two results every layer is handed."""

    def __init__(self, rotary: GridRotary) -> None:
        super().__init__()
        self.rotary = rotary

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[GridRotary, Any]:
        return self.rotary, self.rotary.rotations(position_ids, x.dtype)


def _apply(usual: Callable[..., Any], q: Tensor, k: Tensor, cos: Any, sin: Any, **rest: Any) -> Any:
    # All the models of a family call one function, so those left as they were must still work.
    return cos((q, k), sin) if isinstance(cos, GridRotary) else usual(q, k, cos, sin, **rest)


def _pairs_neighbours(own: Any, family: Any) -> bool:
    """No config names the pairing, so see where one step turns a head's first feature."""
    pairs = len(own.inv_freq)
    first = torch.eye(2 * pairs)[None, None, :1]
    turned, _ = family.apply_rotary_pos_emb(first, first, *own(first, torch.tensor([[1]])))
    reached = (turned.flatten() > 0).nonzero().flatten().tolist()
    if reached not in ([0, 1], [0, pairs]):
        raise ValueError(f"{family.__name__} does not rotate as Llama or Cohere does")
    return reached == [0, 1]


def use_grid_rotary(model: Any) -> None:
    """For the families that rotate as Llama, GPT-NeoX or Cohere does, with fixed frequencies."""
    config, own = model.config, model.base_model.rotary_emb
    if own.rope_type not in ("default", "linear", "llama3", "yarn"):
        raise ValueError(f"expected one set of fixed frequencies, got the scaling {own.rope_type}")
    family: Any = sys.modules[type(model.base_model).__module__]
    own = type(own)(config)  # A cast of the model may have rounded its frequencies.
    rotary = GridRotary(
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads,
        frequencies=own.inv_freq,
        rotary_size=2 * len(own.inv_freq),
        attention_factor=own.attention_scaling,
        interleaved=_pairs_neighbours(own, family),
        token_axis=-2,
    )
    model.base_model.rotary_emb = SharedAngles(rotary).to(model.device)
    if getattr(family.apply_rotary_pos_emb, "func", None) is not _apply:
        family.apply_rotary_pos_emb = functools.partial(_apply, family.apply_rotary_pos_emb)


@torch.no_grad()
def compare(original: Any, tokens: Tensor) -> dict[str, float]:
    """The largest change in any logit, from those of the original model at the origin."""
    changed = copy.deepcopy(original)
    use_grid_rotary(changed)
    near, wanted = torch.arange(tokens.shape[1])[None], original(tokens).logits
    trials = {
        "GridRotary": (changed, near),
        "GridRotary, 10^9 tokens on": (changed, near + FAR),
        "its own angles, 10^9 tokens on": (original, near + FAR),
    }
    return {
        name: float((model(tokens, position_ids=places).logits - wanted).abs().max())
        for name, (model, places) in trials.items()
    }


def main(name: str = MODEL) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    for trial, change in compare(model, prompt.input_ids).items():
        print(f"{trial}: the logits change by at most {change:.2g}")

    def answer() -> str:
        return tokenizer.decode(model.generate(**prompt, max_new_tokens=24, do_sample=False)[0])

    print(f"before: {answer()}")
    use_grid_rotary(model)
    print(f"after:  {answer()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--name", default=MODEL, help="a model on the Hub, or its folder")
    main(**vars(parser.parse_args()))
