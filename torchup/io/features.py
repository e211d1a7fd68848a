"""Read named columns of numbers and text from a table that is no log."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchup.data.labels import plain_label
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import ColumnFinder, WantedNames
from torchup.io.database import Database
from torchup.io.fields import Field, check_cells, or_nan, store_cells
from torchup.io.options import ReadOptions
from torchup.io.policies import row_labels
from torchup.io.sources import list_sources, open_tables


def read_columns(
    source: Any, kinds: Mapping[str, bool], options: ReadOptions, copied: Sequence[str] = ()
) -> tuple[dict[str, list], int]:
    """{name: values} for {name: whether it holds numbers}, and their length. A gap is None."""
    kinds = {**dict.fromkeys(copied, False), **kinds}
    with Database() as database:
        table, *more = open_tables(database, list_sources(source), options, WantedNames([[*kinds]]))
        if more:
            raise InputError(f"The rows must be one table, but {len(more) + 1} were given.")
        finder, fields = ColumnFinder(table, {}), {}
        for name, is_number in kinds.items():
            if len(found := finder.lookup(name)) != 1:
                raise InputError(f"{table.name} has no column {name!r}. {finder.listing()}")
            kind = "number" if is_number else "label"
            fields[name] = Field(kind, found, f"a {kind}", cells.absent(table, found[0]))
        store_cells(table, [each.columns[0] for each in fields.values()] or [0])
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        check_cells(table, [field for field in fields.values() if field.kind == "number"])
        numbers = (field.columns[0] for field in fields.values() if field.kind == "number")
        cells.refuse_thousands(table, numbers)

        def values(field: Field) -> list:
            if field.kind == "label":
                return [None if x == "" else x for x in row_labels(table, list(field.columns))]
            found = database.run(f"SELECT {or_nan(field.sql(table))} AS x FROM {table.view}")
            return [plain_label(x) if x == x else None for x in found.fetchnumpy()["x"].tolist()]

        return {name: values(field) for name, field in fields.items()}, table.rows
