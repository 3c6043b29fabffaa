"""`encoder_layer`, and the tests of the ops' contract that need no float64."""

from types import SimpleNamespace

import pytest
import test_contract as contract
import torch
from samples import assert_near
from torch import nn
from torch.func import jacfwd, jacrev

from gridood import ops

test_opcheck = contract.test_opcheck
test_forward_mode = contract.test_forward_mode_is_right
test_func_grad_and_jacrev = contract.test_func_grad_and_jacrev
test_vmap = contract.test_vmap_over_any_arguments
test_per_sample_gradients = contract.test_per_sample_gradients_and_backward_through_vmap
test_compile = contract.test_compile_with_dynamic_shapes
test_export = contract.test_export_keeps_the_op_and_its_gradient
test_meta_tensors = contract.test_meta_tensors
test_inference_mode = contract.test_inference_mode
test_checkpointing = contract.test_activation_checkpointing
test_changing_an_input = contract.test_changing_an_input_before_backward_raises
test_any_memory_layout = contract.test_any_memory_layout
test_results_repeat = contract.test_results_repeat_bit_for_bit
test_autocast_and_tf32 = contract.test_autocast_and_tf32_change_nothing

CASE = contract.Case("encoder_layer")


@pytest.fixture
def case():
    return CASE


@pytest.fixture
def smooth_case():
    return CASE


@pytest.fixture
def dtype():
    return torch.float32


@pytest.fixture
def backend():
    return SimpleNamespace(ops=ops, device=torch.device("cpu"))


@pytest.fixture
def native_backend(backend):
    return backend


@pytest.fixture
def device_backend(backend):
    return backend


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["native", "reference"])
def test_it_equals_torchs_layer(module):
    layer = nn.TransformerEncoderLayer(6, 2, 9, 0.0, "gelu", batch_first=True, norm_first=True)
    attention, tokens = layer.self_attn, torch.randn(5, 4, 6)
    for weight in layer.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight is not attention.in_proj_bias)
    later = attention.out_proj, layer.norm2, layer.linear1, layer.linear2
    weights = [*layer.norm1.parameters(), attention.in_proj_weight]
    weights += [weight for part in later for weight in part.parameters()]
    flat = torch.cat([weight.flatten() for weight in weights])
    found, expected = module.encoder_layer(tokens, flat, 3, 2, 3, 9), layer(tokens)[:, :3]
    assert_near(
        [found, *torch.autograd.grad(found.sin().sum(), weights)],
        [expected, *torch.autograd.grad(expected.sin().sum(), weights)],
        torch.float32,
    )


@pytest.mark.parametrize("outer", [jacrev, jacfwd])
def test_second_derivatives(outer):
    tokens, flat = CASE.inputs(torch.float32, "cpu", count=1)
    found, expected = (
        outer(jacrev(lambda x, module=module: CASE.on(module)(x, flat).square().sum()))(tokens)
        for module in (ops, ops.reference)
    )
    assert_near([found], [expected], torch.float32)


def test_no_sequences_give_a_gradient_of_zero():
    tokens, flat = CASE.inputs(torch.float32, "cpu", count=0, requires_grad=True)
    assert not torch.autograd.grad(CASE.on(ops)(tokens, flat).sum(), flat)[0].any()


@pytest.mark.filterwarnings("error::gridood.ops.ReferenceFallbackWarning")
def test_what_torch_would_call_on_a_gpu_gives_the_same_without_a_warning(monkeypatch):
    monkeypatch.setattr(ops.native, "_warned", set())
    arguments = *CASE.inputs(torch.float32, "cpu"), *CASE.constants
    as_on_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    forward, backward = torch.ops.gridood.encoder_layer, torch.ops.gridood.encoder_layer_backward
    updated = forward(*arguments)
    assert_near([forward.default.redispatch(as_on_gpu, *arguments)], [updated], torch.float32)
    found = backward.default.redispatch(as_on_gpu, *arguments, updated)
    assert_near(found, backward(*arguments, updated), torch.float32)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error::gridood.ops.ReferenceFallbackWarning")
def test_a_gpu_gets_the_reference_without_a_warning(gpu):
    inputs = CASE.inputs(torch.float32, "cpu", requires_grad=True)
    found = contract.outcome(CASE.on(ops), [x.to(gpu) for x in inputs])
    assert_near([x.cpu() for x in found], contract.outcome(CASE.on(ops), inputs), torch.float32)
