"""A private duckdb connection, and the tables that it reads.

Nothing that a user wrote becomes SQL. Columns go by position, as c0, c1 and so on, and paths and
formats are bound as variables.
"""

import re
import tempfile
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import torch

from torchup.errors import InputError, TooLargeError
from torchup.io.limits import MAX_COLUMNS, check_limit
from torchup.io.pieces import Piece, PieceFileSystem

# What is trimmed from both ends of a cell. SQL has it as the variable `spaces`.
SPACES = " \t\r\n\x00\xa0\u2009\u200b\u202f\u3000\ufeff"
# Past this, duckdb moves its work to the temporary folder.
_BASE_MEGABYTES, _MEGABYTES_PER_THREAD = 512, 128


class Database:
    """An in-memory database with a scratch folder. Both go when its `with` block ends."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="torchup-")
        self._serial = count()
        self.threads = torch.get_num_threads()
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                # It would compute the slow, rare branches of an expression for every row.
                "disabled_optimizers": "common_subexpressions",
                "threads": self.threads,
                "memory_limit": f"{_BASE_MEGABYTES + _MEGABYTES_PER_THREAD * self.threads}MB",
                "temp_directory": str(self.scratch_path()),
            }
        )
        self._pieces = PieceFileSystem()
        self.connection.register_filesystem(self._pieces)
        self.connection.execute("SET VARIABLE spaces = ?", [SPACES])
        self.run("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.connection.close()
        self._scratch.cleanup()
        if isinstance(error, duckdb.OutOfMemoryException):
            raise TooLargeError(
                f"Out of memory or of temporary disk space: {first_line(error)} "
                "Set TMPDIR to a larger disk, or read the log in parts."
            ) from error
        if error is not None and was_interrupted(error):
            raise KeyboardInterrupt from None

    def new_name(self) -> str:
        """An unused name for a table, view, type or variable."""
        return f"item{next(self._serial)}"

    def scratch_path(self) -> Path:
        """An unused path in the scratch folder."""
        return Path(self._scratch.name, self.new_name())

    def bind(self, value: str) -> str:
        """SQL that stands for a text, which is never parsed."""
        name = self.new_name()
        self.connection.execute(f"SET VARIABLE {name} = ?", [as_utf8(value)])
        return f"getvariable('{name}')"

    def serve(self, piece: Piece) -> str:
        """The address under which duckdb reads a piece of a file."""
        return self._pieces.add(piece)

    def run(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql)

    def first(self, sql: str) -> Any:
        """The first row of a query, or None."""
        rows = self.run(f"{sql} LIMIT 1").fetchall()
        return rows[0] if rows else None


class Table:
    """One file or in-memory table, as a view with the columns c0, c1 and so on.

    Attributes:
        name: what messages call it.
        form: its format, in words.
        columns, types: each column's name as written, and its duckdb type.
        rows: how many it has, as far as is known without reading them.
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
        self.types: list[str] = []
        self.view = database.new_name()
        self.decimal: str | None = None
        self.currency: str | None = None

    def define(self, select: str) -> None:
        """Make a query the table's content."""
        self.database.run(f"CREATE OR REPLACE TEMP VIEW {self.view} AS {select}")
        self.types = [str(kind) for kind in self.database.connection.view(self.view).types]

    def recover(self, error: duckdb.Error) -> None:
        """Make the table readable after duckdb failed on it, or say why it is not."""
        raise InputError(f"Cannot read {self.name}: {first_line(error)}") from error

    def pieces(self) -> list[str]:
        """Overlapping parts that can be read side by side, as `pieces.py` describes; or none."""
        return []

    def assume(self, kinds: Mapping[int, str]) -> None:
        """Parse these text columns as DOUBLE or BOOLEAN while scanning, and the rest as text.

        That is faster than casting, but fails on a cell in any other form.
        """

    def locate(self, row: int) -> str:
        """Where a row is. Rows count from 1, and empty ones do not count."""
        return f"{self.name}, row {row:,}"

    def first(self, sql: str) -> Any:
        """The first row of a query that reads this table, or None."""
        while True:
            try:
                return self.database.first(sql)
            except duckdb.OutOfMemoryException:
                raise
            except duckdb.Error as error:
                self.recover(error)


def was_interrupted(error: BaseException) -> bool:
    """duckdb reports Ctrl-C as a failed query, or as a failed read of a piece."""
    if isinstance(error, duckdb.Error):
        return re.search(r"(^|\n)KeyboardInterrupt:", str(error)) is not None
    return isinstance(error, RuntimeError) and str(error) == "Query interrupted"


def as_utf8(text: str) -> str:
    """A path or argument as duckdb takes it, whatever the locale made of its bytes."""
    try:
        return text.encode(errors="surrogateescape").decode()
    except UnicodeError as error:
        raise InputError(f"The name {text!a} is not valid UTF-8. Use another.") from error


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def positional(n_columns: int) -> str:
    """The list `c0, c1, …`."""
    return ", ".join(f"c{i}" for i in range(n_columns))
