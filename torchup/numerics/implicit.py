"""Differentiate the solution of x = b + T x implicitly, for a sparse T; see `matrix.ChainTerms`.

Every derivative is another solve, so memory does not grow with the number of iterations.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.numerics.matrix import ChainTerms
from torchup.numerics.pattern import Pattern, members, product
from torchup.numerics.refinement import Solver
from torchup.numerics.torch_private import inside_transforms
from torchup.numerics.transforms import is_tracked, refuse_nested_forward_mode


@dataclass(frozen=True)
class SolveSettings:
    """The arguments of `Solver.solve` that no derivative passes through."""

    solver: Solver
    adjoint: bool = False
    loose: float = 0
    guess: Tensor | None = None


def solve_sparse(terms: ChainTerms, b: Tensor, settings: SolveSettings) -> Tensor:
    """The (S, k) solution."""
    if not (inside_transforms() or any(map(is_tracked, (*terms, b)))):
        return _Solve.forward(*terms, b, settings)
    refuse_nested_forward_mode()
    return _Solve.apply(*terms, b, settings)


def _padded(pattern: Pattern, x: Tensor) -> Tensor:
    missing = pattern.shape[1] - len(x)
    return torch.nn.functional.pad(x, (0, 0, 0, missing)) if missing else x


def _step(pattern: Pattern, terms: ChainTerms, x: Tensor, adjoint: bool) -> Tensor:
    """T x or Tᵀ x, with derivatives."""
    values, weights, left, right = terms
    if adjoint:
        by_pair = (weights[..., None] * x[:, None]).flatten(0, 1)
        moved = product(pattern, values, by_pair, transposed=True)[: len(x)]
        return moved + torch.outer(right, left @ x)
    moved = product(pattern, values, _padded(pattern, x)).unflatten(0, weights.shape)
    return (weights[..., None] * moved).sum(1) + torch.outer(left, right @ x)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        *tensors, how = inputs
        *terms, b = (each.detach() for each in tensors)
        return how.solver.solve(ChainTerms(*terms), b, how.adjoint, how.guess, how.loose).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *operator, _, settings = inputs
        ctx.settings = SolveSettings(settings.solver, settings.adjoint)
        ctx.save_for_backward(*operator, output)
        ctx.save_for_forward(*operator, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weights, left, right, x = ctx.saved_tensors
        solver, adjoint, needed = ctx.settings.solver, ctx.settings.adjoint, ctx.needs_input_grad
        pattern = solver.pattern
        by_b = _Solve.apply(values, weights, left, right, grad, SolveSettings(solver, not adjoint))
        # The gradient with respect to T is row columnᵀ.
        row, column = (x, by_b) if adjoint else (by_b, x)
        by_values = by_weights = None
        if needed[0]:
            by_pair = (weights[..., None] * row[:, None]).flatten(0, 1)
            by_values = pattern.outer(by_pair, _padded(pattern, column))
        if needed[1]:
            moved = product(pattern, values, _padded(pattern, column)).unflatten(0, weights.shape)
            by_weights = (row[:, None] * moved).sum(-1)
        return by_values, by_weights, row @ (right @ column), column @ (left @ row), by_b, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        values, weights, left, right, x = ctx.saved_tensors
        d_values, d_weights, d_left, d_right, d_b = tangents[:5]
        pattern, adjoint = ctx.settings.solver.pattern, ctx.settings.adjoint
        change = d_b + _step(pattern, ChainTerms(d_values, weights, d_left, right), x, adjoint)
        change = change + _step(pattern, ChainTerms(values, d_weights, left, d_right), x, adjoint)
        return _Solve.apply(values, weights, left, right, change, ctx.settings)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], *inputs: Any) -> tuple[Tensor, int]:
        *operator, b, settings = inputs
        if all(dim is None for dim in dims[:4]):
            columns = b.movedim(dims[4], 1)
            result = _Solve.apply(*operator, columns.flatten(1), replace(settings, guess=None))
            return result.unflatten(1, columns.shape[1:]), 1
        each = members(info.batch_size, dims[:5], inputs[:5])
        pattern = settings.solver.pattern
        solved = [
            _Solve.apply(*member, replace(settings, solver=Solver(pattern))) for member in each
        ]
        return torch.stack(solved), 0
