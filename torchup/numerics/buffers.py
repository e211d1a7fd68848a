"""Large blocks of memory: getting them quickly, and giving them back."""

import ctypes
import math
import platform

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.transforms import is_tracked

_HUGE_PAGE = 4 << 20


def empty(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """Uninitialised memory on the device of `like`.

    NumPy asks Linux for huge pages and torch does not. Touching fresh small pages takes longer
    than most kernels here.
    """
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if not like.is_cpu or size < _HUGE_PAGE:
        return like.new_empty(shape, dtype=dtype)
    return torch.from_numpy(np.empty(size, np.uint8)).to(like.device).view(dtype).view(shape)


def trim_heap(table: Tensor) -> None:
    """Before a job with many temporaries like `table`, give back the pages of earlier ones.

    glibc keeps freed blocks of up to 32 MB, but seldom reuses them for torch's aligned requests.
    """
    if table.is_cpu and table.nbytes >= _HUGE_PAGE and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def empty_like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return empty(x, *x.shape, dtype=dtype)


def copied(values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return empty_like(values, dtype).copy_(values)


def picked(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]` for a vector."""
    return torch.index_select(values, 0, index, out=empty(values, len(index)))


def times(x: Tensor, y: Tensor) -> Tensor:
    """x·y, in huge pages where it is large and needs no derivative."""
    if max(x.nbytes, y.nbytes) < _HUGE_PAGE or is_tracked(x) or is_tracked(y):
        return x * y
    shape = np.broadcast_shapes(x.shape, y.shape)
    return torch.mul(x, y, out=empty(x, *shape, dtype=torch.result_type(x, y)))
