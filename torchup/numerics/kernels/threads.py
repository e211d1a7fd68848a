"""Share a pass among as many threads as torch may use. The loops release Python's lock."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch

from torchup.numerics.kernels.rows import Array

Result = TypeVar("Result")
# Waking a thread takes as long as a pass over a third of so many entries.
LEAST_SHARE = 200_000


def in_parts(job: Callable[[int, int], Result], size: int, entries: int) -> list[Result]:
    """`job(first, last)` for the parts of range(size), which has so many entries in all."""
    parts = min(torch.get_num_threads(), entries // LEAST_SHARE, size)
    if parts < 2:
        return [job(0, size)]
    own, *others = pairwise(size * i // parts for i in range(parts + 1))
    running = [_pool(os.getpid()).submit(job, *part) for part in others]
    return [job(*own), *(each.result() for each in running)]


def in_halves(job: Callable[[Array, int, int], None], out: Array, size: int, entries: int) -> None:
    """For a `job(out, first, last)` that may add to any place of `out`.

    The order of those sums, and so their rounding, must not depend on the number of threads.
    """
    if entries < 2 * LEAST_SHARE:
        return job(out, 0, size)
    halves = (out, 0, size // 2), (np.zeros_like(out), size // 2, size)

    def run(first: int, last: int) -> None:
        for half in halves[first:last]:
            job(*half)

    in_parts(run, 2, entries)
    out += halves[1][0]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so it needs a pool of its own."""
    return ThreadPoolExecutor(os.cpu_count(), "torchup")
