"""A policy's transition matrix T, laid out for many products outside autograd."""

from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.numerics import krylov
from torchup.numerics.pattern import Pattern, multiply


class ChainTerms(NamedTuple):
    """T = Σₐ diag(weights[:, a]) Wₐ + left rightᵀ, where row (s, a) of W is row s of Wₐ.

    `values` are the (E,) entries of W, whose columns past S are ignored. `weights` is (S, A), and
    `left` and `right` are (S,).
    """

    values: Tensor
    weights: Tensor
    left: Tensor
    right: Tensor

    @property
    def signed(self) -> bool:
        """Whether the part of rank one is negative, as it is for a long-run average."""
        return float(self.left.min()) < -1e-4


class TransitionMatrix:
    """T as the product of two sparse factors: the weights, and the rows of W that have any."""

    def __init__(self, pattern: Pattern, terms: ChainTerms) -> None:
        (self.n_states, n_actions), weights = terms.weights.shape, terms.weights.flatten()
        used = weights.nonzero()[:, 0].int()
        if 2 * len(used) > len(weights):
            # The whole pattern needs no copy, and keeps its transpose for the next policy.
            self._rows, self._values = pattern, terms.values
            used = torch.arange(len(weights), dtype=used.dtype, device=used.device)
        else:
            self._rows, index = pattern.take(used)
            self._values = terms.values.index_select(0, index)
        self._owners, self._weights = used // n_actions, weights.index_select(0, used)
        self.rank_one = (terms.left, terms.right) if terms.left.any() else None
        self.signed, self.in_float32 = terms.signed, terms.values.dtype == torch.float32

    def approach(self, b: Tensor, adjoint: bool, reduction: float, *, level: bool) -> Tensor:
        return krylov.approach(partial(self.times, adjoint=adjoint), b, reduction, level)

    def times(self, x: Tensor, adjoint: bool) -> Tensor:
        """T x or Tᵀ x, for (S, k) columns."""
        outer, inner = self._transposed_factors if adjoint else self._factors
        ending = inner.shape[1] - len(x)
        padded = torch.nn.functional.pad(x, (0, 0, 0, ending)) if ending else x
        moved = multiply(outer, multiply(inner, padded))[: len(x)]
        if self.rank_one is not None:
            left, right = self.rank_one[::-1] if adjoint else self.rank_one
            moved.addcmul_(left[:, None], right @ x)
        return moved

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """State, next state and share of the sparse part of T. A place may come more than once."""
        rows, columns = self._rows.rows, self._rows.columns
        share = self._values * self._weights.index_select(0, rows)
        inside = (columns < self.n_states) & (share != 0)
        return self._owners.index_select(0, rows)[inside], columns[inside], share[inside]

    def to_dense(self) -> Tensor:
        """(S, S)"""
        (state, outcome, share), n = self.entries(), self.n_states
        dense = share.new_zeros(n * n).index_add_(0, state * n + outcome, share).view(n, n)
        return dense if self.rank_one is None else dense + torch.outer(*self.rank_one)

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor]:
        rows = torch.arange(len(self._owners), dtype=torch.int32, device=self._owners.device)
        by_state = Pattern.of(self._owners, rows, (self.n_states, len(rows)))
        return by_state.matrix(self._weights), self._rows.matrix(self._values)

    @cached_property
    def _transposed_factors(self) -> tuple[Tensor, Tensor]:
        starts = torch.arange(len(self._owners) + 1, dtype=torch.int32, device=self._owners.device)
        by_row = Pattern(starts, self._owners, self.n_states)
        return self._rows.matrix(self._values, transposed=True), by_row.matrix(self._weights)
