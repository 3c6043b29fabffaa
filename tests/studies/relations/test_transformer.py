import pytest
import torch
from torch import nn

import gridood
from gridood.studies.relations.reasoners.transformer import TransformerReasoner


def as_torchs(layer):
    plain = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=True)
    plain.self_attn.in_proj_weight.data = torch.cat(
        (layer.query.weight, layer.key.weight, layer.value.weight)
    )
    plain.self_attn.out_proj, plain.norm1 = layer.mix, layer.norm
    plain.norm2, plain.linear1, _, plain.linear2 = layer.mlp
    return plain.double()


@pytest.mark.parametrize("contexts", [1, 7], ids=["shared", "one per choice"])
def test_states_and_gradients_equal_torchs_encoder_on_separate_sequences(contexts):
    reasoner = TransformerReasoner(5, 8, length=4, layers=3, heads=2, head_size=4, mlp_size=12)
    reasoner.double()
    context = torch.randn(4, contexts, 3, 5, dtype=torch.float64, requires_grad=True)
    choices = torch.randn(4, 7, 5, dtype=torch.float64, requires_grad=True)

    sequences = torch.cat((context.expand(-1, 7, -1, -1), choices[:, :, None]), dim=2).flatten(0, 1)
    tokens = reasoner.project(sequences) + reasoner.positions
    tokens = torch.cat((reasoner.cls.expand(28, 1, 8), tokens), dim=1)
    expected = nn.Sequential(*map(as_torchs, reasoner.layers))(tokens)[:, 0].view(4, 7, 8)

    states, weights = reasoner(context, choices), torch.randn_like(expected)
    torch.testing.assert_close(states, expected)
    inputs = [context, choices, reasoner.cls, reasoner.positions]
    torch.testing.assert_close(
        torch.autograd.grad(states, inputs, weights), torch.autograd.grad(expected, inputs, weights)
    )


def test_the_paper_budget_builds_the_published_transformer():
    reasoner = (
        gridood.spec("arithmetic", budget="paper", reasoner="transformer")
        .build_model([8])
        .network.reasoner
    )
    layer = reasoner.layers[0]
    assert (len(reasoner.layers), layer.heads, reasoner.positions.shape) == (6, 8, (3, 128))
    shapes = [part.weight.shape for part in (reasoner.project[0], layer.query, layer.mlp[1])]
    assert shapes == [(128, 102), (256, 128), (512, 128)]
