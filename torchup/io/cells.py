"""SQL that reads a cell as a label, number, flag or time. It gives NULL for anything else.

Each expression tries the cheap, usual form first; duckdb evaluates the rest only where that fails.
"""

from collections.abc import Iterable, Sequence
from itertools import compress

import duckdb

from torchup.data.columns import MAX_MAGNITUDE
from torchup.errors import InputError
from torchup.io.doubts import refusal
from torchup.io.plain_cells import MISSING
from torchup.io.table import SourceTable

_SPACES = "getvariable('spaces')"
_TRUE = "'true', 't', 'yes', 'y', 'wahr', 'vrai', 'verdadero', 'vero', 'waar', 'ja'"
_FALSE = "'false', 'f', 'no', 'n', 'falsch', 'faux', 'falso', 'onwaar', 'nein'"
_PLAIN_DATES = ["%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_PLAIN_TIMES = [day + clock for day in _PLAIN_DATES for clock in _CLOCKS]
_NEAR_ISO_TIMES = ["%Y-%m", *(f"%Y-%m-%d{clock}" for clock in _CLOCKS)]
_TYPOGRAPHIC, _PLAIN = "０１２３４５６７８９．＋－−\xa0\u2009\u202f''", "0123456789.+--   ’"
# Stata and SAS write a point.
NO_NUMBER = [*MISSING, ".", "?", "-"]
THOUSANDS = r"[1-9]\d{0,2}\.\d{3}"
_CURRENCY = r"\p{Sc}"
_CLOCK = r"\d\d?:\d\d(:[\d.]+)?( ?[AaPp][Mm])?"


def _is_whole(kind: str) -> bool:
    return kind.endswith(("INT", "INTEGER"))


def is_float(kind: str) -> bool:
    return kind in ("FLOAT", "DOUBLE")


def _is_numeric(kind: str) -> bool:
    return _is_whole(kind) or is_float(kind) or kind == "BOOLEAN" or kind.startswith("DECIMAL")


def trimmed(sql: str) -> str:
    return f"trim({sql}::VARCHAR, {_SPACES})"


def blank(table: SourceTable, column: int) -> str:
    """Whether a cell is empty. NaN is how arrays leave one empty."""
    cell, kind = f"c{column}", table.types[column]
    if _is_numeric(kind):
        gaps = is_float(kind) and (not table.is_text or column >= table.n_own_columns)
        return f"({cell} IS NULL OR isnan({cell}))" if gaps else f"({cell} IS NULL)"
    return f"""CASE WHEN {cell}::VARCHAR BETWEEN '!' AND '~' THEN false
        ELSE coalesce({trimmed(cell)} = '', true) END"""


def absent(table: SourceTable, column: int, words: Sequence[str] = MISSING) -> str:
    """Whether a cell is empty, or has a word such as NA."""
    if _is_numeric(table.types[column]):
        return f"({blank(table, column)} OR isnan(c{column}::DOUBLE))"
    return f"({blank(table, column)} OR list_contains({[*words]}, {trimmed(f'c{column}')}))"


def label(table: SourceTable, column: int) -> str:
    """Text as it was written, for `Vocabulary` to clean. A whole number has no point."""
    cell, kind = f"c{column}", table.types[column]
    if kind == "BOOLEAN":
        return f"CASE {cell} WHEN true THEN 'True' WHEN false THEN 'False' END"
    if _is_numeric(kind) and not _is_whole(kind):
        return f"""CASE WHEN {cell} = trunc({cell}) AND abs({cell}) < 1e18
            THEN {cell}::BIGINT::VARCHAR WHEN NOT isnan({cell}) THEN {cell}::VARCHAR END"""
    if table.decimal == ",":
        return rf"""CASE WHEN regexp_full_match({cell}::VARCHAR, '-?{THOUSANDS}(\.\d{{3}})*')
            THEN replace({cell}::VARCHAR, '.', '') ELSE {cell}::VARCHAR END"""
    return f"{cell}::VARCHAR"


def _pattern(decimal: str, grouped: bool) -> str:
    """Numbers with this decimal mark. Unless `grouped`, 1,234 needs decimals to count as 1234."""
    mark, other = ("[.]", ",") if decimal == "." else (",", "[.]")
    thousands = rf"[1-9]\d{{0,2}}({other}\d{{3}})+"
    whole = r"\d*|[1-9]\d{0,2}([ ’]\d{3})+" + (f"|{thousands}" if grouped else "")
    return rf"[+-]?(({whole})({mark}\d*)?|{thousands}{mark}\d+)([eE][+-]?\d+)?"


def _typed(table: SourceTable, column: int, *, any_currency: bool = False) -> str:
    """A number's text, without its currency, and with digits, signs and spaces made plain."""
    cell = f"c{column}"
    sign = _CURRENCY if any_currency else table.currency and rf"\x{{{ord(table.currency):x}}}"
    if sign:
        cell = rf"regexp_replace({cell}::VARCHAR, '\pZ*{sign}\pZ*', '')"
    text = f"translate({trimmed(cell)}, '{_TYPOGRAPHIC}', '{_PLAIN}')"
    # Accounts write -5 as (5) or 5-.
    return rf"regexp_replace({text}, '^(?:\((.+)\)|(.+)-)$', '-\1\2')"


def number(table: SourceTable, column: int) -> str:
    """A number. `table.decimal` is the mark that the user named, or `,?` if inferred."""
    cell = f"c{column}"
    if _is_numeric(table.types[column]):
        return f"CASE WHEN NOT {blank(table, column)} THEN {cell}::DOUBLE END"
    decimal = (table.decimal or ".")[0]
    if column in table.plain and decimal == ".":
        return f"try_cast({cell}::VARCHAR AS DOUBLE)"
    pattern = _pattern(decimal, grouped=table.decimal in (".", ","))
    plain = (
        f"translate({_typed(table, column)}, '{decimal}{',' if decimal == '.' else '.'} ’', '.')"
    )
    written = f"""CASE WHEN regexp_full_match({_typed(table, column)}, '{pattern}')
        THEN try_cast({plain} AS DOUBLE) END"""
    usual = f"{cell}::VARCHAR"
    if decimal == ",":
        usual = f"translate({usual}, ',.', '.?')"
    return f"coalesce(try_cast({usual} AS DOUBLE), {written})"


def categories(table: SourceTable, columns: list[int]) -> list[int]:
    """The columns in which at most half of the filled cells look like numbers, in any notation."""
    texts = [column for column in columns if not _is_numeric(table.types[column])]
    odd = _where_any(table, texts, "try_cast({0} AS DOUBLE) IS NULL AND {0} NOT NULL")
    return [column for column in odd if not _mostly_numbers(table, column)]


def _where_any(table: SourceTable, columns: list[int], test: str) -> list[int]:
    """Those with a cell that passes. One query for all, as each takes long on a wide table."""
    tests = ", ".join(f"bool_or({test.format(f'c{c}::VARCHAR')})" for c in columns)
    found = table.first(f"SELECT {tests}") if columns else ()
    return list(compress(columns, found))


def _mostly_numbers(table: SourceTable, column: int) -> bool:
    cell = f"c{column}::VARCHAR"
    digits = rf"regexp_matches({cell}, '^[^\pL]*[0-9]([eE][-+]?[0-9]+)?[^\pL]*$')"
    dashed = rf"regexp_matches({cell}, '[0-9] ?[-–/:] ?[0-9]|[<>]|[0-9]\+')"
    numbers, filled = table.first(
        f"""SELECT count(*) FILTER (CASE WHEN try_cast({cell} AS DOUBLE) NOT NULL THEN true
            ELSE {digits} AND NOT {dashed} END), count(*)
        WHERE NOT {absent(table, column, NO_NUMBER)}"""
    )
    return 2 * numbers > filled or not filled


def in_range(value: str) -> str:
    """Whether a number is there, and neither infinite nor NaN, which duckdb orders last."""
    return f"abs({value}) <= {MAX_MAGNITUDE}::DOUBLE"


def settle_notation(table: SourceTable, columns: list[int]) -> None:
    """Find the currency sign and the decimal mark of these columns' numbers."""
    columns = [column for column in columns if not _is_numeric(table.types[column])]
    if columns and table.currency is None:
        # The first sign is the table's. Amounts in any other stay unread.
        sign = f"regexp_extract(concat({', '.join(f'c{c}' for c in columns)}), '{_CURRENCY}')"
        found = table.first(f"SELECT {sign} WHERE {sign} <> ''")
        table.currency = found and found[0]

    def needs(decimal: str, other: str) -> str:
        return " OR ".join(
            f"""CASE WHEN contains(c{c}::VARCHAR, ',') OR contains(c{c}::VARCHAR, '.')
                THEN regexp_full_match({_typed(table, c)}, '{_pattern(decimal, True)}')
                AND NOT regexp_full_match({_typed(table, c)}, '{_pattern(other, True)}') END"""
            for c in columns
        )

    if columns and table.decimal is None:
        commas, points = table.first(
            f"SELECT bool_or({needs(',', '.')}), bool_or({needs('.', ',')})"
        )
        table.decimal = ",?" if commas and not points else None


def refuse_thousands(table: SourceTable, columns: Iterable[int], *, labels: bool = False) -> None:
    """1.200 may be a whole number, unless another point in its column is a decimal one.

    That is so between semicolons, which usually come with decimal commas. Elsewhere it takes a
    final 0 beside a number without a point, as no program writes decimals like that.
    """
    open_mark = table.decimal is None or (labels and table.decimal == ",?")
    texts = [c for c in columns if open_mark and table.types[c] == "VARCHAR"]
    texts = _where_any(table, texts, "contains({0}, '.')")
    decimal = _where_any(table, texts, r"regexp_matches({0}, '\.(\d\d?|\d\d\d\d+)$')")
    for column in (c for c in texts if c not in decimal):
        cell = _typed(table, column, any_currency=True)
        pointed = f"contains(c{column}, '.')"
        found = f"SELECT c{column} WHERE {pointed}"
        if table.first(f"{found} AND NOT regexp_full_match({cell}, '[+-]?{THOUSANDS}')"):
            continue
        if table.delimiter != ";":
            whole = f"FROM {table.view} WHERE NOT {pointed} AND NOT {absent(table, column)}"
            found += f" AND CASE WHEN {pointed} THEN suffix({cell}, '0') END AND EXISTS ({whole})"
        if example := table.first(found):
            raise refusal(
                table.name,
                f"{table.columns[column]!r} has numbers like {example[0]}. If the point sets off "
                "thousands, pass --decimal ','; if decimals, --decimal '.'.",
            )


def probability(table: SourceTable, column: int) -> str:
    """A number from 0 to 1, or a percentage. Without thousands, either decimal mark is clear."""
    cell = f"c{column}"
    if not _is_numeric(table.types[column]):
        text = f"translate({trimmed(cell)}, ',{_TYPOGRAPHIC}', '.{_PLAIN}')"
        cell = rf"regexp_replace({text}, ' *%$', 'e-2')"
    value = f"try_cast({cell} AS DOUBLE)"
    return f"CASE WHEN {value} >= 0 AND isfinite({value}) THEN {value} END"


def flag(table: SourceTable, column: int) -> str:
    cell, kind = f"c{column}", table.types[column]
    if kind == "BOOLEAN":
        return cell
    if _is_numeric(kind):
        return f"CASE {cell} WHEN 1 THEN true WHEN 0 THEN false END"
    if column in table.plain:
        return f"try_cast({cell}::VARCHAR AS BOOLEAN)"
    word = f"lower({trimmed(cell)})"
    return f"""coalesce(try_cast({cell}::VARCHAR AS BOOLEAN), CASE
        WHEN list_contains([{_TRUE}], {word}) OR {probability(table, column)} = 1 THEN true
        WHEN list_contains([{_FALSE}], {word}) OR {probability(table, column)} = 0
        THEN false END)"""


def any_flag(table: SourceTable, columns: list[int]) -> str:
    """Whether one of these flags is set. It is never NULL."""
    return f"coalesce({' OR '.join(flag(table, c) for c in columns) or 'false'}, false)"


def count(table: SourceTable, column: int) -> str:
    value = number(table, column)
    return f"CASE WHEN {value} BETWEEN 0 AND 1e18 AND {value} % 1 = 0 THEN {value}::BIGINT END"


def holds_clock_times(table: SourceTable, column: int) -> bool:
    """Whether a column starts with a time of day, without a date."""
    return _starts_with(table, column, _CLOCK)


def holds_dates(table: SourceTable, column: int) -> bool:
    return _starts_with(table, column, r"(\d{4}[-/]\d\d?[-/]\d|\d\d?\.\d\d?\.\d{4}).*")


def _starts_with(table: SourceTable, column: int, pattern: str) -> bool:
    cell = f"regexp_full_match({trimmed(f'c{column}')}, '{pattern}')"
    return table.first(f"SELECT {cell} WHERE NOT {blank(table, column)}") == (True,)


def time(table: SourceTable, columns: list[int], time_format: str | None) -> str:
    """A number, or the seconds of a date or clock time. 01/02/2024 is never guessed at.

    Several columns, such as a date and a clock time, are read as one text with spaces between.
    """
    column, alone = columns[0], len(columns) == 1
    if alone and table.types[column].startswith(("DATE", "TIME", "INTERVAL")):
        return f"epoch(c{column})"
    # pandas keeps a date as its midnight.
    days = [f"c{c}::DATE" if table.types[c].startswith("TIMESTAMP") else f"c{c}" for c in columns]
    text = "(" + " || ' ' || ".join(map(trimmed, days)) + ")"
    if time_format is not None:
        bound = table.database.bind(time_format)
        try:
            table.database.first(f"SELECT try_strptime('', {bound}) IS NULL")
        except duckdb.Error as error:
            raise InputError(f"--time-format {time_format!r} is not a strptime format.") from error
        return f"epoch(try_strptime({text}, {bound}))"
    as_number = number(table, column) if alone else "NULL"
    if alone and (column in table.plain or _is_numeric(table.types[column])):
        return as_number
    # A cast to TIMESTAMP is much the faster, but ignores an offset from UTC.
    return rf"""CASE WHEN regexp_matches(c{column}::VARCHAR, '^\s*\d{{4}}[-/]\d') THEN coalesce(
            CASE WHEN regexp_matches({text}, ':\d\d(\.\d+)?( ?[-+]| [A-Za-z])')
            THEN epoch(try_cast({text} AS TIMESTAMPTZ))
            ELSE epoch(try_cast({text} AS TIMESTAMP)) END,
            epoch(try_strptime({text}, {_NEAR_ISO_TIMES})))
        ELSE coalesce({as_number}, epoch(try_strptime({text}, {_PLAIN_TIMES})),
            CASE WHEN regexp_full_match({text}, '(\d+ days?,? )?\d+:[\d:.]+')
            THEN epoch(try_cast(replace({text}, ',', '') AS INTERVAL)) END,
            epoch(try_strptime(replace({text}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])::TIME)) END"""
