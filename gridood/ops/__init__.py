"""Native ops for grid codes, DPPs, Leabra and the reasoners. They need only torch."""

from gridood.ops import reference
from gridood.ops.blocks import diagonal_blocks, pad_blocks, pad_gates
from gridood.ops.encoder import encoder_layer
from gridood.ops.greedy_map import Selection, greedy_map, greedy_map_ex
from gridood.ops.greedy_select import greedy_select
from gridood.ops.grid import grid_code, grid_phase_table, grid_tokens
from gridood.ops.inv_quad import (
    InvQuadLogdet,
    InvQuadLogdetStatus,
    inv_quad_logdet,
    inv_quad_logdet_ex,
)
from gridood.ops.leabra import Settled, kwta_settle, leabra_update
from gridood.ops.logdet import (
    LogdetStatus,
    block_logdet,
    block_logdet_ex,
    gated_logdet,
    gated_logdet_ex,
)
from gridood.ops.lstm import lstm_step
from gridood.ops.native import Backend, ReferenceFallbackWarning, backend, backends
from gridood.ops.rotary import rotary

__all__ = [
    "Backend",
    "InvQuadLogdet",
    "InvQuadLogdetStatus",
    "LogdetStatus",
    "ReferenceFallbackWarning",
    "Selection",
    "Settled",
    "backend",
    "backends",
    "block_logdet",
    "block_logdet_ex",
    "diagonal_blocks",
    "encoder_layer",
    "gated_logdet",
    "gated_logdet_ex",
    "greedy_map",
    "greedy_map_ex",
    "greedy_select",
    "grid_code",
    "grid_phase_table",
    "grid_tokens",
    "inv_quad_logdet",
    "inv_quad_logdet_ex",
    "kwta_settle",
    "leabra_update",
    "lstm_step",
    "pad_blocks",
    "pad_gates",
    "reference",
    "rotary",
]
