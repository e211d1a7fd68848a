"""Factor I − T where its states line up along a path: the chains that defeat iteration."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.errors import ConvergenceError
from torchup.numerics.matrix import TransitionMatrix
from torchup.numerics.transforms import largest

_MOST_ENTRIES, _MOST_OPERATIONS = 50_000_000, 2e10
# A state with so many times the mean number of neighbours, such as a restart, is ordered last.
_HUB = 10
# Without its negative part, a signed T may have no inverse. A leak gives it one, and refinement
# takes the leak's error out.
_LEAK, _REFINEMENTS = 1e-11, 30


class Banded:
    """A sparse LU on the CPU. The rank-one part of T follows by Sherman and Morrison's formula."""

    def __init__(self, lu: Any, order: np.ndarray, moves: TransitionMatrix) -> None:
        self._lu, self._order, self._moves = lu, order, moves

    @classmethod
    def of(cls, moves: TransitionMatrix) -> "Banded | None":
        """None if the factors would fill in past the limits, or do not exist."""
        from scipy.sparse import csr_array, eye_array
        from scipy.sparse.linalg import splu

        n = moves.n_states
        state, outcome, share = (each.cpu().numpy() for each in moves.entries())
        if moves.signed:
            share = share.astype(np.float64) * (1 - _LEAK)
        matrix = eye_array(n, format="csr") - csr_array((share, (state, outcome)), shape=(n, n))
        order = _narrow_order(abs(matrix) + abs(matrix.T) + eye_array(n, format="csr"))
        if order is None:
            return None
        try:
            # I − T is diagonally dominant, so it needs no pivots, and the fill stays in the band.
            lu = splu(matrix[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0)
        except RuntimeError:
            return None
        return cls(lu, order, moves)

    def solve(self, b: Tensor, *, adjoint: bool) -> Tensor:
        """(I − T)⁻¹ b, or (I − T)⁻ᵀ b, for (S, k) columns."""
        x = self._solve(b, adjoint)
        if not self._moves.signed:
            return x
        for _ in range(_REFINEMENTS):
            residual = b + self._moves.times(x, adjoint) - x
            if largest(residual) <= 120 * torch.finfo(b.dtype).eps * (largest(b) + largest(x)):
                return x
            x = x + self._solve(residual, adjoint)
        raise ConvergenceError("The chain mixes too slowly for a long-run average. Use a discount.")

    def _solve(self, b: Tensor, adjoint: bool) -> Tensor:
        if (rank_one := self._moves.rank_one) is None:
            return self._sparse_solve(b, adjoint)
        x = self._sparse_solve(b.double(), adjoint)
        left, right = (each.double() for each in (rank_one[::-1] if adjoint else rank_one))
        spread = self._sparse_solve(left[:, None], adjoint)
        return (x + spread * (right @ x) / (1 - right @ spread)).to(b)

    def _sparse_solve(self, b: Tensor, adjoint: bool) -> Tensor:
        x = np.empty(b.shape)
        x[self._order] = self._lu.solve(b.cpu().numpy()[self._order], "T" if adjoint else "N")
        return torch.from_numpy(x).to(b)


def _narrow_order(links: Any) -> np.ndarray | None:
    """An order of a symmetric pattern's states whose band is affordable, if one is found."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    neighbours = np.diff(links.indptr)
    hub = neighbours > _HUB * neighbours.mean()
    plain = np.flatnonzero(~hub)
    along = reverse_cuthill_mckee(links[plain][:, plain], symmetric_mode=True)
    order = np.concatenate([plain[along], np.flatnonzero(hub)])
    ordered = links[order][:, order]
    first = np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
    # Eliminating a state touches the rows that have begun by then, and are not yet done.
    open_rows = np.bincount(first, minlength=len(order)).cumsum() - np.arange(len(order))
    cheap = open_rows.sum() <= _MOST_ENTRIES and (open_rows**2.0).sum() <= _MOST_OPERATIONS
    return order if cheap else None
