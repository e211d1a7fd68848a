"""SQL that reads a cell as a label, number, flag or time. It gives NULL for anything else.

Each expression tries the cheap, usual form first; duckdb evaluates the rest only where that fails.
"""

import duckdb

from torchup.data.columns import MAX_MAGNITUDE
from torchup.errors import InputError
from torchup.io.database import Table

_SPACES = "getvariable('spaces')"
_TRUE = "'true', 't', 'yes', 'y', 'wahr', 'vrai', 'verdadero', 'vero', 'waar', 'ja'"
_FALSE = "'false', 'f', 'no', 'n', 'falsch', 'faux', 'falso', 'onwaar', 'nein'"
_PLAIN_DATES = ["%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_PLAIN_TIMES = [day + clock for day in _PLAIN_DATES for clock in _CLOCKS]
_NEAR_ISO_TIMES = ["%Y-%m", *(f"%Y-%m-%d{clock}" for clock in _CLOCKS)]
_TYPOGRAPHIC, _PLAIN = "０１２３４５６７８９．＋－−\xa0\u2009\u202f''", "0123456789.+--   ’"
_CURRENCY = r"\p{Sc}"
_CLOCK = r"\d\d?:\d\d(:[\d.]+)?( ?[AaPp][Mm])?"


def is_whole(kind: str) -> bool:
    return kind.endswith(("INT", "INTEGER"))


def is_float(kind: str) -> bool:
    return kind in ("FLOAT", "DOUBLE")


def _is_numeric(kind: str) -> bool:
    return is_whole(kind) or is_float(kind) or kind == "BOOLEAN" or kind.startswith("DECIMAL")


def trimmed(sql: str) -> str:
    text = f"{sql}::VARCHAR"
    padded = " OR ".join(f"contains({_SPACES}, {end}({text}, 1))" for end in ("left", "right"))
    return f"(CASE WHEN {padded} THEN trim({text}, {_SPACES}) ELSE {text} END)"


def plain(sql: str) -> str:
    """A label with accents and spaces in one form, as `vocabulary.clean` gives it."""
    return f"replace(nfc_normalize({trimmed(sql)}), chr(160), ' ')"


def blank(table: Table, column: int) -> str:
    """Whether a cell is empty. NaN is how arrays leave one empty."""
    cell, kind = f"c{column}", table.types[column]
    if _is_numeric(kind):
        return f"({cell} IS NULL OR isnan({cell}))" if is_float(kind) else f"({cell} IS NULL)"
    return f"coalesce({trimmed(cell)} = '', true)"


def label(table: Table, column: int) -> str:
    """A whole number, or text as it was written."""
    cell, kind = f"c{column}", table.types[column]
    if is_whole(kind):
        return cell
    if kind == "BOOLEAN":
        return f"CASE {cell} WHEN true THEN 'True' WHEN false THEN 'False' END"
    if _is_numeric(kind):
        return f"""CASE WHEN {cell} = trunc({cell}) AND abs({cell}) < 1e18
            THEN {cell}::BIGINT::VARCHAR WHEN NOT isnan({cell}) THEN {cell}::VARCHAR END"""
    text = f"{cell}::VARCHAR"
    return f"""CASE WHEN {text} BETWEEN '!' AND '~' THEN {text}
        WHEN NOT {blank(table, column)} THEN {text} END"""


def _pattern(decimal: str, grouped: bool) -> str:
    """Numbers with this decimal mark. Unless `grouped`, 1,234 needs decimals to count as 1234."""
    mark, other = ("[.]", ",") if decimal == "." else (",", "[.]")
    thousands = rf"[1-9]\d{{0,2}}({other}\d{{3}})+"
    whole = r"\d*|[1-9]\d{0,2}([ ’]\d{3})+" + (f"|{thousands}" if grouped else "")
    return rf"[+-]?(({whole})({mark}\d*)?|{thousands}{mark}\d+)([eE][+-]?\d+)?"


def _typed(table: Table, column: int, *, any_currency: bool = False) -> str:
    """A number's text, without its currency, and with digits, signs and spaces made plain."""
    cell = f"c{column}"
    sign = _CURRENCY if any_currency else table.currency and rf"\x{{{ord(table.currency):x}}}"
    if sign:
        cell = rf"regexp_replace({cell}::VARCHAR, '\pZ*{sign}\pZ*', '')"
    text = f"translate({trimmed(cell)}, '{_TYPOGRAPHIC}', '{_PLAIN}')"
    # Accounts write -5 as (5) or 5-.
    return rf"regexp_replace({text}, '^(?:\((.+)\)|(.+)-)$', '-\1\2')"


def number(table: Table, column: int) -> str:
    """A number. `table.decimal` is the mark that the user named, or `,?` if inferred."""
    cell = f"c{column}"
    if _is_numeric(table.types[column]):
        return f"CASE WHEN NOT {blank(table, column)} THEN {cell}::DOUBLE END"
    decimal = (table.decimal or ".")[0]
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


def in_range(value: str) -> str:
    """Whether a number is there, and neither infinite nor NaN, which duckdb orders last."""
    return f"abs({value}) <= {MAX_MAGNITUDE}::DOUBLE"


def settle_currency(table: Table, columns: list[int]) -> bool:
    """Take the first currency sign as the table's. Amounts in any other stay unread."""
    texts = ", ".join(f"c{column}" for column in columns if not _is_numeric(table.types[column]))
    if table.currency is not None or not texts:
        return False
    sign = f"regexp_extract(concat({texts}), '{_CURRENCY}')"
    (table.currency,) = table.first(f"SELECT {sign} FROM {table.view} WHERE {sign} <> ''") or [None]
    return table.currency is not None


def settle_decimal(table: Table, columns: list[int]) -> bool:
    """Switch to decimal commas if some number needs them and none contradicts them."""
    columns = [column for column in columns if not _is_numeric(table.types[column])]
    if table.decimal is not None or not columns:
        return False

    def only(decimal: str, other: str) -> str:
        return " OR ".join(
            f"""(regexp_full_match({_typed(table, c)}, '{_pattern(decimal, True)}')
                AND NOT regexp_full_match({_typed(table, c)}, '{_pattern(other, True)}'))"""
            for c in columns
        )

    commas, points = table.first(
        f"SELECT bool_or({only(',', '.')}), bool_or({only('.', ',')}) FROM {table.view}"
    )
    if commas and not points:
        table.decimal = ",?"
    return table.decimal is not None


def may_be_thousands(table: Table, column: int) -> str | None:
    """A number like 1.234 from a column's first rows, if no other point there is a decimal one."""
    thousands = r"[+-]?[1-9]\d{0,2}\.\d{3}"
    (example,) = table.first(
        f"""SELECT CASE WHEN bool_and(regexp_full_match(cell, '{thousands}'))
            THEN min(cell) END FROM (SELECT {_typed(table, column, any_currency=True)} AS cell
            FROM {table.view} LIMIT 2000)
        WHERE contains(cell, '.')"""
    )
    return example


def probability(table: Table, column: int) -> str:
    """A number from 0 to 1, or a percentage. Without thousands, either decimal mark is clear."""
    cell = f"c{column}"
    if not _is_numeric(table.types[column]):
        text = f"translate({trimmed(cell)}, ',{_TYPOGRAPHIC}', '.{_PLAIN}')"
        cell = rf"regexp_replace({text}, ' *%$', 'e-2')"
    value = f"try_cast({cell} AS DOUBLE)"
    return f"CASE WHEN {value} >= 0 AND isfinite({value}) THEN {value} END"


def flag(table: Table, column: int) -> str:
    cell, kind = f"c{column}", table.types[column]
    if kind == "BOOLEAN":
        return cell
    if _is_numeric(kind):
        return f"CASE {cell} WHEN 1 THEN true WHEN 0 THEN false END"
    word = f"lower({trimmed(cell)})"
    return f"""coalesce(try_cast({cell}::VARCHAR AS BOOLEAN), CASE
        WHEN list_contains([{_TRUE}], {word}) OR {probability(table, column)} = 1 THEN true
        WHEN list_contains([{_FALSE}], {word}) OR {probability(table, column)} = 0
        THEN false END)"""


def count(table: Table, column: int) -> str:
    value = number(table, column)
    return f"CASE WHEN {value} BETWEEN 0 AND 1e18 AND {value} % 1 = 0 THEN {value}::BIGINT END"


def holds_clock_times(table: Table, column: int) -> bool:
    """Whether a column starts with a time of day, without a date."""
    cell = f"regexp_full_match({trimmed(f'c{column}')}, '{_CLOCK}')"
    first = table.first(f"SELECT {cell} FROM {table.view} WHERE NOT {blank(table, column)}")
    return bool(first and first[0])


def time(table: Table, columns: list[int], time_format: str | None) -> str:
    """A number, or the seconds of a date or clock time. 01/02/2024 is never guessed at.

    Several columns, such as a date and a clock time, are read as one text with spaces between.
    """
    column, alone = columns[0], len(columns) == 1
    if alone and table.types[column].startswith(("DATE", "TIME", "INTERVAL")):
        return f"epoch(c{column})"
    # pandas keeps a date as its midnight.
    days = [f"c{c}{'::DATE' * table.types[c].startswith('TIMESTAMP')}" for c in columns]
    text = "(" + " || ' ' || ".join(map(trimmed, days)) + ")"
    if time_format is not None:
        bound = table.database.bind(time_format)
        try:
            table.database.first(f"SELECT try_strptime('', {bound}) IS NULL")
        except duckdb.Error as error:
            raise InputError(f"--time-format {time_format!r} is not a strptime format.") from error
        return f"epoch(try_strptime({text}, {bound}))"
    as_number = number(table, column) if alone else "NULL"
    if alone and _is_numeric(table.types[column]):
        return as_number
    # A cast to TIMESTAMP is much the faster, but ignores an offset from UTC.
    return rf"""CASE WHEN regexp_matches(c{column}::VARCHAR, '^\s*\d{{4}}[-/]\d') THEN coalesce(
            CASE WHEN regexp_matches({text}, ':\d\d(\.\d+)?( ?[-+]| [A-Za-z])')
            THEN epoch(try_cast({text} AS TIMESTAMPTZ))
            ELSE epoch(try_cast({text} AS TIMESTAMP)) END,
            epoch(try_strptime({text}, {_NEAR_ISO_TIMES})))
        ELSE coalesce({as_number}, epoch(try_strptime({text}, {_PLAIN_TIMES})),
            CASE WHEN regexp_full_match({text}, '\d+:[\d:.]+')
            THEN epoch(try_cast({text} AS INTERVAL)) END,
            epoch(try_strptime(replace({text}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])::TIME)) END"""
