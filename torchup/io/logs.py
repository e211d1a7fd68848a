"""Read a log."""

from pathlib import Path
from typing import Any

from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.io.bins import depend_on_data
from torchup.io.container import is_container
from torchup.io.database import Database
from torchup.io.layout import Layout
from torchup.io.options import ReadOptions
from torchup.io.reader import LogReader
from torchup.io.saved import load_statistics
from torchup.io.sources import list_sources


def read_log(source: Any, **options: Any) -> Transitions:
    """Read observed transitions. Columns with a usual spelling need not be named.

    Args:
        source: a path, a glob or a list of them (CSV, gzipped CSV, Parquet, .npz, HDF5, a Minari
            folder); a pandas, polars or Arrow table; a dict of arrays; or a Minari data set.
        state, action, next_state, episode: a column, or a list of them. Several make a tuple.
            Without a next-state column, the next row of the episode gives it.
        reward, cost: a column, or a formula of columns such as `"0.1 * x + 5 * (a == 'fix')"`.
            A cost is a negative reward.
        terminated, truncated, time, count: a column. `"none"` ignores one that was found.
        bins: a number of equal bins or a list of cut points, for all the state's columns or in a
            dict by column.
        vector: read the state as a float vector. By default a 2-D float array is one.
        episode_end: `"terminated"` if every episode not marked as truncated finished at its last
            row. By default one that is not marked as terminated was cut off.
        delimiter, decimal, encoding, time_format: how a text file is written.
    """
    settings = ReadOptions(**options)
    with Database() as database:
        return LogReader(database, list_sources(source), settings).transitions()


def read_statistics(source: Any, **options: Any) -> Statistics:
    """The statistics of `read_log(source, **options)`, without holding the rows in memory.

    Saved models may be among the paths. Their statistics are merged in.
    """
    return read_with_layouts(source, ReadOptions(**options))[0]


def read_with_layouts(source: Any, options: ReadOptions) -> tuple[Statistics, list[Layout]]:
    """The statistics, and how each log's columns were understood."""
    if options.vector:
        raise InputError("Vector states have no statistics. Use read_log, or bin them.")
    sources = list_sources(source)
    saved = [item for item in sources if isinstance(item, Path) and is_container(item)]
    logs = [item for item in sources if not (isinstance(item, Path) and item in saved)]
    if saved and depend_on_data(options.bins):
        raise InputError(
            "A number of bins would cut this log elsewhere than the saved model was cut. "
            "Give --bins the cut points, which the model's labels show."
        )
    parts, layouts = [load_statistics(path) for path in saved], []
    if logs:
        with Database() as database:
            reader = LogReader(database, logs, options)
            parts.append(reader.statistics())
            layouts = reader.layouts
    return parts[0].merge(*parts[1:]) if len(parts) > 1 else parts[0], layouts
