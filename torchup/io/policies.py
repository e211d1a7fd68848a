"""Read a policy from a table."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import ColumnFinder, WantedNames
from torchup.io.database import Database
from torchup.io.fields import Field, check_cells, or_nan, store_cells
from torchup.io.options import Names, ReadOptions
from torchup.io.sources import list_sources, open_tables
from torchup.io.table import SourceTable
from torchup.io.vocabulary import Vocabulary, joined

Policy = dict[Hashable, dict[Hashable, float]]


def read_policy(
    source: Any,
    *,
    state: Names = None,
    action: Names = None,
    probability: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> Policy:
    """Read `state,action` or `state,action,probability` as {state: {action: probability}}.

    The source and the options are those of `read_log`. Other columns are ignored.
    """
    given = {"state": state, "action": action, "probability": probability}
    return _read(source, ReadOptions(delimiter=delimiter, encoding=encoding), given, {})


def read_policy_beside(source: Any, log: ReadOptions) -> Policy:
    """Read a policy that may use a log's column names and encoding, or the usual ones."""
    hints = {"state": log.state, "action": log.action}
    try:
        return _read(source, ReadOptions(), {}, hints)
    except InputError:
        if log.encoding is None and log.delimiter is None:
            raise
    return _read(source, ReadOptions(delimiter=log.delimiter, encoding=log.encoding), {}, hints)


def _read(
    source: Any, options: ReadOptions, given: Mapping[str, Names], hints: Mapping[str, Names]
) -> Policy:
    with Database() as database:
        wanted = WantedNames([*given.values(), *hints.values()])
        table, *more = open_tables(database, list_sources(source), options, wanted)
        if more:
            raise InputError(f"A policy is one table, but {len(more) + 1} were given.")
        usable = {role: names for role, names in hints.items() if _has(table, role, names)}
        columns = ColumnFinder(table, usable | dict(given))
        remedy = "A policy has the columns state and action, and may have probability."
        roles = {role: columns.require(role, remedy) for role in ("state", "action")}
        return _collect(table, roles, columns.find("probability"))


def _has(table: SourceTable, role: str, names: Names) -> bool:
    try:
        ColumnFinder(table, {role: names})
    except InputError:
        return False
    return True


def _collect(table: SourceTable, roles: dict[str, list[int]], probability: list[int]) -> Policy:
    labelled = [column for columns in roles.values() for column in columns]
    store_cells(table, labelled + probability)
    fields = [Field("label", [column], "a label") for column in labelled]
    fields += [
        Field("probability", [column], "a probability from 0 to 1") for column in probability
    ]
    check_cells(table, fields)
    share = or_nan(fields[-1].sql(table) if probability else "1")
    shares = table.database.run(f"SELECT {share} AS x FROM {table.view}").fetchnumpy()["x"]
    if not len(shares):
        raise InputError(f"The policy is empty: {table.name} has no rows.")
    states, actions = (_labels(table, columns) for columns in roles.values())
    policy: Policy = {}
    for row, (state, action) in enumerate(zip(states, actions, strict=True), start=1):
        choices = policy.setdefault(state, {})
        if not probability and choices.keys() - {action}:
            raise InputError(
                f"{table.locate(row)}: state {state!r} has a second action, but the policy has no "
                f"probability column. The columns found are {table.columns[:30]}."
            )
        if probability and action in choices:
            raise InputError(f"{table.locate(row)}: state {state!r} has action {action!r} twice.")
        choices[action] = float(shares[row - 1])
    return policy


def _labels(table: SourceTable, columns: list[int]) -> list[Hashable]:
    """Each row's label."""
    text = f"({joined([cells.label(table, column) for column in columns])})"
    words = Vocabulary(table.database, table.view, [text], protected=table.is_text)
    labels, indices = words.labels()
    found = table.database.run(f"SELECT {words.sql(text)} AS x FROM {table.view}").fetchnumpy()
    return [labels[i] for i in indices[words.decode(np.asarray(found["x"]))].tolist()]
