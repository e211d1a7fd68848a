"""A policy's transition matrix T, laid out for many products outside autograd."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.numerics import krylov
from torchup.numerics.buffers import empty_like, picked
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
    """T, from only the rows of W that have weight: row i belongs to state `owner[i]`.

    `owner` is None where each state has one row.
    """

    def __init__(self, pattern: Pattern, terms: ChainTerms) -> None:
        (self.n_states, n_actions), weights = terms.weights.shape, terms.weights.flatten()
        self.values, used = terms.values, weights.nonzero()[:, 0].int()
        if 2 * len(used) > len(weights):
            # The whole pattern needs no copy, and keeps its transpose for the next policy.
            self.pattern, self.weights, used = pattern, weights, self._numbers(len(weights))
        else:
            self.pattern, index = pattern.take(used)
            self.values, self.weights = picked(terms.values, index), picked(weights, used)
        owner = used // n_actions
        self.owner = None if len(used) == self.n_states and owner.diff().all() else owner
        self.rank_one = (terms.left, terms.right) if terms.left.any() else None
        self.signed, self.in_float32 = terms.signed, terms.values.dtype == torch.float32

    def approach(self, b: Tensor, adjoint: bool, reduction: float, *, level: bool) -> Tensor:
        return krylov.approach(self, b, adjoint, reduction, level)

    def times(self, x: Tensor, adjoint: bool, out: Tensor | None = None) -> Tensor:
        """T x or Tᵀ x, for (S, k) columns."""
        ending = self.pattern.shape[1] - self.n_states
        out = empty_like(x) if out is None else out
        if adjoint:
            alone = self.owner is None
            spread = x * self.weights[:, None] if alone else multiply(self._to_rows, x)
            if ending:
                out.copy_(multiply(self._transposed, spread)[: self.n_states])
            else:
                multiply(self._transposed, spread, out)
        else:
            padded = torch.nn.functional.pad(x, (0, 0, 0, ending)) if ending else x
            if self.owner is None:
                multiply(self._matrix, padded, out).mul_(self.weights[:, None])
            else:
                multiply(self._to_states, multiply(self._matrix, padded), out)
        if self.rank_one is not None:
            left, right = self.rank_one[::-1] if adjoint else self.rank_one
            out.addcmul_(left[:, None], right @ x)
        return out

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """State, next state and share of the sparse part of T. A place may come more than once."""
        rows, columns = self.pattern.rows, self.pattern.columns
        share = self.values * picked(self.weights, rows)
        inside = (columns < self.n_states) & (share != 0)
        return picked(self._owners, rows)[inside], columns[inside], share[inside]

    def to_dense(self) -> Tensor:
        """(S, S)"""
        (state, outcome, share), n = self.entries(), self.n_states
        dense = share.new_zeros(n * n).index_add_(0, state * n + outcome, share).view(n, n)
        return dense if self.rank_one is None else dense + torch.outer(*self.rank_one)

    def _numbers(self, count: int) -> Tensor:
        return torch.arange(count, dtype=torch.int32, device=self.values.device)

    @property
    def _owners(self) -> Tensor:
        return self._numbers(self.n_states) if self.owner is None else self.owner

    @cached_property
    def _matrix(self) -> Tensor:
        return self.pattern.matrix(self.values)

    @cached_property
    def _transposed(self) -> Tensor:
        return self.pattern.matrix(self.values, transposed=True)

    @cached_property
    def _to_states(self) -> Tensor:
        """The weights as an (S, rows) matrix."""
        shape = self.n_states, len(self.weights)
        return Pattern.of(self._owners, self._numbers(shape[1]), shape).matrix(self.weights)

    @cached_property
    def _to_rows(self) -> Tensor:
        """Its transpose."""
        starts = self._numbers(len(self.weights) + 1)
        return Pattern(starts, self._owners, self.n_states).matrix(self.weights)
