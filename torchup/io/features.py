"""Read named columns of numbers and text from a table that is no log."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchup.data.labels import plain_label
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import ColumnFinder, Request
from torchup.io.database import Database
from torchup.io.fields import Field, check_cells, or_nan, store_cells
from torchup.io.options import ReadOptions
from torchup.io.sources import open_table
from torchup.io.vocabulary import row_labels


def read_columns(
    source: Any, kinds: Mapping[str, bool], options: ReadOptions, copied: Sequence[str] = ()
) -> tuple[dict[str, list], int]:
    """{name: values} for {name: whether it holds numbers}, and their length. A gap is None."""
    kinds = {**dict.fromkeys(copied, False), **kinds}
    with Database() as database:
        table = open_table(source, Request(database, options, [[*kinds]]))
        finder, columns = ColumnFinder(table, {}), {}
        for name in kinds:
            if len(found := finder.lookup(name)) != 1:
                raise InputError(f"{table.name} has no column {name!r}. {finder.listing()}")
            columns[name] = found[0]
        store_cells(table, list(columns.values()) or [0])
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        numbers = [column for name, column in columns.items() if kinds[name]]
        check_cells(
            table, [Field("number", [c], "a number", cells.absent(table, c)) for c in numbers]
        )
        cells.refuse_thousands(table, numbers)

        def values(column: int, is_number: bool) -> list:
            if not is_number:
                return row_labels(table, [column])
            found = table.values(or_nan(cells.number(table, column)))
            return [plain_label(x) if x == x else None for x in found]

        return {name: values(c, kinds[name]) for name, c in columns.items()}, table.rows
