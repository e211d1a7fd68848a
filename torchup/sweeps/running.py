"""Runs a grid, and keeps what has finished."""

import signal
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import torch

from torchup import io
from torchup.errors import InputError
from torchup.io.files import PathLike, reporting
from torchup.io.folders import local_folder
from torchup.models.arguments import as_device
from torchup.online.signals import StopRequest, handling_stops
from torchup.sweeps import cluster, grid, store
from torchup.sweeps.cell import run_cell
from torchup.sweeps.result import Sweep, SweepInterrupted, tabulate

TABLE_FILE = "table.csv"
_CELLS = "cells"


def sweep(
    domain: Any,
    agent: Any = "auto",
    *,
    seed: int | Sequence[int] = 0,
    logdir: PathLike | None = None,
    scheduler: Any = None,
    device: torch.device | str = "cpu",
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Sweep:
    """Run `explore` for every combination of domains, agents, settings and seeds.

    The whole grid is checked first. A cell that fails is recorded with its message.

    Args:
        domain, agent, seed: As for `explore`, or a list of them.
        settings: `steps`, `trials`, `gamma`, `xi` and the other settings of `explore`. Each is a
            value, a list, or {agent's name: value or list}, and applies to the agents that take it.
            None is the default.
        logdir: A folder for the finished cells, table.csv and TensorBoard's hyperparameter view.
            Cells that it already holds are not run again.
        scheduler: A Dask scheduler's address, or a `distributed.Client`. By default the cells run
            in this process.
        device: The device of this process, or of each worker.
        progress: Called with the cells finished, and all cells.

    Raises:
        SweepInterrupted: On Ctrl-C or SIGTERM, once the table is written. It holds the sweep so
            far.
    """
    if scheduler is None:
        device_type = as_device(device).type
    else:
        cluster.check_scheduler(scheduler)
        device_type = _device_type(device)
    folder = None if logdir is None else local_folder(logdir)
    cells = grid.build(domain, agent, seed, settings, device_type=device_type, saved=bool(folder))
    outcomes = {cell.key: cell.refusal for cell in cells if cell.refusal}
    reused = 0
    if folder:
        with reporting("make a folder in", folder):
            (folder / _CELLS).mkdir(parents=True, exist_ok=True)
        io.check_output(folder / TABLE_FILE)
        saved = {cell.key: x for cell in cells if (x := store.load(folder / _CELLS, cell))}
        outcomes, reused = outcomes | saved, len(saved)
    missing = [cell for cell in cells if cell.key not in outcomes]
    report = progress or (lambda done, total: None)
    request = StopRequest()
    if scheduler is None or not missing:
        arriving = ((cell, run_cell(cell, str(device))) for cell in missing)
    else:
        arriving = cluster.run_cells(missing, str(device), scheduler)
    try:
        report(len(outcomes), len(cells))
        with handling_stops(signal.default_int_handler), closing(arriving):
            for cell, outcome in arriving:
                if folder and outcome.final:
                    store.save(folder / _CELLS, cell, outcome)
                outcomes[cell.key] = outcome
                report(len(outcomes), len(cells))
    except KeyboardInterrupt:
        request.made = True
    result = tabulate(cells, outcomes, reused, folder)
    if folder:
        from torchup.sweeps.board import write_view

        with request.listening():
            result.write(folder / TABLE_FILE)
            write_view(folder, result.pooled)
    if request.made:
        raise SweepInterrupted(result)
    return result


def _device_type(device: torch.device | str) -> str:
    """The workers may have a device that this machine lacks."""
    try:
        return torch.device(device).type
    except RuntimeError as error:
        raise InputError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.") from error
