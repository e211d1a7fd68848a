"""How a model stores one number for each (state, action, outcome).

A dense layout stores them all, as (*batch, S, A, K); a sparse one stores (E,) chosen entries.
K is S, or S + 1 where the last outcome ends the episode. Every formula is written against the
methods that the two share, so storage cannot change an answer.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.caching import cached_property
from torchup.numerics.kernels import dispatch
from torchup.numerics.kernels.pairs import outer
from torchup.numerics.kernels.threads import in_parts
from torchup.numerics.pattern import Pattern, product


@dataclass(frozen=True, eq=False)
class _Shape:
    n_states: int
    n_actions: int
    n_outcomes: int

    def outcomes(self, values: Tensor, dim: int = -1) -> Tensor:
        """Values of states as values of outcomes: the end of an episode is worth 0."""
        missing = self.n_outcomes - values.shape[dim]
        padding = (0, 0) * (-dim - 1) + (0, missing)
        return torch.nn.functional.pad(values, padding) if missing else values


@dataclass(frozen=True, eq=False)
class DenseLayout(_Shape):
    def suits_kernels(self, entries: Tensor, *others: Tensor | None, steps: int = 1) -> bool:
        """Whether the compiled twins are to do a job of so many steps on these tensors."""
        return False

    def at_outcome(self, values: Tensor) -> Tensor:
        """(..., K) → entries."""
        return values[..., None, None, :]

    def at_pair(self, values: Tensor) -> Tensor:
        """(..., S, A) → entries."""
        return values[..., None]

    def per_pair(self, entries: Tensor) -> Tensor:
        """Entries → their (..., S, A) sums."""
        return entries.sum(-1)

    def per_outcome(self, entries: Tensor) -> Tensor:
        """Entries → their (..., K) sums."""
        return entries.sum((-3, -2))

    def staying(self, entries: Tensor) -> Tensor:
        """(..., S, A) the entries whose outcome is their own state."""
        return entries.diagonal(dim1=-3, dim2=-1).mT

    def over_actions(self, entries: Tensor) -> Tensor:
        """For each entry, the sum of those with the same state and outcome."""
        return entries.sum(-2, keepdim=True)

    def apply(self, entries: Tensor, x: Tensor) -> Tensor:
        """Σ over outcomes: (..., K, k) → (..., S, A, k)."""
        return (entries.flatten(-3, -2) @ x).unflatten(-2, (self.n_states, self.n_actions))

    def apply_transposed(self, entries: Tensor, y: Tensor) -> Tensor:
        """Σ over pairs: (..., S, A, k) → (..., K, k)."""
        return entries.flatten(-3, -2).mT @ y.flatten(-3, -2)

    def outer(self, pairs: Tensor, outcomes: Tensor) -> Tensor:
        """The entries of Σₜ pairs·outcomes, for (T, ..., S, A) and (T, ..., K)."""
        product = pairs.flatten(-2).movedim(0, -1) @ outcomes.movedim(0, -2)
        return product.unflatten(-2, (self.n_states, self.n_actions))

    def between_states(self, entries: Tensor, weights: Tensor) -> Tensor:
        """Σ over actions with (..., S, A) weights, as a dense (..., S, K)."""
        return (weights[..., None, :] @ entries).squeeze(-2)

    def to_dense(self, entries: Tensor, unstored: Tensor | None = None) -> Tensor:
        """(..., S, A, K), with the (..., S, A) values `unstored` (or 0) where nothing is stored."""
        return entries


@dataclass(frozen=True, eq=False)
class SparseLayout(_Shape):
    """The methods of `DenseLayout`, for entries at the pattern's (pair, outcome) places."""

    pattern: Pattern

    def suits_kernels(self, entries: Tensor, *others: Tensor | None, steps: int = 1) -> bool:
        alike = all(each is None or not each.ndim or each.dtype == entries.dtype for each in others)
        return alike and dispatch.suits_kernels(self.pattern, entries, *others, steps=steps)

    def at_outcome(self, values: Tensor) -> Tensor:
        return values.index_select(-1, self.pattern.columns)

    def at_pair(self, values: Tensor) -> Tensor:
        return values.flatten(-2).index_select(-1, self.pattern.rows)

    def per_pair(self, entries: Tensor) -> Tensor:
        total = _sum_by(self.pattern.rows, entries, self.n_states * self.n_actions)
        return total.unflatten(-1, (self.n_states, self.n_actions))

    def per_outcome(self, entries: Tensor) -> Tensor:
        return _sum_by(self.pattern.columns, entries, self.n_outcomes)

    def staying(self, entries: Tensor) -> Tensor:
        return self.per_pair(
            entries * (self.pattern.rows // self.n_actions == self.pattern.columns)
        )

    def over_actions(self, entries: Tensor) -> Tensor:
        distinct, group = self._state_outcome_groups
        return _sum_by(group, entries, len(distinct)).index_select(-1, group)

    def apply(self, entries: Tensor, x: Tensor) -> Tensor:
        return product(self.pattern, entries, x).unflatten(-2, (self.n_states, self.n_actions))

    def apply_transposed(self, entries: Tensor, y: Tensor) -> Tensor:
        return product(self.pattern, entries, y.flatten(-3, -2), transposed=True)

    def outer(self, pairs: Tensor, outcomes: Tensor) -> Tensor:
        unbatched = (pairs.ndim, outcomes.ndim) == (3, 2)
        if unbatched and self.suits_kernels(pairs, outcomes, steps=len(pairs)):
            return self._compiled_outer(pairs, outcomes)
        terms = (self.at_pair(w) * self.at_outcome(x) for w, x in zip(pairs, outcomes, strict=True))
        return sum(terms, next(terms))

    def between_states(self, entries: Tensor, weights: Tensor) -> Tensor:
        size = self.n_states * self.n_outcomes
        total = _sum_by(self._state_outcome(), self.at_pair(weights) * entries, size)
        return total.unflatten(-1, (self.n_states, self.n_outcomes))

    def to_dense(self, entries: Tensor, unstored: Tensor | None = None) -> Tensor:
        shape = self.n_states, self.n_actions, self.n_outcomes
        place = self.pattern.rows.long() * self.n_outcomes + self.pattern.columns
        dense = _sum_by(place, entries, shape[0] * shape[1] * shape[2]).unflatten(-1, shape)
        if unstored is None:
            return dense
        return torch.where(self.to_dense(torch.ones_like(entries)) > 0, dense, unstored[..., None])

    def _compiled_outer(self, pairs: Tensor, outcomes: Tensor) -> Tensor:
        x, weights = dispatch.array(outcomes.T), dispatch.array(pairs.flatten(1))
        entries = torch.from_numpy(np.zeros(len(self.pattern.columns), x.dtype))
        job = partial(outer, dispatch.rows_of(self.pattern, entries), weights, x)
        in_parts(job, weights.shape[1], len(entries))
        return entries

    def _state_outcome(self) -> Tensor:
        return (self.pattern.rows // self.n_actions).long() * self.n_outcomes + self.pattern.columns

    @cached_property
    def _state_outcome_groups(self) -> tuple[Tensor, Tensor]:
        return torch.unique(self._state_outcome(), return_inverse=True)


EntryLayout = DenseLayout | SparseLayout


def sparse_layout(
    pair: Tensor, outcome: Tensor, n_states: int, n_actions: int, n_outcomes: int
) -> SparseLayout:
    """The layout of (E,) entries that are distinct, and sorted by pair, then outcome."""
    pattern = Pattern.of(pair.int(), outcome.int(), (n_states * n_actions, n_outcomes))
    return SparseLayout(n_states, n_actions, n_outcomes, pattern)


def _sum_by(index: Tensor, entries: Tensor, size: int) -> Tensor:
    return entries.new_zeros((*entries.shape[:-1], size)).index_add(-1, index, entries)
