"""A sparse matrix product that composes with `torch.func`.

Sparse tensors fail under its transforms and take dense memory in the backward pass, so CSR
lives inside the Function, and gradients come from gathering.
"""

from typing import Any

import torch
from torch import Tensor

from torchup.numerics.pattern import Pattern, multiply
from torchup.numerics.transforms import refuse_nested_forward_mode


def product(pattern: Pattern, values: Tensor, x: Tensor, transposed: bool = False) -> Tensor:
    """The matrix with (E,) `values`, or its transpose, times (..., n, k) columns."""
    refuse_nested_forward_mode()
    columns = x.movedim(-2, 0)
    result = _Product.apply(values, columns.flatten(1), pattern, transposed)
    return result.reshape(-1, *columns.shape[1:]).movedim(0, -2)


def members(size: int, dims: tuple[int | None, ...], tensors: tuple[Tensor, ...]) -> Any:
    """The arguments of each member of a `vmap`, for rules that have to loop."""
    for i in range(size):
        yield [t if d is None else t.select(d, i) for t, d in zip(tensors, dims, strict=True)]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, x: Tensor, pattern: Pattern, transposed: bool) -> Tensor:
        return multiply(pattern.matrix(values.detach(), transposed), x.detach()).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        values, x, ctx.pattern, ctx.transposed = inputs
        ctx.save_for_backward(values, x)
        ctx.save_for_forward(values, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, x = ctx.saved_tensors
        by_values = by_x = None
        if ctx.needs_input_grad[0]:
            by_values = ctx.pattern.outer(*((x, grad) if ctx.transposed else (grad, x)))
        if ctx.needs_input_grad[1]:
            by_x = _Product.apply(values, grad, ctx.pattern, not ctx.transposed)
        return by_values, by_x, None, None

    @staticmethod
    def jvp(ctx: Any, d_values: Tensor, d_x: Tensor, *_: None) -> Tensor:
        values, x = ctx.saved_tensors
        how = ctx.pattern, ctx.transposed
        return _Product.apply(d_values, x, *how) + _Product.apply(values, d_x, *how)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], values: Tensor, x: Tensor, *how: Any
    ) -> tuple[Tensor, int]:
        if dims[0] is None:
            columns = x.movedim(dims[1], 1)
            result = _Product.apply(values, columns.flatten(1), *how)
            return result.unflatten(1, columns.shape[1:]), 1
        each = members(info.batch_size, dims[:2], (values, x))
        return torch.stack([_Product.apply(*member, *how) for member in each]), 0
