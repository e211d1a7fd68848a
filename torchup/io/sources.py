"""Open whatever a user passes as a log or a policy."""

import gzip
import os
import pkgutil
import re
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from torchup.errors import InputError
from torchup.io import minari
from torchup.io.arrays import array_table, as_columns, is_table
from torchup.io.columns import Request
from torchup.io.container import is_container
from torchup.io.files import expand, leading_bytes, reporting
from torchup.io.nested import open_json
from torchup.io.table import SourceTable
from torchup.io.text import TextTable

# How a file starts, and the function in this package that opens it. Any other file is text.
_FORMATS = {
    rb"PAR1": "nested:open_parquet",
    rb"PK\x03\x04.{26}[^\0]*\.npy": "arrays:open_npz",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook:open_workbook",
    rb"\x89HDF": "minari:open_hdf5",
}
_JSON = re.compile(rb'(?m)^(\xef\xbb\xbf|\xff\xfe)?\s*(\[\s*)?\{\s*"[^"]')
_UNREAD_FORMATS = {
    b"\x80": "a pickle, which is never loaded",
    b"\x93NUMPY": "a single NumPy array, without column names",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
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


def open_tables(sources: Sequence[Any], request: Request) -> list[SourceTable]:
    """The tables of the items of `list_sources`."""
    tables = []
    for source, keys in _with_partition_keys(sources):
        if isinstance(source, Path):
            table = _open_file(source, request)
        elif is_table(source):
            table = array_table(as_columns(source), "the table", "in memory", request)
        else:
            table = minari.open_dataset(source, request)
        table.decimal = request.options.decimal
        for key in (key for key in keys if key not in table.columns):
            value = keys[key].replace("__HIVE_DEFAULT_PARTITION__", "")
            table.constants[table.add_column(key, "VARCHAR")] = table.database.bind(value)
        tables.append(table)
    return tables


def open_table(source: Any, request: Request) -> SourceTable:
    table, *more = open_tables(list_sources(source), request)
    if more:
        raise InputError(f"One table is needed here, but {len(more) + 1} were given.")
    return table


def _with_partition_keys(sources: Sequence[Any]) -> list[tuple[Any, dict[str, str]]]:
    """Folders named key=value give columns: below a folder, or where they tell files apart."""

    def keys(folders: Sequence[str]) -> dict[str, str]:
        pairs = (folder.partition("=") for folder in folders if "=" in folder)
        return {unquote(key): unquote(value) for key, _, value in pairs}

    if not isinstance(sources[0], Path):
        return [(source, {}) for source in sources]
    own = [keys(path.parts if path.is_dir() else path.parts[:-1]) for path in sources]
    found = []
    for path, above in zip(sources, own, strict=True):
        telling = {k: v for k, v in above.items() if any(each.get(k) != v for each in own)}
        if not path.is_dir() or minari.find_data(path):
            found.append((path, telling))
            continue
        below = [file.relative_to(path) for file in path.rglob("*") if file.is_file()]
        below = [file for file in below if not any(part[0] in "._" for part in file.parts)]
        below = [file for file in below if keys(file.parts[:-1]) or file.suffix == ".parquet"]
        if not below:
            raise InputError(
                f"{path} is a folder, but neither a Minari data set nor one of partitions. "
                f"To read the files in it, use a glob such as '{path / '*.csv'}'."
            )
        below.sort(key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
        found += [(path / file, telling | keys(file.parts[:-1])) for file in below]
    return found


def _open_file(path: Path, request: Request) -> SourceTable:
    name = str(path)
    if path.is_dir():
        return minari.open_folder(path, request)
    if not path.is_file():
        # A pipe can be read only once.
        copy = request.database.scratch_path()
        with reporting("read", name), path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        path = copy
    start = leading_bytes(path)
    for pattern, opener in _FORMATS.items():
        if re.match(pattern, start, re.DOTALL):
            return pkgutil.resolve_name(f"torchup.io.{opener}")(path, name, request)
    if is_container(path):
        raise InputError(
            f"{name} is a saved model. It holds counts and no single rows, which are needed here."
        )
    for magic, form in _UNREAD_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{name} is {form}. Save the table as CSV, gzipped CSV or Parquet.")
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as unzipped:
        start = unzipped.read(len(start))
    if _JSON.search(start.replace(b"\0", b"")):
        return open_json(path, name, request)
    return TextTable(path, name, request, request.options.delimiter, request.options.encoding)
