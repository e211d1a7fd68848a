"""Read a table's cells as typed values, and name the first cell that cannot be read."""

import re
from dataclasses import dataclass
from typing import Any

from torchup.errors import InputError
from torchup.io import cells
from torchup.io.database import SPACES, Table

BAD_ROW = "torchup: bad row"
NUMBER = "a finite number below 1e100"
_MARKED = re.compile(r"[-+−(\s]*[\d.,\s]*\d[.,][\d.,\s]*[-)\s]*")


@dataclass(frozen=True)
class Field:
    """A typed value of each row. Its SQL gives NULL where the cell is not as `expected`.

    `optional` is SQL for where NULL is allowed. A field without a column is a formula.
    """

    name: str
    sql: str
    column: int | None
    expected: str
    optional: str = "false"
    is_number: bool = False
    title: str = ""

    @property
    def good(self) -> str:
        return cells.in_range(self.name) if self.is_number else f"{self.name} IS NOT NULL"

    @property
    def fault(self) -> str:
        return f"CASE WHEN {self.good} THEN false ELSE NOT ({self.optional}) END"


class Checked:
    """A table's fields. A field's SQL may use the names of `inputs`, which are fields too."""

    def __init__(
        self, table: Table, inputs: list[Field], fields: list[Field], view: str = ""
    ) -> None:
        self.table, self._fields = table, inputs + fields
        self._typed = view or table.view
        for layer in filter(None, (inputs, fields)):
            values = ", ".join(f"{field.sql} AS {field.name}" for field in layer)
            self._typed = f"(SELECT *, {values} FROM {self._typed})"
        self._faults = [field.fault for field in self._fields if field.optional != "true"]
        self._fields = [field for field in self._fields if field.optional != "true"]
        used = sorted({field.column for field in inputs + fields if field.column is not None})
        # Other formats store each column apart, and the unused ones are better left unread.
        shown = range(len(table.columns)) if table.is_text else used
        self._empty = " AND ".join(cells.blank(table, column) for column in shown)

    def rows(self) -> str:
        """A query for the rows that are not empty. It stops with BAD_ROW at a bad cell."""
        good = " AND ".join(field.good for field in self._fields)
        return f"""FROM {self._typed} WHERE CASE WHEN {good} THEN true
            WHEN NOT ({" OR ".join(self._faults)}) THEN true
            WHEN {self._empty} THEN false ELSE error('{BAD_ROW}') END"""

    def first_fault(self) -> tuple[int, Field, Any] | None:
        """The row, field and content of the first bad cell."""
        fault = " ".join(f"WHEN {sql} THEN {i}" for i, sql in enumerate(self._faults))
        content = ", ".join(
            "NULL" if f.column is None else f"c{f.column}::VARCHAR" for f in self._fields
        )
        kept = f"NOT ({self._empty})" if self.table.is_text else "true"
        found = self.table.first(
            f"""SELECT position, CASE {fault} END AS fault, {content}
            FROM (SELECT *, row_number() OVER () AS position FROM {self._typed} WHERE {kept})
            WHERE fault IS NOT NULL AND NOT ({self._empty})"""
        )
        return found and (found[0], self._fields[found[1]], found[2 + found[1]])

    def refusal(self, row: int, field: Field, content: str | None) -> InputError:
        """The message for a bad cell."""
        where = self.table.locate(row)
        if field.column is None:
            return InputError(f"{where}: {field.title} does not give {field.expected}.")
        name = self.table.columns[field.column]
        if content is None or not content.strip():
            nothing = "empty" if self.table.is_text else "missing or NaN"
            return InputError(f"{where}: {name!r} is {nothing}, but must be {field.expected}.")
        if content.strip(SPACES) == name:
            return InputError(f"{where} repeats the header. Pass the parts as separate files.")
        amount = content.replace(self.table.currency or "", "")
        if field.name.startswith(("number", "repeats")) and _MARKED.fullmatch(amount):
            if self.table.decimal in (".", ","):
                remedy = f"That is not {field.expected} with --decimal '{self.table.decimal}'."
            else:
                remedy = (
                    "It is ambiguous whether its mark sets off decimals or thousands, or the file "
                    "mixes both. Name the decimal mark with --decimal ',' or --decimal '.'."
                )
            if "," in content or self.table.decimal is not None:
                return InputError(f"{where}: {name!r} is {content!r}. {remedy}")
        return InputError(f"{where}: {name!r} is {content[:80]!r}, but must be {field.expected}.")
