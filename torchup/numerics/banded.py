"""Factor I − T where its states line up along a path: the chains that defeat iteration."""

from collections.abc import Callable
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


def banded(moves: TransitionMatrix) -> Callable[..., Tensor] | None:
    """A function like `Factored.solve`, by a sparse LU on the CPU.

    None if the factors would fill in past the limits, or do not exist.
    """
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

    def sparse_solve(b: Tensor, adjoint: bool) -> Tensor:
        x = np.empty(b.shape)
        x[order] = lu.solve(b.cpu().numpy()[order], "T" if adjoint else "N")
        return torch.from_numpy(x).to(b)

    def with_rank_one(b: Tensor, adjoint: bool) -> Tensor:
        """By Sherman and Morrison's formula."""
        if (rank_one := moves.rank_one) is None:
            return sparse_solve(b, adjoint)
        left, right = (each.double() for each in (rank_one[::-1] if adjoint else rank_one))
        x, spread = sparse_solve(b.double(), adjoint), sparse_solve(left[:, None], adjoint)
        return (x + spread * (right @ x) / (1 - right @ spread)).to(b)

    def refined(b: Tensor, adjoint: bool) -> Tensor:
        x = with_rank_one(b, adjoint)
        for _ in range(_REFINEMENTS):
            residual = b + moves.times(x, adjoint) - x
            if largest(residual) <= 120 * torch.finfo(b.dtype).eps * (largest(b) + largest(x)):
                return x
            x = x + with_rank_one(residual, adjoint)
        raise ConvergenceError("The chain mixes too slowly for a long-run average. Use a discount.")

    return refined if moves.signed else with_rank_one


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
