"""GridRotary in Hugging Face's own models, made small and random so that nothing is downloaded."""

import copy
import runpy
import sys
from pathlib import Path

import pytest
import torch

from gridood.nn import GridRotary

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/rotary_language_model.py"
# Heads of 16 features, with weights large enough that attention is sharp and positions matter.
SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 50}
SIZES |= {"intermediate_size": 32, "max_position_embeddings": 256, "initializer_range": 0.2}
SCALED = {"factor": 8.0, "original_max_position_embeddings": 32}
MODELS = {
    "plain": ("llama", {}),
    "llama3": ("llama", {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}),
    "yarn": ("llama", {"rope_type": "yarn"}),
    "partial": ("gpt_neox", {"partial_rotary_factor": 0.5}),
    "neighbours": ("cohere", {}),
}


@pytest.fixture
def example():
    return runpy.run_path(str(EXAMPLE))["use_grid_rotary"].__globals__


@pytest.fixture
def build(monkeypatch):
    import transformers  # It takes seconds, which collecting the other tests should not.

    def model_of(name):
        family, rope = MODELS[name]
        rope = {"rope_type": "default", "rope_theta": 500.0, **rope}
        rope |= SCALED if rope["rope_type"] != "default" else {}
        extra = {"num_key_value_heads": 2} if family == "llama" else {}
        extra |= {"logit_scale": 1.0, "eos_token_id": 1} if family == "cohere" else {}
        config = transformers.AutoConfig.for_model(family, rope_parameters=rope, **SIZES, **extra)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        module = sys.modules[type(model).__module__]  # The example replaces this function.
        monkeypatch.setattr(module, "apply_rotary_pos_emb", module.apply_rotary_pos_emb)
        return model

    return model_of


@pytest.mark.parametrize("name", MODELS)
def test_the_logits_are_kept_near_and_far(example, build, name):
    near, far, unchanged_far = example["compare"](build(name), torch.randint(50, (2, 48))).values()
    assert max(near, far) < 1e-4
    assert unchanged_far > 0.1


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("plain", {"interleaved": True}),
        ("llama3", {"frequencies": None, "base": 500}),
        ("yarn", {"frequencies": None, "base": 500}),
        ("yarn", {"attention_factor": 1}),
        ("partial", {"frequencies": None, "base": 500, "rotary_size": None}),
    ],
    ids=str,
)
def test_a_wrong_rotation_shows_in_the_logits(example, build, name, mistake):
    class Mistaken(GridRotary):
        def __init__(self, head_size, **settings):
            super().__init__(head_size, **settings | mistake)

    example["GridRotary"] = Mistaken
    assert example["compare"](build(name), torch.randint(50, (2, 48)))["GridRotary"] > 0.1


def test_a_family_that_rotates_otherwise_is_refused_and_left_alone(example, build, monkeypatch):
    model = build("plain")
    family, own = sys.modules[type(model).__module__], model.model.rotary_emb
    monkeypatch.setattr(family, "rotate_half", lambda x, usual=family.rotate_half: -usual(x))
    with pytest.raises(ValueError, match="does not rotate as Llama"):
        example["use_grid_rotary"](model)
    assert model.model.rotary_emb is own


@pytest.mark.parametrize("name", ["yarn", "partial"])
def test_generation_with_a_cache_and_padding(example, build, name):
    original = build(name)
    changed = copy.deepcopy(original)
    example["use_grid_rotary"](changed)
    tokens, mask = torch.randint(3, 50, (2, 4)), torch.tensor([[1, 1, 1, 1], [0, 0, 1, 1]])
    options = {"max_new_tokens": 8, "eos_token_id": None, "pad_token_id": 0, "use_cache": True}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    wanted, found = (
        m.generate(tokens, attention_mask=mask, **options) for m in (original, changed)
    )
    assert torch.equal(found.sequences, wanted.sequences)
    torch.testing.assert_close(found.logits, wanted.logits, atol=1e-4, rtol=0)


def test_training_gets_the_same_gradients(example, build):
    original, tokens = build("llama3"), torch.randint(50, (2, 12))
    changed = copy.deepcopy(original)
    example["use_grid_rotary"](changed)
    assert changed.state_dict().keys() == original.state_dict().keys()
    wanted, found = (
        torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
        for model in (original, changed)
    )
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)
