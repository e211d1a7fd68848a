"""Solve x = b + T x for a sparse T, and differentiate the solution implicitly.

T = Σₐ diag(weights[:, a]) Wₐ + left rightᵀ, where row (s, a) of the sparse W is row s of Wₐ.
Every derivative is another solve, so memory does not grow with the number of iterations.
"""

from typing import Any

import torch
from torch import Tensor

from torchup.numerics.krylov import Operator, solve_iteratively
from torchup.numerics.sparse import Pattern, members, multiply, product
from torchup.numerics.transforms import refuse_nested_forward_mode


def solve_sparse(
    pattern: Pattern,
    values: Tensor,
    weights: Tensor,
    left: Tensor,
    right: Tensor,
    b: Tensor,
    adjoint: bool,
) -> Tensor:
    """The (S, k) solution for T, or for Tᵀ if `adjoint`.

    `values` is (E,), `weights` (S, A), `left` and `right` (S,). Columns of W past S are ignored.
    """
    refuse_nested_forward_mode()
    return _Solve.apply(values, weights, left, right, b, pattern, adjoint)


def _padded(pattern: Pattern, x: Tensor) -> Tensor:
    missing = pattern.shape[1] - len(x)
    return torch.nn.functional.pad(x, (0, 0, 0, missing)) if missing else x


def _sparse_step(
    pattern: Pattern, times: Operator, weights: Tensor, x: Tensor, adjoint: bool
) -> Tensor:
    if adjoint:
        return times((weights[..., None] * x[:, None]).flatten(0, 1))[: len(x)]
    return (weights[..., None] * times(_padded(pattern, x)).unflatten(0, weights.shape)).sum(1)


def _rank_one_step(left: Tensor, right: Tensor, x: Tensor, adjoint: bool) -> Tensor:
    return torch.outer(right, left @ x) if adjoint else torch.outer(left, right @ x)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        values: Tensor,
        weights: Tensor,
        left: Tensor,
        right: Tensor,
        b: Tensor,
        pattern: Pattern,
        adjoint: bool,
    ) -> Tensor:
        matrix = pattern.matrix(values.detach(), adjoint)

        def step(x: Tensor) -> Tensor:
            sparse = _sparse_step(pattern, lambda y: multiply(matrix, y), weights, x, adjoint)
            return sparse + _rank_one_step(left, right, x, adjoint)

        return solve_iteratively(step, b)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *operator, _, ctx.pattern, ctx.adjoint = inputs
        ctx.save_for_backward(*operator, output)
        ctx.save_for_forward(*operator, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weights, left, right, x = ctx.saved_tensors
        pattern, needed = ctx.pattern, ctx.needs_input_grad
        by_b = _Solve.apply(values, weights, left, right, grad, pattern, not ctx.adjoint)
        # The gradient with respect to T is row columnᵀ.
        row, column = (x, by_b) if ctx.adjoint else (by_b, x)
        by_values = by_weights = None
        if needed[0]:
            by_pair = (weights[..., None] * row[:, None]).flatten(0, 1)
            by_values = pattern.outer(by_pair, _padded(pattern, column))
        if needed[1]:
            moved = product(pattern, values, _padded(pattern, column)).unflatten(0, weights.shape)
            by_weights = (row[:, None] * moved).sum(-1)
        return (
            by_values,
            by_weights,
            row @ (right @ column),
            column @ (left @ row),
            by_b,
            None,
            None,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        values, weights, left, right, x = ctx.saved_tensors
        d_values, d_weights, d_left, d_right, d_b = tangents[:5]
        pattern, adjoint = ctx.pattern, ctx.adjoint

        def sparse(entries: Tensor, shares: Tensor) -> Tensor:
            return _sparse_step(
                pattern, lambda y: product(pattern, entries, y, adjoint), shares, x, adjoint
            )

        change = d_b + sparse(d_values, weights) + sparse(values, d_weights)
        change = change + _rank_one_step(d_left, right, x, adjoint)
        change = change + _rank_one_step(left, d_right, x, adjoint)
        return _Solve.apply(values, weights, left, right, change, pattern, adjoint)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], *inputs: Any) -> tuple[Tensor, int]:
        *operator, b, pattern, adjoint = inputs
        if all(dim is None for dim in dims[:4]):
            columns = b.movedim(dims[4], 1)
            result = _Solve.apply(*operator, columns.flatten(1), pattern, adjoint)
            return result.unflatten(1, columns.shape[1:]), 1
        each = members(info.batch_size, dims[:5], inputs[:5])
        return torch.stack([_Solve.apply(*member, pattern, adjoint) for member in each]), 0
