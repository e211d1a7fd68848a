"""Excel and OpenDocument workbooks."""

import csv
import io
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchup.errors import InputError, did_you_mean, first_few
from torchup.io.columns import WantedNames
from torchup.io.database import Database
from torchup.io.files import reporting
from torchup.io.options import ReadOptions
from torchup.io.text import LINES_SEARCHED, TextTable
from torchup.numerics.memory import check_fits

_ERROR_CELL = re.compile(rb"""(<(?:\w+:)?c\s(?:[^>]*\s)?t=)["']e["']""")


def open_workbook(
    database: Database, path: Path, name: str, options: ReadOptions, wanted: WantedNames
) -> TextTable:
    """The sheet with the log is read as the text that its cells would be saved as."""
    from python_calamine import CalamineError, CalamineWorkbook

    copy = database.scratch_path()
    try:
        with reporting("read", name):
            book = CalamineWorkbook.from_filelike(_with_errors_as_text(path, name, options))
        sheet = options.sheet or _find_sheet(book, name, wanted)
        if sheet not in book.sheet_names:
            raise InputError(did_you_mean("sheet", sheet, book.sheet_names))
        rows = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    except (CalamineError, zlib.error) as error:
        raise InputError(
            f"{name} is a zip archive, or a workbook that is locked or damaged ({error}). "
            "Unpack it, or save the table as CSV."
        ) from error
    with reporting("write", copy), copy.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_text, row) for row in rows)
    table = TextTable(database, copy, name, ReadOptions(delimiter=","), wanted)
    table.form = f"a workbook, sheet {sheet!r}"
    return table


def _with_errors_as_text(path: Path, name: str, options: ReadOptions) -> io.BytesIO:
    """calamine gives an error such as #N/A as an empty cell, unless it is marked as text."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as old:
        if "xl/workbook.xml" in old.namelist():
            check_fits(sum(part.file_size for part in old.infolist()), f"Opening {name}")
            with zipfile.ZipFile(book := io.BytesIO(), "w") as new:
                for part in old.namelist():
                    new.writestr(part, _ERROR_CELL.sub(rb'\1"str"', old.read(part)))
            book.seek(0)
            return book
    if options.empty_reward is not None:
        raise InputError(
            f"In the format of {name}, errors such as #N/A cannot be told from empty cells. For "
            "--empty-reward, save it as .xlsx or CSV."
        )
    return io.BytesIO(path.read_bytes())


def _find_sheet(book: Any, name: str, wanted: WantedNames) -> str:
    """The one whose header names the most known columns. A policy's names no reward."""
    known = {}
    for sheet in book.sheet_names:
        top = book.get_sheet_by_name(sheet).to_python(nrows=LINES_SEARCHED)
        rows = [set(map(str, row)) for row in top] or [set()]
        header = max(rows, key=lambda row: sum(map(wanted, row)))
        is_other = not wanted.is_log and any(map(wanted.is_reward, header))
        known[sheet] = min(sum(map(wanted, header)), 1 if is_other else 3 if wanted.is_log else 2)
    best = [sheet for sheet in known if known[sheet] == max(known.values())]
    if len(best) > 1 and known[best[0]] > 1:
        remedy = "Choose with --sheet" if wanted.is_log else "Save the one meant as its own file"
        raise InputError(f"{name} has a table in each of {first_few(best)}. {remedy}.")
    return best[0]


def _text(cell: object) -> str:
    """A workbook keeps whole numbers as floats."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18
    return f"{cell:.0f}" if is_whole else str(cell)
