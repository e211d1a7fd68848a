"""From the text in cells to labels and their indices."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchup.data.labels import Labels
from torchup.errors import TorchupWarning, first_few
from torchup.io.database import SPACES, Database

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,99}")
_WHOLE_WITH_POINT = re.compile(r"(0|-?[1-9][0-9]*)\.0")
_NUMBER = re.compile(r"[+-]?[0-9]*([.,][0-9]+)?([eE][+-]?[0-9]+)?")
# What a spreadsheet would run as a formula, after any apostrophes that protect it.
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]")
# How R, pandas, SQL and spreadsheets write a missing value.
MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL"]
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def protect(text: str) -> str:
    """Text that a spreadsheet leaves as text. `clean` takes the apostrophe off again."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def clean(text: str, *, protected: bool) -> str:
    """A cell without stray spaces, and with accents and spaces in one form, as `cells.plain`."""
    text = unicodedata.normalize("NFC", text.strip(SPACES)).replace("\xa0", " ")
    return text[1:] if protected and text.startswith("'") and _FORMULA.match(text) else text


def typed(texts: Sequence[str]) -> Sequence[Any]:
    """Ints if every text is a whole number as Python writes it, so 007 stays text."""
    return list(map(int, texts)) if all(map(_WHOLE.fullmatch, texts)) else texts


def of_one_type(labels: Labels) -> Labels:
    """The labels of several files, with whole numbers as text where others beside them are."""

    def unify(part: Sequence[Any]) -> Sequence[Any]:
        return list(map(str, part)) if set(map(type, part)) == {int, str} else part

    widths = {len(label) if isinstance(label, tuple) else 0 for label in labels}
    if len(widths) > 1 or widths == {0}:
        return Labels(unify(labels), labels.columns)
    return Labels(zip(*map(unify, zip(*labels, strict=True)), strict=True), labels.columns)


def encode(
    database: Database, table: str, groups: Sequence[Sequence[str]], *, protected: bool
) -> tuple[Labels, list[np.ndarray]]:
    """The labels that groups of columns share, and each group's indices, with -1 for NULL.

    The columns of a group make a tuple.
    """
    parts = [_encode_part(database, table, part, protected) for part in zip(*groups, strict=True)]
    if len(parts) == 1:
        labels, codes = parts[0]
        return Labels(labels), list(codes)
    stacked = np.stack([codes.ravel() for _, codes in parts])
    named = (stacked >= 0).all(axis=0)
    # Each part is in order, so ranking them one after another orders the tuples.
    rank = np.zeros(named.sum(), np.int64)
    for (part_labels, _), part_codes in zip(parts, stacked[:, named], strict=True):
        key = rank * len(part_labels) + part_codes
        _, example, rank = np.unique(key, return_index=True, return_inverse=True)
    indices = np.full(stacked.shape[1], -1)
    indices[named] = rank
    distinct = stacked[:, named][:, example].tolist()
    cells = ([part[0][i] for i in row] for part, row in zip(parts, distinct, strict=True))
    return Labels(zip(*cells, strict=True)), list(indices.reshape(len(groups), -1))


def _encode_part(
    database: Database, table: str, columns: Sequence[str], protected: bool
) -> tuple[Sequence[Any], np.ndarray]:
    """Ordered labels, and (columns, rows) indices."""
    known = database.new_name()
    written = " UNION ".join(f"SELECT DISTINCT {c}::VARCHAR AS cell FROM {table}" for c in columns)
    database.run(f"CREATE TEMP TABLE {known} AS FROM ({written}) WHERE cell NOT NULL")
    cells = database.run(f"FROM {known}").fetchnumpy()["cell"].tolist()
    codes = np.stack([_look_up(database, table, column, known) for column in columns])
    database.run(f"DROP TABLE {known}")
    texts = _without_float_column([clean(cell, protected=protected) for cell in cells], codes)
    _warn_of_fixed_width(cells)
    values = typed(texts)
    labels = Labels.ordered(values) if values is texts else sorted(set(values))
    position = {label: i for i, label in enumerate(labels)}
    return labels, np.array([*map(position.__getitem__, values), -1])[codes]


def _look_up(database: Database, table: str, column: str, known: str) -> np.ndarray:
    """The row in `known` of each cell of a column, in the table's order."""
    found = database.run(
        f"""SELECT {table}.rowid AS place, coalesce({known}.rowid, -1)::INT AS code
        FROM {table} LEFT JOIN {known} ON {column}::VARCHAR = cell"""
    ).fetchnumpy()
    return np.asarray(found["code"])[np.argsort(found["place"], kind="stable")]


def _warn_of_fixed_width(cells: list[str]) -> None:
    """In labels of one length, such as game boards, a space at the end is seldom a stray one."""
    if len(set(map(len, cells))) == 1 and len({cell.strip() for cell in cells}) < len(cells):
        warnings.warn(
            "Spaces at the ends of labels are ignored, so some labels of one length count as the "
            f"same ({first_few(sorted(cells, key=str.strip))}). If the spaces matter, write "
            "another character for them.",
            TorchupWarning,
            stacklevel=2,
        )


def _without_float_column(texts: list[str], codes: np.ndarray) -> list[str]:
    """pandas writes whole numbers as 1.0 in a column with a gap, and as 1 in the one beside it."""
    if len(codes) < 2 or not any(text.endswith(".0") for text in texts):
        return texts
    columns = [[texts[i] for i in np.unique(column) if i >= 0] for column in codes]
    for whole, pointed in (columns, columns[::-1]):
        if all(map(_WHOLE.fullmatch, whole)) and all(map(_WHOLE_WITH_POINT.fullmatch, pointed)):
            return [text.removesuffix(".0") for text in texts] if whole else texts
    return texts


def warn_of_odd_labels(kind: str, labels: Labels, columns: Sequence[str], n_rows: int) -> None:
    """Warn of columns that look continuous, and of labels that look missing or alike."""
    parts = map(set, zip(*labels, strict=True)) if len(columns) > 1 else [labels]
    for column, part in zip(columns, parts, strict=False):
        texts = [label for label in part if isinstance(label, str)]
        gaps = sorted(t for t in texts if t in MISSING or _SPREADSHEET_ERROR.fullmatch(t))
        numbers = [text for text in texts if text not in gaps] if gaps else texts
        if gaps and numbers and all(map(_NUMBER.fullmatch, numbers)):
            warnings.warn(
                f"The {kind} column {column!r} has {first_few(gaps)} among its numbers, which "
                f"counts as one more {kind}. If values are missing there, mend those rows.",
                TorchupWarning,
                stacklevel=2,
            )
        if _looks_continuous(numbers, len(part), n_rows):
            remedy = f"Bin it, as in --bins {column}=10" if kind == "state" else "Round it first"
            warnings.warn(
                f"The {kind} column {column!r} looks continuous: it has {len(part):,} different "
                f"numbers in {n_rows:,} transitions, and each counts as a label. {remedy}.",
                TorchupWarning,
                stacklevel=2,
            )
        elif alike := _alike(texts):
            warnings.warn(
                f"Some {kind}s differ only in letter case, spacing or a final point, and count as "
                f"different {kind}s: {first_few(alike, 6)}.",
                TorchupWarning,
                stacklevel=2,
            )


def _looks_continuous(texts: list[str], n_distinct: int, n_rows: int) -> bool:
    if n_distinct < 20 or not all(map(_NUMBER.fullmatch, texts)):
        return False
    if any(re.search(r"[.,]0*[1-9]", text) for text in texts):
        return n_distinct > min(n_rows / 10, 1_000)
    return n_distinct > max(0.9 * n_rows, 1_000)


def _alike(texts: list[str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".0").replace(", ", ",")
        groups.setdefault(re.sub(r"(?<=\w\w)\.$", "", key), []).append(text)
    return [text for group in groups.values() if len(group) > 1 for text in sorted(group)]
