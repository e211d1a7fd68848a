"""Clocks, memory and tables for the benchmarks."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

AGREEMENT = 1e-10


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def medians(run: Callable[[], Sequence[float]], quick: bool, patience: float = 4.0) -> list[float]:
    """The median of each of the times that `run` gives: of five runs, or as many as fit."""
    runs = [run()]
    while not quick and len(runs) < 5 and sum(map(sum, runs)) < patience:
        runs.append(run())
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def median_time(job: Callable[[], Any], quick: bool) -> float:
    return medians(lambda: [timed(job)[0]], quick)[0]


def peak_memory(who: int = resource.RUSAGE_SELF) -> float:
    """Of this process so far, or of its largest child, in GB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(who).ru_maxrss * unit / 1e9


def in_fresh_process(job: Callable[..., Any], *arguments: Any) -> Any:
    """A spawned child would inherit this process's peak memory; a fork server's does not."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(job, *arguments).result()


def check_agreement(what: str, found: Any, expected: Any, tolerance: float = AGREEMENT) -> float:
    """The largest difference, relative to the largest value. A benchmark stops if it is large."""
    found, expected = np.asarray(found), np.asarray(expected)
    difference = float(np.abs(found - expected).max() / np.abs(expected).max())
    if not difference <= tolerance:
        raise RuntimeError(f"{what} differs by {difference:.1e}, more than {tolerance:.0e}.")
    return difference


def seconds(value: float) -> str:
    for unit, name in ((1, "s"), (1e-3, "ms")):
        if value >= unit:
            return f"{value / unit:.3g} {name}"
    return f"{value * 1e6:.3g} µs"


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
