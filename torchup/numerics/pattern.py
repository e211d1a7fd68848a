"""Where a sparse matrix has entries, and its CSR forms."""

import itertools
import warnings
from functools import cached_property

import torch
from torch import Tensor

from torchup.numerics.buffers import empty, picked
from torchup.numerics.transforms import peek

# Entries to work on at a time, so that temporaries stay in the cache.
PIECE = 1 << 18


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

    @cached_property
    def pieces(self) -> tuple[list[int], list[int]]:
        """The numbers of rows, and of entries, in runs of whole rows that make up the matrix."""
        if len(self.columns) <= PIECE or not self.columns.is_cpu:
            return [self.shape[0]], [len(self.columns)]
        edges = sorted({0, *self.rows[PIECE::PIECE].tolist(), self.shape[0]})
        return [b - a for a, b in itertools.pairwise(edges)], self.starts[edges].diff().tolist()

    def take(self, rows: Tensor) -> tuple["Pattern", Tensor]:
        """The pattern of these rows, and where its entries lie in this one."""
        first = picked(self.starts, rows)
        starts = _starts(picked(self.starts[1:], rows) - first)
        taken = Pattern(starts, self.columns[: int(starts[-1])], self.shape[1])
        index = picked(first - starts[:-1], taken.rows)
        index += torch.arange(len(index), dtype=index.dtype, device=index.device)
        taken.columns = picked(self.columns, index)
        return taken, index

    def matrix(self, values: Tensor, transposed: bool = False) -> Tensor:
        """The CSR matrix. The transpose is stored, since `csr.t() @ x` is many times slower."""
        if transposed:
            pattern, order = self._transpose
            return pattern.matrix(picked(values, order))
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
        return Pattern(starts, picked(self.rows, order), self.shape[0]), order


def _starts(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))


def multiply(matrix: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
    """A CSR matrix times (n, k) columns."""
    out = empty(x, matrix.shape[0], x.shape[1]) if out is None else out
    if x.shape[1] == 1:
        out[:, 0].addmv_(matrix, x[:, 0].contiguous(), beta=0)
        return out
    return out.addmm_(matrix, x.contiguous(), beta=0)
