"""Bring the typed rows of each episode together, in order of time."""

from collections.abc import Sequence
from typing import NamedTuple

from torchup.io.database import Database
from torchup.io.roles import ColumnRoles

# A row's `origin` is this times the number of its file, plus its place there.
PER_FILE = 10**12


class OrderedRows(NamedTuple):
    """A table of typed rows in which `place`, below `n_places`, gives the order."""

    name: str
    n_places: int
    was_sorted: bool


def put_in_order(
    database: Database, typed: Sequence[str], roles: ColumnRoles, n_places: int
) -> OrderedRows:
    """`typed` has a query for each file. Several come only with episodes that may run on."""
    each = [
        f"SELECT *, place + {file * PER_FILE} AS origin FROM ({query})"
        for file, query in enumerate(typed)
    ]
    has_ids, timed = bool(roles.of("episode", "stream", "unit")), "time" in roles
    if len(each) > 1:
        return OrderedRows(_joined(database, each), n_places, True)
    rows, was_sorted = f"({each[0]})", False
    if "count" in roles and "episode" not in roles:
        return OrderedRows(rows, n_places, False)
    scattered = has_ids and _is_scattered(database, rows)
    if scattered and not (timed and "episode" in roles):
        rows = _sorted(database, rows, "origin", has_ids)
        scattered, was_sorted = False, True
    if scattered or (timed and _goes_back(database, rows, has_ids, "episode" in roles)):
        rows, was_sorted = _sorted(database, rows, "moment", has_ids), True
    return OrderedRows(rows, n_places, was_sorted)


def _joined(database: Database, each: list[str]) -> str:
    """An id means one episode, unless two files have it at one time."""
    rows = database.store(each[0])
    for query in each[1:]:
        database.run(f"INSERT INTO {rows} {query}")
    file = f"origin // {PER_FILE}"
    clash = f"GROUP BY episode, moment HAVING min({file}) < max({file})"
    if database.first(f"SELECT 1 FROM {rows} WHERE wanted {clash}"):
        rows = f"(SELECT * REPLACE (hash(episode, {file}) AS episode) FROM {rows})"
    return _sorted(database, rows, "moment", has_ids=True)


def _is_scattered(database: Database, rows: str) -> bool:
    """Whether the rows of some id come in several runs."""
    starts = f"""FROM (SELECT episode, lag(episode) OVER () AS before FROM {rows} WHERE wanted)
        WHERE episode IS DISTINCT FROM before"""
    return database.first(f"SELECT count(*) > count(DISTINCT episode) {starts}")[0]


def _goes_back(database: Database, rows: str, has_ids: bool, has_episode_ids: bool) -> bool:
    """Whether time falls anywhere but at the start of an episode."""
    # A step counter that falls back to the file's first value starts an episode. Without
    # episode ids, so does any earlier time after an end, unless the file starts with that end.
    starts = "ended AND moment = earliest"
    if not has_episode_ids:
        starts = "moment = earliest OR (ended AND before <> earliest)"
    return bool(
        database.first(
            f"""SELECT 1 FROM (SELECT moment, lag(moment) OVER () AS before,
                first_value(moment) OVER () AS earliest,
                lag(terminated OR truncated) OVER () AS ended,
                {"episode = lag(episode) OVER ()" if has_ids else "true"} AS same
                FROM {rows} WHERE wanted)
            WHERE same AND moment < before AND NOT ({starts})"""
        )
    )


def _sorted(database: Database, rows: str, key: str, has_ids: bool) -> str:
    """Episodes keep the order in which the files start them."""
    order = f"ORDER BY {key}, origin"
    if has_ids:
        starts = f"SELECT episode, arg_min(origin, {key}) AS start FROM {rows} GROUP BY episode"
        order = f"JOIN ({starts}) USING (episode) ORDER BY start, {key}, origin"
    stored = database.store(f"SELECT * EXCLUDE (place{', start' * has_ids}) FROM {rows} {order}")
    return f"(SELECT *, rowid AS place FROM {stored})"
