"""One file or in-memory table, as duckdb sees it."""

from collections.abc import Callable, Mapping, Sequence

import duckdb

from torchup.errors import InputError
from torchup.io.database import Database, first_line
from torchup.io.limits import MAX_COLUMNS, check_limit


class SourceTable:
    """Its columns are c0, c1 and so on. `view` gives the source's rows, and later those stored.

    Attributes:
        name: what messages call it.
        form: its format, in words.
        columns, types: each column's name as written, and its duckdb type.
        n_own_columns: how many of them the source has. The rest were added.
        rows: how many it has, as far as is known.
        sequence: a column that tells which of several recordings in the table a row is from.
        constants: {column: SQL} for those that come from the file's path.
        plain: the columns whose numbers, flags or times all pass duckdb's own cast.
        decimal: the decimal mark of numbers that are written as text, once it is known.
        currency: the sign that such numbers may carry, once one is found.
    """

    is_text = False
    delimiter: str | None = None

    def __init__(
        self, database: Database, name: str, form: str, columns: Sequence[str], rows: int
    ) -> None:
        check_limit(len(columns), MAX_COLUMNS, f"columns in {name}", "Keep only those needed.")
        self.database, self.name, self.form, self.rows = database, name, form, rows
        self.columns = list(columns)
        self.n_own_columns = len(columns)
        self.types: list[str] = []
        self.view = database.new_name()
        self.sequence: int | None = None
        self.constants: dict[int, str] = {}
        self.plain: set[int] = set()
        self.decimal: str | None = None
        self.currency: str | None = None

    def define(self, select: str) -> None:
        """Make a query the table's source."""
        self.database.run(f"CREATE OR REPLACE TEMP VIEW {self.view} AS {select}")
        types = self.database.connection.view(self.view).types
        self.types[: len(types)] = map(str, types)

    def add_column(self, name: str, kind: str) -> int:
        self.columns.append(name)
        self.types.append(kind)
        return len(self.columns) - 1

    def copy(self, select: Callable[[], str], likely_types: Mapping[int, str]) -> str:
        """Read the source into a new table, and give that one's name.

        A text file takes up `likely_types` if all its cells fit them, so `select` is asked late.
        """
        try:
            return self.database.store(select())
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            raise InputError(f"Cannot read {self.name}: {first_line(error)}") from error

    def locate(self, row: int) -> str:
        """Where a row is. Rows count from 1, and empty ones do not count."""
        return f"{self.name}, row {row:,}"
