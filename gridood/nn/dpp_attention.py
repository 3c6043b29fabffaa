"""DPP attention over any grouped features.

Its kernel differs from the paper's V, so that it suits features other than grid cells. It is a mean
over the rows and not a sum, so that their number does not matter. Features are centred, so that
offsets count for nothing. Each group is scaled by its median variance, and each feature is capped
there, so that no unit decides. The gates open greedily, so that the scores depend on no seed.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gridood import ops
from gridood.dpp.moments import (
    batch_moments,
    greedy_gates,
    merged_moments,
    nearest_semidefinite,
    outer,
    scale_free_kernel,
    untied,
)
from gridood.ops.checks import whole_number

_VALUES_PER_CHUNK = 2**22
# Keeps the penalty finite when saturated gates are open on features that repeat each other.
_JITTER = 1e-4
# Where `fit` leaves learned gates: decided, but with gradient enough to move.
_FITTED_LOGIT = 3.0


class DPPAttention(nn.Module):
    """A layer that passes on the group of features that varies in the most independent directions.

    Either call `fit` once, or pass `learn=True` and add `penalty()` to the loss. The choice needs
    no labels. It does not depend on the batch size, the number of rows, or a group's scale or
    offset, and no feature outweighs the others by its scale.

    Args:
        features: The size of the input's last dimension.
        groups: A number of equal groups of consecutive features, or an integer or string label for
            each feature. Labelled groups may differ in size.
        learn: Whether to keep updating the choice from the training batches, and to learn the gates
            by gradient descent.
        output: `"chosen"` returns the chosen group's features unchanged. `"gated"` returns all the
            features, each multiplied by its gate.
        threshold: A feature's gate opens if the variance that the other open features leave
            unexplained is above this fraction of the group's median variance. Features that vary
            more than the median are first scaled down to it.
        tolerance: Groups within this fraction of the best score count as tied, and the last of them
            is chosen. In training, the chosen group is kept for as long as it ties.
        window: With `learn=True`, roughly how many of the latest rows the layer remembers.
        device: The device on which the layer's tensors are made.
    """

    members: Tensor  # (G, P): each group's features, padded with the index `features`
    mean: Tensor  # (G, P)
    covariance: Tensor  # (G, P, P)
    noise: Tensor | None  # (G, P, P): the part of the covariance that a repeat did not share
    rows_seen: Tensor  # ()
    choice: Tensor  # (1,): the chosen group's place in `labels`
    group_scores: Tensor  # (G,)
    open_gates: Tensor  # (features,)
    logits: Tensor | None  # (features,)

    def __init__(
        self,
        features: int,
        groups: int | Sequence[int] | Sequence[str] | Tensor,
        *,
        learn: bool = False,
        output: Literal["chosen", "gated"] = "chosen",
        threshold: float = 0.1,
        tolerance: float = 0.05,
        window: int = 2048,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.in_features = whole_number("features", features, least=1)
        self.window = whole_number("window", window, least=2)
        if output not in ("chosen", "gated"):
            raise ValueError(f"output: expected 'chosen' or 'gated', got {output!r}")
        if not 0 < threshold < 1:
            raise ValueError(f"threshold: expected a fraction above 0 and below 1, got {threshold}")
        if not 0 <= tolerance < 1:
            raise ValueError(f"tolerance: expected a fraction from 0 to below 1, got {tolerance}")
        self.output, self.threshold, self.tolerance = output, float(threshold), float(tolerance)
        self._groups = _features_by_label(groups, self.in_features)
        sizes = [len(group) for group in self._groups.values()]
        self._is_padded = min(sizes) < max(sizes)

        count, size = len(sizes), max(sizes)
        for name, shape, dtype in (
            ("members", (count, size), torch.int64),
            ("mean", (count, size), torch.float64),
            ("covariance", (count, size, size), torch.float64),
            ("rows_seen", (), torch.int64),
            ("choice", (1,), torch.int64),
            ("group_scores", (count,), torch.float64),
            ("open_gates", (self.in_features,), torch.bool),
        ):
            self.register_buffer(name, torch.empty(shape, dtype=dtype, device=device))
        self.register_buffer("noise", None)
        logits = nn.Parameter(torch.empty(self.in_features, device=device)) if learn else None
        self.register_parameter("logits", logits)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Forget all that was fitted or learned. Call this after `to_empty`."""
        self.noise = None
        for buffer in self.buffers():
            buffer.zero_()
        self.members.copy_(self._member_table())
        if self.logits is not None:
            # Unequal, or features that repeat each other would keep equal gates for ever.
            self.logits.normal_(std=0.1)
        # The chosen output's width, or None before any rows. Known without asking the device.
        self._width: int | None = None
        # The last training batch's moments, through which the penalty reaches the model.
        self._batch: tuple[Tensor, Tensor] | None = None

    @property
    def labels(self) -> tuple[Any, ...]:
        """The groups' labels in sorted order, which is the order of `scores`."""
        return tuple(self._groups)

    @property
    def scores(self) -> Tensor:
        """Each group's score, which is at least 0.

        It is the log-determinant of V over the group's best set of features, found greedily.
        """
        self._require_rows()
        return self.group_scores.clone()

    @property
    def chosen(self) -> Any:
        """The chosen group's label, or its index if `groups` was a number."""
        self._require_rows()
        return self.labels[int(self.choice)]

    @property
    def gates(self) -> Tensor:
        """Each feature's gate, of shape `(features,)`.

        A gate is 1 if the feature is in its group's best set, and otherwise 0. With `learn=True`,
        the gates are learned and lie between 0 and 1.
        """
        if self.logits is not None:
            return self.logits.sigmoid()
        self._require_rows()
        return self.open_gates.to(torch.get_default_dtype())

    @property
    def kernel(self) -> Tensor:
        """Each group's kernel V, in float64 and of shape `(groups, P, P)`.

        P is the size of the largest group. Smaller groups are padded with zeros.
        """
        self._require_rows()
        return scale_free_kernel(self.mean, self.covariance, self.threshold, self.noise)

    @property
    def out_features(self) -> int:
        """The size of the output's last dimension."""
        if self.output == "gated":
            return self.in_features
        if self._is_padded and self.logits is None:
            return self._require_rows()
        return self.members.shape[1]

    @torch.no_grad()
    def fit(
        self, data: Tensor | Iterable[Any], *, repeat: Tensor | Iterable[Any] | None = None
    ) -> "DPPAttention":
        """Score the groups and choose one, in a single pass over the data.

        Args:
            data: A tensor of shape `(..., features)`, or an iterable of such batches. If a batch is
                a tuple or list, such as a loader's `(x, y)`, its first item is used.
            repeat: A second measurement of the same rows, in the same order and batches, with
                independent noise. Only the variety that the two share then counts, and of the
                groups that tie, the least noisy is chosen.

        Returns:
            The layer itself.
        """
        if repeat is not None and self.logits is not None:
            raise ValueError(
                "repeat: expected none with learn=True, as training sees each row once"
            )
        count, moments = 0, (torch.zeros_like(self.mean), torch.zeros_like(self.covariance))
        of_differences = moments
        for rows, again in self._chunks(data, repeat):
            count += rows.shape[1]
            if again is not None:
                new = batch_moments((rows - again) / 2**0.5)
                of_differences = merged_moments(of_differences, new, rows.shape[1] / count)
            both = rows if again is None else torch.cat((rows, again), dim=1)
            moments = merged_moments(moments, batch_moments(both), rows.shape[1] / count)
        if count < 2:
            raise ValueError(f"data: expected at least 2 rows for a variance, got {count}")
        failed = ~moments[1].diagonal(dim1=-2, dim2=-1).isfinite()
        if failed.any():
            first = sorted(self.members[failed].tolist())[:10]
            name = "data" if repeat is None else "data and repeat"
            raise ValueError(
                f"{name}: expected finite values, got NaN or infinity in features {first}"
            )
        # A baseline that drifts from one measurement to the next is no variety that they share.
        moments = moments[0], moments[1] - outer(of_differences[0]) / 2
        if not scale_free_kernel(*moments, self.threshold).any():
            raise ValueError("data: every feature is constant, so no group can be chosen")
        noise = None if repeat is None else of_differences[1]
        if noise is not None:
            shared = scale_free_kernel(*moments, self.threshold, noise)
            if not greedy_gates(shared)[1].any():
                raise ValueError(
                    "repeat: it shares too little with data for a group to be chosen. It must "
                    "have the same rows in the same order, so a loader must not shuffle"
                )

        self.rows_seen.fill_(count)
        self.noise = noise
        self._take(*moments, keep_choice=torch.zeros_like(self.choice, dtype=torch.bool))
        if self.logits is not None:
            self.logits.copy_(torch.where(self.open_gates, _FITTED_LOGIT, -_FITTED_LOGIT))
        self._note_choice()
        return self

    def forward(self, features: Tensor) -> Tensor:
        """Map an input of shape `(..., features)` to an output of shape `(..., out_features)`."""
        self._checked("input", features)
        if self.logits is not None:
            self._batch = None
            if self.training and features.numel():
                self._observe(features.reshape(-1, self.in_features))
        width = self._require_rows()
        if self.output == "gated":
            gates = self.gates
            return features * (gates.to(features.dtype) if features.is_floating_point() else gates)
        if self._is_padded and self.logits is not None:
            features = pad(features, (0, 1))
        return features.index_select(-1, self.members.index_select(0, self.choice)[0, :width])

    def penalty(self) -> Tensor:
        """Return the term to add to the loss when `learn=True`.

        It is minus the `gated_logdet` of the running kernel, divided by the number of features, and
        does not grow with the batch size. Its gradient trains the gates. The gradient also reaches
        the last training batch, where it makes the features that were passed on more diverse.
        """
        if self.logits is None:
            raise RuntimeError("penalty: this DPPAttention learns nothing; make it with learn=True")
        self._require_rows()
        covariance = self.covariance
        if self._batch is not None:
            scatter = self._batch[1] + outer(self._batch[0] - self.mean)
            # The running kernel's value, with the gradient of the batch's estimate of it.
            change = scatter - scatter.detach()
            if self.output == "chosen":
                # Groups that answer to the penalty alone would overtake the one that does the task.
                places = torch.arange(len(change), device=change.device)
                change = change * (places == self.choice)[:, None, None]
            covariance = covariance + change
        kernel = scale_free_kernel(self.mean, covariance, self.threshold)
        gates = pad(self.logits.double().sigmoid(), (0, 1))[self.members]
        total = ops.gated_logdet(kernel, gates, jitter=_JITTER).sum()
        return (-total / self.in_features).to(torch.promote_types(self.logits.dtype, torch.float32))

    def train(self, mode: bool = True) -> "DPPAttention":
        # Checked as training ends, since a check in each step would make a GPU wait.
        if self.training and not mode and self.logits is not None and self._width is not None:
            self._warn_if_all_shut()
        return super().train(mode)

    def extra_repr(self) -> str:
        learn = self.logits is not None
        return f"{self.in_features}, {len(self._groups)} groups, {learn=}, output={self.output!r}"

    def _chunks(self, data: Any, repeat: Any) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Grouped rows (G, n, P), each time with those of any repeat."""
        size, device = max(1, _VALUES_PER_CHUNK // self.members.numel()), self.mean.device
        repeats = () if repeat is None else _batches(repeat)
        for batch, again in itertools.zip_longest(_batches(data), repeats):
            if repeat is not None and getattr(again, "shape", 0) != getattr(batch, "shape", 1):
                raise ValueError("repeat: expected batches of the same number and shapes as data's")
            rows = self._checked("data", batch).reshape(-1, self.in_features)
            for start in range(0, len(rows), size):
                first = self._grouped(rows[start : start + size].to(device))
                if again is None:
                    yield first, None
                else:
                    others = self._checked("repeat", again).reshape(rows.shape)
                    yield first, self._grouped(others[start : start + size].to(device))

    def _observe(self, rows: Tensor) -> None:
        grouped = self._grouped(rows)
        # One overflow under mixed precision must not spoil the running kernel for good.
        is_finite = grouped.isfinite().all()
        self._batch = mean, covariance = batch_moments(torch.where(is_finite, grouped, 0))
        with torch.no_grad():
            count, had_rows = is_finite * rows.shape[0], self.rows_seen > 1
            self.rows_seen.add_(count)
            share = (count.double() / self.rows_seen.clamp(1, self.window)).clamp(max=1)
            moments = merged_moments((self.mean, self.covariance), (mean, covariance), share)
            self._take(*moments, keep_choice=had_rows)
        self._width = self.members.shape[1]

    def _take(self, mean: Tensor, covariance: Tensor, keep_choice: Tensor) -> None:
        """Store the moments, and the gates, scores and choice that follow from them."""
        kernel = scale_free_kernel(mean, covariance, self.threshold, self.noise)
        gates, scores = greedy_gates(untied(kernel))
        tied = scores >= (1 - self.tolerance) * scores.max()
        if self.noise is None:
            best = (tied * torch.arange(len(scores), device=scores.device)).max()
        else:
            noisy, whole = (part.diagonal(dim1=1, dim2=2) for part in (self.noise, covariance))
            shares = (noisy / whole).nanmean(1).nan_to_num(1)
            best = shares.masked_fill(~tied, torch.inf).argmin()
        stays = keep_choice & tied.index_select(0, self.choice)
        self.choice.copy_(torch.where(stays, self.choice, best))
        by_feature = gates.new_zeros(self.in_features + 1)
        self.open_gates.copy_(by_feature.scatter(0, self.members.flatten(), gates.flatten())[:-1])
        self.group_scores.copy_(scores)
        self.mean.copy_(mean)
        self.covariance.copy_(covariance)

    def _grouped(self, rows: Tensor) -> Tensor:
        """(n, features) -> (G, n, P) in float64, which neither autocast nor TF32 rounds."""
        rows = pad(rows, (0, 1)) if self._is_padded else rows
        grouped = rows.index_select(1, self.members.flatten()).unflatten(1, self.members.shape)
        return grouped.double().transpose(0, 1)

    def _member_table(self) -> Tensor:
        size = self.members.shape[1]
        rows = [row + [self.in_features] * (size - len(row)) for row in self._groups.values()]
        return torch.tensor(rows, device="cpu")

    def _checked(self, name: str, features: Tensor) -> Tensor:
        if not isinstance(features, Tensor) or features.is_complex():
            found = getattr(features, "dtype", type(features).__name__)
            raise TypeError(f"{name}: expected a real tensor of features, got {found}")
        if features.dim() == 0 or features.shape[-1] != self.in_features:
            raise ValueError(
                f"{name}: expected shape (..., {self.in_features}), got {tuple(features.shape)}"
            )
        return features

    def _require_rows(self) -> int:
        if self._width is None:
            other = "make it with learn=True" if self.logits is None else "run a training step"
            raise RuntimeError(
                "this DPPAttention has not been fitted: call .fit(features), "
                f"load a fitted one's state_dict, or {other}"
            )
        return self._width

    def _note_choice(self) -> None:
        self._batch = None
        if not self.rows_seen:
            self._width = None
        elif self.logits is None:
            self._width = len(self._groups[self.labels[int(self.choice)]])
        else:
            self._width = self.members.shape[1]

    def _warn_if_all_shut(self) -> None:
        if not (self.group_scores > 0).any():
            warnings.warn(
                "DPPAttention: every feature was constant, so its choice means nothing.",
                stacklevel=3,
            )

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        if f"{prefix}covariance" in state:
            self.noise = torch.zeros_like(self.covariance) if f"{prefix}noise" in state else None
        for name, own in self.named_buffers():
            if isinstance(saved := state.get(prefix + name), Tensor):
                try:
                    state[prefix + name] = self._restored(name, saved).to(own.dtype)
                except ValueError as error:
                    args[-1].append(f"{prefix}{name}: {error}")
                    return
        super()._load_from_state_dict(state, prefix, *args)
        if not self.rows_seen.is_meta:
            self._note_choice()

    def _restored(self, name: str, saved: Tensor) -> Tensor:
        """A buffer from a checkpoint that may have been cast, integers and all."""
        if saved.is_meta:
            return saved
        if name == "members":
            table = self._member_table().to(saved.device)
            if not torch.equal(saved, table.to(saved.dtype)):
                raise ValueError("the saved DPPAttention has other groups")
            return table
        if not saved.is_floating_point() or saved.dtype == torch.float64:
            return saved
        limits = torch.finfo(saved.dtype)
        if name == "rows_seen":
            return saved.clamp(max=limits.max)
        is_running = name in ("mean", "covariance") and self.logits is not None
        is_rounded_index = name == "choice" and bool((saved >= 2 / limits.eps).any())
        if is_rounded_index or (is_running and not saved.isfinite().all()):
            raise ValueError(f"too large for {saved.dtype}; leave this tensor out of the cast")
        if is_running and name == "covariance" and saved.shape == self.covariance.shape:
            # Rounding makes a singular covariance indefinite, and so the penalty NaN.
            return nearest_semidefinite(saved.double())
        return saved

    def __getstate__(self) -> dict[str, Any]:
        # A tensor inside an autograd graph cannot be copied.
        return {**super().__getstate__(), "_batch": None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DPPAttention":
        # Casts leave the buffers alone: a rounded covariance is not positive semidefinite.
        before = dict(self.named_buffers())
        super()._apply(fn, recurse)
        for name, old in before.items():
            if (new := self.get_buffer(name)).dtype != old.dtype:
                setattr(self, name, old.to(new.device))
        self._batch = None
        return self


def _features_by_label(groups: Any, features: int) -> dict[Any, list[int]]:
    groups = groups.tolist() if hasattr(groups, "tolist") else groups
    if isinstance(groups, str) or not isinstance(groups, Iterable):
        count = whole_number("groups", groups, least=1)
        if features % count:
            raise ValueError(
                f"groups: {count} does not divide {features} features; "
                "for unequal groups, give a label for each feature"
            )
        groups = [feature * count // features for feature in range(features)]
    labels = [label.tolist() if hasattr(label, "tolist") else label for label in groups]
    if len(labels) != features:
        raise ValueError(
            f"groups: expected a count, or a label for each of {features} features, "
            f"got {len(labels)} labels"
        )
    if not any(all(isinstance(label, kind) for label in labels) for kind in (int, str)):
        raise TypeError("groups: expected labels that are all integers or all strings")
    found: dict[Any, list[int]] = {label: [] for label in sorted(set(labels))}
    for feature, label in enumerate(labels):
        found[label].append(feature)
    return found


def _batches(data: Any) -> Iterator[Any]:
    is_one = isinstance(data, Tensor | np.ndarray) or not isinstance(data, Iterable)
    for batch in [data] if is_one else data:
        first = batch[0] if isinstance(batch, tuple | list) and batch else batch
        yield torch.tensor(np.ascontiguousarray(first)) if isinstance(first, np.ndarray) else first
