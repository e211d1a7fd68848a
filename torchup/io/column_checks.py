"""Warn where a table can be read, but its unused columns suggest that more was meant."""

import re
from collections.abc import Iterator

from torchup.data.formula import simplify
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import SPELLINGS, flag_of
from torchup.io.options import ReadOptions
from torchup.io.roles import ColumnRoles

# Names too vague to be taken for a part, though the results are wrong if one is overlooked.
_LOOKS_LIKE = {
    "count": r"n|nobs|size|len|weights?|visits|occurrences|times|repeats",
    "terminated": r"d|term|(is|episode|game)?(end|ended|over|finished|final|last|absorbing)",
    "next_state": r"next.*|.*next|.+state|state(1|after|before|new|old|prev)",
    "episode": r".*id|(run|trial|env|seed|user|patient|subject|customer|unit|machine)(no|number)?",
}
_OTHERWISE = {
    "count": "each row counts once",
    "terminated": "no step ends its episode",
    "next_state": "the state in the following row is taken as the next state",
    "episode": "the rows are taken to follow one another",
}
# These count only where they hold both 0 and 1, and nothing else.
_GOES_ON = r"discounts?|masks?|(is)?alive|cont(inue|inues|inuing)?|(not|non).*(done|term).*"
_ENDS = r".*(done|terminal|terminat).*|end.*flag"
_TIMES = (
    r"(?!.*(left|remain|until|days?to|timeto)).*(date|time|stamp|step|edat|day|week|month|year).*"
)
_SCOPE_RL = ["terminal", "done"]
_CHANCES = r"p|pi|.*(prob|percent|pct|chance|likel).*|"


class ModelNotLogError(InputError):
    """The table gives probabilities in the column `column`, and no observations."""

    column: str


def warn_of_columns(roles: ColumnRoles, options: ReadOptions) -> None:
    checks = (_overlooked, _end_markers, _backward_times, _thousands)
    for doubt in (doubt for check in checks for doubt in check(roles, options)):
        roles.table.warn(doubt)


def _probabilities(roles: ColumnRoles) -> int | None:
    """A column that sums to 1, or to 100, over each pair's rows, as a propensity does not."""
    table = roles.table
    if "next_state" not in roles or roles.of("episode", "count", "time"):
        return None
    pair = ", ".join(cells.label(table, c) for c in roles.of("state", "action"))
    for column in _unused_like(roles, _CHANCES):
        chance = cells.probability(table, column)
        share, most_rows = table.database.first(
            f"""SELECT avg((abs(total - 1) < 0.02 OR abs(total - 100) < 2 AND most > 1)::INT),
            max(n) FROM (SELECT sum({chance}) AS total, max({chance}) AS most, count(*) AS n
                FROM {table.view} GROUP BY {pair})"""
        )
        # With one row a pair, the propensities of a tiny log may all be 1 as well.
        plain = simplify(table.columns[column]) in SPELLINGS["probability"]
        if (share or 0) > 0.5 and (most_rows > 1 or (plain and "terminated" not in roles)):
            return column
    return None


def refuse_model(roles: ColumnRoles) -> None:
    if (column := _probabilities(roles)) is not None:
        error = ModelNotLogError(
            f"{roles.table.name} is a model without counts, not a log: "
            f"{roles.table.columns[column]!r} sums to 1 for each state and action. σ needs counts, "
            "because it depends on how often each transition was observed. Add a count column, "
            "or pass --count none if each row is one observation."
        )
        error.column = roles.table.columns[column]
        raise error


def _unused_like(roles: ColumnRoles, pattern: str) -> list[int]:
    stored = sorted({*roles.others} & {*roles.unused})
    return [c for c in stored if re.fullmatch(pattern, simplify(roles.table.columns[c]))]


def _overlooked(roles: ColumnRoles, options: ReadOptions) -> Iterator[str]:
    settled = {role for role in _LOOKS_LIKE if role in roles or getattr(options, role) is not None}
    settled.add("episode" if "next_state" in roles else "count")
    if roles.of("unit", "stream"):
        settled.add("episode")
    if _says_how_episodes_end(options):
        settled.add("terminated")
    if roles.one_decision:
        return
    if options.state is not None and simplify(roles.names("state")[0]) != "state":
        # Other columns of states are what a choice of the state leaves over.
        settled.add("next_state")
    unused = [roles.table.columns[column] for column in roles.unused]
    for role, pattern in _LOOKS_LIKE.items():
        alike = [name for name in unused if re.fullmatch(pattern, simplify(name))]
        if alike and role not in settled:
            yield (
                f"{alike[0]!r} is not used, and {_OTHERWISE[role]}. If that is wrong, name the "
                f"column with {flag_of(role)}; if it is right, pass {flag_of(role)} none."
            )
    if options.count is None and all(role in roles for role in ("count", "episode", "time")):
        yield (
            f"{roles.names('count')[0]!r} is taken as how often each row was observed, though "
            "the rows are steps of episodes. Pass --count none, or name it to confirm."
        )


def _says_how_episodes_end(options: ReadOptions) -> bool:
    return (options.terminated, options.episode_end, options.terminal_states) != (None,) * 3


def _end_markers(roles: ColumnRoles, options: ReadOptions) -> Iterator[str]:
    table = roles.table
    if roles.one_decision or _says_how_episodes_end(options):
        return
    if [simplify(name) for name in roles.names("terminated") + roles.names("last")] == _SCOPE_RL:
        (terminal,), (done,) = roles.names("terminated"), roles.names("last")
        one, other = (cells.flag(table, column) for column in roles.of("terminated", "last"))
        if table.database.first(f"SELECT 1 FROM {table.view} WHERE {one} <> {other}"):
            yield (
                f"{terminal!r} is taken as termination, and {done!r} as any end. In SCOPE-RL it is "
                f"the limit on steps: then pass --terminated '{done} and not {terminal}' "
                f"--truncated {terminal}. Else pass --truncated {done}."
            )
    for column in [] if "terminated" in roles else _unused_like(roles, f"{_GOES_ON}|{_ENDS}"):
        flag, name = cells.flag(table, column), table.columns[column]
        query = f"SELECT count(DISTINCT {flag}), count({flag}) = count(*)"
        if table.database.first(f"{query} FROM {table.view}") == (2, True):
            value = f"'not {name}'" if re.fullmatch(_GOES_ON, simplify(name)) else name
            yield (
                f"{name!r} is not used, and no step ends its episode. If it marks the ends, pass "
                f"--terminated {value}; if not, pass --terminated none."
            )


def _backward_times(roles: ColumnRoles, options: ReadOptions) -> Iterator[str]:
    table, ids = roles.table, roles.ids
    if "time" in roles or options.time is not None or roles.one_decision:
        return
    if "next_state" in roles and "episode" not in roles:
        return
    window = f"PARTITION BY {', '.join(f'c{c}' for c in ids)}" * bool(ids) + " ORDER BY place"
    for column in _unused_like(roles, _TIMES):
        moment = cells.time(table, [column], options.time_format)
        falls, rises = table.database.first(
            f"""SELECT count(*) FILTER (step < 0), count(*) FILTER (step > 0)
            FROM (SELECT moment - lag(moment) OVER ({window}) AS step
                FROM (SELECT *, {moment} AS moment FROM {table.view} WHERE place < 20000))"""
        )
        if falls > 4 + 9 * rises:
            name = table.columns[column]
            yield (
                f"{name!r} is not used, but runs backwards. If the newest rows come first, pass "
                f"--time {name}; if the order is right, pass --time none."
            )


def _thousands(roles: ColumnRoles, options: ReadOptions) -> Iterator[str]:
    table, states = roles.table, set(roles.inputs("state"))
    as_numbers = options.features or options.vector or options.bins is not None
    numeric = {*roles.inputs("reward", "count", "where"), *(states if as_numbers else ())}
    yield from cells.doubts_of_thousands(table, sorted(numeric))
    commas = table.decimal[0] == "," if table.decimal else table.delimiter == ";"
    for column in sorted(states) if commas and not as_numbers else ():
        if example := cells.may_be_thousands(table, column):
            yield (
                f"{table.columns[column]!r} has labels like {example}, whose point a rule takes "
                "for a decimal one. If it sets off thousands, save the column without it."
            )
