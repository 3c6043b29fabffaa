"""Brings dense matrices and blocks of unequal size into the (..., F, P, P) form of the ops."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def diagonal_blocks(matrix: Tensor, sizes: int | Sequence[int], *, diagonal: float = 1.0) -> Tensor:
    """Take the diagonal blocks of a dense matrix, in the form that the log-det ops expect.

    Args:
        matrix: The matrix, of shape `(..., N, N)`.
        sizes: The size of every block, which must divide N, or a list of sizes that add up to N.
        diagonal: The diagonal entry of any padding, as for `pad_blocks`.

    Returns:
        The F blocks, of shape `(..., F, P, P)`. One size gives a view of the matrix. A list gives a
        copy, padded to the largest size as by `pad_blocks`.
    """
    if matrix.dim() < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"matrix must have shape (..., N, N), got {tuple(matrix.shape)}")
    side = matrix.shape[-1]
    if hasattr(sizes, "tolist"):
        sizes = sizes.tolist()
    if not isinstance(sizes, Sequence):
        if sizes < 1 or side % sizes:
            raise ValueError(f"sizes must be a positive divisor of N = {side}, got {sizes}")
        split = (side // sizes, sizes)
        tiles = matrix.unflatten(-1, split).unflatten(-3, split)  # (..., F, P, F, P)
        return tiles.diagonal(dim1=-4, dim2=-2).movedim(-1, -3)
    if sum(sizes) != side or any(size < 0 for size in sizes):
        raise ValueError(f"sizes must be counts that add up to N = {side}, got {list(sizes)}")
    bands = matrix.split(list(sizes), -2)
    return pad_blocks(
        [band.split(list(sizes), -1)[f] for f, band in enumerate(bands)], diagonal=diagonal
    )


def pad_blocks(blocks: Sequence[Tensor], *, diagonal: float = 1.0) -> Tensor:
    """Stack square blocks of unequal size, padding the smaller ones with the identity.

    Args:
        blocks: F tensors, each square in its last two dimensions.
        diagonal: The padding's diagonal entry. With 1 it changes no log-determinant or gradient.
            For `greedy_map` pass 0, since a 1 is an item like any other there.

    Returns:
        The blocks, of shape `(..., F, P, P)`, where P is the largest size.
    """
    for f, block in enumerate(blocks):
        if block.dim() < 2 or block.shape[-1] != block.shape[-2]:
            raise ValueError(f"blocks[{f}] must have shape (..., P, P), got {tuple(block.shape)}")
    size = _largest("blocks", blocks)
    padded = []
    for block in blocks:
        extra = size - block.shape[-1]
        entries = pad(block.new_full((extra,), diagonal), (size - extra, 0))
        padded.append(pad(block, (0, extra, 0, extra)) + torch.diag(entries))
    return torch.stack(torch.broadcast_tensors(*padded), -3)


def pad_gates(gates: Sequence[Tensor]) -> Tensor:
    """Stack gate vectors of unequal length, padding them with zeros to match `pad_blocks`.

    Args:
        gates: F tensors, each with one block's gates in its last dimension.

    Returns:
        The gates, of shape `(..., F, P)`, where P is the largest length.
    """
    if any(part.dim() == 0 for part in gates):
        raise ValueError("each of gates must have shape (..., P), got ()")
    size = _largest("gates", gates)
    padded = [pad(part, (0, size - part.shape[-1])) for part in gates]
    return torch.stack(torch.broadcast_tensors(*padded), -2)


def _largest(name: str, parts: Sequence[Tensor]) -> int:
    if len(parts) == 0:
        raise ValueError(f"{name} must hold at least one tensor, got none")
    return max(part.shape[-1] for part in parts)
