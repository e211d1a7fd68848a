"""Runs cells on the workers of a Dask scheduler."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import torchup
from torchup.errors import InputError, TorchupError, TorchupWarning, import_extra
from torchup.sweeps.cell import Cell, CellResult, failure, run_cell

CONNECT_SECONDS = 10


def check_scheduler(scheduler: Any) -> None:
    distributed = import_extra("distributed", "dask")
    if isinstance(scheduler, distributed.Client):
        return
    # Given no address, Dask would start a cluster of its own.
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            "scheduler must be an address such as tcp://127.0.0.1:8786, or a distributed.Client; "
            f"got {scheduler!r}."
        )


def run_cells(
    cells: Sequence[Cell], device: str, scheduler: Any
) -> Generator[tuple[Cell, CellResult], None, None]:
    """Yield the cells as they finish. Closing the generator cancels the rest."""
    import distributed

    with _connected(scheduler) as client:
        if not client.nthreads():
            address = client.scheduler.address
            message = f"The scheduler has no workers yet. Waiting for one: dask worker {address}"
            warnings.warn(message, TorchupWarning, stacklevel=3)
        futures = client.map(_work, cells, device=device, version=torchup.__version__, pure=False)
        waiting = dict(zip(futures, cells, strict=True))
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield waiting.pop(future), _outcome(future)
                # Otherwise Dask would run the cell again if its worker died.
                future.release()
        finally:
            for future in futures:
                future.release()


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    """A client that the user made stays open."""
    import distributed

    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running":
            raise InputError(f"The Dask client is {scheduler.status}. Connect a new one.")
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise InputError(
            f"No Dask scheduler answered at {scheduler} within {CONNECT_SECONDS:g} s. Start one "
            "with `dask scheduler` and use the address that it prints, or leave the scheduler out "
            "to run here."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Cannot use the scheduler {scheduler!r}: {error}. An address looks like "
            "tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield client


def _outcome(future: Any) -> CellResult:
    import distributed

    try:
        return future.result()
    except distributed.KilledWorker:
        message = "Each worker that took this cell died, perhaps for lack of memory."
        return CellResult(error=message, final=False)
    except (CancelledError, OSError) as error:
        raise TorchupError(
            "The Dask scheduler went away, or cancelled the sweep. Run the sweep again: it skips "
            "the cells that are saved."
        ) from error
    except TorchupError as error:
        raise InputError(f"A Dask worker cannot run this sweep. {error}") from error
    except Exception as error:
        return failure(error)


def _work(cell: Cell, device: str, version: str) -> CellResult:
    """Runs on a worker. It raises only where the worker is unfit for every cell."""
    import distributed

    from torchup.models.arguments import as_device

    if torchup.__version__ != version:
        raise InputError(f"It has torchup {torchup.__version__}. Install {version} there too.")
    as_device(device)
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled(*_: int) -> None:
        # Dask cannot stop a running task, and a long cell would hold up the next sweep.
        if task.state == "cancelled":
            raise CancelledError

    return run_cell(cell, device, stop_if_cancelled)
