"""The linear algebra of a DPP's kernel L, held as the matrix itself or as features, L = F Fᵀ."""

import abc
import dataclasses
import math
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from gridood import ops
from gridood._runtime.devices import memory_of

# How many roundings a quantity may be from zero and still count as zero.
_ROUNDINGS = 8
_DOUBLE = torch.finfo(torch.float64).eps
# Within this ratio, the careful spectrum's smallest values have three right digits.
RESOLVED_SPAN = 1e26
# Below what a root keeps of any kernel, and above what conditioning that root leaves of a zero.
_ROOT_EPS = 1e-12
_TINY = 1e-300  # On the diagonal, it lets a row of zeros through a factorisation.


class Spectrum(NamedTuple):
    values: Tensor  # (B, R), float64, falling; exactly 0 past the rank
    vectors: Tensor  # (B, R, N)
    doubt: Tensor  # (B,), how much of the values' sum rounding may have misplaced
    root: Tensor | None = None  # (B, N, R): that of the careful spectrum, with L = root rootᵀ

    def error(self, k: Tensor | None) -> Tensor:
        """How far the doubt could move a probability of each DPP, or of its k-DPP."""
        if k is None:
            return self.doubt
        # An eigenvector's chance is at most k times its value, over those from the kth on.
        tail = torch.arange(self.values.shape[1], device=k.device) >= k[:, None] - 1
        return (self.doubt * k.clamp_min(1) / (self.values * tail).sum(-1)).nan_to_num(0, math.inf)


def require_memory(what: str, size: int, device: torch.device) -> None:
    if size > (total := memory_of(device)):
        raise torch.OutOfMemoryError(
            f"DPP: {what} would take {size / 1e9:,.1f} GB, and {device} has {total / 1e9:,.1f} GB"
        )


@dataclasses.dataclass(frozen=True)
class Form(abc.ABC):
    name: ClassVar[str]

    data: Tensor  # (B, N, N) or (B, N, D)
    eps: float  # of the numbers that the user gave
    first_diagonal: Tensor | None = None  # L's diagonal before conditioning, which rounding follows

    @property
    @abc.abstractmethod
    def resolution(self) -> float:
        """The relative error of the entries of `core`."""

    @abc.abstractmethod
    def diagonal(self) -> Tensor:
        """L's diagonal, (B, N), in float64."""

    @abc.abstractmethod
    def core(self) -> Tensor:
        """The smallest matrix with L's nonzero eigenvalues, in float64."""

    @abc.abstractmethod
    def blocks(self, owner: Tensor, items: Tensor) -> Tensor:
        """L[owner] at the rows and columns `items`: (M,), (M, P) -> (M, P, P), in float64."""

    @abc.abstractmethod
    def quick_spectrum(self) -> Spectrum:
        """One eigendecomposition, which blurs values far below the largest."""

    @abc.abstractmethod
    def root(self, lengths: Tensor) -> Tensor:
        """A float64 F with L = F Fᵀ, and with columns of zeros past the rank."""

    @abc.abstractmethod
    def gradient(self, vectors: Tensor, slopes: Tensor) -> Tensor:
        """The data's gradient, for a function of the eigenvalues that has these slopes."""

    @abc.abstractmethod
    def marginals(self) -> Tensor:
        """The diagonal of L (L + I)⁻¹, by differentiable steps."""

    @abc.abstractmethod
    def without(self, owner: Tensor, items: Tensor, real: Tensor, factor: Tensor) -> Tensor:
        """The data of the Schur complement of some blocks, given their Cholesky factors."""

    @abc.abstractmethod
    def restricted(self, kept: Tensor) -> Tensor:
        """The data, with zeros for every item that is not kept."""

    def is_semidefinite(self, slack: float = math.inf) -> bool:
        """True only if no eigenvalue is below 0 by more than rounding, or by more than `slack`."""
        return True

    def require_semidefinite(self) -> None:
        if not self.is_semidefinite():
            self.root(self._lengths())  # It has the eigenvalues, and so the last word.

    def scales(self) -> Tensor:
        """The size, (B, N), that each item's rounding errors are relative to."""
        return self.diagonal().detach() if self.first_diagonal is None else self.first_diagonal

    def as_features(self) -> "Features":
        """A root of L, less the part that rounding could have made."""
        return Features(self.root(self._lengths()), _ROOT_EPS)

    def careful_spectrum(self) -> Spectrum:
        """Resolves values 1e-26 of the largest, where items differ that much in quality.

        The rank is judged with all items scaled alike. Singular values then span half as many
        orders of magnitude as eigenvalues do.
        """
        root = self.root(self._lengths())
        vectors, singular, _ = torch.linalg.svd(root, full_matrices=False)
        rank = root.any(-2).sum(-1, keepdim=True)
        kept = torch.arange(singular.shape[-1], device=root.device) < rank
        values = singular.square() * kept
        floor = values[:, :1] / RESOLVED_SPAN
        doubt = floor[:, 0] * (kept & (values < floor)).any(-1)
        return Spectrum(values, vectors.mT, doubt, root[..., : int(rank.max())])

    def conditioned(self, owner: Tensor, items: Tensor, real: Tensor, kept: Tensor) -> "Form":
        """The form of the `kept` items, given that `items` are in the set where `real`."""
        scales, noise = self.scales()[owner], 2 * _ROUNDINGS * self.resolution
        noise = max(noise, (_ROUNDINGS * self.eps) ** 2)
        identity = torch.eye(items.shape[1], dtype=torch.float64, device=items.device)
        blocks = self.blocks(owner, items).where(real[:, None] & real[..., None], identity)
        factor, failed = torch.linalg.cholesky_ex(blocks)
        lost = factor.diagonal(dim1=-2, dim2=-1).square() <= noise * scales.gather(1, items)
        if failed.any() or (lost & real).any():
            raise ValueError(
                "DPP: include: these items are never drawn together, since they are linearly "
                "dependent (one repeats another, or there are more than the kernel's rank)"
            )
        form = type(self)(self.without(owner, items, real, factor), self.eps, scales)
        kept = kept & (form.diagonal() > noise * scales)
        return type(self)(form.restricted(kept), self.eps, scales * kept)

    def _lengths(self) -> Tensor:
        lengths = self.scales().sqrt()[..., None]
        return lengths.where(lengths > 0, 1)

    def _floored(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The values with zeros for those that rounding could have made, and the doubt."""
        largest = torch.maximum(values[:, :1], self.scales().amax(-1, keepdim=True))
        floor = _ROUNDINGS * self.resolution * largest
        kept = values > floor
        return values * kept, floor[:, 0] + (values.abs() * ~kept).sum(-1)


class Kernel(Form):
    name = "kernel"

    @property
    def resolution(self) -> float:
        return self.eps

    def diagonal(self) -> Tensor:
        return self.data.diagonal(dim1=-2, dim2=-1).double()

    def core(self) -> Tensor:
        return self.data.double()

    def blocks(self, owner: Tensor, items: Tensor) -> Tensor:
        blocks = self.data[owner[:, None, None], items[..., None], items[:, None]].double()
        return (blocks + blocks.mT) / 2

    def is_semidefinite(self, slack: float = math.inf) -> bool:
        margin = (math.sqrt(self.eps) * self.scales()).clamp(_TINY, slack)
        raised = self.data.to(torch.float64, copy=True)
        raised.diagonal(dim1=-2, dim2=-1).add_(margin)
        return bool(ops.block_logdet(raised).isfinite().all())

    def quick_spectrum(self) -> Spectrum:
        values, vectors = torch.linalg.eigh(self.data)
        values, doubt = self._floored(values.flip(-1).double())
        return Spectrum(values, vectors.mT.flip(-2), doubt)

    def root(self, lengths: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(self.core() / lengths / lengths.mT)
        largest = values[:, -1:].clamp_min(1)
        # Entries that kept half their digits move an eigenvalue by about this much.
        slack = math.sqrt(self.eps) * largest.clamp_max(math.sqrt(values.shape[-1]))
        if (values < -slack).any():
            raise ValueError(
                "DPP: kernel: expected a positive semidefinite matrix, but with its diagonal "
                f"scaled to 1 it has the eigenvalue {float(values.min()):.3g}"
            )
        # Rounded entries move an eigenvalue by about √N roundings, or as far as one is below 0.
        floor = (
            self.eps * (_ROUNDINGS + math.sqrt(values.shape[-1])) + _ROUNDINGS * _DOUBLE * largest
        )
        floor = torch.maximum(floor, -2 * values[:, :1])
        return (lengths * vectors * values.where(values > floor, 0).sqrt()[:, None]).flip(-1)

    def gradient(self, vectors: Tensor, slopes: Tensor) -> Tensor:
        return (vectors.mT * slopes[:, None]) @ vectors

    def marginals(self) -> Tensor:
        return 1 - torch.linalg.inv(plus_identity(self.core())).diagonal(dim1=-2, dim2=-1)

    def without(self, owner: Tensor, items: Tensor, real: Tensor, factor: Tensor) -> Tensor:
        rows = self.data[owner[:, None], items].double() * real[..., None]
        rows = torch.linalg.solve_triangular(factor, rows, upper=False)
        return self.data[owner].double() - rows.mT @ rows

    def restricted(self, kept: Tensor) -> Tensor:
        return self.data * (kept[:, None] & kept[..., None])


class Features(Form):
    name = "features"

    @property
    def resolution(self) -> float:
        return _DOUBLE

    @property
    def _tall(self) -> bool:
        return self.data.shape[1] > self.data.shape[2]

    def diagonal(self) -> Tensor:
        return torch.linalg.vector_norm(self.data, dim=-1, dtype=torch.float64).square()

    def core(self) -> Tensor:
        features = self.data.double()
        return features.mT @ features if self._tall else features @ features.mT

    def blocks(self, owner: Tensor, items: Tensor) -> Tensor:
        rows = self.data[owner[:, None], items].double()
        return rows @ rows.mT

    def quick_spectrum(self) -> Spectrum:
        values, vectors = torch.linalg.eigh(self.core())
        values, doubt = self._floored(values.flip(-1))
        vectors = vectors.mT.flip(-2)
        if self._tall:
            scaled = vectors * values.rsqrt().where(values > 0, 0)[..., None]
            vectors = scaled @ self.data.double().mT
        return Spectrum(values, vectors, doubt)

    def root(self, lengths: Tensor) -> Tensor:
        vectors, singular, _ = torch.linalg.svd(self.data.double() / lengths, full_matrices=False)
        floor = _ROUNDINGS * self.eps * singular[:, :1].clamp_min(1)
        return lengths * vectors * singular.where(singular > floor, 0)[:, None]

    def gradient(self, vectors: Tensor, slopes: Tensor) -> Tensor:
        return 2 * vectors.mT @ (slopes[..., None] * (vectors @ self.data.double()))

    def marginals(self) -> Tensor:
        inverse, features = torch.linalg.inv(plus_identity(self.core())), self.data.double()
        if self._tall:
            return (features @ inverse * features).sum(-1)
        return 1 - inverse.diagonal(dim1=-2, dim2=-1)

    def without(self, owner: Tensor, items: Tensor, real: Tensor, factor: Tensor) -> Tensor:
        rows = self.data[owner[:, None], items].double() * real[..., None]
        basis = torch.linalg.solve_triangular(factor, rows, upper=False)
        features = self.data[owner].double()
        for _ in range(2):  # Nearly dependent rows give a basis that is not quite orthonormal.
            features = features - features @ basis.mT @ basis
        return features

    def restricted(self, kept: Tensor) -> Tensor:
        return self.data * kept[..., None]


def plus_identity(matrices: Tensor) -> Tensor:
    return matrices + torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
