"""A policy's transition matrix T, laid out for many products outside autograd."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.numerics.buffers import copied, empty_like, picked
from torchup.numerics.pattern import Pattern, multiply

# A rough T leaves out what has less than this share of its state's weight.
_NEGLIGIBLE = 1e-4


class ChainTerms(NamedTuple):
    """T = Σₐ diag(weights[:, a]) Wₐ + left rightᵀ, where row (s, a) of W is row s of Wₐ.

    `values` are the (E,) entries of W, whose columns past S are ignored. `weights` is (S, A), and
    `left` and `right` are (S,).
    """

    values: Tensor
    weights: Tensor
    left: Tensor
    right: Tensor


class TransitionMatrix:
    """T, from only the rows of W that have weight: row i belongs to state `owner[i]`."""

    def __init__(
        self, pattern: Pattern, values: Tensor, weights: Tensor, owner: Tensor | None, n_states: int
    ) -> None:
        """`owner` is None where each state has one row."""
        self.pattern, self.values, self.weights, self.owner = pattern, values, weights, owner
        self.n_states = n_states
        self.rank_one: tuple[Tensor, Tensor] | None = None
        self._row_sums: dict[bool, Tensor] = {}

    @classmethod
    def of(cls, pattern: Pattern, terms: ChainTerms) -> "TransitionMatrix":
        (n_states, n_actions), weights = terms.weights.shape, terms.weights.flatten()
        used = weights.nonzero()[:, 0].int()
        if 2 * len(used) > len(weights):
            # The whole pattern needs no copy, and keeps its transpose for the next policy.
            used = torch.arange(len(weights), dtype=used.dtype, device=used.device)
            moves = cls(pattern, terms.values, weights, used // n_actions, n_states)
        else:
            moves = cls._of_rows(pattern, terms.values, weights, used, used // n_actions, n_states)
        if terms.left.any():
            moves.rank_one = terms.left, terms.right
        return moves

    @classmethod
    def _of_rows(
        cls, pattern: Pattern, values: Tensor, weights: Tensor, rows: Tensor, owner: Tensor, n: int
    ) -> "TransitionMatrix":
        taken, index = pattern.take(rows)
        one_each = len(rows) == n and bool(owner.diff().all())
        return cls(
            taken, picked(values, index), picked(weights, rows), None if one_each else owner, n
        )

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @cached_property
    def signed(self) -> bool:
        """Whether the part of rank one is negative, as it is for a long-run average."""
        return self.rank_one is not None and bool((self.rank_one[0] < -1e-4).any())

    @cached_property
    def rough(self) -> "TransitionMatrix":
        """Nearly T, in float32."""
        moves = self._without_traces()
        if moves.dtype != torch.float32:
            moves.values = copied(moves.values, torch.float32)
        if self.rank_one is not None:
            moves.rank_one = self.rank_one[0].float(), self.rank_one[1].float()
        return moves

    def _without_traces(self) -> "TransitionMatrix":
        """What a state borrows in traces goes to its other rows, if that halves the work."""
        pattern, weights, owner = self.pattern, self.weights.float(), self.owner
        if owner is not None:
            size = weights.abs()
            total = self._per_state(size)
            kept = size > picked(_NEGLIGIBLE * total, owner)
            if 2 * len(rows := kept.nonzero()[:, 0].int()) <= len(weights):
                weights = weights * picked(total / self._per_state(size * kept), owner)
                owner = picked(owner, rows)
                return self._of_rows(pattern, self.values, weights, rows, owner, self.n_states)
        return TransitionMatrix(pattern, self.values, weights, owner, self.n_states)

    def times(
        self, x: Tensor, adjoint: bool, out: Tensor | None = None, *, seldom: bool = False
    ) -> Tensor:
        """T x or Tᵀ x, for (S, k) columns. A product needed `seldom` is not worth a transpose."""
        ending = self.pattern.shape[1] - self.n_states
        out = empty_like(x) if out is None else out
        if adjoint:
            alone = self.owner is None
            spread = x * self.weights[:, None] if alone else multiply(self._to_rows, x)
            if seldom and not self.pattern.has_transpose:
                out.copy_(self.pattern.scatter(self.values, spread)[: self.n_states])
            elif ending:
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

    def row_sums(self, adjoint: bool) -> Tensor:
        """(S, 1) of T or Tᵀ."""
        if adjoint not in self._row_sums:
            self._row_sums[adjoint] = self.times(self.values.new_ones(self.n_states, 1), adjoint)
        return self._row_sums[adjoint]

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

    def _per_state(self, of_rows: Tensor) -> Tensor:
        return of_rows.new_zeros(self.n_states).index_add_(0, self._owners, of_rows)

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
