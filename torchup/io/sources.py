"""Open whatever a user passes as a log or a policy."""

import glob
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb

from torchup.errors import InputError
from torchup.io import minari
from torchup.io.arrays import ArrayTable, as_columns, is_table, open_npz
from torchup.io.container import is_container
from torchup.io.database import Database, Table, first_line, positional
from torchup.io.files import expand, leading_bytes, reporting
from torchup.io.limits import MAX_COLUMNS, check_limit
from torchup.io.options import ReadOptions
from torchup.io.text import TextTable

_UNREAD_FORMATS = {
    b"\x80": "a pickle, which is never loaded",
    b"\x93NUMPY": "a single NumPy array, without column names",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b'{"': "JSON",
    b"{\n": "JSON",
    b"[{": "JSON",
    b"[\n": "JSON",
}


def list_sources(source: Any) -> list[Any]:
    """The paths and in-memory tables that make up a source."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if not items:
        raise InputError("The list of files is empty.")
    if all(isinstance(item, str | os.PathLike) for item in items):
        return expand(items)
    if all(is_table(item) or hasattr(item, "iterate_episodes") for item in items):
        return items
    raise InputError(
        f"Cannot read a source of type {type(source).__name__}. Pass paths, a pandas, polars or "
        "Arrow table, a dict of arrays, or a Minari data set."
    )


def open_table(
    database: Database, source: Any, options: ReadOptions, wanted: Callable[[str], bool]
) -> Table:
    """One item of `list_sources`. `wanted` tells the column names that may be of use."""
    if isinstance(source, Path):
        table = _open_file(database, source, options, wanted)
    elif is_table(source):
        table = ArrayTable(database, as_columns(source), "the table", "in memory", wanted)
    else:
        table = minari.open_dataset(database, source)
    table.decimal = options.decimal
    return table


def _open_file(
    database: Database, path: Path, options: ReadOptions, wanted: Callable[[str], bool]
) -> Table:
    name = str(path)
    if path.is_dir():
        path = minari.find_minari_file(path)
    elif not path.is_file():
        # A pipe can be read only once.
        copy = database.scratch_path()
        with reporting("read", name), path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        path = copy
    start = leading_bytes(path)
    if start.startswith(b"PAR1"):
        return _open_parquet(database, path, name, wanted)
    if start.startswith(b"PK\x03\x04"):
        return open_npz(database, path, name, wanted)
    if start.startswith(b"\x89HDF"):
        return minari.open_hdf5(database, path, name, wanted)
    if is_container(path):
        raise InputError(
            f"{name} is a saved model. It holds counts and no single rows, which are needed here."
        )
    for magic, form in _UNREAD_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{name} is {form}. Save the table as CSV, gzipped CSV or Parquet.")
    return TextTable(database, path, name, options, wanted)


def _open_parquet(
    database: Database, path: Path, name: str, wanted: Callable[[str], bool]
) -> Table:
    """A column of lists of one length gives the columns name_0, name_1 and so on."""
    bound = database.bind(glob.escape(str(path.resolve())))
    file = f"read_parquet({bound}, hive_partitioning = false)"
    cells: list[tuple[str, str]] = []
    try:
        described = database.run(f"DESCRIBE FROM {file}").fetchall()
        file += f" AS file({positional(len(described))})"
        for i, (column, kind, *_) in enumerate(described):
            narrowest, width = None, None
            if kind.endswith("]") and wanted(column):
                lengths = f"SELECT min(len(c{i})), max(len(c{i})) FROM {file}"
                narrowest, width = database.first(lengths)
            if not width or narrowest != width:
                cells.append((column, f"c{i}"))
                continue
            check_limit(width, MAX_COLUMNS, f"values in a row of {column}", "Use fewer.")
            cells += [(f"{column}_{j}", f"file.c{i}[{j + 1}]") for j in range(width)]
        (rows,) = database.first(f"SELECT count(*) FROM {file}")
    except duckdb.Error as error:
        raise InputError(f"{name} is cut short or damaged: {first_line(error)}") from error
    table = Table(database, name, "Parquet", [column for column, _ in cells], rows)
    select = ", ".join(f"{sql} AS column{i}" for i, (_, sql) in enumerate(cells))
    table.define(f"FROM (SELECT {select} FROM {file}) AS cells({positional(len(cells))})")
    return table
