"""Store a table's cells, settle how they are written, and name the first that cannot be read."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from torchup.data.labels import SPACES
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.table import SourceTable

NUMBER = "a finite number below 1e100"
_CAST = ("number", "flag", "time")
_MARKED = re.compile(r"[-+−(\s]*[\d.,\s]*\d[.,][\d.,\s]*[-)\s]*")


class Field(NamedTuple):
    """Columns that hold one kind of value. `optional` is SQL for the rows that may lack it."""

    kind: str
    columns: Sequence[int]
    expected: str
    optional: str = "false"
    time_format: str | None = None

    def sql(self, table: SourceTable) -> str:
        """The value, or NULL where it cannot be read."""
        column = self.columns[0]
        match self.kind:
            case "time":
                return cells.time(table, list(self.columns), self.time_format)
            case "number or flag":
                flag = cells.flag(table, column)
                return f"coalesce({cells.number(table, column)}, ({flag})::DOUBLE)"
            case "label":
                return f"CASE WHEN NOT {cells.blank(table, column)} THEN 1 END"
            case "propensity":
                chance = cells.probability(table, column)
                return f"CASE WHEN {chance} > 0 AND {chance} <= 1 THEN {chance} END"
            case "weight":
                chance = cells.probability(table, column)
                percent = f"CASE WHEN contains(c{column}::VARCHAR, '%') THEN {chance} END"
                amount = f"coalesce({cells.number(table, column)}, {percent})"
                return f"CASE WHEN {amount} >= 0 THEN {amount} END"
        readers = {"flag": cells.flag, "count": cells.count, "probability": cells.probability}
        return readers.get(self.kind, cells.number)(table, column)


def store_cells(
    table: SourceTable,
    used: Collection[int],
    others: Collection[int] = (),
    likely_types: Mapping[int, str] | None = None,
) -> None:
    """Read the source, once. Then `table.view` has these columns of the rows that are not empty."""
    chosen = (f"{table.constants.get(c, f'c{c}')} AS c{c}" for c in sorted({*used, *others}))
    columns = ", ".join(chosen)
    own = {*used, *others} if table.is_text else set(used)
    own = {c for c in own if c < table.n_own_columns and c != table.sequence}

    def select() -> str:
        # The shortest test is the quickest, and it settles nearly every row.
        blank = min((cells.blank(table, c) for c in own), key=len)
        texts = (f"c{c}" if table.is_text else cells.label(table, c) for c in own)
        rest = cells.trimmed(f"concat({', '.join(texts)})")
        filled = f"CASE WHEN NOT {blank} THEN true ELSE {rest} <> '' END"
        if table.is_text:
            return f"SELECT {columns}, true AS wanted FROM {table.view} WHERE {filled}"
        return f"SELECT {columns}, {filled} AS wanted FROM {table.view}"

    table.show(table.copy(select, likely_types or {}))
    (table.rows,) = table.database.first(f"SELECT count(*) FROM {table.stored}")


def check_cells(
    table: SourceTable, fields: Sequence[Field], computed: Collection[int] = ()
) -> None:
    """Raise for the first bad cell. A file that is not plainly written gets its notation first."""
    table.plain = {c for field in fields if field.kind in _CAST for c in field.columns}
    if not fields or not _first_fault(table, fields):
        return
    table.plain = set()
    kinds = ("number", "number or flag", "count", "weight", "time")
    cells.settle_notation(table, [c for f in fields if f.kind in kinds for c in f.columns])
    fields = [_allow_blanks(table, field) if field.kind == "flag" else field for field in fields]
    if fault := _first_fault(table, fields):
        raise _refusal(table, *fault, computed)


def _allow_blanks(table: SourceTable, field: Field) -> Field:
    """Some people write a flag only where it is set."""
    (ticks,) = table.first(f"SELECT bool_and({field.sql(table)})")
    return field._replace(optional=cells.blank(table, field.columns[0])) if ticks else field


def _first_fault(table: SourceTable, fields: Sequence[Field]) -> tuple[int, Field] | None:
    def bad(field: Field) -> str:
        value = field.sql(table)
        good = f"({value}) IS NOT NULL" if field.kind == "flag" else cells.in_range(value)
        return f"CASE WHEN {good} THEN false ELSE NOT ({field.optional}) END"

    cases = " ".join(f"WHEN {bad(field)} THEN {i}" for i, field in enumerate(fields))
    place, fault = table.database.first(
        f"""SELECT min(place), arg_min(fault, place)
        FROM (SELECT place, CASE {cases} END AS fault FROM {table.view}) WHERE fault NOT NULL"""
    )
    return None if place is None else (place, fields[fault])


def _refusal(table: SourceTable, place: int, field: Field, computed: Collection[int]) -> InputError:
    where, column = table.locate(place), field.columns[0]
    name = " with ".join(repr(table.columns[c]) for c in field.columns)
    if column in computed or len(field.columns) > 1:
        title = f"the formula {name}" if column in computed else name
        return InputError(f"{where}: {title} does not give {field.expected}.")
    query = f"SELECT c{column}::VARCHAR, {cells.blank(table, column)}"
    content, is_blank = table.first(f"{query} WHERE place = {place}")
    if is_blank:
        return InputError(f"{where}: {name} is {nothing(table)}, but must be {field.expected}.")
    if content.strip(SPACES) == table.columns[column]:
        return InputError(f"{where} repeats the header. Pass the parts as separate files.")
    amount = content.replace(table.currency or "", "")
    if field.kind.startswith(("number", "count")) and _MARKED.fullmatch(amount):
        if table.decimal in (".", ","):
            remedy = f"That is not {field.expected} with --decimal '{table.decimal}'."
        else:
            remedy = (
                "It is ambiguous whether its mark sets off decimals or thousands, or the file "
                "mixes both. Name the decimal mark with --decimal ',' or --decimal '.'."
            )
        if "," in content or table.decimal is not None:
            return InputError(f"{where}: {name} is {content!r}. {remedy}")
    return InputError(f"{where}: {name} is {content[:80]!r}, but must be {field.expected}.")


def nothing(table: SourceTable) -> str:
    """What a table has where it has no value."""
    return "empty" if table.is_text else "missing or NaN"


def or_nan(value: str) -> str:
    return f"coalesce(({value})::DOUBLE, 'nan'::DOUBLE)"
