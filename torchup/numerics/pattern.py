"""Where a sparse matrix has entries, and products with it that compose with `torch.func`.

Sparse tensors fail under its transforms and take dense memory in the backward pass, so CSR
lives inside the Function, and gradients come from gathering.
"""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchup.numerics.transforms import peek, refuse_nested_forward_mode


class Pattern:
    """Rows of int32 columns in rising order. Row i is `columns[starts[i]:starts[i + 1]]`."""

    def __init__(self, starts: Tensor, columns: Tensor, n_columns: int) -> None:
        self.starts, self.columns = peek(starts), peek(columns)
        self.shape = len(starts) - 1, n_columns
        # Set once iteration has lost to factoring, which it then would for the next policy too.
        self.stalls = False

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> "Pattern":
        """From (E,) places, sorted by row, then column."""
        pattern = cls(_starts(torch.bincount(peek(rows), minlength=shape[0])), columns, shape[1])
        pattern.rows = peek(rows)
        return pattern

    @cached_property
    def rows(self) -> Tensor:
        """(E,) the row of each entry."""
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.columns))

    def take(self, rows: Tensor) -> tuple["Pattern", Tensor]:
        """The pattern of these rows, and where its entries lie in this one."""
        first = self.starts.index_select(0, rows)
        sizes = self.starts[1:].index_select(0, rows) - first
        starts = _starts(sizes)
        index = (first - starts[:-1]).repeat_interleave(sizes)
        index += torch.arange(len(index), dtype=index.dtype, device=index.device)
        return Pattern(starts, self.columns.index_select(0, index), self.shape[1]), index

    def matrix(self, values: Tensor, transposed: bool = False) -> Tensor:
        """The CSR matrix. The transpose is stored, since `csr.t() @ x` is many times slower."""
        if transposed:
            pattern, order = self._transpose
            return pattern.matrix(values.index_select(0, order))
        parts = self.starts, self.columns, values.contiguous(), self.shape
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            return torch.sparse_csr_tensor(*parts, device=values.device, check_invariants=False)

    def outer(self, left: Tensor, right: Tensor) -> Tensor:
        """(E,) the entries of `left @ right.T`."""
        return (left.index_select(0, self.rows) * right.index_select(0, self.columns)).sum(-1)

    @cached_property
    def _transpose(self) -> tuple["Pattern", Tensor]:
        order = self.columns.argsort(stable=True).int()
        starts = _starts(torch.bincount(self.columns, minlength=self.shape[1]))
        return Pattern(starts, self.rows.index_select(0, order), self.shape[0]), order


def _starts(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))


def multiply(matrix: Tensor, x: Tensor) -> Tensor:
    """A CSR matrix times (n, k) columns."""
    out = x.new_empty(matrix.shape[0], x.shape[1])
    if x.shape[1] == 1:
        out[:, 0].addmv_(matrix, x[:, 0].contiguous(), beta=0)
        return out
    return out.addmm_(matrix, x.contiguous(), beta=0)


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
