"""Bring the typed rows of each episode together, in order of time."""

from collections.abc import Sequence

from torchup.io.cells import trimmed
from torchup.io.database import Database
from torchup.io.roles import ColumnRoles

# A row's `origin` is this times the number of its file, plus its place there.
PER_FILE = 10**12


def put_in_order(typed: Sequence[str], roles: ColumnRoles) -> tuple[str, bool]:
    """The rows, with their order as `place`, and whether they had to be sorted.

    `typed` has a query for each file. Several come only with episodes that may run on.
    """
    database = roles.table.database
    ids, timed = [f"id{i}" for i in range(len(roles.ids))], "time" in roles

    def with_episodes(file: int, texts: list[str]) -> str:
        """`episode` is a number that stands for the id."""
        episode = f"EXCLUDE ({', '.join(ids)}), hash({', '.join(texts)}) AS episode" if ids else ""
        return f"(SELECT * {episode}, place + {file * PER_FILE} AS origin FROM ({typed[file]}))"

    cleaned = list(map(trimmed, ids))
    if len(typed) > 1:
        each = [f"FROM {with_episodes(file, cleaned)}" for file in range(len(typed))]
        return _joined(database, each), True
    if roles.one_decision or ("count" in roles and "episode" not in roles):
        return with_episodes(0, ids), False
    # An id that is written in two ways counts as scattered, so the others need no cleaning.
    scattered = bool(ids) and _is_scattered(database, typed[0], ids)
    rows, was_sorted = with_episodes(0, cleaned if scattered else ids), False
    if scattered and not (timed and "episode" in roles):
        rows = _sorted(database, rows, "origin", has_ids=True)
        scattered, was_sorted = False, True
    if scattered or (timed and _goes_back(database, rows, bool(ids), "episode" in roles)):
        rows, was_sorted = _sorted(database, rows, "moment", bool(ids)), True
    return rows, was_sorted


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


def _is_scattered(database: Database, typed: str, ids: list[str]) -> bool:
    """Whether the rows of some id come in several runs."""
    new = " OR ".join(f"{name} IS DISTINCT FROM lag({name}) OVER ()" for name in ids)
    starts = f"FROM (SELECT {', '.join(ids)}, {new} AS new FROM ({typed}) WHERE wanted) WHERE new"
    distinct = f"count(DISTINCT hash({', '.join(map(trimmed, ids))}))"
    return database.first(f"SELECT count(*) > {distinct} {starts}")[0]


def _goes_back(database: Database, rows: str, has_ids: bool, has_episode_ids: bool) -> bool:
    """Whether time falls anywhere but at the start of an episode."""
    # A step counter that falls back to the file's first value starts an episode. Without
    # episode ids, so does any earlier time after an end, unless the file starts with that end.
    starts = "ended AND moment = earliest"
    if not has_episode_ids:
        starts = "moment = earliest OR (ended AND before <> earliest)"
    steps = f"""SELECT moment, lag(moment) OVER () AS before,
        first_value(moment) OVER () AS earliest, lag(terminated OR truncated) OVER () AS ended,
        {"episode = lag(episode) OVER ()" if has_ids else "true"} AS same
        FROM {rows} WHERE wanted"""
    return bool(database.first(f"FROM ({steps}) WHERE same AND moment < before AND NOT ({starts})"))


def _sorted(database: Database, rows: str, key: str, has_ids: bool) -> str:
    """Episodes keep the order in which the files start them."""
    order = f"ORDER BY {key}, origin"
    if has_ids:
        starts = f"SELECT episode, arg_min(origin, {key}) AS start FROM {rows} GROUP BY episode"
        order = f"JOIN ({starts}) USING (episode) ORDER BY start, {key}, origin"
    dropped = "place, start" if has_ids else "place"
    stored = database.store(f"SELECT * EXCLUDE ({dropped}) FROM {rows} {order}")
    return f"(SELECT *, rowid AS place FROM {stored})"
