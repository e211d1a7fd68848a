"""Open whatever a user passes as a log or a policy."""

import gzip
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from torchup.errors import InputError
from torchup.io import minari
from torchup.io.arrays import ArrayTable, as_columns, is_table, open_npz
from torchup.io.columns import WantedNames
from torchup.io.container import is_container
from torchup.io.database import Database
from torchup.io.files import expand, leading_bytes, reporting
from torchup.io.nested import open_json, open_parquet
from torchup.io.options import ReadOptions
from torchup.io.table import SourceTable
from torchup.io.text import TextTable
from torchup.io.workbook import open_workbook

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


def open_tables(
    database: Database, sources: Sequence[Any], options: ReadOptions, wanted: WantedNames
) -> list[SourceTable]:
    """The tables of the items of `list_sources`."""
    tables = []
    for source, keys in _with_partition_keys(sources):
        if isinstance(source, Path):
            table = _open_file(database, source, options, wanted)
        elif is_table(source):
            table = ArrayTable(database, as_columns(source), "the table", "in memory", wanted)
        else:
            table = minari.open_dataset(database, source)
        table.decimal = options.decimal
        for key in (key for key in keys if key not in table.columns):
            value = keys[key].replace("__HIVE_DEFAULT_PARTITION__", "")
            table.constants[table.add_column(key, "VARCHAR")] = database.bind(value)
        tables.append(table)
    return tables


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


def _open_file(
    database: Database, path: Path, options: ReadOptions, wanted: WantedNames
) -> SourceTable:
    name = str(path)
    if path.is_dir():
        return minari.open_folder(database, path, wanted)
    if not path.is_file():
        # A pipe can be read only once.
        copy = database.scratch_path()
        with reporting("read", name), path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        path = copy
    start = leading_bytes(path)
    if start.startswith(b"PAR1"):
        return open_parquet(database, path, name, wanted)
    if start.startswith(b"PK\x03\x04") and not _holds_other_files_than_arrays(path):
        return open_npz(database, path, name, wanted)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_workbook(database, path, name, options, wanted)
    if start.startswith(b"\x89HDF"):
        return minari.open_hdf5(database, path, name, wanted)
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
        return open_json(database, path, name, wanted, options.encoding)
    return TextTable(database, path, name, options, wanted)


def _holds_other_files_than_arrays(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return not all(member.endswith(".npy") for member in archive.namelist())
    return False
