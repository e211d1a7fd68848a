"""Excel and OpenDocument workbooks."""

import csv
from pathlib import Path
from typing import Any

from torchup.errors import InputError, did_you_mean, first_few
from torchup.io.columns import WantedNames
from torchup.io.database import Database
from torchup.io.files import reporting
from torchup.io.options import ReadOptions
from torchup.io.text import LINES_SEARCHED, TextTable


def open_workbook(
    database: Database, path: Path, name: str, options: ReadOptions, wanted: WantedNames
) -> TextTable:
    """The sheet with the log is read as the text that its cells would be saved as."""
    from python_calamine import CalamineError, CalamineWorkbook

    copy = database.scratch_path()
    try:
        with reporting("read", name), path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheet = options.sheet or _find_sheet(book, name, wanted)
        if sheet not in book.sheet_names:
            raise InputError(did_you_mean("sheet", sheet, book.sheet_names))
        rows = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(
            f"{name} is a zip archive, or a workbook that is locked or damaged ({error}). "
            "Unpack it, or save the table as CSV."
        ) from error
    with reporting("write", copy), copy.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_text, row) for row in rows)
    table = TextTable(database, copy, name, ReadOptions(delimiter=","), wanted)
    table.form = f"a workbook, sheet {sheet!r}"
    return table


def _find_sheet(book: Any, name: str, wanted: WantedNames) -> str:
    """The one with a header that names the most known columns."""
    known = {}
    for sheet in book.sheet_names:
        top = book.get_sheet_by_name(sheet).to_python(nrows=LINES_SEARCHED)
        known[sheet] = max((sum(map(wanted, set(map(str, row)))) for row in top), default=0)
    best = [sheet for sheet, n_names in known.items() if n_names >= min(max(known.values()), 3)]
    if len(best) > 1 and max(known.values()) > 1:
        raise InputError(f"{name} has a table in each of {first_few(best)}. Choose with --sheet.")
    return best[0]


def _text(cell: object) -> str:
    """A workbook keeps whole numbers as floats."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18
    return f"{cell:.0f}" if is_whole else str(cell)
