"""The Markov chain that neighbours make of a log's rows, and a policy's visits to them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from torchup.errors import ConvergenceError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TOLERANCE = 1e-12
_MOST_STEPS = 3000


class Chain:
    """Row i goes on with `discount[i]` to groups by `onward`, (N, G), and so to their `members`.

    Attributes:
        endless: (N,) rows from which an undiscounted chain would never end. It stops at them.
    """

    def __init__(self, discount: np.ndarray, onward: "csr_array", members: "csr_array") -> None:
        self.endless = _endless(discount, onward, members)
        self._discount = discount * ~self.endless
        self._onward, self._members = onward, members

    def visits(self, first: np.ndarray) -> np.ndarray:
        """(N,) the solution of w = w₀ + Lᵀw, for (G,) shares of the first step."""
        into_groups, into_rows = self._onward.T.tocsr(), self._members.T.tocsr()
        w = _sum_of_powers(
            lambda w: into_rows @ (into_groups @ (self._discount * w)), into_rows @ first
        )
        return np.where(w > 10 * _TOLERANCE, w, 0)

    def values(self, pay: np.ndarray) -> np.ndarray:
        """(N,) the solution of u = pay + Lu: what the chain collects from each row on."""
        return _sum_of_powers(lambda u: self._discount * (self._onward @ (self._members @ u)), pay)


def _sum_of_powers(step: Callable[[np.ndarray], np.ndarray], first: np.ndarray) -> np.ndarray:
    """x = first + step(x)."""
    from scipy.sparse.linalg import LinearOperator, bicgstab, gcrotmk

    size, scale = len(first), abs(first).sum()
    if not scale:
        return first
    first = first / scale
    system = LinearOperator((size, size), lambda x: x - step(x), dtype=np.float64)
    # BiCGSTAB often breaks down from a sparse first residual.
    guess = np.random.default_rng(0).random(size) / size
    for solver in (bicgstab, gcrotmk):
        x, _ = solver(system, first, guess, rtol=_TOLERANCE, maxiter=_MOST_STEPS)
        if (residual := abs(system @ x - first).sum()) < 1e-8:
            return scale * x
    raise ConvergenceError(
        f"The correction is left with a residual of {residual:.3g}. Lower gamma."
    )


def _endless(discount: np.ndarray, onward: "csr_array", members: "csr_array") -> np.ndarray:
    from scipy.sparse import block_array
    from scipy.sparse.csgraph import dijkstra

    leaks = discount * onward.sum(1) < 1 - 1e-12
    if leaks.all() or not leaks.any():
        return ~leaks
    backwards = block_array([[None, members.T], [onward.T, None]], format="csr")
    backwards.indices, backwards.indptr = (
        index.astype(np.int32) for index in (backwards.indices, backwards.indptr)
    )
    steps = dijkstra(backwards, indices=np.flatnonzero(leaks), unweighted=True, min_only=True)
    return np.isinf(steps[: len(leaks)])
