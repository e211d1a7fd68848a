"""Runs a compiled loop for every trial on a CUDA device, with one thread a trial.

Under NUMBA_ENABLE_CUDASIM=1, numba simulates the device, and the tensors stay on the CPU.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from numba import cuda
from torch import Tensor

from torchup.numerics.compiling import Loop, loop
from torchup.numerics.memory import check_fits
from torchup.online.compiled import trials
from torchup.online.compiled.tables import AgentTables, Constants, as_arrays, scratch_shapes

# One warp, so that a few thousand trials already reach every multiprocessor.
_THREADS_A_BLOCK = 32

TRIAL = trials.explore


@loop
def _side_by_side(n_trials: int, c: Any, tables: Any, scratch: Any, halt: Any, task: Any) -> None:
    t = cuda.grid(1)
    if t < n_trials:
        TRIAL(t, t, c, tables, scratch, halt, task)


def _for_cuda(function: Callable[..., Any], options: Mapping[str, Any], inner: bool) -> Any:
    """The options are the CPU's. A GPU's fast maths would round divisions and roots worse."""
    return cuda.jit(function, device=inner)


@cache
def kernel(trial: Loop, kind: int) -> Any:
    return _side_by_side.given(TRIAL=trial, KIND=kind).build(_for_cuda)


def kernel_arguments(c: Constants, tables: AgentTables, task: Any) -> tuple[Any, ...]:
    n_trials, device, shapes = len(tables[0]), tables[0].device, scratch_shapes(c, tables)
    entries = n_trials * sum(math.prod(shape) for shape, _ in shapes)
    check_fits(8 * entries, "The trials' working space", "Run fewer trials at a time.", device)
    scratch = tuple(
        torch.zeros((n_trials, *shape), dtype=getattr(torch, dtype), device=device)
        for shape, dtype in shapes
    )
    never_halt = torch.zeros(1, dtype=torch.bool, device=device)
    return n_trials, c, *as_arrays((tables, scratch, never_halt, task), _shared)


def run_trials(trial: Loop, c: Constants, tables: AgentTables, task: Any, backups: int) -> None:
    """Call `trial` for each trial, in place. The work does not matter here."""
    device, blocks = tables[0].device, math.ceil(len(tables[0]) / _THREADS_A_BLOCK)
    with cuda.gpus[device.index or 0], warnings.catch_warnings():
        # The user has chosen the number of trials.
        warnings.filterwarnings("ignore", "(?s).*under-utilization")
        arguments = kernel_arguments(c, tables, task)
        # torch and numba need not share a stream.
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        kernel(trial, c.kind)[blocks, _THREADS_A_BLOCK](*arguments)
        cuda.synchronize()


def _shared(tensor: Tensor) -> Any:
    return cuda.as_cuda_array(tensor) if tensor.is_cuda else tensor.numpy()
