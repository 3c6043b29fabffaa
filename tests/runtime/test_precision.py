import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gridood
from gridood.ops import native

TINY = {"region_size": 10, "hidden_size": 8, "batch_size": 4, "band_count": 2, "gate_steps": 15}
TINY |= {"budget": "smoke", "steps": 2, "validation_problems": 8, "test_problems": 1}


class Products(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.dtypes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op is torch.ops.aten.mm.default:
            self.dtypes.append(result.dtype)
        if op is torch.ops.gridood.lstm_layer.default:
            self.dtypes.append(torch.float32)
        return result


def test_bfloat16_is_for_the_products_of_training_alone(monkeypatch):
    monkeypatch.setattr(native, "CPU_HAS_BFLOAT16", True)

    def products(precision):
        spec = gridood.spec("analogy", **TINY, precision=precision)
        with Products() as seen:
            model, result = gridood.run(spec, device="cpu")
        assert {weight.dtype for weight in model.parameters()} == {torch.float32}
        return seen.dtypes, result.history[0].loss

    (full, full_loss), (mixed, mixed_loss) = products("float32"), products("bfloat16")
    assert (set(full), mixed[0], mixed[-1]) == ({torch.float32}, torch.bfloat16, torch.float32)
    assert mixed_loss != full_loss
    assert mixed_loss == pytest.approx(full_loss, rel=0.02)
