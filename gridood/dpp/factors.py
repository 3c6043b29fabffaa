"""What a DPP has worked out about its kernel, which it keeps for as long as the values last."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gridood.dpp import root_sampling, sampling
from gridood.dpp.forms import RESOLVED_SPAN, Form, Kernel, Spectrum, require_memory
from gridood.ops.reference import SYMMETRY_TOLERANCE

# float64 copies of the data that a decomposition holds at its peak, LAPACK's workspace included.
COPIES = 5

_T = TypeVar("_T")


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """For tensors that outlive a call. Autograd could not save those made in inference mode."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class Condition(NamedTuple):
    owner: Tensor  # (M,): the unconditioned DPP that each one comes from
    inside: Tensor  # (M, N)
    outside: Tensor  # (M, N)

    @lasting()
    def to(self, device: torch.device) -> "Condition":
        return Condition(*(part.to(device) for part in self))

    def of(self, form: Form) -> Form:
        items, real = sampling.members(self.inside)
        return form.conditioned(self.owner, items, real, ~(self.inside | self.outside))


class Factors:
    """The decompositions of one set of values, each made when it is first needed."""

    def __init__(
        self,
        kind: type[Form],
        data: Tensor,
        values: Tensor,
        is_askew: bool,
        whole: "Factors | None" = None,
        condition: Condition | None = None,
    ) -> None:
        """`data` is the user's tensor, and `values` a copy that nothing else writes to."""
        self._kind, self._data, self._values, self._is_askew = kind, data, values, is_askew
        self.whole, self._condition = whole, condition  # The factors without the condition.
        self._made: dict[str, Any] = {}
        self._root_size = 0
        with lasting():
            self.form = self._form_of(values)

    def given(self, condition: Condition) -> "Factors":
        self._require_semidefinite()
        return Factors(self._kind, self._data, self._values, self._is_askew, self, condition)

    def live_form(self) -> Form:
        """The form, with a graph of its own back to the user's tensor if that needs a gradient."""
        needs_graph = self._data.requires_grad and torch.is_grad_enabled()
        has_tangent = forward_ad.unpack_dual(self._data).tangent is not None
        return self._form_of(self._data) if needs_graph or has_tangent else self.form

    def is_exact(self) -> bool:
        """Whether determinants of L as it is given add up to det(L + I), despite its rounding."""

        def judge() -> bool:
            spread = math.sqrt(self.form.data.shape[1])
            if self.form.scales().amax() * self.form.resolution * spread > self._tolerance:
                return False  # The rounding of L could swamp the I.
            return self.form.is_semidefinite(self._tolerance / spread)

        return self._once("exact", judge)

    def spectrum(self, free: Tensor | None) -> Spectrum:
        """The quick spectrum, unless its rounding would show in the probabilities."""
        self._require_semidefinite()
        quick = self._once("quick", self.form.quick_spectrum)
        if (quick.error(free) <= self._tolerance).all():
            return quick
        careful = self._once("careful", self._careful_spectrum)
        # A k above the rank has no eigenvalues to doubt, and the caller names that fault.
        if (careful.error(free).nan_to_num(posinf=0) > 1).any():
            raise ValueError(
                f"DPP: {self._kind.name}: the probabilities depend on eigenvalues over "
                f"{RESOLVED_SPAN:.0e} times smaller than the largest, which rounding hides. Bring "
                "the items' qualities closer together"
            )
        return careful

    def sampling_root(self, k: int) -> root_sampling.Root | None:
        """A root of a single kernel, from which samples of k items are as good as exact."""
        if self._kind is not Kernel or self.whole is not None or len(self.form.data) > 1:
            return None
        if k != self._root_size:
            self._made.pop("root", None)
            self._root_size = k
        if (
            root := self._once("root", lambda: root_sampling.root_of(self.form.data[0], k))
        ) is None:
            return None
        # Near the rank, the columns from the kth on are mostly rounding.
        weights = root.weights.sort(descending=True).values
        doubt = 8 * self.form.resolution * weights[0] * k / weights[k - 1 :].sum()
        return root if doubt <= self._tolerance else None

    @property
    def _tolerance(self) -> float:
        """A quick method's allowed error in a probability: 1e-3 in float32, 4e-8 in float64."""
        return 3 * math.sqrt(self.form.resolution)

    def _careful_spectrum(self) -> Spectrum:
        whole, condition = self.whole, self._condition
        if whole is None or condition is None or self._kind is not Kernel:
            return self.form.careful_spectrum()
        # Conditioning a kernel magnifies its rounding, which could then pass for further rank.
        features = whole._once("features", whole.form.as_features)
        dropped = (self.form.scales() == 0) & ~condition.inside
        return condition._replace(outside=dropped).of(features).careful_spectrum()

    def _form_of(self, data: Tensor) -> Form:
        data = data.to(_working_dtype(data)).reshape(-1, *data.shape[-2:])
        if self._is_askew:
            data = data / 2 + data.mT / 2
        form = self._kind(data, torch.finfo(data.dtype).eps)
        return form if self._condition is None else self._condition.of(form)

    def _require_semidefinite(self) -> None:
        if self.whole is None:
            self._once("semidefinite", self.form.require_semidefinite)

    def _once(self, key: str, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            data = self.form.data
            what = f"factorising {self._kind.name} of shape {tuple(data.squeeze(0).shape)}"
            require_memory(what, 8 * COPIES * data.numel(), data.device)
            with lasting():
                self._made[key] = make()
        return self._made[key]


class Source:
    """The user's kernel or features. Only their values can tell whether they have changed.

    A fused optimiser, `.data` and NumPy all write to a tensor without raising its version.
    """

    def __init__(self, kind: type[Form], given: Any) -> None:
        self._kind, self.data = kind, as_tensor(kind.name, given)
        self.shape = self.data.shape
        self._read()

    @property
    def dtype(self) -> torch.dtype:
        return _working_dtype(self.data)

    def factors(self) -> Factors:
        if self.data.shape != self.shape:
            raise ValueError(
                f"DPP: {self._kind.name}: the shape has changed from {tuple(self.shape)} to "
                f"{tuple(self.data.shape)}; make a new DPP"
            )
        now, before = self.data.detach(), self._values
        if (now.dtype, now.device) != (before.dtype, before.device) or not now.equal(before):
            self._read()
        return self._factors

    @lasting()
    def _read(self) -> None:
        is_askew = _check(self._kind, self.data.detach())
        values = self.data.detach().clone()
        self._factors, self._values = Factors(self._kind, self.data, values, is_askew), values


def as_tensor(name: str, given: Any) -> Tensor:
    try:
        return torch.as_tensor(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"DPP: {name}: expected a tensor or an array ({error})") from None


def _working_dtype(data: Tensor) -> torch.dtype:
    dtype = data.dtype if data.is_floating_point() else torch.get_default_dtype()
    return torch.promote_types(dtype, torch.float32)


def _check(kind: type[Form], data: Tensor) -> bool:
    """Refuse what cannot be a DPP's, and say whether rounding left a kernel asymmetric."""
    start, square = f"DPP: {kind.name}: expected", kind is Kernel
    if data.dim() < 2 or not data.numel() or (square and data.shape[-1] != data.shape[-2]):
        shape = f"(..., N, {'N' if square else 'D'})"
        raise ValueError(f"{start} shape {shape} with no size 0, got {tuple(data.shape)}")
    if data.is_complex() or (square and data.dtype in (torch.float16, torch.bfloat16)):
        raise ValueError(f"{start} float32 or float64, got {data.dtype}")
    what = f"{kind.name} of shape {tuple(data.shape)}"
    require_memory(what, 3 * data.numel() * data.element_size(), data.device)
    values = data if data.is_floating_point() else data.to(_working_dtype(data))
    if not all(end.isfinite() for end in values.aminmax()):
        place = tuple((~values.isfinite()).nonzero()[0].tolist())
        raise ValueError(f"{start} finite numbers, got {float(values[place])} at {place}")
    if not square:
        return False
    diagonal = values.diagonal(dim1=-2, dim2=-1)
    if (diagonal < 0).any():
        place = tuple((diagonal < 0).nonzero()[0].tolist())
        raise ValueError(f"{start} a diagonal from 0 up, got {diagonal[place]:g} at {place}")
    gaps = values - values.mT
    if gaps.amax() == 0:
        return False
    lengths = diagonal.sqrt()[..., None]
    excess = gaps.abs_().addcmul_(lengths, lengths.mT, value=-SYMMETRY_TOLERANCE)
    if excess.amax() > 0:
        place = tuple((excess > 0).nonzero()[0].tolist())
        raise ValueError(f"{start} a symmetric matrix, but {place} differs from its mirror")
    return True
