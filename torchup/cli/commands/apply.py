"""torchup apply"""

from pathlib import Path
from typing import Annotated

import typer

import torchup as tu
from torchup.cli import options, output
from torchup.errors import InputError

_MOST_SHOWN = 40


def command(
    policy: Annotated[
        Path, typer.Argument(metavar="POLICY", help="A file from solve --features ... --out.")
    ],
    rows: Annotated[
        Path, typer.Argument(metavar="ROWS", help="A table with the policy's features.")
    ],
    out: Annotated[
        Path | None,
        typer.Option("--out", help="Write all rows to a .csv, .csv.gz or .parquet file."),
    ] = None,
    keep: Annotated[
        str | None,
        typer.Option("--keep", metavar="COLUMNS", help="Further columns to copy, such as an id."),
    ] = None,
    json: options.Json = False,
    decimal: Annotated[
        str | None, typer.Option("--decimal", metavar="MARK", help="The decimal mark.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option("--encoding", metavar="NAME", help="The encoding, if not UTF-8.")
    ] = None,
) -> None:
    """The action, Q and σQ of a learned policy for new rows."""
    from torchup.data.estimate import rounded
    from torchup.data.labels import label_text
    from torchup.io import check_output, write_table
    from torchup.io.features import read_columns
    from torchup.io.options import ReadOptions

    check_output(out, [policy, rows])
    learned = tu.neural.load_policy(policy)
    copied = [*filter(None, map(str.strip, (keep or "").split(",")))]
    kinds = {name: labels is None for name, labels in learned.features.items()}
    columns = read_columns(rows, kinds, ReadOptions(decimal=decimal, encoding=encoding), copied)
    found = learned.apply(columns)
    if clashing := sorted(found.keys() & columns.keys()):
        raise InputError(f"The result has a column {clashing[0]!r} of its own. Rename yours.")
    table = columns | found | {name: found[name].tolist() for name in ("q", "q_std")}
    records = list(zip(*table.values(), strict=True))
    if out is not None:
        write_table(out, table)
    if json:
        output.print_json({"rows": [dict(zip(table, row, strict=True)) for row in records]})
    elif out is not None:
        output.say(f"Wrote {len(records):,} rows to {out}.")
    else:
        shown = [
            [*map(label_text, labels), rounded(q, std), rounded(std, std)]
            for *labels, q, std in records[:_MOST_SHOWN]
        ]
        output.print_table([*columns, "action", "Q", "σQ"], shown, right=["Q", "σQ"])
        if len(records) > _MOST_SHOWN:
            output.say(f"The first {_MOST_SHOWN} of {len(records):,} rows. --out writes them all.")
