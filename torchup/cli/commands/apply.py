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
        Path, typer.Argument(metavar="POLICY", help="A file of rules, of a table or of a network.")
    ],
    rows: Annotated[
        Path, typer.Argument(metavar="ROWS", help="A table with the columns that the policy uses.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write all rows to a .csv, .csv.gz or .parquet file.")
    ] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="COLUMNS", help="Further columns to copy, such as an id.")
    ] = None,
    otherwise: Annotated[
        str | None, typer.Option(metavar="logged|ACTION", help="Where the policy says nothing.")
    ] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help="The decimal mark.")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding, if not UTF-8.")
    ] = None,
) -> None:
    """The action that a policy takes for each of some new rows."""
    from torchup.data.estimate import rounded
    from torchup.data.labels import label_text
    from torchup.io import check_output, write_table
    from torchup.io.container import is_container
    from torchup.io.features import read_columns
    from torchup.io.options import ReadOptions
    from torchup.io.policies import read_any_policy
    from torchup.policies.applying import applied, columns_for

    check_output(out, [policy, rows])
    is_network = is_container(policy.expanduser())
    stated = tu.neural.load_policy(policy) if is_network else read_any_policy(policy)
    copied = [*filter(None, map(str.strip, (keep or "").split(",")))]
    reading = ReadOptions(decimal=decimal, encoding=encoding)
    columns, size = read_columns(rows, columns_for(stated), reading, copied)
    found = applied(stated, columns, size, otherwise=otherwise, seed=seed)
    if clashing := sorted(found.keys() & set(copied)):
        raise InputError(f"The result has a column {clashing[0]!r} of its own. Rename yours.")
    table = columns | {f"policy_{k}" if k in columns else k: v for k, v in found.items()}
    records = list(zip(*table.values(), strict=True))
    if out is not None:
        write_table(out, table)
    if json:
        output.print_json({"rows": [dict(zip(table, row, strict=True)) for row in records]})
    elif out is not None:
        output.say(f"Wrote {len(records):,} rows to {out}.")
    else:
        header, shown = [*table], records[:_MOST_SHOWN]
        if is_network:
            header[-2:] = "Q", "σQ"
            shown = [(*row, rounded(q, std), rounded(std, std)) for *row, q, std in shown]
        cells = [["" if cell is None else label_text(cell) for cell in row] for row in shown]
        output.print_table(header, cells, right=["Q", "σQ"])
        if len(records) > _MOST_SHOWN:
            output.say(f"The first {_MOST_SHOWN} of {len(records):,} rows. --out writes them all.")
