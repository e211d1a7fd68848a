"""Tables held in arrays: data frames, dicts, .npz and HDF5 files."""

import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchup.data.columns import as_array
from torchup.data.labels import label_text, plain_label
from torchup.errors import InputError, TorchupError
from torchup.io.database import Database, Table
from torchup.io.limits import MAX_ARRAY_BYTES, MAX_COLUMNS, check_limit


class ArrayTable(Table):
    """Only the wanted arrays are loaded. One of shape (N, D) gives the columns name_0, name_1…"""

    def __init__(
        self, database: Database, arrays: Any, name: str, form: str, wanted: Callable[[str], bool]
    ) -> None:
        columns: list[str] = []
        loaded: dict[str, np.ndarray] = {}
        lengths = {}
        for key in arrays:
            if not wanted(str(key)):
                columns.append(str(key))
                continue
            values = _load(str(key), arrays[key])
            lengths[str(key)] = len(values)
            for column, part in _split(str(key), values).items():
                loaded[f"c{len(columns)}"] = scannable(part)
                columns.append(column)
        if len(set(lengths.values())) > 1:
            raise InputError(f"The columns of {name} differ in length: {lengths}.")
        super().__init__(database, name, form, columns, max(lengths.values(), default=0))
        if not columns or (loaded and not self.rows):
            raise InputError(f"{name.capitalize()} is empty.")
        content = database.new_name()
        database.connection.register(content, loaded or {"nothing": np.zeros(1)})
        names = (f"c{i}" for i in range(len(columns)))
        cells = (c if c in loaded else f"NULL::VARCHAR AS {c}" for c in names)
        self.define(f"SELECT {', '.join(cells)} FROM {content}")

    def locate(self, row: int) -> str:
        return f"{self.name}, row {row - 1:,} (counted from 0)"


def is_table(source: Any) -> bool:
    """Whether this is a mapping of arrays, a record array, or a pandas, polars or Arrow table."""
    if isinstance(source, np.ndarray):
        return bool(source.dtype.names)
    return isinstance(source, Mapping) or hasattr(type(source), "columns")


def as_columns(table: Any) -> Mapping[Any, Any]:
    """A table's columns by name. The named levels of a pandas index are columns too."""
    if isinstance(table, Mapping):
        return table
    if isinstance(table, np.ndarray):
        return {name: table[name] for name in table.dtype.names or ()}
    table = table.collect() if hasattr(type(table), "collect") else table
    names = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    if len(set(names)) < len(names):
        raise InputError(f"The table has two columns of one name: {names}.")
    levels = filter(None, table.index.names) if hasattr(type(table), "index") else ()
    index = {name: table.index.get_level_values(name) for name in levels}
    return index | {name: table[name] for name in names}


def open_npz(database: Database, path: Path, name: str, wanted: Callable[[str], bool]) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        if not all(member.filename.endswith(".npy") for member in members):
            raise InputError(
                f"{name} is a workbook or a zip archive. Save or unpack the table as CSV."
            )
        size = sum(m.file_size for m in members if wanted(m.filename.removesuffix(".npy")))
        check_limit(size, MAX_ARRAY_BYTES, f"bytes of arrays in {name}", "Use Parquet.")
        with np.load(path, allow_pickle=False) as arrays:
            return ArrayTable(database, arrays, name, "NumPy archive", wanted)
    except TorchupError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{name} holds pickled objects, which are never loaded. "
                "Save arrays of numbers or of text, as from array.astype(str)."
            ) from error
        raise InputError(f"{name} is cut short or damaged: {error}.") from error


def scannable(values: np.ndarray) -> np.ndarray:
    """An (N,) array as numbers, times or text, with None where a value is missing."""
    if values.dtype.kind in "biuf":
        wide = values.dtype.kind != "f" or values.dtype.itemsize in (4, 8)
        dtype = values.dtype.newbyteorder("=") if wide else np.dtype(np.float64)
        return np.ascontiguousarray(values, dtype=dtype)
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]")
    texts = (cell if type(cell) is str else _text(cell) for cell in values.tolist())
    return np.fromiter(texts, dtype=object, count=len(values))


def _text(cell: Any) -> str | None:
    cell = plain_label(cell)
    # pandas has missing values of its own.
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if isinstance(cell, float) and math.isnan(cell) else label_text(cell)


def _load(name: str, column: Any) -> np.ndarray:
    values = as_array(name, column)
    declared = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    if values.dtype.kind == "f" and declared.startswith(("int", "uint")):
        # Whole numbers with gaps arrive as floats, which would round long ids.
        cells = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
        values = np.fromiter(cells, dtype=object, count=len(cells))
    if values.dtype != object or values.ndim > 1:
        return values
    width = next((len(cell) for cell in values if _is_vector(cell)), None)
    if width is None:
        return values
    if any(len(cell) != width if _is_vector(cell) else _text(cell) for cell in values):
        raise InputError(f"The rows of {name} differ in length.")
    rows = [cell if _is_vector(cell) else [None] * width for cell in values]
    if any(isinstance(cell, tuple) for cell in values):
        return np.array(rows, dtype=object)
    fractional = any(isinstance(x, float | np.floating) for x in rows[0])
    return np.array(rows, dtype=np.float64 if fractional else None)


def _is_vector(cell: object) -> bool:
    return isinstance(cell, tuple | list) or getattr(cell, "ndim", 0) > 0


def _split(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    width = math.prod(values.shape[1:])
    check_limit(width, MAX_COLUMNS, f"values in a row of {name}", "Reduce them to features.")
    flat = values.reshape(len(values), width)
    return {name: flat[:, 0]} if width == 1 else {f"{name}_{i}": flat[:, i] for i in range(width)}
