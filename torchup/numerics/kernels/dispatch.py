"""When a job goes to the kernels, and its tensors as they take them."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.kernels.rows import Array, SparseRows
from torchup.numerics.pattern import Pattern
from torchup.numerics.torch_private import inside_transforms
from torchup.numerics.transforms import is_only_recorded, is_tracked

# Loading the kernels takes half a second, and compiling them some seconds, once. A model of so
# many entries gets them at once, and one of so few states never.
LARGE_ENTRIES, FEW_STATES = 150_000, 400
# Those between get them once plain torch has been called so often, which takes about as long.
PATIENCE = 3000
# The entries of a dense batch that gets them.
LARGE_BATCH = 2_000_000
_STEPS_OF_A_SOLVE = 100
_plain_calls = 0


def suits_kernels(pattern: Pattern, *tensors: Tensor | None, steps: int = 1) -> bool:
    """Whether a job of so many steps is worth them, and no derivative needs these tensors."""
    global _plain_calls
    large = len(pattern.columns) * max(steps / _STEPS_OF_A_SOLVE, 1) >= LARGE_ENTRIES
    if not (large or pattern.shape[1] > FEW_STATES) or not _can_take(pattern.columns, *tensors):
        return False
    _plain_calls += PATIENCE if large else 1
    return _plain_calls >= PATIENCE


def suits_members(entries: Tensor, *tensors: Tensor | None) -> bool:
    """The same for the search of a dense batch, whose `entries` are (*batch, S, A, K)."""
    return entries.ndim > 3 and entries.numel() >= LARGE_BATCH and _can_take(entries, *tensors)


def _can_take(first: Tensor, *others: Tensor | None) -> bool:
    tracked = inside_transforms() or any(map(_needs_torch, (first, *others)))
    return first.is_cpu and has_numba() and not tracked


def _needs_torch(tensor: Tensor | None) -> bool:
    if tensor is None or not is_tracked(tensor):
        return False
    return torch.is_grad_enabled() or not is_only_recorded(tensor)


def array(tensor: Tensor) -> Array:
    """The same memory, where it is contiguous."""
    return np.ascontiguousarray(torch.func.debug_unwrap(tensor).numpy(force=True))


def rows_of(pattern: Pattern, values: Tensor) -> SparseRows:
    starts, columns = (array(each).view(np.uint32) for each in (pattern.starts, pattern.columns))
    return SparseRows(starts, columns, array(values))


@cache
def has_numba() -> bool:
    """The numerical core also runs with torch and NumPy alone."""
    return find_spec("numba") is not None
