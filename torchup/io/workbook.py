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
from torchup.io.columns import Request
from torchup.io.files import reporting
from torchup.io.text import LINES_SEARCHED, TextTable
from torchup.numerics.memory import check_fits

_ERROR_CELL = re.compile(rb"""(<(?:\w+:)?c\s(?:[^>]*\s)?t=)["']e["']""")


def open_workbook(path: Path, name: str, request: Request) -> TextTable:
    """The sheet with the log is read as the text that its cells would be saved as."""
    from python_calamine import CalamineError, CalamineWorkbook

    options, copy = request.options, request.database.scratch_path()
    try:
        with reporting("read", name):
            marked = _with_errors_as_text(path, name)
            book = CalamineWorkbook.from_filelike(io.BytesIO(marked or path.read_bytes()))
        sheet = options.sheet or _find_sheet(book, name, request)
        if sheet not in book.sheet_names:
            raise InputError(did_you_mean("sheet", sheet, book.sheet_names))
        rows = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    except (CalamineError, zlib.error) as error:
        raise InputError(
            f"{name} is a zip archive, or a workbook that is locked or damaged ({error}). "
            "Unpack it, or save the table as CSV."
        ) from error
    if not marked and options.empty_reward is not None:
        raise InputError(
            f"In the format of {name}, errors such as #N/A cannot be told from empty cells. For "
            "--empty-reward, save it as .xlsx or CSV."
        )
    with reporting("write", copy), copy.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_text, row) for row in rows)
    table = TextTable(copy, name, request, ",", None)
    table.form = f"a workbook, sheet {sheet!r}"
    return table


def _with_errors_as_text(path: Path, name: str) -> bytes | None:
    """calamine gives an error such as #N/A as an empty cell, unless it is marked as text."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as old:
        if "xl/workbook.xml" in old.namelist():
            check_fits(sum(part.file_size for part in old.infolist()), f"Opening {name}")
            with zipfile.ZipFile(book := io.BytesIO(), "w") as new:
                for part in old.namelist():
                    new.writestr(part, _ERROR_CELL.sub(rb'\1"str"', old.read(part)))
            return book.getvalue()
    return None


def _find_sheet(book: Any, name: str, request: Request) -> str:
    """The one whose header names the most known columns. A policy's names no reward."""
    known = {}
    for sheet in book.sheet_names:
        top = book.get_sheet_by_name(sheet).to_python(nrows=LINES_SEARCHED)
        rows = [set(map(str, row)) for row in top] or [set()]
        header = max(rows, key=lambda row: sum(map(request.wants, row)))
        enough = 3 if request.is_log else 1 if any(map(request.is_reward, header)) else 2
        known[sheet] = min(sum(map(request.wants, header)), enough)
    best = [sheet for sheet in known if known[sheet] == max(known.values())]
    if len(best) > 1 and known[best[0]] > 1:
        remedy = "Choose with --sheet" if request.is_log else "Save the one meant as its own file"
        raise InputError(f"{name} has a table in each of {first_few(best)}. {remedy}.")
    return best[0]


def _text(cell: object) -> str:
    """A workbook keeps whole numbers as floats."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18
    return f"{cell:.0f}" if is_whole else str(cell)
