"""A determinantal point process: likelihoods, marginals, conditioning and exact samples."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from gridood import ops
from gridood.dpp import root_sampling, sampling
from gridood.dpp.factors import COPIES, Condition, Factors, Source, as_tensor, lasting
from gridood.dpp.forms import Features, Form, Kernel, Spectrum, plus_identity, require_memory
from gridood.dpp.polynomials import log_polynomial
from gridood.ops.checks import whole_number

# A row is dependent on others if it leaves their span by less than this share of its length.
_DEPENDENT = 1e-13


class DPP:
    """A determinantal point process, which is a distribution over diverse subsets of N items.

    A subset S has a probability in proportion to `det L[S, S]`. Subsets are written as boolean
    masks of shape `(..., N)`. A method that is given `k` answers for the k-DPP, which is the same
    distribution restricted to the subsets of exactly k items.

    Pass either `kernel` or `features`, as a tensor or an array. Their leading dimensions are a
    batch of DPPs. Results are tensors on the same device. Every method answers for the values that
    the tensor or array holds when it is called, however they were changed.

    Args:
        kernel: The matrix L, of shape `(..., N, N)`. It must be symmetric positive semidefinite, in
            float32 or float64.
        features: A matrix F of shape `(..., N, D)`, which stands for L = F Fᵀ. An item with a
            longer row is more likely, and items whose rows point the same way seldom occur
            together. If N is above D, no N × N matrix is formed. Half precision is read as float32.
    """

    def __init__(self, kernel: Any = None, *, features: Any = None) -> None:
        if (kernel is None) == (features is None):
            raise TypeError("DPP: expected either kernel or features, and not both")
        self._source = Source(Features, features) if kernel is None else Source(Kernel, kernel)
        self.batch_shape, self.item_count = self._source.shape[:-2], self._source.shape[-2]
        self._condition: Condition | None = None
        self._kept: Factors | None = None

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the probabilities."""
        return self._source.dtype

    @property
    def device(self) -> torch.device:
        """The device of the kernel or features, and of every result."""
        return self._source.data.device

    def __repr__(self) -> str:
        return f"DPP({self.item_count} items, batch_shape={tuple(self.batch_shape)})"

    def log_prob(self, mask: Any, k: int | None = None) -> Tensor:
        """Compute the log-probability of each subset. The result is differentiable.

        Args:
            mask: The subsets, as booleans of shape `(..., N)`. They may differ in size, and their
                leading dimensions broadcast with the batch of DPPs.
            k: If set, use the k-DPP.

        Returns:
            The log-probabilities, of shape `(...)`. A subset that cannot occur gives -inf.
        """
        masks, owner, shape = self._flat("mask", self._mask("mask", mask))
        free, factors, included = self._free_size(k), self._factors(), self._included[owner]
        form = factors.live_form()
        complete = ~(included & ~masks).any(-1)
        masks = masks & ~included
        sizes = masks.sum(-1)
        possible = complete & (sizes <= form.data.shape[-1])
        if free is not None:
            possible &= sizes == free[owner]
        if free is None and factors.is_exact():
            root, normaliser = None, ops.block_logdet(plus_identity(form.core()))
        else:
            spectrum = self._spectrum(factors, free)
            root = spectrum.root
            normaliser = _SpectralNormaliser.apply(form.data, form, spectrum, free)
            if root is not None:
                possible &= sizes <= (spectrum.values > 0).sum(-1)[owner]
        total = _logdets(form, root, masks, owner, sizes * possible) - normaliser[owner]
        return total.where(possible & (total > -math.inf), -math.inf).to(self.dtype).view(shape)

    def marginals(self, k: int | None = None) -> Tensor:
        """Compute each item's probability of being in the subset.

        Args:
            k: If set, use the k-DPP. The result then has no gradient.

        Returns:
            The probabilities, of shape `(..., N)`.
        """
        free, factors = self._free_size(k), self._factors()
        values, vectors, *_ = self._spectrum(factors, free)
        shares = (values.log() + _of_spectrum(values, free)[1]).exp()
        chances = (shares[:, None] @ vectors.double().square())[:, 0] * (factors.form.scales() > 0)
        if free is None and self._source.data.requires_grad and torch.is_grad_enabled():
            direct = factors.live_form().marginals()
            chances = chances + (direct - direct.detach())
        chances = chances.clamp(0, 1).masked_fill(self._included, 1)
        return chances.to(self.dtype).view(*self.batch_shape, self.item_count)

    def sample(
        self, n: int = 1, k: int | None = None, generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw exact, independent samples.

        Args:
            n: The number of samples.
            k: If set, use the k-DPP, so that every sample has exactly k items.
            generator: The source of random numbers. The default is torch's global generator.

        Returns:
            The subsets, as booleans of shape `(n, ..., N)`.
        """
        n, free = whole_number("n", n, least=0), self._free_size(k)
        if not isinstance(generator, torch.Generator | None):
            raise TypeError(f"DPP: generator: expected a torch.Generator, got {generator!r}")
        size = n * (self._included.numel() + 8 * len(self._included))
        require_memory(f"n = {n:,} samples of {self.item_count:,} items", size, self.device)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            factors, root = self._factors(), None
            if k is not None and root_sampling.pays(self.item_count, n, int(k)):
                root = factors.sampling_root(int(k))
            masks = self._included.new_zeros(0, *self._included.shape)
            if root is not None and k is not None:
                masks = root_sampling.sample(root, n, int(k), generator)[:, None]
            if root is None or len(masks) < n:
                values, vectors, *_ = self._spectrum(factors, free)
                rest = sampling.sample(
                    values, vectors.to(self.dtype), n - len(masks), free, generator
                )
                masks = torch.cat([masks, rest]) if len(masks) else rest
        return masks.logical_or_(self._included).view(n, *self.batch_shape, self.item_count)

    @lasting()
    def condition(self, include: Any = None, exclude: Any = None) -> "DPP":
        """Return this DPP, given that some items are in the subset and others are not.

        The items keep their indices. Every sample of the new DPP holds the included items, and `k`
        counts them. It follows the original kernel or features, and gradients pass through to them.

        Args:
            include: Booleans of shape `(..., N)`, true for the items that must be in the subset.
                Their leading dimensions broadcast with the batch of DPPs.
            exclude: A mask of the same kind, true for the items that must not be.
        """
        none = self._included.new_zeros(self.item_count)
        inside = none if include is None else self._mask("include", include)
        outside = none if exclude is None else self._mask("exclude", exclude)
        _, owner, shape = self._flat("include and exclude", inside, outside)
        inside, outside = (
            m.expand(*shape, -1).reshape(-1, self.item_count) for m in (inside, outside)
        )
        if not len(owner):
            raise ValueError(f"DPP: include and exclude: expected some masks, got {tuple(shape)}")
        if (before := self._condition) is not None:
            before = before.to(self.device)
            inside, outside = inside | before.inside[owner], outside | before.outside[owner]
            owner = before.owner[owner]
        if (clash := inside & outside).any():
            item = int(clash.nonzero()[0, 1])
            raise ValueError(f"DPP: exclude: item {item} is also included")
        size = 8 * COPIES * len(owner) * self._source.shape[-2:].numel()
        require_memory(f"{len(owner):,} conditioned DPPs", size, self.device)
        result = copy.copy(self)
        result.batch_shape, result._kept = shape, None
        result._condition = Condition(owner.clone(), inside.clone(), outside.clone())
        result._factors()  # Items that are never drawn together are refused now.
        return result

    @property
    def _included(self) -> Tensor:
        """(B, N): the items that each DPP of the batch must include."""
        if self._condition is not None:
            return self._condition.inside.to(self.device)
        none = torch.zeros((), dtype=torch.bool, device=self.device)
        return none.expand(self.batch_shape.numel(), self.item_count)

    def _factors(self) -> Factors:
        """Those of the values as they are now."""
        current = self._source.factors()
        if self._condition is None:
            return current
        if self._kept is None or self._kept.whole is not current:
            self._kept = current.given(self._condition.to(self.device))
        return self._kept

    def _spectrum(self, factors: Factors, free: Tensor | None) -> Spectrum:
        spectrum = factors.spectrum(free)
        ranks = (spectrum.values > 0).sum(-1)
        if free is not None and (free > ranks).any():
            row = int((free - ranks).argmax())
            held, place = int(self._included[row].sum()), torch.tensor(row)
            index = tuple(map(int, torch.unravel_index(place, self.batch_shape or (1,))))
            raise ValueError(
                f"DPP: k: expected at most {int(ranks[row]) + held}, the kernel's rank"
                f"{f' at batch index {index}' if self.batch_shape else ''}, got "
                f"{int(free[row]) + held}. No larger subset has any chance; to allow one, add a "
                "little to the kernel's diagonal, or use more features"
            )
        return spectrum

    def _free_size(self, k: int | None) -> Tensor | None:
        """How many items each DPP of the batch adds to those that it must include."""
        if k is None:
            return None
        if (k := whole_number("k", k, least=0)) > self.item_count:
            raise ValueError(f"DPP: k: expected at most the {self.item_count} items, got {k}")
        held = self._included.sum(-1)
        if k < (most := int(held.max())):
            raise ValueError(f"DPP: k: expected at least the {most} included items, got {k}")
        return k - held

    def _mask(self, name: str, given: Any) -> Tensor:
        mask = as_tensor(name, given).to(self.device)
        if mask.dtype != torch.bool or mask.shape[-1:] != (self.item_count,):
            raise ValueError(
                f"DPP: {name}: expected a boolean mask of shape (..., {self.item_count}), got "
                f"{mask.dtype} of shape {tuple(mask.shape)}"
            )
        return mask

    def _flat(self, name: str, *masks: Tensor) -> tuple[Tensor, Tensor, torch.Size]:
        """The first mask as rows (M, N), the DPP of each row, and the shape that M stands for."""
        shapes = [tuple(mask.shape[:-1]) for mask in masks]
        try:
            shape = torch.broadcast_shapes(self.batch_shape, *shapes)
        except RuntimeError:
            raise ValueError(
                f"DPP: {name}: expected leading dimensions that broadcast with the batch's "
                f"{tuple(self.batch_shape)}, got {' and '.join(map(str, shapes))}"
            ) from None
        what = f"{name} of shape {(*shape, self.item_count)}"
        require_memory(what, 4 * shape.numel() * self.item_count, self.device)
        owner = torch.arange(len(self._included), device=self.device).view(self.batch_shape)
        rows = masks[0].expand(*shape, -1).reshape(-1, self.item_count)
        return rows, owner.expand(shape).reshape(-1), shape


class _SpectralNormaliser(torch.autograd.Function):
    """Autograd would give NaN here at the zero eigenvalues of a kernel of low rank."""

    @staticmethod
    def forward(ctx: Any, _: Tensor, form: Form, spectrum: Spectrum, k: Tensor | None) -> Tensor:
        value, log_slopes = _of_spectrum(spectrum.values, k)
        ctx.form = form
        ctx.save_for_backward(form.data, spectrum.vectors, log_slopes)
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("DPP: this log_prob has first derivatives only")
        data, vectors, log_slopes = ctx.saved_tensors
        gradient = ctx.form.gradient(vectors.double(), grad[:, None] * log_slopes.exp())
        return gradient.to(data.dtype), None, None, None


def _of_spectrum(values: Tensor, k: Tensor | None) -> tuple[Tensor, Tensor]:
    """The log-normaliser, and the logarithm of its slope along each eigenvalue."""
    if k is None:
        return values.log1p().sum(-1), -values.log1p()
    return log_polynomial(values, k)


def _logdets(
    form: Form, root: Tensor | None, masks: Tensor, owner: Tensor, sizes: Tensor
) -> Tensor:
    """log det L[S, S] for each mask, or 0 where `sizes` is 0.

    With a root, the values are those of root rootᵀ, which is the kernel that the normaliser has.
    """
    result = masks.new_zeros(len(masks), dtype=torch.float64)
    # Subsets within a factor of two are padded alike, so one large subset slows no small one.
    classes = torch.frexp(sizes.double()).exponent
    for size_class in classes[sizes > 0].unique().tolist():
        rows = (classes == size_class).nonzero()[:, 0]
        items, real = sampling.members(masks[rows])
        width = items.shape[1] + (form.data.shape[-1] if isinstance(form, Features) else 0)
        width += 0 if root is None else root.shape[-1]
        what = f"mask's {len(rows):,} subsets of up to {items.shape[1]:,} items"
        require_memory(what, 24 * items.numel() * width, masks.device)
        logdets = ops.gated_logdet(form.blocks(owner[rows], items), real.double())
        if root is not None:
            for_gradient = logdets.where(logdets.isfinite(), 0)
            logdets = _log_volumes(root[owner[rows, None], items], real)
            logdets = logdets + (for_gradient - for_gradient.detach())
        # Rounding can take the last pivot of a singular block below zero.
        result = result.index_put((rows,), logdets.masked_fill(logdets.isnan(), -math.inf))
    return result


def _log_volumes(rows: Tensor, real: Tensor) -> Tensor:
    """log det(rows rowsᵀ) of the real rows, (M, P, R) -> (M,), without the product's rounding."""
    heights = torch.linalg.qr(rows.mT, mode="r").R.diagonal(dim1=-2, dim2=-1).abs()
    heights = heights * (heights > _DEPENDENT * torch.linalg.vector_norm(rows, dim=-1))
    return 2 * heights.where(real, 1).log().sum(-1)
