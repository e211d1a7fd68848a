"""Refuse a job that will not fit in the memory that this process may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchup.errors import TooLargeError

# Smaller jobs are let through unasked, as asking reads several files.
_ALWAYS_FITS = 2**26
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# The folder, the limit, the use and the part of it that is only a cache, in versions 2 and 1.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", "file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


def check_fits(n_bytes: float, job: str, remedy: str = "", device: Any = None) -> None:
    """Raise `TooLargeError` unless `n_bytes` more can be had. `job` starts the message."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := free_bytes(device)):
        raise TooLargeError(
            f"{job} would take about {n_bytes / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. {remedy}".rstrip()
        )


def free_bytes(device: Any = None) -> float:
    """What a CUDA device has left; else the least that the machine, cgroups and rlimits leave."""
    if str(device).startswith("cuda"):
        from torch import cuda

        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + cached
    return max(min(_left_by_machine(), *_left_by_cgroups(), *_left_by_rlimits(), math.inf), 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, NumPy or torch failed to allocate. torch has no class for it on the CPU."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    said = isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
    return said or isinstance(error, MemoryError)


def _left_by_machine() -> float:
    if available := _figures(_PROC / "meminfo").get("MemAvailable"):
        return 1024 * available
    with suppress(AttributeError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def _left_by_cgroups() -> Iterator[int]:
    for line in _lines(_PROC / "self/cgroup"):
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        root, limit, use, cache = _CGROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (_CGROUPS / root / each for each in (own, *own.parents)):
            figures = _lines(folder / limit) + _lines(folder / use)
            if len(figures) == 2 and all(map(str.isdecimal, figures)):
                cached = _figures(folder / "memory.stat").get(cache, 0)
                yield int(figures[0]) - int(figures[1]) + cached


def _left_by_rlimits() -> Iterator[int]:
    if sys.platform == "win32":
        return
    import resource

    used = _figures(_PROC / "self/status")
    for kind, name in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - 1024 * used.get(name, 0)


def _figures(path: Path) -> dict[str, int]:
    """The lines `name: number` or `name number` of a file of the kernel."""
    rows = (line.replace(":", " ").split() for line in _lines(path))
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []
