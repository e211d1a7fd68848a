"""Parquet and JSON Lines, whose cells may hold lists and records."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchup.data.names import simplify
from torchup.errors import InputError
from torchup.io.columns import Request
from torchup.io.conventions import SPELLINGS
from torchup.io.database import Database, unreadable
from torchup.io.files import open_text
from torchup.io.limits import MAX_COLUMNS, MAX_JSON_BYTES, MAX_OTHER_COLUMNS, check_limit
from torchup.io.table import SourceTable

_BY_COLUMN = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"\d+"\s*:')
_ENDS = {name for role in ("terminated", "truncated", "done") for name in SPELLINGS[role]}


def open_parquet(path: Path, name: str, request: Request) -> SourceTable:
    file = f"read_parquet({request.database.bind_path(path)}, hive_partitioning = false)"
    with unreadable(name, path):
        names = request.database.connection.sql(f"FROM {file}").columns
        rows = f"{file} AS file({', '.join(f'c{i}' for i in range(len(names)))})"
        return _open(rows, names, name, "Parquet", request)


def open_json(path: Path, name: str, request: Request) -> SourceTable:
    """One object a line, one array of objects, or one object of columns as pandas writes it."""
    database, encoding = request.database, request.options.encoding
    copy = database.scratch_path()
    with open_text(path, name, encoding) as text, copy.open("w", encoding="utf-8") as plain:
        shutil.copyfileobj(text, plain)
    _columns_to_rows(copy)
    with copy.open("rb") as file:
        if not file.read(1000).lstrip().startswith(b"["):
            file.seek(0)
            longest, remedy = max(map(len, file)), "Write fewer steps a line, or use Parquet."
            check_limit(longest, MAX_JSON_BYTES, f"bytes in a line of {name}", remedy)
    # read_json would take text such as 08:00 for a time. JSON's own types are enough.
    objects = (
        f"read_json_objects({database.bind_path(copy)}, format = 'auto', hive_partitioning = 0)"
    )
    with unreadable(name, copy):
        (found,) = database.first(f"SELECT json_group_structure(json) FROM {objects}")
        if not isinstance(types := json.loads(found), dict):
            raise InputError(f"{name} must hold JSON objects only, one for each row.")
        check_limit(len(types), MAX_COLUMNS, f"columns in {name}", "Keep only those needed.")
        # Of the keys that are not wanted, the first few may become other columns.
        spare = [
            key for key in types if not request.wants(key) and not isinstance(types[key], dict)
        ]
        unread = set(spare[3 * MAX_OTHER_COLUMNS :])
        keys = [key for key in types if key not in unread]
        paths = (database.bind("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys)
        cells = (
            f"json_transform(cells[{i + 1}], {database.bind(json.dumps(types[key]))}) AS c{i}"
            for i, key in enumerate(keys)
        )
        parts = f"SELECT json_extract(json, [{', '.join(paths)}]) AS cells FROM {objects}"
        rows = database.store(f"SELECT {', '.join(cells)} FROM ({parts})")
        return _open(rows, keys, name, "JSON", request)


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


def _open(rows: str, names: list[str], name: str, form: str, request: Request) -> SourceTable:
    """`rows` has the columns c0, c1 and so on, which are flattened."""
    database = request.database
    each = enumerate(zip(names, database.connection.sql(f"FROM {rows}").types, strict=True))
    fields = [leaf for i, (column, kind) in each for leaf in _with_fields(column, f"c{i}", kind)]
    rows, names = _select([sql for _, sql in fields], rows), [column for column, _ in fields]
    if steps := _one_step_a_row(rows, names, request):
        rows, names = steps, [*names, "(row)"]
    columns = _with_items(rows, names, request)
    (n_rows,) = database.first(f"SELECT count(*) FROM {rows}")
    table = SourceTable(database, name, form, [column for column, _ in columns], n_rows)
    table.define(f"FROM {_select([sql for _, sql in columns], rows)}")
    table.sequence = len(columns) - 1 if steps else None
    return table


def _select(cells: list[str], rows: str) -> str:
    # A new name must not hide the old column of that name from the cells after it.
    select = ", ".join(f"{sql} AS column{i}" for i, sql in enumerate(cells))
    names = ", ".join(f"c{i}" for i in range(len(cells)))
    return f"(FROM (SELECT {select} FROM {rows}) AS cells({names}))"


def _with_fields(name: str, sql: str, kind: Any) -> Iterator[tuple[str, str]]:
    """A record `next` also gives the columns `next.reward` and so on."""
    yield name, f"({sql} ->> '$')" if str(kind) == "JSON" else sql
    for i, (field, inner) in enumerate(kind.children if kind.id == "struct" else ()):
        yield from _with_fields(f"{name}.{field}", f"struct_extract_at({sql}, {i + 1})", inner)


def _lists(database: Database, rows: str) -> list[int]:
    types = database.connection.sql(f"FROM {rows}").types
    return [i for i, kind in enumerate(types) if kind.id in ("list", "array")]


def _one_step_a_row(rows: str, names: list[str], request: Request) -> str | None:
    """Where the reward is a list, each row is an episode. Its last state may come on top."""
    database, lists = request.database, _lists(request.database, rows)
    steps = next((f"len(c{i})" for i in lists if request.is_reward(names[i])), None)
    if steps is None or not database.first(f"SELECT 1 FROM {rows} WHERE {steps} > 1"):
        return None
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
    return _select([*cells, "sequence"], numbered)


def _with_items(rows: str, names: list[str], request: Request) -> list[tuple[str, str]]:
    """A column of lists of one length gives the columns name_0, name_1 and so on."""
    database, lists, columns = request.database, _lists(request.database, rows), []
    for i, name in enumerate(names):
        narrowest, width = None, None
        if i in lists and request.wants(name):
            narrowest, width = database.first(f"SELECT min(len(c{i})), max(len(c{i})) FROM {rows}")
        if width and narrowest == width:
            check_limit(width, MAX_COLUMNS, f"values in a row of {name}", "Use fewer.")
            single = width == 1 and request.is_reward(name)
            columns += [(name if single else f"{name}_{j}", f"c{i}[{j + 1}]") for j in range(width)]
        else:
            columns.append((name, f"c{i}"))
    return columns
