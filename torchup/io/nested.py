"""Parquet and JSON Lines, whose cells may hold lists and records."""

import glob
import gzip
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from torchup.data.formula import simplify
from torchup.errors import InputError
from torchup.io.columns import SPELLINGS, WantedNames
from torchup.io.database import Database, first_line, positional
from torchup.io.files import leading_bytes, reporting
from torchup.io.limits import MAX_COLUMNS, check_limit
from torchup.io.table import SourceTable

_BY_COLUMN = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"\d+"\s*:')
_ENDS = {name for role in ("terminated", "truncated", "done") for name in SPELLINGS[role]}


def open_parquet(database: Database, path: Path, name: str, wanted: WantedNames) -> SourceTable:
    file = f"read_parquet({_bound(database, path)}, hive_partitioning = false)"
    return _open(database, lambda: file, name, "Parquet", wanted)


def open_json(
    database: Database, path: Path, name: str, wanted: WantedNames, encoding: str | None
) -> SourceTable:
    """One object a line, one array of objects, or one object of columns as pandas writes it."""
    opener = gzip.open if leading_bytes(path).startswith(b"\x1f\x8b") else open
    copy = database.scratch_path()
    try:
        with (
            reporting("read", name),
            opener(path, "rt", encoding=encoding or "utf-8-sig") as text,
            copy.open("w", encoding="utf-8") as plain,
        ):
            shutil.copyfileobj(text, plain)
    except (UnicodeError, EOFError) as error:
        raise InputError(f"{name} is cut short, or needs --encoding: {error}.") from error
    _columns_to_rows(copy)
    query = f"""FROM read_json({_bound(database, copy)}, sample_size = -1, records = true,
        hive_partitioning = false, field_appearance_threshold = 0, map_inference_threshold = -1)"""
    return _open(database, lambda: database.store(query), name, "JSON", wanted, copy)


def _columns_to_rows(path: Path) -> None:
    """Rewrites {column: {row number: cell}}, of which duckdb would make a field for every cell."""
    with path.open("r+", encoding="utf-8") as file, suppress(json.JSONDecodeError):
        if _BY_COLUMN.match(file.read(1000)):
            file.seek(0)
            columns = json.load(file)
            if all(isinstance(cells, dict) for cells in columns.values()):
                file.seek(0)
                for row in next(iter(columns.values())):
                    print(json.dumps({k: v.get(row) for k, v in columns.items()}), file=file)
                file.truncate()


def _bound(database: Database, path: Path) -> str:
    return database.bind(glob.escape(str(path.resolve())))


def _open(
    database: Database,
    load: Callable[[], str],
    name: str,
    form: str,
    wanted: WantedNames,
    copy: Path | None = None,
) -> SourceTable:
    try:
        file = load()
        relation = database.connection.sql(f"FROM {file}")
        columns = [
            leaf
            for i, (column, kind) in enumerate(zip(relation.columns, relation.types, strict=True))
            for leaf in _with_fields(column, f"c{i}", kind)
        ]
        rows = _select(columns, f"{file} AS file({positional(len(relation.columns))})")
        names = [column for column, _ in columns]
        rows, has_sequences = _one_step_a_row(database, rows, names, wanted)
        columns = _with_items(database, rows, names + ["(row)"] * has_sequences, wanted)
        (n_rows,) = database.first(f"SELECT count(*) FROM {rows}")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        cause = first_line(error).replace(str(copy), name)
        raise InputError(f"{name} is cut short or damaged: {cause}") from error
    table = SourceTable(database, name, form, [column for column, _ in columns], n_rows)
    table.define(f"FROM {_select(columns, rows)}")
    table.sequence = len(columns) - 1 if has_sequences else None
    return table


def _select(columns: list[tuple[str, str]], rows: str) -> str:
    select = ", ".join(f"{sql} AS column{i}" for i, (_, sql) in enumerate(columns))
    return f"(FROM (SELECT {select} FROM {rows}) AS cells({positional(len(columns))}))"


def _with_fields(name: str, sql: str, kind: Any) -> Iterator[tuple[str, str]]:
    """A record `next` also gives the columns `next.reward` and so on."""
    yield name, f"({sql} ->> '$')" if str(kind) == "JSON" else sql
    for i, (field, inner) in enumerate(kind.children if kind.id == "struct" else ()):
        yield from _with_fields(f"{name}.{field}", f"struct_extract_at({sql}, {i + 1})", inner)


def _lists(database: Database, rows: str) -> list[int]:
    types = database.connection.sql(f"FROM {rows}").types
    return [i for i, kind in enumerate(types) if kind.id in ("list", "array")]


def _one_step_a_row(
    database: Database, rows: str, names: list[str], wanted: WantedNames
) -> tuple[str, bool]:
    """Where the reward is a list, each row is an episode. Its last state may come on top."""
    lists = _lists(database, rows)
    steps = next((f"len(c{i})" for i in lists if wanted.is_reward(names[i])), None)
    if steps is None or not database.first(f"SELECT 1 FROM {rows} WHERE {steps} > 1"):
        return rows, False
    cells = []
    for i, name in enumerate(names):
        fits = f"SELECT bool_and(len(c{i}) - {steps} IN (0, 1)) FROM {rows}"
        if i in lists:
            cells.append(f"unnest(c{i})" if database.first(fits)[0] else f"c{i}")
        elif simplify(name) in _ENDS:
            # One flag for the whole episode belongs to its last step.
            flags = f"lambda step: CASE WHEN step = {steps} - 1 THEN c{i}::VARCHAR ELSE '0' END"
            cells.append(f"unnest(list_transform(range({steps}), {flags}))")
        else:
            cells.append(f"c{i}")
    numbered = f"(SELECT *, row_number() OVER () AS sequence FROM {rows})"
    return _select([("", cell) for cell in [*cells, "sequence"]], numbered), True


def _with_items(
    database: Database, rows: str, names: list[str], wanted: WantedNames
) -> list[tuple[str, str]]:
    """A column of lists of one length gives the columns name_0, name_1 and so on."""
    lists, columns = _lists(database, rows), []
    for i, name in enumerate(names):
        narrowest, width = None, None
        if i in lists and wanted(name):
            narrowest, width = database.first(f"SELECT min(len(c{i})), max(len(c{i})) FROM {rows}")
        if width and narrowest == width:
            check_limit(width, MAX_COLUMNS, f"values in a row of {name}", "Use fewer.")
            single = width == 1 and wanted.is_reward(name)
            columns += [(name if single else f"{name}_{j}", f"c{i}[{j + 1}]") for j in range(width)]
        else:
            columns.append((name, f"c{i}"))
    return columns
