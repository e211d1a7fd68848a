"""Refuse a job that will not fit in the free memory."""

from typing import Any

from torchup.errors import TooLargeError

# Smaller jobs are let through unasked, as asking takes longer than they do.
_ALWAYS_FITS = 2**26


def check_fits(n_bytes: float, job: str, remedy: str = "", device: Any = None) -> None:
    """Raise `TooLargeError` unless `n_bytes` more can be had. `job` starts the message."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := free_bytes(device)):
        raise TooLargeError(
            f"{job} would take about {n_bytes / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. {remedy}".rstrip()
        )


def free_bytes(device: Any = None) -> float:
    """What a CUDA device has left, or else the machine."""
    if str(device).startswith("cuda"):
        from torch import cuda

        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + cached
    import psutil

    return psutil.virtual_memory().available


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, NumPy or torch failed to allocate. torch has no class for it on the CPU."""
    signs = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    said = isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
    return said or isinstance(error, MemoryError)
