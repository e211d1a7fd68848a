"""The fixed point x = T(x) of any torch function T, and its derivatives, from products alone.

With J = ∂T/∂x, whatever moves T by δ moves x by (I − J)⁻¹ δ. Autodiff gives J v and Jᵀ v, and
iteration makes a solve of them, so neither the sweeps nor a large J are ever stored.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, InputError
from torchup.models.model import MAX_DENSE_ENTRIES, check_dense_size
from torchup.numerics import krylov
from torchup.numerics.caching import cached_property
from torchup.numerics.dense import Factored
from torchup.numerics.torch_private import forward_mode_depth, inside_transforms
from torchup.numerics.transforms import anywhere, is_tracked, largest, peek, plain_autograd, refuse

Map = Callable[[Tensor], Tensor]
# A constant matrix, or with `True` its transpose, times a vector in the shape of x.
Linear = Callable[[Tensor, bool], Tensor]

MAX_SWEEPS = 100_000
# Writing J out takes a product for each value, and a solve by iteration takes about so many.
PRODUCTS_A_SOLVE = 128
# Reading a residual stalls an accelerator, so it is read only once in so many sweeps.
_STRIDE = 8
# The residual may stand still for this share of the sweeps, as it does along a corridor.
_PATIENCE = 0.02
_ROUNDS = 10
_CHUNK_ENTRIES = 2**22
_NOT_UNIQUE = "The fixed point is not unique: the operator is not a contraction."


class Contraction:
    """`plain` is the fixed point without derivatives, and `value` has them up to the third.

    Plain sweeps find half of its digits, and so show that T contracts. Newton's method, which
    would as gladly find a fixed point that repels, adds the rest.
    """

    def __init__(self, operator: Map, initial: Tensor, max_sweeps: int = MAX_SWEEPS) -> None:
        self._operator = operator
        near = _swept(operator, initial.detach(), 0.5, max_sweeps)
        times, solve = _linearised(operator, near)
        moved = operator(near).detach()
        _check_slope(operator, near, moved, times)
        self.plain = _swept(operator, near + solve(moved - near, False), 0.75, max_sweeps)

    @cached_property
    def value(self) -> Tensor:
        return self._with_derivatives(self._operator, self.plain, False)

    def solve(self, rows: Tensor, *, adjoint: bool) -> Tensor:
        """(I − J)⁻¹, or its transpose, times each of (k, *x.shape) rows; differentiable."""
        x = self.value
        if x.numel() <= min(PRODUCTS_A_SOLVE * len(rows), MAX_DENSE_ENTRIES**0.5):
            return self._factored.solve(rows.reshape(len(rows), -1).T, adjoint=adjoint).T.reshape(
                rows.shape
            )
        pull = torch.func.vjp(self._operator, x)[1] if adjoint else None

        def solved(row: Tensor) -> Tensor:
            def sweep(y: Tensor) -> Tensor:
                return row + (pull(y)[0] if pull else torch.func.jvp(self._operator, (x,), (y,))[1])

            return self._with_derivatives(sweep, self._linear[1](row.detach(), adjoint), adjoint)

        return torch.stack([solved(row) for row in rows])

    def _with_derivatives(self, sweep: Map, x: Tensor, adjoint: bool) -> Tensor:
        """Each step of Newton's method with a constant J is 0, and makes one more order exact."""
        if not is_tracked(moved := sweep(x)):
            return x
        times, solve = self._linear
        step = solve(moved - moved.detach(), adjoint)
        for _ in range(2):
            # The first derivatives cancel here, so a plain gradient costs only one solve.
            moved = sweep(x + step)
            step = solve(moved - moved.detach() - times(step, adjoint), adjoint)
        return x + step

    @functools.cached_property
    def _linear(self) -> tuple[Linear, Linear]:
        return _linearised(self._operator, self.plain)

    @cached_property
    def _factored(self) -> Factored:
        return Factored(jacobian(self._operator, self.value))


def chunk_size(*sizes: int) -> int:
    """How many products to take at once, where each may hold so many numbers on its way."""
    return max(1, _CHUNK_ENTRIES // max(*sizes, 1))


def jacobian(f: Map, x: Tensor, n_outputs: int | None = None) -> Tensor:
    """(outputs, inputs), for as many outputs as inputs by default."""
    n = x.numel() if n_outputs is None else n_outputs
    chunk = chunk_size(n * n, x.numel())
    return torch.func.jacrev(f, chunk_size=chunk if chunk < n else None)(x).reshape(n, x.numel())


def _swept(operator: Map, x: Tensor, digits: float, max_sweeps: int) -> Tensor:
    """Sweeps until this share of the digits of x stands still."""
    first, least, least_at = 0.0, math.inf, 0
    for sweep in range(max_sweeps):
        previous, x = x, operator(x)
        if not isinstance(x, Tensor) or x.shape != previous.shape:
            got = tuple(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise InputError(
                f"The operator must keep the shape {tuple(previous.shape)}; got {got}."
            )
        x = x.detach()
        if sweep % _STRIDE:
            continue
        residual, eps = largest(x - previous), torch.finfo(x.dtype).eps
        if not math.isfinite(residual):
            raise ConvergenceError(
                f"The operator gave NaN or infinity by sweep {sweep + 1:,}. Either it is "
                "undefined there, or the sweeps diverged because it is not a contraction."
            )
        first = first or residual
        if residual <= eps**digits * max(largest(x), eps * first):
            return x
        if residual < least * (1 - eps**0.5):
            least, least_at = residual, sweep
        elif sweep - least_at > max(_PATIENCE * max_sweeps, 100):
            break
    raise ConvergenceError(
        f"The operator still moved x by {residual:.1e} after {sweep + 1:,} sweeps. "
        "Check that it is a contraction. If it is a slow one, lower gamma, or raise max_sweeps "
        "(max_iterations in solve)."
    )


def _check_slope(operator: Map, x: Tensor, moved: Tensor, times: Linear) -> None:
    """In one direction without a pattern."""
    direction = torch.arange(1, x.numel() + 1, device=x.device).to(x).sin().reshape(x.shape)
    slope = times(direction, True)
    refuse(~slope.isfinite(), "The operator's derivative is not finite at its fixed point.")
    if not anywhere(slope != direction):
        raise ConvergenceError(_NOT_UNIQUE)
    nudge = torch.finfo(x.dtype).eps ** 0.5 * largest(x) * direction
    if not anywhere(slope != 0) and largest(operator(x + nudge) - moved) > 1e-3 * largest(nudge):
        raise InputError(
            "The operator depends on x but breaks the graph, so its derivatives would be wrong. "
            "Use torch throughout, without detach, torch.tensor, float or NumPy."
        )


def _linearised(operator: Map, x: Tensor) -> tuple[Linear, Linear]:
    """J and (I − J)⁻¹ at x, as constants that any transform may pass through."""
    if x.numel() > PRODUCTS_A_SOLVE and (products := _Products.of(operator, x)):
        return (
            lambda v, adjoint: _Constant.apply(v, products.product, adjoint),
            lambda v, adjoint: _Constant.apply(v, products.solve, adjoint),
        )
    check_dense_size(
        x.numel() ** 2,
        "Under vmap, jacfwd(jacfwd(...)) or inference mode, the operator's Jacobian",
        "Use a batch dimension, torch.func.hessian or no_grad instead.",
    )
    matrix = jacobian(operator, x).detach()
    system = Factored(matrix)
    if anywhere(system.singular):
        raise ConvergenceError(_NOT_UNIQUE)
    return (
        lambda v, adjoint: ((matrix.T if adjoint else matrix) @ v.flatten()).reshape(v.shape),
        lambda v, adjoint: system.solve(v.reshape(-1, 1), adjoint=adjoint).reshape(v.shape),
    )


class _Products:
    """One recorded sweep gives all products. It lies beneath any `torch.func` transform."""

    def __init__(self, x: Tensor, moved: Tensor) -> None:
        self._x, self._moved = x, moved

    @classmethod
    def of(cls, operator: Map, x: Tensor) -> "_Products | None":
        """None under the transforms that a custom Function cannot serve."""
        if (
            peek(x).shape != x.shape
            or forward_mode_depth() > 1
            or torch.is_inference_mode_enabled()
        ):
            return None
        plain = peek(x)
        with plain_autograd():
            leaf = plain.clone().requires_grad_()
            constant = 0 * leaf
        with torch.enable_grad():
            moved = torch.func.debug_unwrap(operator(leaf))
        if moved.requires_grad:
            return cls(leaf, moved)
        # Either J is 0, or `no_grad` around a transform has kept the sweep from being recorded.
        return None if inside_transforms() else cls(leaf, constant)

    def product(self, v: Tensor, adjoint: bool) -> Tensor:
        of, by = (self._moved, self._x) if adjoint else self._transposed
        return torch.autograd.grad(of, by, v, retain_graph=True, materialize_grads=True)[0]

    def solve(self, b: Tensor, adjoint: bool) -> Tensor:
        """To rounding error. Where BiCGSTAB stalls, plain sweeps go on."""
        size, eps = largest(b), torch.finfo(b.dtype).eps
        if not 0 < size < math.inf:
            return b * 0 * size

        def times(column: Tensor) -> Tensor:
            return self.product(column.view(b.shape), adjoint).reshape(-1, 1)

        unit = (b / size).reshape(-1, 1)
        x, residual = torch.zeros_like(unit), unit
        for _ in range(_ROUNDS):
            tried = x + krylov.approach(times, residual, eps**0.45, level=False)
            left = unit + times(tried) - tried
            if not largest(left) < largest(residual) / 2:
                break
            x, residual = tried, left
            if largest(residual) <= 16 * eps * largest(x):
                break
        x = _swept(lambda y: unit + times(y), x, 0.75, MAX_SWEEPS)
        return size * x.view(b.shape)

    @functools.cached_property
    def _transposed(self) -> tuple[Tensor, Tensor]:
        """Jᵀ u is linear in u, so its own gradient gives J v."""
        u = torch.zeros_like(self._moved).requires_grad_()
        options = {"create_graph": True, "materialize_grads": True}
        return torch.autograd.grad(self._moved, self._x, u, **options)[0], u


class _Constant(torch.autograd.Function):
    """A constant linear map. Each of its derivatives is the map again, or its transpose."""

    @staticmethod
    def forward(v: Tensor, linear: Linear, adjoint: bool) -> Tensor:
        with plain_autograd():
            return linear(v.detach(), adjoint).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.linear, ctx.adjoint = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Constant.apply(grad, ctx.linear, not ctx.adjoint), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _Constant.apply(tangent, ctx.linear, ctx.adjoint)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], v: Tensor, *how: Any) -> tuple[Tensor, int]:
        return torch.stack([_Constant.apply(each, *how) for each in v.unbind(dims[0])]), 0
