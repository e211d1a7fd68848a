"""Dense linear solves that stay right under every `torch.func` transform.

In torch 2.13, `linalg.solve` and `linalg.lu_solve` both give wrong results, with no error, when a
batch of matrices is broadcast against a larger batch of right-hand sides, as `vmap(jacrev(...))`
does. Triangular solves do not.
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from torchup.numerics.transforms import anywhere

_ONE_AT_A_TIME, _WORTH_A_LOOK = 128, 32


class Factored:
    """I − T for (..., n, n) matrices T, factored once for many solves.

    It is the transpose that is factored. Where the rows of T sum to at most 1, that needs no
    exchange of rows, so a large value leaves no rounding error in those that do not depend on it.
    """

    def __init__(self, t: Tensor) -> None:
        self._identity = torch.eye(t.shape[-1], dtype=t.dtype, device=t.device)
        self._lu, pivots, info = _lu((self._identity - t).mT)
        self.singular = info != 0
        self._order = self._inverse_order = None
        places = torch.arange(t.shape[-1], dtype=t.dtype, device=t.device)
        # Looking would stall an accelerator, and saves nothing on a small matrix.
        if not t.is_cpu or len(places) < _WORTH_A_LOOK or anywhere(pivots != places + 1):
            permutation = torch.lu_unpack(self._lu.detach(), pivots, unpack_data=False)[0]
            self._inverse_order = (permutation * places).sum(-1).long()
            self._order = self._inverse_order.argsort()

    def solve(self, b: Tensor, *, adjoint: bool = False) -> Tensor:
        """(I − T)⁻¹ b, or (I − T)⁻ᵀ b, for (..., n, k) columns."""
        if not adjoint:
            half = solve_triangular(self._lu.mT, b, upper=False)
            x = solve_triangular(self._lu.mT, half, upper=True, unitriangular=True)
            return _rows(x, self._inverse_order)
        half = solve_triangular(self._lu, _rows(b, self._order), upper=False, unitriangular=True)
        return solve_triangular(self._lu, half, upper=True)

    def inverse(self) -> Tensor:
        """(I − T)⁻¹."""
        return self.solve(self._identity)


def _lu(matrices: Tensor) -> tuple[Tensor, ...]:
    """torch's batched LU of larger matrices can give bad pivots on several CPU threads."""
    batch, threaded = matrices.shape[:-2], matrices.is_cpu and torch.get_num_threads() > 1
    if not (threaded and batch.numel() > 1 and matrices.shape[-1] >= _ONE_AT_A_TIME):
        return torch.linalg.lu_factor_ex(matrices)
    each = zip(*map(torch.linalg.lu_factor_ex, matrices.flatten(0, -3)), strict=True)
    return tuple(torch.stack(part).unflatten(0, batch) for part in each)


def _rows(columns: Tensor, order: Tensor | None) -> Tensor:
    if order is None:
        return columns
    columns, order = torch.broadcast_tensors(columns, order[..., None])
    return columns.gather(-2, order)
