"""Tables held in arrays: data frames, dicts, .npz and HDF5 files."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from torchup.data.columns import as_array
from torchup.data.names import simplify
from torchup.errors import InputError
from torchup.io.columns import Request
from torchup.io.conventions import SPELLINGS
from torchup.io.doubts import refusal
from torchup.io.limits import MAX_COLUMNS, MAX_OTHER_COLUMNS, check_limit
from torchup.io.options import ReadOptions
from torchup.io.plain_cells import cell_text, scannable
from torchup.io.table import SourceTable
from torchup.numerics.memory import check_fits


def array_table(arrays: Mapping[Any, Any], name: str, form: str, request: Request) -> SourceTable:
    """An array of shape (N, D) gives the columns name_0, name_1 and so on.

    Of the arrays that are not wanted, only a few with one value a row are loaded.
    """
    arrays = dict(_flattened(arrays))
    wanted = {key: values for key, values in arrays.items() if request.wants(key)}
    check_array_bytes(sum(getattr(values, "nbytes", 0) for values in wanted.values()), name)
    loaded = {key: _load(key, values) for key, values in wanted.items()}
    lengths = {key: len(values) for key, values in loaded.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns of {name} differ in length: {lengths}.")
    shape = _buffer_shape(loaded, request) or tuple(set(lengths.values()))
    others = [k for k, v in arrays.items() if k not in loaded and _is_plain(v, shape)]
    loaded |= {key: _load(key, arrays[key]) for key in others[:MAX_OTHER_COLUMNS]}
    if len(shape) == 2:
        loaded = _one_step_a_row(loaded, shape, name, request.options)
    columns = [column for key in arrays | loaded for column in _split(key, loaded.get(key))]
    table = SourceTable(request.database, name, form, [key for key, _ in columns], math.prod(shape))
    if not columns or not table.rows:
        raise InputError(f"{name.capitalize()} is empty.")
    table.sequence = len(columns) - 1 if len(shape) == 2 else None
    table.locate = lambda place: f"{name}, row {place:,} (counted from 0)"
    content = {f"c{i}": scannable(part) for i, (_, part) in enumerate(columns) if part is not None}
    source = table.database.new_name()
    table.database.connection.register(source, content or {"nothing": np.zeros(1)})
    cells = (f"c{i}" if f"c{i}" in content else f"NULL::BLOB AS c{i}" for i in range(len(columns)))
    table.define(f"SELECT {', '.join(cells)} FROM {source}")
    return table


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


def check_array_bytes(n_bytes: int, name: str) -> None:
    """Arrays are loaded whole, and their columns are copied."""
    check_fits(2 * n_bytes, f"Loading the arrays of {name}", "Parquet is read in pieces.")


def open_npz(path: Path, name: str, request: Request) -> SourceTable:
    try:
        with np.load(path, allow_pickle=False) as file:
            sizes = {m.filename.removesuffix(".npy"): m.file_size for m in file.zip.infolist()}
            check_array_bytes(
                total := sum(sizes[key] for key in filter(request.wants, sizes)), name
            )
            arrays = {key: file[key] if request.wants(key) else None for key in sizes}
            for key in (key for key in sizes if arrays[key] is None and sizes[key] <= total):
                with suppress(ValueError):
                    arrays[key] = file[key]
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{name} holds pickled objects, which are never loaded. "
                "Save arrays of numbers or of text, as from array.astype(str)."
            ) from error
        raise InputError(f"{name} is cut short or damaged: {error}.") from error
    return array_table(arrays, name, "NumPy archive", request)


def _flattened(arrays: Mapping[Any, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    """The arrays in a group `next` are `next.reward` and so on."""
    for key, values in arrays.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", values


def _is_plain(values: Any, shape: tuple[int, ...]) -> bool:
    """Whether this is a column with one number, date or text a row."""
    sized = hasattr(values, "__len__") and not isinstance(values, str)
    own = getattr(values, "shape", None) or (
        getattr(values, "ndim", 1) and sized and (len(values),)
    )
    if not own or tuple(own) != shape or not shape[0]:
        return False
    first = np.asarray(values[:1]) if len(shape) == 1 else np.zeros(1)
    return first.ndim == 1 and not isinstance(
        first[0], Mapping | list | tuple | np.ndarray | np.void
    )


def _buffer_shape(arrays: Mapping[str, np.ndarray], request: Request) -> tuple[int, ...] | None:
    """The two leading dimensions of all arrays, if the reward has a second one."""
    shapes = {values.shape[:2] for values in arrays.values()}
    has_reward = any(map(request.is_reward, arrays))
    shape = shapes.pop() if has_reward and len(shapes) == 1 else ()
    return shape if len(shape) == 2 and shape[1] > 1 else None


def _one_step_a_row(
    arrays: Mapping[str, np.ndarray], shape: tuple[int, ...], name: str, options: ReadOptions
) -> dict[str, np.ndarray]:
    """Arrays shaped (steps, environments), or the other way round, one environment at a time."""

    def named(*roles: str) -> list[np.ndarray]:
        return [v for role in roles for k, v in arrays.items() if simplify(k) in SPELLINGS[role]]

    states, following = named("state"), named("next_state")
    flags = named("terminated", "truncated", "done")
    ends = np.any([flag.reshape(shape) == 1 for flag in flags or [np.zeros(shape)]], axis=0)
    steps_first = bool(options.autoreset) and not options.wide
    if states and following and states[0].shape == following[0].shape and shape[0] > 1:
        down = (states[0][1:] == following[0][:-1]).mean()
        steps_first = down >= (states[0][:, 1:] == following[0][:, :-1]).mean()
    elif not (options.autoreset or options.wide or ends[:, -1].all()):
        raise refusal(
            name,
            f"the arrays may be {shape[0]:,} episodes, or as many steps of {shape[1]:,} "
            "environments. For episodes, pass --wide; for environments, their --autoreset mode.",
        )
    arrays = {**arrays, "(environment)": np.indices(shape)[1 if steps_first else 0]}
    turned = {k: v.swapaxes(0, 1) if steps_first else v for k, v in arrays.items()}
    return {key: values.reshape(-1, *values.shape[2:]) for key, values in turned.items()}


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
    if any(len(cell) != width if _is_vector(cell) else cell_text(cell) for cell in values):
        raise InputError(f"The rows of {name} differ in length. Give one step a row.")
    rows = [cell if _is_vector(cell) else [None] * width for cell in values]
    if any(isinstance(cell, tuple) for cell in values):
        return np.array(rows, dtype=object)
    fractional = any(isinstance(x, float | np.floating) for x in rows[0])
    return np.array(rows, dtype=np.float64 if fractional else None)


def _is_vector(cell: object) -> bool:
    return isinstance(cell, tuple | list) or getattr(cell, "ndim", 0) > 0


def _split(name: str, values: np.ndarray | None) -> list[tuple[str, np.ndarray | None]]:
    """The columns of an array. One that was not loaded keeps its name."""
    if values is None:
        return [(name, None)]
    width = math.prod(values.shape[1:])
    check_limit(width, MAX_COLUMNS, f"values in a row of {name}", "Reduce them to features.")
    parts = enumerate(values.reshape(len(values), width).T)
    return [(name if width == 1 else f"{name}_{i}", part) for i, part in parts]
