"""Shrink the residual of x = b + T x for a substochastic T, given only products with T."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vector_norm

from torchup.numerics.safe import safe_divide

MOST_STEPS = 1000
# Reading a residual stalls an accelerator, so it is read only once in so many products.
_STRIDE = 4
# Past this factor a sweep, BiCGSTAB is faster.
_SLOW = 0.8

# T times (S, k) columns, as a new tensor.
Times = Callable[[Tensor], Tensor]


def approach(times: Times, b: Tensor, reduction: float, level: bool) -> Tensor:
    """(S, k) whose residual is `reduction` times that of 0, unless it runs out of steps.

    `level` allows adding a constant to x. That is fast, but leaves no entry at exactly 0.
    """
    scale = vector_norm(b, dim=0)
    r = b * safe_divide(torch.ones_like(scale), scale)
    x, target = torch.zeros_like(r), reduction * math.sqrt(b.shape[1])
    if level:
        x, r = _levelled_sweeps(times, r, target)
    if float(vector_norm(r)) > target:
        _bicgstab(times, x, r, target)
    return (x + r) * scale


def _levelled_sweeps(times: Times, b: Tensor, target: float) -> tuple[Tensor, Tensor]:
    """x and its residual, from plain sweeps for as long as they are fast.

    Where a chain mixes quickly, only the level of x converges slowly. So after each stride, x
    moves by the constant that makes its residual sum to 0.
    """
    leak = 1 - times(b.new_ones(len(b), 1))
    total_leak = leak.sum()
    x, r, size = torch.zeros_like(b), b.clone(), math.inf
    while True:
        shift = safe_divide(r.sum(0), total_leak)
        x.add_(shift)
        r.addcmul_(leak, shift, value=-1)
        previous, size = size, float(vector_norm(r))
        if not target < size < _SLOW**_STRIDE * previous:
            return x, r
        x.add_(r)
        for _ in range(_STRIDE - 1):
            x = times(x).add_(b)
        r = times(x).add_(b).sub_(x)


def _bicgstab(times: Times, x: Tensor, r: Tensor, target: float) -> None:
    """Improves x and its residual r in place."""
    # The textbook shadow vector, the first residual, often breaks down on these matrices.
    generator = torch.Generator(x.device).manual_seed(0)
    shadow = torch.rand(len(x), 1, generator=generator, dtype=x.dtype, device=x.device) - 0.5
    direction, rho = r.clone(), _dots(shadow, r)
    for step in range(1, MOST_STEPS + 1):
        v = direction - times(direction)
        alpha = safe_divide(rho, _dots(shadow, v))
        r.addcmul_(v, alpha, value=-1)
        t = r - times(r)
        omega = safe_divide(_dots(t, r), _dots(t, t))
        x.addcmul_(direction, alpha).addcmul_(r, omega)
        r.addcmul_(t, omega, value=-1)
        if step % _STRIDE == 0 and not float(vector_norm(r)) > target:
            return
        previous, rho = rho, _dots(shadow, r)
        beta = safe_divide(rho * alpha, previous * omega)
        direction = r.addcmul(direction.addcmul_(v, omega, value=-1), beta)


def _dots(x: Tensor, y: Tensor) -> Tensor:
    """Of each column of y with that of x, or with its only one."""
    if y.shape[1] == 1:
        # Several times faster than the matrix product.
        return torch.dot(x[:, 0], y[:, 0])
    return x[:, 0] @ y if x.shape[1] == 1 else (x.T @ y).diagonal()
