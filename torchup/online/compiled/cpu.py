"""Runs a compiled loop for every trial on the CPU, the trials shared out among threads."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from torchup.numerics.compiling import Loop, loop
from torchup.online.compiled import trials
from torchup.online.compiled.tables import AgentTables, Constants, as_arrays, scratch_shapes

# Starting a thread costs about as much as this many backups.
_WORTH_A_THREAD = 100_000
# A call of about 50 ms. Python serves no Ctrl-C in a thread that is within a compiled loop.
_WORTH_WATCHING = 10_000_000
_WATCH_SECONDS = 0.1
# With one share each, all threads would wait for the one that the system held up.
_SHARES_A_THREAD = 16

TRIAL = trials.plan


@loop
def _in_turn(
    first: int, stop: int, c: Any, tables: Any, scratch: Any, halt: Any, task: Any
) -> None:
    for t in range(first, stop):
        TRIAL(t, 0, c, tables, scratch, halt, task)


@cache
def _specialised(trial: Loop, kind: int) -> Loop:
    return _in_turn.given(TRIAL=trial, KIND=kind)


def run_trials(trial: Loop, c: Constants, tables: AgentTables, task: Any, backups: int) -> None:
    """Call `trial` for each trial, in place. `backups` measures the work."""
    in_turn, halt = _specialised(trial, c.kind), np.zeros(1, bool)
    shapes = scratch_shapes(c, tables)
    arrays, task = as_arrays((tables, task), torch.Tensor.numpy)

    def share(bounds: tuple[int, int]) -> None:
        scratch = tuple(np.zeros((1, *shape), dtype) for shape, dtype in shapes)
        in_turn(*bounds, c, arrays, scratch, halt, task)

    n_trials = len(tables[0])
    most = max(min(n_trials, backups // _WORTH_A_THREAD), 1)
    threads = min(torch.get_num_threads(), most)
    if threads == 1 and backups < _WORTH_WATCHING:
        share((0, n_trials))
        return
    # This compiles, in the thread that Ctrl-C reaches.
    share((0, 0))
    shares = min(_SHARES_A_THREAD * threads, most)
    edges = pairwise(n_trials * i // shares for i in range(shares + 1))
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(share, bounds) for bounds in edges]
        while wait(futures, _WATCH_SECONDS).not_done:
            pass
    finally:
        halt[0] = True
        pool.shutdown(cancel_futures=True)
    for future in futures:
        future.result()
