"""A private duckdb connection.

Nothing that a user wrote becomes SQL. Columns go by position, as c0, c1 and so on, and paths and
formats are bound as variables.
"""

import glob
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import torch

from torchup.data.labels import SPACES
from torchup.errors import InputError, TooLargeError

# Past this, duckdb moves its work to the temporary folder.
_BASE_MEGABYTES, _MEGABYTES_PER_THREAD = 448, 96
# duckdb gives a thread 122,880 rows at a time.
_PIECE_CELLS, _PIECE_ROWS = 2**22, 4 * 122_880
Piece = dict[str, np.ndarray]


class Database:
    """An in-memory database with a scratch folder. Both go when its `with` block ends."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="torchup-")
        self._serial = count()
        threads = torch.get_num_threads()
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                # It would compute the slow, rare branches of an expression for every row.
                "disabled_optimizers": "common_subexpressions",
                "threads": threads,
                "memory_limit": f"{_BASE_MEGABYTES + _MEGABYTES_PER_THREAD * threads}MB",
                "temp_directory": str(self.scratch_path()),
            }
        )
        self.connection.execute("SET VARIABLE spaces = ?", [SPACES])
        self.run("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        # After Ctrl-C another thread may still run the query, and closing would wait for it.
        self.connection.interrupt()
        self.connection.close()
        self._scratch.cleanup()
        if isinstance(error, duckdb.OutOfMemoryException):
            raise TooLargeError(
                f"Out of memory or of temporary disk space: {first_line(error)} "
                "Set TMPDIR to a larger disk, or read the log in parts."
            ) from error
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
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

    def bind_path(self, path: Path) -> str:
        """The same for one file, whose name duckdb would take as a glob."""
        return self.bind(glob.escape(str(path.resolve())))

    def run(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql)

    def first(self, sql: str) -> Any:
        """The first row of a query, or None."""
        rows = self.run(f"{sql} LIMIT 1").fetchall()
        return rows[0] if rows else None

    def store(self, select: str) -> str:
        """The name of a new table with a query's rows. Their `rowid` counts them from 0."""
        name = self.new_name()
        self.run(f"CREATE TEMP TABLE {name} AS {select}")
        return name

    def pieces(self, rows: str, n_places: int, columns: Mapping[str, str]) -> Iterator[Piece]:
        """{name: SQL, never NULL} and `place`, which is below `n_places`, a piece at a time."""
        select = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        size = max(min(_PIECE_CELLS // len(columns), _PIECE_ROWS), 3)
        for start in range(0, n_places, size):
            places = np.arange(start, min(start + size, n_places))
            chosen = f"FROM {rows} WHERE place >= {start} AND place < {start + size}"
            found = self.connection.sql(f"SELECT {select} {chosen}").fetchnumpy()
            if len(found[next(iter(columns))]) < len(places):
                places = self.connection.sql(f"SELECT place {chosen}").fetchnumpy()["place"]
            yield {name: np.asarray(column) for name, column in (found | {"place": places}).items()}


def as_utf8(text: str) -> str:
    """A path or argument as duckdb takes it, whatever the locale made of its bytes."""
    try:
        return text.encode(errors="surrogateescape").decode()
    except UnicodeError as error:
        raise InputError(f"The name {text!a} is not valid UTF-8. Use another.") from error


@contextmanager
def unreadable(name: str, path: Path | None = None) -> Iterator[None]:
    """Turn duckdb's complaint about a source into a message. `path` is what duckdb calls it."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        cause = first_line(error).replace(str(path or name), name)
        problem = f"{name} is cut short or damaged" if path else f"Cannot read {name}"
        raise InputError(f"{problem}: {cause}") from error


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]
