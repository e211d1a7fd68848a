"""One file or in-memory table, as duckdb sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torchup.io.database import Database, unreadable
from torchup.io.limits import MAX_COLUMNS, check_limit


class SourceTable:
    """Its columns are c0, c1 and so on. `view` gives the source's rows, and later those stored.

    Attributes:
        name: what messages call it.
        form: its format, in words.
        columns, types: each column's name as written, and its duckdb type.
        n_own_columns: how many of them the source has. The rest were added.
        rows: how many it has, as far as is known.
        stored: the name of their copy, which also has those that are not `wanted`.
        locate: says where the row at a place is. Places count from 0, and empty rows have none.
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
        self.view, self.stored = database.new_name(), ""
        self.locate: Callable[[int], str] = lambda place: f"{name}, row {place + 1:,}"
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
        with unreadable(self.name):
            return self.database.store(select())

    def show(self, stored: str) -> None:
        """From now on `view` has the wanted rows of this copy, each with its `place`."""
        self.stored, view = stored, f"SELECT *, rowid AS place FROM {stored} WHERE wanted"
        self.database.run(f"CREATE OR REPLACE TEMP VIEW {self.view} AS {view}")

    def leave_out(self, condition: str) -> None:
        self.database.run(f"UPDATE {self.stored} SET wanted = false WHERE {condition}")

    def first(self, query: str) -> Any:
        """The first result, or None, of a query on the rows, such as `SELECT c0 WHERE c1 > 0`."""
        return self.database.first(f"FROM {self.view} {query}")

    def values(self, sql: str) -> list[Any]:
        """The value of an expression in each row."""
        return self.database.run(f"SELECT {sql} AS x FROM {self.view}").fetchnumpy()["x"].tolist()
