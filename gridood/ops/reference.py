"""The ops in plain PyTorch, with the signatures of `gridood.ops`.

They are the oracle of the tests, serve devices that have no native kernel, and supply forward-mode
and higher derivatives. They work in float64, which autocast and TF32 leave alone.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gridood.ops import checks
from gridood.ops.reach import Reach
from gridood.ops.reference_select import greedy_select as greedy_select
from gridood.ops.reference_select import greedy_select_ex as greedy_select_ex

SYMMETRY_TOLERANCE = 0.03  # As in csrc/logdet/args.h.


def _split(values: Tensor) -> tuple[Tensor, Tensor]:
    head = values.float().double()
    return head, values - head


def _angles(points: Tensor, wavevectors: Tensor, phases: Tensor) -> Tensor:
    """(..., F, P, K), with whole turns dropped before they can cost precision."""
    x, w = points.double()[..., None, None, :], wavevectors.double()
    products = x * w  # (..., F, K, D)
    rounded = products.detach()
    (x_head, x_tail), (w_head, w_tail) = _split(x.detach()), _split(w.detach())
    lost = x_head * w_head - rounded + x_head * w_tail + x_tail * w_head + x_tail * w_tail
    reduced = torch.atan2(rounded.sin(), rounded.cos()) + lost
    # The difference is zero, and carries the derivatives.
    return (reduced + (products - rounded)).sum(-1)[..., None, :] + phases.double()


def grid_code(
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    rectify: bool = True,
    dtype: torch.dtype | None = None,
    table: Tensor | None = None,
    turns: float | None = None,
    whole_below: float = 0,
    whole_rate: float = 0,
    strict: bool = False,
) -> Tensor:
    dtype = checks.grid_code(points, wavevectors, phases, dtype, table)
    if turns is not None:
        points = Reach(turns, whole_below, whole_rate).screened(points, wavevectors)
    codes = _angles(points, wavevectors, phases).cos().mean(-1)
    return (codes.relu() if rectify else codes).to(dtype).contiguous()


def grid_tokens(
    context: Tensor,
    choices: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    mean: Tensor,
    deviation: Tensor,
    rectify: bool = True,
    dtype: torch.dtype | None = None,
    table: Tensor | None = None,
    *,
    encode: Callable[..., Tensor] = grid_code,
) -> Tensor:
    """`encode` is the implementation of `grid_code` to build on."""
    dtype = checks.grid_tokens(context, choices, wavevectors, phases, mean, deviation, dtype, table)
    points = torch.cat((context.transpose(0, 1).flatten(0, 1), choices.flatten(0, 1)))
    codes = encode(points, wavevectors, phases, rectify, dtype, table).flatten(1)
    return (codes - mean.to(dtype)) / deviation.to(dtype)


def grid_phase_table(phases: Tensor) -> Tensor:
    """The bits of `PhaseEntry`, in csrc/grid_code/args.h."""
    checks.grid_phase_table(phases)
    radians = phases.detach().double()[..., None]
    terms = torch.cat((radians.cos(), radians.sin()), dim=-1) / phases.shape[-1]
    parts = radians, terms.float(), terms
    return torch.cat([part.contiguous().view(torch.int64) for part in parts], dim=-1)


def grid_code_backward(
    codes_grad: Tensor,
    points: Tensor,
    wavevectors: Tensor,
    phases: Tensor,
    rectify: bool,
    *wanted: bool,
) -> tuple[Tensor, ...]:
    """The gradients of points, wavevectors and phases. Those not wanted are empty."""
    flat_points = points.reshape(math.prod(points.shape[:-1]), points.shape[-1]).double()
    angles = _angles(flat_points, wavevectors, phases)  # (N, F, P, K)
    passed = codes_grad.double().reshape(angles.shape[:-1])
    if rectify:
        passed = torch.where(angles.cos().mean(-1) > 0, passed, 0)
    slopes = angles.sin() * passed[..., None] / -angles.shape[-1]
    by_wave = slopes.sum(2)[..., None]  # (N, F, K, 1)
    grads = (
        (by_wave * wavevectors.double()).sum((1, 2)).reshape(points.shape),
        (by_wave * flat_points[:, None, None]).sum(0),
        slopes.sum(0),
    )
    return tuple(
        grad.to(like.dtype).contiguous() if want else like.new_empty(0)
        for grad, like, want in zip(grads, (points, wavevectors, phases), wanted, strict=True)
    )


def _gated(kernel: Tensor, gates: Tensor) -> Tensor:
    """diag(w) (V - I) + I, arranged so that a tiny V survives at w = 1."""
    return gates[..., None] * kernel + torch.diag_embed(1 - gates)


def _status(kernel: Tensor, gates: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Each block's info, and whether it is singular but otherwise sound."""
    size = kernel.shape[-1]
    scales = kernel.diagonal(dim1=-2, dim2=-1).abs().sqrt()
    allowed = SYMMETRY_TOLERANCE * scales[..., None] * scales[..., None, :]
    askew = (~((kernel - kernel.mT).abs() <= allowed)).tril().any(-1)
    bad_rows = askew | ~((gates >= 0) & (gates <= 1))
    good_rows = (bad_rows.cumsum(-1) == 0).sum(-1)

    kernel = (kernel + kernel.mT) / 2
    roots = gates.sqrt()
    symmetric = roots[..., None] * kernel * roots[..., None, :] + torch.diag_embed(1 - gates)
    failed_pivot = torch.linalg.cholesky_ex(symmetric).info
    # Cholesky's roots can round an exactly zero pivot either way. LU's divisions do not.
    _, _, zero_pivot = torch.linalg.lu_factor_ex(_gated(kernel, gates))
    nudge = symmetric.diagonal(dim1=-2, dim2=-1).abs() * 64 * epsilon + 1e-300
    semidefinite = torch.linalg.cholesky_ex(symmetric + torch.diag_embed(nudge)).info == 0

    info = torch.where(failed_pivot > 0, failed_pivot, zero_pivot)
    info = torch.where(good_rows < size, -1 - good_rows, info).int()
    return info, (info > 0) & semidefinite


def _screen(kernel: Tensor, gates: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Kernel, gates, value and info, with failed blocks swapped for I so that no NaN spreads."""
    batch, size = checks.logdet(kernel, gates), kernel.shape[-1]
    v = kernel.double().expand(*batch, size, size)
    w = v.new_ones(*batch, size) if gates is None else gates.double().expand(*batch, size)
    info, singular = _status(v.detach(), w.detach(), torch.finfo(kernel.dtype).eps)
    good = info == 0
    identity = torch.eye(size, dtype=v.dtype, device=v.device)
    v = torch.where(good[..., None, None], (v + v.mT) / 2, identity)
    w = torch.where(good[..., None], w, 1)
    # Not slogdet, whose nested forward-mode derivatives are wrong.
    factors, _, _ = torch.linalg.lu_factor_ex(_gated(v, w))
    value = factors.diagonal(dim1=-2, dim2=-1).abs().log().sum(-1)
    value = torch.where(good, value, torch.where(singular, -math.inf, math.nan))
    return v, w, value.to(kernel.dtype).contiguous(), info.contiguous()


def logdet_with_grads(
    kernel: Tensor, gates: Tensor | None, want_kernel: bool, want_gates: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Value, info, and each block's gradients to kernel and gates. Those not wanted are empty."""
    v, w, value, info = _screen(kernel, gates)
    inverse = torch.linalg.inv_ex(_gated(v, w)).inverse * (info == 0)[..., None, None]
    kernel_grad, gates_grad = kernel.new_empty(0), kernel.new_empty(0)
    if want_kernel:
        half = inverse * w[..., None, :] / 2
        kernel_grad = (half + half.mT).to(kernel.dtype).contiguous()
    if want_gates:
        slopes = (v * inverse.mT).sum(-1) - inverse.diagonal(dim1=-2, dim2=-1)
        gates_grad = slopes.to(kernel.dtype).contiguous()
    return value, info, kernel_grad, gates_grad


def gated_logdet_ex(kernel: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    return _screen(kernel, gates)[2:]


def block_logdet_ex(blocks: Tensor) -> tuple[Tensor, Tensor]:
    return _screen(blocks, None)[2:]


def gated_logdet(kernel: Tensor, gates: Tensor) -> Tensor:
    return gated_logdet_ex(kernel, gates)[0]


def block_logdet(blocks: Tensor) -> Tensor:
    return block_logdet_ex(blocks)[0]


def inv_quad_logdet_with_solution(
    matrix: Tensor, rhs: Tensor, want_inverse: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The results of `inv_quad_logdet_ex`, then K⁻¹y, and K⁻¹ or else an empty tensor."""
    batch = checks.inv_quad_logdet(matrix, rhs)
    v, _, logdet, info = _screen(matrix.expand(*batch, *matrix.shape[-2:]), None)
    good = (info == 0)[..., None]
    inverse = torch.linalg.inv_ex(v).inverse
    inverse = (inverse + inverse.mT) / 2 * good[..., None]
    columns = rhs.double()
    trial = (columns * (inverse @ columns)).detach().sum(-2).to(matrix.dtype)
    solved = good & trial.isfinite()  # (..., M)
    columns = torch.where(solved[..., None, :], columns, 0)
    # The inverse alone loses digits, and solve's nested forward-mode derivatives are wrong.
    guess = torch.linalg.solve_ex(v.detach(), columns.detach()).result
    solution = guess + inverse @ (columns - v @ guess)
    inv_quad = torch.where(solved, (columns * solution).sum(-2), math.nan)
    inv_quad, solution, inverse = (
        part.to(matrix.dtype).contiguous() for part in (inv_quad, solution, inverse)
    )
    return inv_quad, logdet, info, solution, inverse if want_inverse else matrix.new_empty(0)


def inv_quad_logdet_ex(matrix: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return inv_quad_logdet_with_solution(matrix, rhs, False)[:3]


def inv_quad_logdet(matrix: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    return inv_quad_logdet_ex(matrix, rhs)[:2]


def greedy_map_ex(kernel: Tensor, k: int) -> tuple[Tensor, Tensor]:
    checks.greedy_map(kernel, k)
    v, epsilon = kernel.double(), torch.finfo(kernel.dtype).eps
    diagonal = v.diagonal(dim1=-2, dim2=-1)
    broken = ~diagonal.isfinite()
    residual = diagonal = torch.where(broken, 0, diagonal)
    free = torch.ones_like(broken)
    rows = v[..., :0, :]  # (..., step, P): the Cholesky rows so far
    indices, gains = diagonal[..., :0].long(), diagonal[..., :0]
    spent = torch.zeros_like(free[..., :1])
    for step in range(k):
        real = free & ~broken & (diagonal > 0)
        # No exact residual is negative, so the lowest one measures the rounding noise.
        deficit = torch.where(real, -residual / diagonal, 0).amax(-1, True)
        floor = (8 * deficit).clamp(8 * epsilon, 4 * (step + 8) * epsilon)
        eligible = real & (residual > floor * diagonal)
        spent, ended = spent | ~eligible.any(-1, keepdim=True), ~real.any(-1, keepdim=True)
        merit = torch.where(spent, diagonal, residual)
        pick = merit.masked_fill(~torch.where(spent, real, eligible), -math.inf).argmax(-1, True)
        pivot = torch.where(spent, 1, residual.gather(-1, pick))
        no_gain = torch.where(ended & broken.any(-1, keepdim=True), math.nan, -math.inf)
        gains = torch.cat([gains, torch.where(spent, no_gain, pivot.log())], -1)
        indices = torch.cat([indices, torch.where(ended, -1, pick)], -1)
        free = free.scatter(-1, pick, False)
        explained = (rows.gather(-1, pick[..., None].expand(*rows.shape[:-1], 1)) * rows).sum(-2)
        row = v.gather(-2, pick.expand_as(diagonal)[..., None, :]).squeeze(-2) - explained
        broken = broken | (free & ~spent & ~row.isfinite())
        row = torch.where(free & ~spent & ~broken, row, 0) / pivot.sqrt()
        residual = residual - row.square()
        rows = torch.cat([rows, row[..., None, :]], -2)
    return gains.to(kernel.dtype, copy=True).contiguous(), indices.contiguous()


def greedy_map(kernel: Tensor, k: int) -> Tensor:
    return greedy_map_ex(kernel.detach(), k)[1]


def kwta_settle(
    clamped: Tensor,
    free: Tensor,
    up: Tensor,
    down: Tensor,
    hidden_bias: Tensor,
    visible_bias: Tensor,
    curve: Tensor,
    sizes: Sequence[int],
    winners: Sequence[int],
    *,
    top: float = 0.6,
    rest: float = 0.4,
    tonic: float = 0.0,
    share: float = 0.25,
    min_cycles: int = 15,
    max_cycles: int = 60,
    tolerance: float = 0.005,
    instant: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    network = (up, down, hidden_bias, visible_bias, curve)
    settings = (top, rest, tonic, share, min_cycles, max_cycles, tolerance)
    checks.kwta_settle(
        clamped, free, up, down, hidden_bias, visible_bias, curve, sizes, winners, *settings
    )
    senders, up, down, hidden_bias, visible_bias, curve = (
        tensor.detach().double() for tensor in (clamped, *network)
    )
    hidden, visible, k = len(hidden_bias), len(visible_bias), winners[-1]
    inputs, given = senders.split([len(up) - visible, visible], -1)
    free_units = torch.cat([free[..., [i] * size] for i, size in enumerate(sizes)], -1)
    recurrent, bias = free.any(-1, keepdim=True), torch.cat([hidden_bias, visible_bias])
    # From here on, the last dimension is the H hidden and then the V visible units.
    moving = torch.cat([free.new_ones(*free.shape[:-1], hidden), free_units], -1)

    def sent(activity: Tensor) -> Tensor:
        return torch.where(activity <= 0.1, 0, activity)

    def inhibition_of(balance: Tensor) -> Tensor:
        own, *layers = (part.sort(descending=True).values for part in balance.split(parts, -1))
        levels = [top * own[..., :k].mean(-1) + rest * own[..., k:].mean(-1) + tonic]
        levels += [
            torch.lerp(layer[..., n], layer[..., n - 1], share)
            for layer, n in zip(layers, winners, strict=False)
        ]
        spread = [at[..., None].expand(*at.shape, n) for at, n in zip(levels, parts, strict=True)]
        return torch.cat(spread, -1).clamp(min=0)

    parts = [hidden, *sizes]
    activity = torch.cat([given.new_zeros(*given.shape[:-1], hidden), given], -1).where(~moving, 0)
    excitation, potential = torch.zeros_like(activity), torch.full_like(activity, 0.15)
    running, cycles = torch.ones_like(recurrent), torch.zeros_like(recurrent, dtype=torch.int32)
    for cycle in range(1, max_cycles + 1):
        heard = sent(torch.cat([inputs, activity[..., hidden:]], -1))
        raw = torch.cat([heard @ up, sent(activity[..., :hidden]) @ down.T], -1) + bias
        excitation = torch.where(recurrent, torch.lerp(excitation, raw, 0.7), raw)
        pull = 0.1 + inhibition_of(7.5 * (excitation - bias) - 0.1)
        stepped = potential + 0.2 * (excitation * (1 - potential) + pull * (0.15 - potential))
        fixed = (excitation + 0.15 * pull) / (excitation + pull)
        potential = torch.where(recurrent & (not instant), stepped, fixed).nan_to_num(0).clamp(0, 1)
        place = potential * (len(curve) - 1)
        below = place.long().clamp(max=len(curve) - 2)
        fresh = torch.lerp(curve[below], curve[below + 1], place - below)
        broken = (moving & ~excitation.isfinite()).any(-1, keepdim=True)
        change = torch.where(moving, fresh - activity, 0).abs().amax(-1, keepdim=True)
        activity = torch.where(moving & running, fresh.where(~broken, math.nan), activity)
        cycles = cycles + (running & recurrent)
        running = running & recurrent & ~broken & ((change > tolerance) | (cycle < min_cycles))
        if cycle >= min_cycles and not running.any():
            break
    return (
        torch.cat([inputs, activity[..., hidden:]], -1).to(clamped.dtype),
        activity[..., :hidden].to(clamped.dtype).contiguous(),
        cycles.squeeze(-1),
    )


def leabra_update(
    senders: Tensor,
    hidden: Tensor,
    up: Tensor,
    down: Tensor,
    hidden_bias: Tensor,
    visible_bias: Tensor,
    sizes: Sequence[int],
    rate: float,
    hebbian_share: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    floats = (senders, hidden, up, down, hidden_bias, visible_bias)
    checks.leabra_update(*floats, sizes, rate, hebbian_share)
    x, y, up, down, hidden_bias, visible_bias = (t.detach().double() for t in floats)
    visible = slice(len(up) - len(down), None)
    rise, fall = torch.zeros_like(up), torch.zeros_like(up)
    for xs, ys in zip(x.split(16, 1), y.split(16, 1), strict=True):  # bounds the memory
        minus, plus = xs[..., None] * ys[..., None, :]  # (trials, S, H)
        rise, fall = rise + (plus - minus).relu().sum(0), fall + (minus - plus).relu().sum(0)

    def gains(layers: Sequence[Tensor]) -> Tensor:
        means = torch.cat([layer.mean(1, keepdim=True).expand_as(layer) for layer in layers], 1)
        return torch.where(means < 0.01, 0, 0.5 / (0.3 + 0.4 * means))

    def moved(weights: Tensor, rows: slice, together: Tensor, received: Tensor) -> Tensor:
        error = rise[rows] * (1 - weights) - fall[rows] * weights
        change = hebbian_share * (together - received * weights) + (1 - hebbian_share) * error
        return (weights + rate * change).clamp(0, 1)

    def biased(bias: Tensor, phases: Tensor) -> Tensor:
        change = phases[1] - phases[0]
        return bias + rate * torch.where(change.abs() < 0.1, 0, change).sum(0)

    upward, downward, targets = gains(x[1].split(list(sizes), 1)), gains([y[1]]), x[1, :, visible].T
    new = (
        moved(up, slice(None), (upward * x[1]).T @ y[1], (upward != 0).double().T @ y[1]),
        moved(down, visible, targets @ (downward * y[1]), targets @ (downward != 0).double()),
        biased(hidden_bias, y),
        biased(visible_bias, x[..., visible]),
    )
    up, down, hidden_bias, visible_bias = (part.to(senders.dtype).contiguous() for part in new)
    return up, down, hidden_bias, visible_bias


def _lstm_gates(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    """The input, forget, cell and output gates, and the new cell."""
    sums = (drive.double() + recurrent.double()).unflatten(2, (4, cell.shape[2])).unbind(2)
    i, f, g, o = sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()
    return i, f, g, o, i * g + f * cell.double()


def lstm_step(drive: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    checks.lstm_step(drive, recurrent, cell)
    *_, output_gate, new_cell = _lstm_gates(drive, recurrent, cell)
    return (output_gate * new_cell.tanh()).to(drive.dtype), new_cell.to(cell.dtype)


def lstm_step_backward(
    drive: Tensor,
    recurrent: Tensor,
    cell: Tensor,
    hidden_grad: Tensor,
    new_cell_grad: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    i, f, g, o, new_cell = _lstm_gates(drive, recurrent, cell)
    squashed, opened = new_cell.tanh(), hidden_grad * o
    total = opened * (1 - squashed**2) + (0 if new_cell_grad is None else new_cell_grad)
    slopes = g * i * (1 - i), cell * f * (1 - f), i * (1 - g**2)
    grads = torch.cat([*(total * slope for slope in slopes), opened * squashed * (1 - o)], dim=2)
    return (
        grads.to(drive.dtype),
        grads.sum(1, keepdim=True).to(drive.dtype),
        (total * f).sum(1, keepdim=True).to(cell.dtype),
    )


def _pairs(x: Tensor, table: Tensor, interleaved: bool) -> tuple[Tensor, Tensor]:
    """The two members of each pair, (..., P), in the table's dtype."""
    count = table.shape[-2]
    rotated = x.narrow(-1, 0, 2 * count).to(table.dtype)
    if interleaved:
        return rotated[..., 0::2], rotated[..., 1::2]
    return rotated[..., :count], rotated[..., count:]


def rotary(x: Tensor, table: Tensor, interleaved: bool = True, inverse: bool = False) -> Tensor:
    """It works in the table's dtype, since it is also the form that ONNX gets."""
    checks.rotary(x, table)
    (a, b), (cos, sin) = _pairs(x, table, interleaved), table.unbind(-1)
    sin = -sin if inverse else sin
    members = a * cos - b * sin, a * sin + b * cos
    rotated = torch.stack(members, -1 if interleaved else -2).flatten(-2)
    if rotated.shape[-1] < x.shape[-1]:
        rotated = torch.cat((rotated, x[..., rotated.shape[-1] :].to(table.dtype)), -1)
    return rotated.to(x.dtype).contiguous()


def rotary_table_grad(
    grad: Tensor, x: Tensor, table: Tensor, interleaved: bool, inverse: bool
) -> Tensor:
    (a, b), (a_grad, b_grad) = _pairs(x, table, interleaved), _pairs(grad, table, interleaved)
    cos_grad = (a_grad * a + b_grad * b).sum_to_size(table.shape[:-1])
    sin_grad = (b_grad * a - a_grad * b).sum_to_size(table.shape[:-1])
    return torch.stack((cos_grad, -sin_grad if inverse else sin_grad), -1)


def encoder_parameter_shapes(
    width: int, heads: int, head_size: int, mlp_size: int
) -> dict[str, tuple[int, ...]]:
    """The weights that `encoder_layer` takes as one flat array, in order."""
    return {
        "norm": (2, width),  # the gain, then the bias
        "query_key_value": (3 * heads * head_size, width),
        "mix": (width, heads * head_size),
        "mix_bias": (width,),
        "mlp_norm": (2, width),
        "widen": (mlp_size, width),
        "widen_bias": (mlp_size,),
        "narrow": (width, mlp_size),
        "narrow_bias": (width,),
    }


def encoder_layer(
    tokens: Tensor, parameters: Tensor, kept: int, heads: int, head_size: int, mlp_size: int
) -> Tensor:
    checks.encoder_layer(tokens, parameters, kept, heads, head_size, mlp_size)
    shapes = encoder_parameter_shapes(tokens.shape[2], heads, head_size, mlp_size)
    parts = parameters.double().split([math.prod(shape) for shape in shapes.values()])
    weights = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

    def normed(x: Tensor, name: str) -> Tensor:
        centred = x - x.mean(2, keepdim=True)
        scale = (centred.square().mean(2, keepdim=True) + 1e-5).rsqrt()
        return centred * scale * weights[name][0] + weights[name][1]

    def linear(x: Tensor, name: str) -> Tensor:
        return x @ weights[name].T + weights[f"{name}_bias"]

    x = tokens.double()
    projected = normed(x, "norm") @ weights["query_key_value"].T
    query, key, value = projected.unflatten(2, (3, heads, head_size)).permute(2, 0, 3, 1, 4)
    attention = (query[:, :, :kept] @ key.mT / math.sqrt(head_size)).softmax(3)
    x = x[:, :kept] + linear((attention @ value).transpose(1, 2).flatten(2), "mix")
    inner = torch.nn.functional.gelu(linear(normed(x, "mlp_norm"), "widen"))
    return (x + linear(inner, "narrow")).to(tokens.dtype).contiguous()
