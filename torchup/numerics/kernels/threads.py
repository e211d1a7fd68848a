"""Share a pass among as many threads as torch may use. The loops release Python's lock."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch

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


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so it needs a pool of its own."""
    return ThreadPoolExecutor(os.cpu_count(), "torchup")
