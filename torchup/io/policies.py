"""Read a policy from a table."""

from collections.abc import Hashable, Mapping
from typing import Any

import duckdb

from torchup.errors import InputError
from torchup.io import cells
from torchup.io.checks import Checked, Field
from torchup.io.columns import Columns, wanted_names
from torchup.io.database import Database, Table
from torchup.io.options import Names, ReadOptions
from torchup.io.sources import list_sources, open_table
from torchup.io.vocabulary import encode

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
    sources = list_sources(source)
    if len(sources) > 1:
        raise InputError(f"A policy is one table, but {len(sources)} were given.")
    with Database() as database:
        wanted = wanted_names([*given.values(), *hints.values()])
        table = open_table(database, sources[0], options, wanted)
        usable = {role: names for role, names in hints.items() if _has(table, role, names)}
        columns = Columns(table, usable | dict(given))
        remedy = "A policy has the columns state and action, and may have probability."
        roles = {role: columns.require(role, remedy) for role in ("state", "action")}
        return _collect(table, _store(table, roles, columns.find("probability")), roles)


def _has(table: Table, role: str, names: Names) -> bool:
    try:
        Columns(table, {role: names})
    except InputError:
        return False
    return True


def _store(table: Table, roles: dict[str, list[int]], probability: list[int]) -> str:
    """The name of a temporary table with the checked rows."""
    fields = [
        Field(f"{role}{i}", cells.label(table, column), column, "a label")
        for role, columns in roles.items()
        for i, column in enumerate(columns)
    ]
    fields += [
        Field("share", cells.probability(table, column), column, "a probability from 0 to 1")
        for column in probability
    ]
    checked, name = Checked(table, [], fields), table.database.new_name()
    if fault := checked.first_fault():
        raise checked.refusal(*fault)
    select = ", ".join(field.name for field in fields) + ", NULL AS share" * (not probability)
    try:
        table.database.run(f"CREATE TEMP TABLE {name} AS SELECT {select} {checked.rows()}")
    except duckdb.InvalidInputException as error:
        table.recover(error)
        return _store(table, roles, probability)
    return name


def _collect(table: Table, stored: str, roles: dict[str, list[int]]) -> Policy:
    shares = table.database.run(f"SELECT share FROM {stored}").fetchall()
    if not shares:
        raise InputError(f"The policy is empty: {table.name} has no rows.")
    labelled = []
    for role, columns in roles.items():
        group = [f"{role}{i}" for i in range(len(columns))]
        labels, (indices,) = encode(table.database, stored, [group], protected=table.is_text)
        labelled.append([labels[i] for i in indices.tolist()])
    policy: Policy = {}
    for row, (state, action, (share,)) in enumerate(zip(*labelled, shares, strict=True), start=1):
        choices = policy.setdefault(state, {})
        if share is None and choices.keys() - {action}:
            raise InputError(
                f"{table.locate(row)}: state {state!r} has a second action, but the policy has no "
                f"probability column. The columns found are {table.columns[:30]}."
            )
        if share is not None and action in choices:
            raise InputError(f"{table.locate(row)}: state {state!r} has action {action!r} twice.")
        choices[action] = 1.0 if share is None else share
    return policy
