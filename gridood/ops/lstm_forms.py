"""The choice among the LSTM's forms: the CPU's kernel, torch's products or plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from gridood.ops import native
from gridood.ops.eager import CPU_LOADED, is_eager
from gridood.ops.lstm_layer import lstm_layer
from gridood.ops.lstm_plain import States, plain_lstm
from gridood.ops.lstm_sequence import lstm_sequence


def uses_torch_products(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether torch's products beat the CPU kernel's: on a GPU, or with bfloat16 instructions."""
    return device.type != "cpu" or (dtype == torch.bfloat16 and native.CPU_HAS_BFLOAT16)


def fastest_lstm(
    tokens: Tensor,
    input_weights: Tensor | None,
    hidden_weights: Tensor,
    biases: tuple[Tensor, Tensor],
    score_weights: Tensor | None,
    steps: int,
    count: int,
) -> States:
    """`plain_lstm`, by the fastest form that can take these tensors."""
    weights = [w for w in (input_weights, hidden_weights, *biases, score_weights) if w is not None]
    has_both = steps > 0 and tokens.shape[0] > steps * count  # a context, and last tokens
    dtype = _kernel_dtype(tokens, weights) if has_both else None
    if dtype is not None and uses_torch_products(tokens.device, dtype):
        drives = tokens if input_weights is None else functional.linear(tokens, input_weights)
        recurrent = hidden_weights.to(dtype)
        last, earlier = lstm_sequence(drives.to(dtype), recurrent, *biases, steps, count)
        if score_weights is not None:
            last = functional.linear(last, score_weights[None]).squeeze(-1)
        return last, earlier
    if dtype == torch.bfloat16:
        # Without the instructions, torch would emulate each product at a tenth of the speed.
        tokens, hidden_weights = tokens.to(dtype).float(), hidden_weights.to(dtype).float()
        input_weights = None if input_weights is None else input_weights.to(dtype).float()
    form = plain_lstm if dtype is None else lstm_layer
    bias = torch.add(*biases)
    return form(tokens, input_weights, hidden_weights, bias, score_weights, steps, count)


def _kernel_dtype(tokens: Tensor, weights: list[Tensor]) -> torch.dtype | None:
    """The dtype of the products' factors, or None if no kernel can take these."""
    if not is_eager(tokens, *weights) or any(w.dtype != torch.float32 for w in weights):
        return None
    device = tokens.device
    if not (CPU_LOADED if device.type == "cpu" else native.has_kernel("lstm_step", device)):
        return None
    is_mixed = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if is_mixed else torch.float32
    return dtype if dtype != torch.float16 and tokens.dtype in (torch.float32, dtype) else None
