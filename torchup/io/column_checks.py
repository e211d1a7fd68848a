"""Hold what a column's name suggests against its values, before the rows are put in order."""

import re

from torchup.data.names import quoted, simplify
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.conventions import SPELLINGS
from torchup.io.doubts import FEWEST, refusal
from torchup.io.roles import ENDS, ColumnRoles

# Names too vague to be taken for a part, though the results are wrong if one is overlooked.
_COUNTS = r"n|nobs|num|number|size|len|weights?|visits|occurrences|times|repeats"
_GOES_ON = r"discounts?|masks?|(is)?alive|cont(inue|inues|inuing)?|(not|non).*(done|term).*"
_ENDS = (
    r"d|term|.*(done|terminal|terminat).*|end.*flag"
    r"|(is|episode|game)?(end|ended|over|finished|final|last|absorbing)"
)
_NEXT = r"next.*|.*next|(?!prev|last|old|init|start|first).+state|state(1|after|new)"
_IDS = r".*id|(run|trial|env|seed|user|patient|subject|customer|unit|machine)(no|number)?"
_TIMES = r"(?!.*(left|remain|until|days?to|timeto)).*(date|time|stamp|step|day|week|month|year).*"
_CHANCES = r"p|pi|.*(prob|percent|pct|chance|likel).*|"
_TOTAL = r"(?i)(^|\|)\W*(grand |sub-?)?(totals?|sum|summe|gesamt\w*)\W*(\||$)"
_ROWS_OF_A_SHEET = 2**20


class ModelNotLogError(InputError):
    """The table gives probabilities in the column `column`, and no observations."""

    column: str


def refuse_other_content(roles: ColumnRoles) -> None:
    """Packed observations, and rows with two signs of totals: a gap, the word, or the sum."""
    table = roles.table
    for c in roles.of("state")[:1]:
        if table.first(f"SELECT c{c}::VARCHAR LIKE 'BCJNG%'") == (True,):
            raise refusal(
                table.name,
                f"{table.columns[c]!r} holds pickles that RLlib packed, which are never opened. "
                "Write the log with output_compress_columns=[], or unpack it with RLlib.",
            )
    step = roles.of("action") + ([] if roles.options.features else roles.of("state"))
    if not step or not roles.inputs("reward") or table.rows > _ROWS_OF_A_SHEET:
        return
    shown = ", ".join(f"c{c}" for c in step + roles.of("episode", "time") + roles.others[:3])
    word = f"regexp_matches(concat_ws('|', {shown}), '{_TOTAL}')"
    blank = f"({cells.blank(table, step[0])} OR {cells.blank(table, step[-1])})"
    reward, last = f"c{roles.inputs('reward')[0]}::VARCHAR", f"place = {table.rows - 1}"
    paid = f"try_cast(replace({reward}, ',', '.') AS DOUBLE)"
    error = f"abs(2 * {paid} - (SELECT sum({paid}) FROM {table.view}))"
    is_sum = f"({last} AND place > 1 AND coalesce({error} < 0.001 * abs({paid}), false))"
    if found := table.first(
        f"""SELECT place WHERE CASE WHEN {blank} OR {last}
        THEN coalesce({paid} <> 0, {reward} NOT NULL)
        AND {blank}::INT + {word}::INT + {is_sum}::INT > 1 END"""
    ):
        raise InputError(f"{table.locate(found[0])} is a row of totals. Delete it.")


def settle_count(roles: ColumnRoles) -> None:
    """A column counts rows if it is named as such, and the table has each transition once."""
    table, spelled = roles.table, roles.of("count")
    guessed = spelled or _unused_like(roles, _COUNTS)
    for column in guessed if roles.options.count is None else ():
        count, name = cells.count(table, column), table.columns[column]
        query = f"SELECT count({count}) > count(*) / 2, count_if({count} = 1) = count(*)"
        whole, all_one = table.first(query)
        tally = (spelled or whole) and not all_one and _is_tally(roles)
        if spelled and tally:
            break
        roles.columns.pop("count", None)
        if tally or (spelled and whole and not all_one and not roles.derives_next_state):
            raise refusal(
                table.name,
                f"{name!r} may say how often each row was observed. If so, pass --count "
                f"{quoted(name)}; if each row is one observation, --count none.",
            )
    if "count" in roles and roles.derives_next_state:
        raise InputError(
            f"{table.name} has counts in {roles.names('count')[0]!r}, but no next-state "
            "column. Name it with --next-state, or pass --count none if each row is one step."
        )


def _is_tally(roles: ColumnRoles) -> bool:
    """Whether states recur but no transition does, unless with another of a few rewards."""
    step = ("state", "action", "next_state", "terminated", "truncated", "unit")
    keys = (roles.of(*each) for each in (["state"], step, ["reward"], [*step, "reward"]))
    distinct = ", ".join(f"count(DISTINCT {_key(columns)})" for columns in keys)
    n, states, steps, rewards, rows = roles.table.first(f"SELECT count(*), {distinct}")
    recur = 2 * states <= n or n < FEWEST**2
    return recur and rows == n and (n - steps < FEWEST or 2 * rewards <= n)


def settle_step_limit(roles: ColumnRoles) -> None:
    """`terminal` beside `done` is termination in Gym's logs, and the limit on steps in SCOPE-RL's.

    SCOPE-RL sets both on each trajectory's last step, and steps on until then after an early end.
    """
    table = roles.table
    if [*map(simplify, roles.names("terminated") + roles.names("last"))] != ["terminal", "done"]:
        return
    terminal, done = (cells.flag(table, column) for column in roles.of("terminated", "last"))
    n_limits, length, nested, differ = table.first(
        f"""SELECT count_if({terminal}), min(place) FILTER ({terminal}) + 1,
        bool_and({done} OR NOT {terminal}), bool_or({done} <> {terminal})"""
    )
    is_named = "pscore" in map(simplify, table.columns)
    regular = f"SELECT bool_and({terminal} = ((place + 1) % {length} = 0))"
    if n_limits and nested and (is_named or n_limits > 1) and table.first(regular)[0]:
        table.leave_out(
            f"""rowid IN (SELECT place FROM {table.view}
            QUALIFY place > min(place) FILTER ({done}) OVER (PARTITION BY place // {length}))"""
        )
        roles.columns["terminated"] = roles.columns.pop("last")
    elif is_named:
        roles.columns["truncated"] = roles.columns["terminated"]
        roles.columns["terminated"] = roles.columns.pop("last")
    elif differ and not (n_limits and nested):
        raise refusal(
            table.name,
            "either of 'terminal' and 'done' may be the limit on steps. Name the true ends with "
            "--terminated, and the limit with --truncated.",
        )


def refuse_model(roles: ColumnRoles) -> None:
    """A column that sums to 1, or to 100, over each pair's rows, as a propensity does not."""
    table, pair = roles.table, roles.of("state", "action")

    def sums_to_one(column: int, key: list[int]) -> tuple[float, int]:
        """The share of the groups in which it does, and the most next states in one."""
        chance, outcome = cells.probability(table, column), _key(roles.of("next_state", "reward"))
        return table.database.first(
            f"""SELECT coalesce(avg((abs(total - 1) < 0.02 OR abs(total - 100) < 2 AND most > 1)
            ::INT), 0), max(n) FROM (SELECT sum({chance}) AS total, max({chance}) AS most,
                count(DISTINCT {outcome}) AS n FROM {table.view} GROUP BY {_key(key)})"""
        )

    for column in _unused_like(roles, _CHANCES) if "next_state" in roles else ():
        name, (share, outcomes) = table.columns[column], sums_to_one(column, pair)
        # With one row a pair, the propensities of a tiny log may all be 1 as well.
        plain = simplify(name) in SPELLINGS["probability"] and "terminated" not in roles
        if share > 0.5 and (outcomes > 1 or plain) and not roles.of("episode", "count", "time"):
            error = ModelNotLogError(
                f"{table.name} is a model without counts, not a log: {name!r} sums to 1 for each "
                "state and action. σ needs counts, because it depends on how often each transition "
                "was observed. Add a count column, or pass --count none if each row is one "
                "observation."
            )
            error.column = name
            raise error
        rest = [c for c in roles.of("episode", "time") + roles.others if c != column]
        small = table.rows <= _ROWS_OF_A_SHEET and "count" not in roles
        for block in [*([c] for c in rest), rest] if small else ():
            share, outcomes = sums_to_one(column, pair + block)
            if share > 0.9 and outcomes > 1:
                names = ",".join(table.columns[c] for c in block)
                raise refusal(
                    table.name,
                    f"{name!r} sums to 1 for each state and action within each {names!r}, so this "
                    "is a model in blocks, not a log. Choose one block with --where, or write the "
                    "block into the states. If each row is one observation, pass --count none.",
                )


def refuse_overlooked(roles: ColumnRoles) -> None:
    """Columns whose names and values both say that the steps are not what they are taken for."""
    options = roles.options
    ends_said = (options.terminated, options.episode_end, options.terminal_states) != (None,) * 3
    if options.next_state is None:
        _check_next_state(roles, ends_said)
    if not ends_said and "terminated" not in roles:
        _check_ends(roles)
    if options.episode is None and roles.derives_next_state and not roles.ids:
        _check_ids(roles)
    has_order = "next_state" not in roles or "episode" in roles
    if options.time is None and "time" not in roles and has_order:
        _check_order(roles)


def _check_next_state(roles: ColumnRoles, ends_said: bool) -> None:
    table = roles.table

    def cell(c: int) -> str:
        return f"coalesce(try_cast(c{c}::VARCHAR AS DOUBLE)::VARCHAR, trim(c{c}::VARCHAR))"

    # What holds of most rows shows in the first ones.
    rows, state = f"(FROM {table.view} LIMIT 20000)", cell(roles.of("state")[0])
    goes_on = " AND ".join(f"NOT {cells.flag(table, c)}" for c in roles.of("terminated")) or "true"
    for column in roles.of("next_state")[:1] or _unused_like(roles, _NEXT):
        share, recur = table.database.first(
            f"""SELECT avg(({cell(column)} IN (SELECT {state} FROM {rows} WHERE {state} NOT NULL))
            ::INT), 2 * count(DISTINCT {state}) + {FEWEST} < count(*) FROM {rows}
            WHERE {goes_on}"""
        )
        name = table.columns[column]
        if share is None:
            continue
        if share > 0.5 if roles.derives_next_state else share < 0.25 and recur and not ends_said:
            raise refusal(
                table.name,
                f"{name!r} holds {'states' if share > 0.5 else 'few of the states'}. If it is the "
                f"next state, pass --next-state {quoted(name)}; if the following row gives that, "
                "--next-state none.",
            )


def _check_ends(roles: ColumnRoles) -> None:
    table = roles.table
    for column in _unused_like(roles, f"{_GOES_ON}|{_ENDS}"):
        flag, name = cells.flag(table, column), table.columns[column]
        inverse = re.fullmatch(_GOES_ON, simplify(name)) is not None
        readable = f"bool_and({flag} IS NOT NULL OR {cells.blank(table, column)})"
        query = f"SELECT {readable} AND bool_or({flag} <> {inverse})"
        if table.first(query)[0]:
            value = f"'not {quoted(name)}'" if inverse else quoted(name)
            raise refusal(
                table.name,
                f"{name!r} is not used, and no step ends its episode. If it marks the ends, pass "
                f"--terminated {value}; if not, --terminated none.",
            )


def _check_ids(roles: ColumnRoles) -> None:
    table = roles.table
    ended = cells.any_flag(table, roles.of(*ENDS))
    for column in _unused_like(roles, _IDS):
        query = f"""SELECT bool_or(new AND NOT ended) AND 2 * count(DISTINCT id) <= count(*) + 1
            FROM (SELECT c{column} AS id, id <> lag(id) OVER () AS new,
            lag({ended}) OVER () AS ended FROM {table.view})"""
        if table.database.first(query)[0]:
            name = table.columns[column]
            raise refusal(
                table.name,
                f"{name!r} is not used. If it tells episodes apart, pass --episode {quoted(name)}; "
                "if the rows follow one another across it, --episode none.",
            )


def _check_order(roles: ColumnRoles) -> None:
    """Dates, or numbers named as times, that mostly fall, or that count steps in another order."""
    table = roles.table
    named = _unused_like(roles, _TIMES)
    for column in (c for c in roles.others if c in named or cells.holds_dates(table, c)):
        moment = cells.time(table, [column], roles.options.time_format)
        falls, rises, shuffled = table.database.first(
            f"""SELECT sum(falls), sum(rises), avg((counts AND falls > 0)::INT) FROM (SELECT
                count_if(step < 0) AS falls, count_if(step > 0) AS rises, count(*) = count(
                DISTINCT moment) AND (min(moment) > 1e8 OR max(moment) - min(moment) + 1 = count(*))
                AS counts FROM (SELECT *, moment - lag(moment) OVER (PARTITION BY id ORDER BY place)
                AS step FROM (SELECT place, {_key(roles.ids)} AS id, {moment}
                AS moment FROM {table.view})) GROUP BY id HAVING count(*) > 1)"""
        )
        if falls and (falls > 9 * rises or shuffled > 0.25):
            name = table.columns[column]
            raise refusal(
                table.name,
                f"{name!r} is not used, but runs backwards. If it gives the order of the steps, "
                f"pass --time {quoted(name)}; if the rows are in order, --time none.",
            )


def _unused_like(roles: ColumnRoles, pattern: str) -> list[int]:
    stored = sorted({*roles.others} & {*roles.unused})
    return [c for c in stored if re.fullmatch(pattern, simplify(roles.table.columns[c]))]


def _key(columns: list[int]) -> str:
    return f"hash({', '.join(f'c{c}' for c in columns) or 0})"
