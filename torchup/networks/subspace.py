"""Solving with a large, ill-conditioned matrix of low effective rank, given its products."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchup.errors import ConvergenceError

_KEPT_ENTRIES = 2**25
_BLOCK = 32
_MAX_ROUNDS = 3000


class Subspace:
    """The generalised conjugate residual method for (M + ridge·I) x = b.

    A network's gradients span few directions that matter, and every right-hand side needs about
    the same ones. So the search directions are kept between solves, up to a memory limit, and
    later solves need few products or none.
    """

    def __init__(self, product: Callable[[Tensor], Tensor], ridge: float, like: Tensor) -> None:
        self._product, self._ridge = product, ridge
        size = len(like)
        capacity = min(size + _BLOCK, max(_KEPT_ENTRIES // size, 2 * _BLOCK))
        # The images are orthonormal, and row k of them is the matrix times direction k.
        self._directions = like.new_empty(capacity, size, dtype=torch.float64)
        self._images = torch.empty_like(self._directions)
        self._kept = 0

    def solve(self, sides: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
        """Solutions and residuals for (K, P) right-hand sides, to a relative tolerance."""
        solution, residual = torch.zeros_like(sides), sides.clone()
        lengths = sides.norm(dim=1, keepdim=True).clamp(min=torch.finfo(sides.dtype).tiny)
        fresh = slice(0, self._kept)
        for _ in range(_MAX_ROUNDS):
            coefficients = residual @ self._images[fresh].T
            solution += coefficients @ self._directions[fresh]
            residual -= coefficients @ self._images[fresh]
            relative = residual / lengths
            worst, rows = relative.norm(dim=1).topk(min(_BLOCK, len(sides)))
            if worst[0] <= tolerance:
                return solution, residual
            fresh = self._extend(relative[rows[worst > tolerance]])
            if fresh.start == fresh.stop:
                break
        raise ConvergenceError(
            f"The matrix-free solve stopped at a relative residual of {float(worst[0]):.2g}, "
            f"short of {tolerance:.2g}. Use a smaller or a float64 network, standardise the "
            "states, or lower gamma."
        )

    def _extend(self, candidates: Tensor) -> slice:
        directions = _whitening(candidates) @ candidates
        if self._kept + len(directions) > len(self._images):
            self._kept //= 2
        images = self._product(directions) + self._ridge * directions
        old = slice(0, self._kept)
        # Twice, because once leaves rounding errors as large as what is new.
        for _ in range(2):
            overlap = images @ self._images[old].T
            images = images - overlap @ self._images[old]
            directions = directions - overlap @ self._directions[old]
            whitening = _whitening(images)
            images, directions = whitening @ images, whitening @ directions
        fresh = slice(self._kept, self._kept + len(images))
        self._images[fresh], self._directions[fresh] = images, directions
        self._kept = fresh.stop
        return fresh


def _whitening(rows: Tensor) -> Tensor:
    """The matrix that makes `rows` orthonormal, less the directions that they barely span."""
    spread, axes = torch.linalg.eigh(rows @ rows.T)
    spanned = spread > 1e-12 * spread[-1:]
    return (axes[:, spanned] / spread[spanned].sqrt()).T
