"""From the text in cells to labels and their indices."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from torchup.data.labels import Labels, clean_text
from torchup.errors import InputError, first_few
from torchup.io import cells
from torchup.io.database import Database
from torchup.io.plain_cells import MISSING, SPREADSHEET_FORMULA
from torchup.io.table import SourceTable
from torchup.numerics.memory import check_fits

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,99}")
_WHOLE_WITH_POINT = re.compile(r"(0|-?[1-9][0-9]*)\.0")
_BETWEEN_PARTS = "\x1f\x1e\x1f"


def of_one_type(labels: Labels) -> Labels:
    """The labels of several files, with whole numbers as text where others beside them are."""

    def unify(part: Sequence[Any]) -> Sequence[Any]:
        return list(map(str, part)) if set(map(type, part)) == {int, str} else part

    widths = {len(label) if isinstance(label, tuple) else 0 for label in labels}
    if len(widths) > 1 or widths == {0}:
        return Labels(unify(labels), labels.columns)
    return Labels(zip(*map(unify, zip(*labels, strict=True)), strict=True), labels.columns)


class Vocabulary:
    """The texts in columns that share their labels, such as the state and the next state.

    Attributes:
        texts: each distinct cell once it is cleaned, with one text for each part of a tuple.
        codes: for each number that `sql` gives, the index into `texts`, or −1 if a part is empty.
    """

    def __init__(
        self, database: Database, rows: str, columns: Sequence[str], *, protected: bool
    ) -> None:
        each = (
            f"SELECT DISTINCT {c} AS cell, {1 << i} AS bit FROM {rows}"
            for i, c in enumerate(columns)
        )
        known = database.store(
            f"""SELECT cell, bit_or(bit) AS columns FROM (SELECT '' AS cell, 0 AS bit
            UNION ALL {" UNION ALL ".join(each)}) WHERE cell NOT NULL GROUP BY cell ORDER BY cell"""
        )
        n_cells, length = database.first(f"SELECT count(*), sum(strlen(cell)) FROM {known}")
        remedy = "Bin continuous columns, or read them as vectors."
        check_fits(500 * n_cells + 20 * length, f"{n_cells:,} different labels", remedy)
        found = database.run(f"FROM {known} WHERE cell <> ''").fetchnumpy()
        parts = [
            _cleaned(part, found["columns"], protected)
            for part in zip(*(cell.split(_BETWEEN_PARTS) for cell in found["cell"]), strict=True)
        ]
        codes: dict[tuple[str, ...], int] = {}
        cleaned = zip(*parts, strict=True)
        by_cell = [codes.setdefault(cell, len(codes)) if all(cell) else -1 for cell in cleaned]
        self.texts = list(codes)
        self.codes = np.array([-1, *by_cell], np.min_scalar_type(-len(codes) - 1))
        self._type = database.new_name()
        database.run(f"CREATE TYPE {self._type} AS ENUM (SELECT cell FROM {known})")

    def sql(self, column: str) -> str:
        return f"coalesce(enum_code(try_cast({column} AS {self._type})), 0)"

    def labels(self, used: np.ndarray | None = None) -> tuple[Labels, np.ndarray]:
        """The ordered labels of the texts in use, and each text's index, with −1 appended."""
        chosen = np.arange(len(self.texts)) if used is None else np.flatnonzero(used)
        parts = [_typed(part) for part in zip(*(self.texts[i] for i in chosen), strict=True)]
        values = list(parts[0] if len(parts) == 1 else zip(*parts, strict=True))
        labels = Labels.ordered(values)
        position = {label: i for i, label in enumerate(labels)}
        indices = np.full(len(self.texts) + 1, -1)
        indices[chosen] = [position[value] for value in values]
        return labels, indices


def numbered(table: SourceTable, columns: list[int]) -> tuple[str, Labels, np.ndarray]:
    """SQL that numbers each row's label; the labels; and each number's index among them, or −1."""
    text = f"({label_sql(table, columns)})"
    words = Vocabulary(table.database, table.stored, [text], protected=table.is_text)
    labels, indices = words.labels()
    return words.sql(text), labels, indices[words.codes]


def row_labels(table: SourceTable, columns: list[int]) -> list[Any]:
    """Each row's label, or None."""
    sql, labels, indices = numbered(table, columns)
    return [labels[i] if i >= 0 else None for i in indices[table.values(sql)].tolist()]


def label_sql(table: SourceTable, columns: list[int]) -> str:
    return joined([cells.label(table, column) for column in columns])


def joined(parts: Sequence[str]) -> str:
    """SQL for the cells of a tuple as one text, which `Vocabulary` splits again."""
    return f" || '{_BETWEEN_PARTS}' || ".join(f"({part})" for part in parts)


def _typed(texts: Sequence[str]) -> Sequence[Any]:
    """Ints if every text is a whole number as Python writes it, so 007 stays text."""
    return list(map(int, texts)) if all(map(_WHOLE.fullmatch, texts)) else texts


def _cleaned(written: Sequence[str], columns: np.ndarray, protected: bool) -> list[str]:
    distinct = set(written)
    # In labels of one length, such as game boards, a space at the end is seldom a stray one.
    if len(set(map(len, distinct))) == 1 and len(set(map(str.strip, distinct))) < len(distinct):
        raise InputError(
            "Spaces at the ends of labels are ignored, but only they tell some labels apart "
            f"({first_few(sorted(distinct, key=str.strip))}). Write another character for them."
        )
    texts = list(map(clean_text, written))
    if protected:
        texts = [t[1:] if t.startswith("'") and SPREADSHEET_FORMULA.match(t) else t for t in texts]
    if any(text.endswith(".0") for text in texts):
        # pandas writes whole numbers as 1.0 in a column with a gap, and as 1 in the one beside it.
        sides = [set(compress(texts, columns & bit)) - {"", *MISSING} for bit in (1, 2)]
        for whole, pointed in (sides, sides[::-1]):
            plain = whole and all(map(_WHOLE.fullmatch, whole))
            if plain and all(map(_WHOLE_WITH_POINT.fullmatch, pointed)):
                return [text.removesuffix(".0") for text in texts]
    return texts
