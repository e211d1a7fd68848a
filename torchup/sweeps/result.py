"""A sweep's table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev
from types import MappingProxyType
from typing import Any

from torchup import io
from torchup.io.files import PathLike
from torchup.sweeps.cell import Cell, CellResult

Row = Mapping[str, Any]

DONE, FAILED, PENDING = "done", "failed", "pending"
MEASURES = ("total_reward", "total_reward_sem", "regret", "episode_return")
RESULTS = (*MEASURES, "status", "error")
_FIRST = ("domain", "agent")
_LAST = ("gamma", "replan_every", "sweeps", "dtype", "steps", "trials")


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `sweep` returns. A row maps each column to a number, text, or None where it is empty.

    Attributes:
        rows: One for each cell: the domain, the agent, the settings in force, `seed`, the mean
            `total_reward` over the trials, its standard error `total_reward_sem`, the mean `regret`
            (with the same standard error), the mean `episode_return`, `status` ("done", "failed" or
            "pending") and `error`.
        pooled: The same over all seeds' trials together, with their number `seeds` in place of
            `seed`. It has numbers only where every seed is done: the others would be a biased few.
        reused: The cells that were read from `logdir` and not run.
    """

    rows: tuple[Row, ...]
    pooled: tuple[Row, ...]
    reused: int
    logdir: Path | None

    def __repr__(self) -> str:
        return f"Sweep({len(self.rows):,} cells, {count(self, FAILED):,} failed)"

    def write(self, path: PathLike, *, pooled: bool = False) -> None:
        """Write `rows`, or `pooled`, atomically to a .csv, .tsv, .csv.gz or .parquet file."""
        rows = self.pooled if pooled else self.rows
        io.write_table(path, {name: _column(name, rows) for name in rows[0]})


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM during a sweep. In `sweep`, the cells that did not finish are "pending"."""

    def __init__(self, sweep: Sweep) -> None:
        total = len(sweep.rows)
        super().__init__(f"Stopped after {total - count(sweep, PENDING):,} of {total:,} cells.")
        self.sweep = sweep


def count(sweep: Sweep, status: str) -> int:
    return sum(row["status"] == status for row in sweep.rows)


def varying(rows: Sequence[Row]) -> list[str]:
    """The settings in which two rows of one domain and agent differ."""
    first: dict[tuple[str, str], Row] = {}
    pairs = [(row, first.setdefault((row["domain"], row["agent"]), row)) for row in rows]
    return [
        name
        for name in rows[0]
        if name not in RESULTS and any(row[name] != other[name] for row, other in pairs)
    ]


def tabulate(
    cells: Sequence[Cell], outcomes: Mapping[str, CellResult], reused: int, logdir: Path | None
) -> Sweep:
    own = {name for cell in cells for name in cell.labels} - {*_FIRST, *_LAST}
    names = (*_FIRST, *sorted(own), *_LAST)

    def row(some: Sequence[Cell], **seeds: int) -> Row:
        settings = {name: some[0].labels.get(name) for name in names}
        results = _results([outcomes.get(cell.key) for cell in some])
        return MappingProxyType(settings | seeds | results)

    groups = [list(group) for _, group in groupby(cells, lambda cell: cell.group)]
    return Sweep(
        tuple(row([cell], seed=cell.seed) for cell in cells),
        tuple(row(group, seeds=len(group)) for group in groups),
        reused,
        logdir,
    )


def _results(outcomes: Sequence[CellResult | None]) -> dict[str, Any]:
    empty = dict.fromkeys(RESULTS)
    finished = [outcome for outcome in outcomes if outcome]
    if errors := [outcome.error for outcome in finished if outcome.error is not None]:
        return empty | {"status": FAILED, "error": errors[0]}
    if len(finished) < len(outcomes):
        return empty | {"status": PENDING}
    totals = [total for outcome in finished for total in outcome.totals]
    return empty | {
        "total_reward": fmean(totals),
        "total_reward_sem": stdev(totals) / math.sqrt(len(totals)) if len(totals) > 1 else None,
        "regret": _mean_if_known([outcome.regret for outcome in finished]),
        "episode_return": _mean_if_known([outcome.episode_return for outcome in finished]),
        "status": DONE,
    }


def _mean_if_known(values: Sequence[Any]) -> float | None:
    return None if None in values else fmean(values)


def _column(name: str, rows: Sequence[Row]) -> list[Any]:
    """A column of numbers marks a gap with NaN, so that it stays one of numbers."""
    values = [row[name] for row in rows]
    kinds = {type(value) for value in values if value is not None}
    if name in MEASURES or (kinds and kinds <= {int, float}):
        return [math.nan if value is None else value for value in values]
    return [None if value is None else str(value) for value in values]
