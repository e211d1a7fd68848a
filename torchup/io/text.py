"""Delimited text files, plain or gzipped."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import compress, islice
from pathlib import Path

import duckdb

from torchup.data.labels import SPACES
from torchup.errors import InputError
from torchup.io.cells import THOUSANDS
from torchup.io.columns import Request
from torchup.io.doubts import weigh
from torchup.io.files import is_gzipped, open_text, reporting
from torchup.io.limits import MAX_LINE_BYTES, check_limit
from torchup.io.table import SourceTable

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
LINES_SEARCHED = 100
_MALFORMED = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)
# Finding a row's line means reading up to it in Python.
_LAST_ROW_WITH_LINE = 1_000_000


class TextTable(SourceTable):
    """Every cell is read as text, under the strict rules of RFC 4180.

    duckdb's sniffer is not used: it takes a title for the header, and its lenient mode drops
    surplus cells in silence. A file that the strict reader refuses is read through a tidy copy.
    """

    is_text = True
    delimiter: str

    def __init__(
        self, path: Path, name: str, request: Request, delimiter: str | None, encoding: str | None
    ) -> None:
        self._path, self._encoding = path, encoding
        lines = _first_lines(path, name, encoding)
        self._header_line, self.delimiter, header = _find_header(lines, delimiter, request.wants)
        self._lines_above_rows = self._header_line + 1 + "".join(header).count("\n")
        form = "gzipped text separated by " if is_gzipped(path) else "text separated by "
        form += _DELIMITERS.get(self.delimiter, repr(self.delimiter))
        if self._header_line:
            form += f", header in line {self._header_line + 1}"
        # Later lines are often longer, so this errs on the low side.
        rows = path.stat().st_size * len(lines) // (2 * sum(map(len, lines)))
        self._header = [cell.strip(SPACES) for cell in header]
        super().__init__(request.database, name, form, self._header, rows)
        self.locate = self._with_line
        self._weigh_rows_above(lines[: self._header_line])
        padded_quote = re.search(f'{re.escape(self.delimiter)} +"', "".join(lines))
        untidy = self._header_line or encoding or padded_quote or self.delimiter == " "
        self._source = self._tidy_copy() if untidy else path
        self._define({})

    def copy(self, select: Callable[[], str], likely_types: Mapping[int, str]) -> str:
        # Parsing numbers and flags while reading saves much time, but fails on any odd cell.
        for types in [likely_types] * bool(likely_types) + [{}]:
            with suppress(*_MALFORMED):
                self._define(self._fitting_first_rows(types))
                return self.database.store(select())
        # Python's reader mends what is only untidy, and names the line of anything worse.
        self._source = self._tidy_copy()
        self._define({})
        return super().copy(select, {})

    def _fitting_first_rows(self, types: Mapping[int, str]) -> dict[int, str]:
        """Numbers whose points may all set off thousands stay text, to be asked about."""
        fits = (
            f"""count(c{c}) = count(try_cast(c{c} AS {kind})) AND NOT coalesce(bool_and(
            regexp_full_match(c{c}, '-?{THOUSANDS}')) FILTER (contains(c{c}, '.')), false)"""
            for c, kind in types.items()
        )
        query = f"SELECT {', '.join(fits)} FROM (FROM {self.view} LIMIT 2000)"
        return dict(compress(types.items(), self.database.first(query))) if types else {}

    def _with_line(self, place: int) -> str:
        found = place < _LAST_ROW_WITH_LINE and next(islice(self._records(), place, None), None)
        return f"{self.name}, row {place + 1:,}" + (f" (line {found[0]:,})" if found else "")

    def _weigh_rows_above(self, lines: list[str]) -> None:
        rows = ([cell.strip(SPACES + '"') for cell in line.split(self.delimiter)] for line in lines)
        full = max(len(self.columns), 3)
        n_rows = sum(sum(map(bool, row)) >= full and any(map(str.isdigit, row)) for row in rows)
        doubt = (
            f"{n_rows} line(s) above the header in line {self._header_line + 1} look like rows, "
            "and are not read. Move them below it, or delete them."
        )
        weigh(self.name, doubt, n_rows, self.rows)

    def _define(self, types: Mapping[int, str]) -> None:
        delimiter = self.delimiter if self._source == self._path else ","
        columns = ", ".join(f"c{i}: '{types.get(i, 'VARCHAR')}'" for i in range(len(self._header)))
        self.define(f"""FROM read_csv({self.database.bind_path(self._source)},
            columns = {{{columns}}}, header = true, auto_detect = false, strict_mode = true,
            delim = {self.database.bind(delimiter)}, quote = '"', escape = '"',
            compression = '{"gzip" if is_gzipped(self._source) else "none"}',
            hive_partitioning = false, max_line_size = {MAX_LINE_BYTES})""")

    def _tidy_copy(self) -> Path:
        """The table in UTF-8, without a title, empty rows or mixed line ends."""
        copy = self.database.scratch_path()
        with reporting("write", copy), copy.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(range(len(self._header)))
            writer.writerows(cells for _, cells in self._records())
        return copy

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells of each row that is not empty."""
        width, above = len(self._header), self._lines_above_rows
        with open_text(self._path, self.name, self._encoding) as file:
            lines = islice(file, above, None)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            line = above + 1
            try:
                for cells in reader:
                    if "".join(cells).strip(SPACES):
                        yield line, cells if len(cells) == width else self._fit(cells, line)
                    line = above + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.name}, line {line:,}: a quote is misplaced or never closed, or a cell "
                    f"is too long ({error})."
                ) from error

    def _fit(self, cells: list[str], line: int) -> list[str]:
        """A row of the header's width, where only separators at the end differ."""
        width = len(self._header)
        if "".join(cells[width:]).strip(SPACES) or any(self._header[len(cells) :]):
            hint = " Quote a value that holds the separator." if len(cells) > width else ""
            if len(cells) == width + 1 and line == self._lines_above_rows + 1:
                hint += " If R wrote row names, write the file with row.names = FALSE."
            raise InputError(
                f"{self.name}, line {line:,} has {len(cells)} cells, but the header has {width}: "
                f"{self.delimiter.join(cells)[:200]!r}.{hint}"
            )
        return (cells + [""] * width)[:width]


def _first_lines(path: Path, name: str, encoding: str | None) -> list[str]:
    lines: list[str] = []
    with open_text(path, name, encoding) as file:
        while len(lines) < LINES_SEARCHED and (line := file.readline(MAX_LINE_BYTES + 1)):
            what = f"characters or more in a line of {name}"
            check_limit(len(line), MAX_LINE_BYTES, what, "Is it a table?")
            lines.append(line.removeprefix("\ufeff"))
        if not "".join(lines).strip(SPACES):
            raise InputError(f"{name} is empty.")
        if "\x00" in lines[0]:
            # UTF-16 without a mark passes for UTF-8 with a zero after each letter.
            raise UnicodeError
    return lines


def _find_header(
    lines: list[str], delimiter: str | None, wanted: Callable[[str], bool]
) -> tuple[int, str, list[str]]:
    """The first line that names the most known columns: its index, delimiter and cells."""
    candidates = []
    for index, line in enumerate(lines):
        # NumPy writes its header as a comment, and a spreadsheet may wrap a name over lines.
        rest = [line.removeprefix("# "), *lines[index + 1 :]]
        for mark in [delimiter] if delimiter else _DELIMITERS:
            try:
                cells = next(csv.reader(rest, delimiter=mark, skipinitialspace=True))
            except csv.Error:
                continue
            known = sum(map(wanted, set(cells)))
            # One known word may be a title or a label; it takes two to make a header.
            rank = (known if known > 1 else 0, len(cells) > 1, -index, len(cells))
            if {"state", "action"} <= {cell.strip(SPACES).lower() for cell in cells}:
                return index, mark, cells
            candidates.append((rank, (index, mark, cells)))
    return max(candidates, default=((), (0, ",", [lines[0][:100]])))[1]
