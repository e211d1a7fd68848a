"""Large blocks of memory: getting them quickly, and giving them back."""

import ctypes
import platform

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.transforms import is_tracked

_HUGE_PAGE = 4 << 20


def trim_heap(table: Tensor) -> None:
    """Before a job with many temporaries like `table`, give back the pages of earlier ones.

    glibc keeps freed blocks of up to 32 MB, but seldom reuses them for torch's aligned requests.
    """
    if table.is_cpu and table.nbytes >= _HUGE_PAGE and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def times(x: Tensor, y: Tensor) -> Tensor:
    """x·y of one dtype, in huge pages where it is large and needs no derivative.

    NumPy asks Linux for them and torch does not. Touching fresh small pages takes longer than the
    product does.
    """
    if max(x.nbytes, y.nbytes) < _HUGE_PAGE or not x.is_cpu or is_tracked(x) or is_tracked(y):
        return x * y
    out = np.empty(np.broadcast_shapes(x.shape, y.shape), x.numpy().dtype)
    return torch.mul(x, y, out=torch.from_numpy(out))
