"""Columns and labels in the form that a table's cells hold. This needs no duckdb."""

import re
from typing import Any

import numpy as np

from torchup.data.columns import is_missing
from torchup.data.labels import label_text, plain_label

# How R, pandas, SQL and spreadsheets write a missing value.
MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL"]
# What a spreadsheet would run as a formula, after any apostrophes that protect it.
SPREADSHEET_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def protect(text: str) -> str:
    """Text that a spreadsheet leaves as text. `Vocabulary` takes the apostrophe off again."""
    return (
        f"'{text}"
        if SPREADSHEET_FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
        else text
    )


def scannable(values: np.ndarray) -> np.ndarray:
    """An (N,) array as numbers, times or text, with None where a value is missing."""
    if values.dtype.kind in "biuf":
        wide = values.dtype.kind != "f" or values.dtype.itemsize in (4, 8)
        dtype = values.dtype.newbyteorder("=") if wide else np.dtype(np.float64)
        return np.ascontiguousarray(values, dtype=dtype)
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]")
    texts = (cell if type(cell) is str else cell_text(cell) for cell in values.tolist())
    return np.fromiter(texts, dtype=object, count=len(values))


def cell_text(cell: Any) -> str | None:
    cell = plain_label(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if is_missing(cell) else label_text(cell)
