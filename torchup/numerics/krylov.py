"""Solve x = b + T x for a substochastic T, given only products with T."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchup.errors import ConvergenceError
from torchup.numerics.safe import safe_divide

Operator = Callable[[Tensor], Tensor]

_RESTARTS = 20
_STEPS_PER_RESTART = 1000
_PLAIN_SWEEPS = 200
# Reading a residual stalls an accelerator, so it is read only this often.
_CHECK_EVERY = 4


def solve_iteratively(step: Operator, b: Tensor) -> Tensor:
    """The (n, k) solution, with each column's residual near the rounding error of its size."""
    tolerance = 30 * torch.finfo(b.dtype).eps
    generator = torch.Generator(b.device).manual_seed(0)
    scale = b.abs().amax(0)
    b = safe_divide(b, scale)
    x, residual = torch.zeros_like(b), b
    for _ in range(_RESTARTS):
        # The textbook shadow vector, the first residual, often breaks down on these matrices.
        shadow = torch.rand(len(b), 1, generator=generator, dtype=b.dtype, device=b.device) - 0.5
        attempt = _bicgstab(step, x, residual, shadow, tolerance)
        better = _size(b + step(attempt) - attempt) < _size(residual)
        x = torch.where(better, attempt, x)
        if not better.all():
            for _ in range(_PLAIN_SWEEPS):
                x = b + step(x)
        residual = b + step(x) - x
        if _small(residual, x, 4 * tolerance):
            return x * scale
    raise ConvergenceError(
        f"The linear solve stopped at a relative residual of {float(_size(residual).max()):.1e}. "
        'Lower gamma, use float64, or build the model with storage="dense".'
    )


def _size(columns: Tensor) -> Tensor:
    return columns.abs().amax(0)


def _small(residual: Tensor, x: Tensor, tolerance: float) -> bool:
    return bool((_size(residual) <= tolerance * (1 + _size(x))).all())


def _bicgstab(step: Operator, x: Tensor, r: Tensor, shadow: Tensor, tolerance: float) -> Tensor:
    direction, rho = r, (shadow * r).sum(0)
    for iteration in range(1, _STEPS_PER_RESTART + 1):
        v = direction - step(direction)
        alpha = safe_divide(rho, (shadow * v).sum(0))
        s = r - alpha * v
        t = s - step(s)
        omega = safe_divide((t * s).sum(0), (t * t).sum(0))
        x = x + alpha * direction + omega * s
        r = s - omega * t
        if iteration % _CHECK_EVERY == 0 and (_small(r, x, tolerance) or r.isnan().any()):
            break
        previous, rho = rho, (shadow * r).sum(0)
        direction = r + safe_divide(rho * alpha, previous * omega) * (direction - omega * v)
    return x
