"""A policy's transition matrix for the kernels: the twin of `TransitionMatrix` and `krylov`."""

from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from torchup.numerics import krylov
from torchup.numerics.kernels import pairs, sweeps
from torchup.numerics.kernels.dispatch import array, rows_of
from torchup.numerics.kernels.rows import Array, SparseRows
from torchup.numerics.kernels.threads import in_parts
from torchup.numerics.matrix import ChainTerms
from torchup.numerics.pattern import Pattern


class CompiledMatrix:
    """T = Σₐ weights·W + left rightᵀ. Products are exact; `approach` works on a float32 copy."""

    in_float32 = True

    def __init__(
        self, rows: SparseRows, n_outcomes: int, weights: Array, left: Array, right: Array
    ) -> None:
        self._rows, self._n_outcomes = rows, n_outcomes
        self._weights, self._left, self._right = weights, left, right
        self._used: int | None = None

    @classmethod
    def of(cls, pattern: Pattern, terms: ChainTerms) -> "CompiledMatrix":
        return cls(rows_of(pattern, terms.values), pattern.shape[1], *map(array, terms[1:]))

    def times(self, x: Tensor, adjoint: bool) -> Tensor:
        """T x or Tᵀ x, for (S, k) columns."""
        n_states, columns = len(x), array(x.T)
        if self._n_outcomes > n_states:
            columns = np.pad(columns, ((0, 0), (0, 1)))
        out = np.zeros_like(columns)
        left, right = (self._right, self._left) if adjoint else (self._left, self._right)
        for column, product in zip(columns, out, strict=True):
            if self._has_rank_one:
                product[:n_states] = left * (right * column[:n_states]).sum()
            add_product(self._rows, self._weights, adjoint, column, product)
        return torch.from_numpy(out[:, :n_states].T)

    def approach(self, b: Tensor, adjoint: bool, reduction: float, *, level: bool) -> Tensor:
        """As `krylov.approach`."""
        columns = array(b.T)
        out = np.zeros_like(columns)
        for column, x in zip(columns, out, strict=True):
            self.improve(x, column, reduction, krylov.MOST_STEPS, adjoint=adjoint, level=level)
        return torch.from_numpy(out.T)

    def improve(
        self,
        x: Array,
        residual: Array,
        reduction: float,
        steps: int,
        *,
        adjoint: bool = False,
        level: bool = True,
    ) -> None:
        """Moves an (S,) x so that its residual shrinks by `reduction`, or for so many steps."""
        if self._used is None:
            self.renew(None)
        work, shadow = self._work, _shadow(len(x))
        sweeps.approach(self._copy, adjoint, residual, x, work, shadow, level, reduction, steps)

    def renew(self, states: Array | None) -> None:
        """Takes note that the weights of these states, or of all, were changed in place."""
        gather = partial(sweeps.gather_rows, self._rows, self._weights, self._left, self._copy)
        (n_states, n_actions), starts = self._weights.shape, self._rows.starts
        # Rows that grow are appended out of order, which slows the sweeps if they are many.
        if self._used is not None and states is not None and 8 * len(states) < n_states:
            self._used = gather(states, self._used)
            if self._used >= 0:
                return

        def gather_part(first: int, last: int) -> int:
            self._copy.starts[first:last] = self._copy.ends[first:last] = 0
            return gather(np.arange(first, last, dtype=np.uint32), int(starts[first * n_actions]))

        self._used = in_parts(gather_part, n_states, len(self._rows.values))[-1]

    @cached_property
    def _work(self) -> Array:
        return np.empty((6, len(self._left)), np.float32)

    @cached_property
    def _has_rank_one(self) -> bool:
        return bool(self._right.any())

    @cached_property
    def _copy(self) -> sweeps.Rough:
        """It has room for all of W, which takes no memory until it is written."""
        n_states, room = len(self._left), len(self._rows.values)
        starts, ends, columns = (np.empty(size, np.uint32) for size in (n_states, n_states, room))
        values, scale, left = (np.empty(size, np.float32) for size in (room, n_states, n_states))
        right = self._right[: n_states * self._has_rank_one].astype(np.float32)
        return sweeps.Rough(starts, ends, columns, values, scale, left, right)


def add_product(rows: SparseRows, weights: Array, adjoint: bool, x: Array, out: Array) -> None:
    """`pairs.multiply` for all states. The adjoint adds to any place, so it gets one thread."""
    job = partial(pairs.multiply, rows, weights, adjoint, x, out)
    in_parts(job, len(weights), 0 if adjoint else len(rows.values))


@lru_cache(maxsize=1)
def _shadow(n_states: int) -> Array:
    return np.random.default_rng(0).random(n_states, np.float32) - np.float32(0.5)
