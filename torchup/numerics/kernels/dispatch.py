"""When a job goes to the kernels, and its tensors as they take them."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from torchup.numerics.kernels.rows import Array, Rows
from torchup.numerics.pattern import Pattern
from torchup.numerics.torch_private import inside_transforms

# Loading the kernels takes half a second, and compiling them some seconds, once. A model of so
# many entries gets them at once, and one of so few states never.
LARGE_ENTRIES, FEW_STATES = 150_000, 400
# Those between get them once plain torch has been called so often, which takes about as long.
PATIENCE = 3000
_plain_calls = 0


def suits_kernels(pattern: Pattern, *tensors: Tensor | None) -> bool:
    """Whether the job is worth them, and no derivative has to pass through these tensors."""
    global _plain_calls
    large = len(pattern.columns) >= LARGE_ENTRIES
    if not (large or pattern.shape[1] > FEW_STATES) or not _has_numba():
        return False
    if not (pattern.columns.is_cpu and is_constant(*tensors)):
        return False
    _plain_calls += PATIENCE if large else 1
    return _plain_calls >= PATIENCE


def is_constant(*tensors: Tensor | None) -> bool:
    recording = torch.is_grad_enabled()
    return not inside_transforms() and not any(
        (recording and each.requires_grad) or unpack_dual(each).tangent is not None
        for each in tensors
        if each is not None
    )


def array(tensor: Tensor) -> Array:
    """The same memory, where it is contiguous."""
    return np.ascontiguousarray(tensor.numpy(force=True))


def rows_of(pattern: Pattern, values: Tensor) -> Rows:
    starts, columns = (array(each).view(np.uint32) for each in (pattern.starts, pattern.columns))
    return Rows(starts, columns, array(values))


@cache
def _has_numba() -> bool:
    """The numerical core also runs with torch and NumPy alone."""
    return find_spec("numba") is not None
