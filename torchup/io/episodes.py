"""Put rows into episodes, and give each its next state.

The steps have the labels, reward, flags and repeats of the rows, and:

    first    the row starts an episode
    kept     it is a transition: it has a next state, or is terminal
    lost     it is a cut-off episode's last action, whose outcome the log does not show
    tied     it has the time of the row before it
    moved    it stands in the file above the row before it
    jumps    its time is more than 1 past that of the row before it
    broken   it does not start where the row before it ended
    fault    it lacks an action, reward or next state that it needs

Where the order matters, they also have `nth`, which counts from 1, and `more`, if a row follows.
"""

from torchup.io.cells import plain, trimmed
from torchup.io.layout import Layout
from torchup.io.rows import names_of

OUT_OF_ORDER = "torchup: rows out of order"


def has_order(layout: Layout, episode_end: str | None) -> bool:
    """Whether a row's meaning depends on its neighbours."""
    roles = layout.roles.keys()
    if "episode" in roles or "next_state" not in roles:
        return True
    return "count" not in roles and bool(episode_end or roles & {"terminated", "truncated", "time"})


def can_be_sorted(layout: Layout) -> bool:
    return bool(layout.roles.keys() & {"episode", "time"})


def sorting(layout: Layout, *, by_file: bool = False) -> tuple[list[str], list[str]]:
    """What tells episodes apart, and what orders the rows within one."""
    ids = [trimmed(name) for name in names_of(layout, "episode")]
    return ["file"] * by_file + ids, ["moment", "file", "position"]


def steps_sql(
    layout: Layout, rows: str, episode_end: str | None, sort: tuple[list[str], list[str]] | None
) -> str:
    """The steps of typed rows.

    Without `sort` the rows stream by in constant memory, and the query stops with OUT_OF_ORDER
    unless each episode's rows are together and in order of time.
    """
    states, actions = names_of(layout, "state"), names_of(layout, "action")
    given = names_of(layout, "next_state")
    window = "()"
    if sort is not None:
        partition = f"PARTITION BY {', '.join(sort[0])}" if sort[0] else ""
        window = f"({partition} ORDER BY {', '.join(sort[1])})"
    # Some logs close an episode with a row that holds the last state alone.
    bare = " AND ".join(f"{name} IS NULL" for name in actions + given)
    if layout.reward.columns.isdisjoint(layout.roles["state"]) and layout.reward.columns:
        bare += " AND coalesce(reward, 0) = 0"
    ends = "terminated" if episode_end != "terminated" else "(terminated OR NOT truncated)"

    if not has_order(layout, episode_end):
        placed = f"""SELECT *, false AS first, terminated OR truncated AS last, false AS tied,
            false AS moved, false AS jumps, false AS broken, false AS before_end FROM ({rows})"""
    else:
        following = [] if given else [f"lead({s}) OVER w AS after{i}" for i, s in enumerate(states)]
        placed = f"""SELECT {", ".join(["*", *following])}, row_number() OVER w AS nth,
            coalesce(lead(first) OVER w, true) AS last, lead(first) OVER w IS NOT NULL AS more,
            {"false" if given else f"lead({bare} AND {ends}, 1, false) OVER w"} AS before_end
            FROM ({_starts(layout, rows, window, streaming=sort is None)}) WINDOW w AS {window}"""
    derived = [f"CASE WHEN NOT last THEN after{i} END AS next{i}" for i in range(len(states))]
    has_next = " AND ".join(f"{name} IS NOT NULL" for name in given) or "NOT last"
    gap = " OR ".join(f"{name} IS NULL" for name in [*actions, "reward"])
    return f"""SELECT * EXCLUDE (terminated), terminal AS terminated, NOT kept AND NOT bare AS lost,
            CASE WHEN kept THEN {gap} ELSE NOT last OR (action0 IS NULL AND NOT bare) END AS fault
        FROM (SELECT *, NOT bare AND (terminal OR {has_next}) AS kept
        FROM (SELECT {", ".join(["*", *([] if given else derived)])}, {bare} AS bare,
            CASE WHEN last THEN {ends} ELSE before_end END AS terminal FROM ({placed})))"""


def _starts(layout: Layout, rows: str, window: str, *, streaming: bool) -> str:
    """The rows with `first`, `tied`, `moved`, `jumps` and `broken`."""
    timed, given = "time" in layout.roles, names_of(layout, "next_state")
    ids = names_of(layout, "episode")
    compared = ids if streaming else []
    chain = [] if ids else list(zip(names_of(layout, "state"), given, strict=False))
    lagged = [*compared, *(name for _, name in chain), *["moment"] * timed]
    lagged += [] if streaming else ["file", "position"]
    moved = "false" if streaming else "file = last_file AND position < last_position"
    before = ["lag(terminated OR truncated, 1, true) OVER w AS ended"]
    before += [f"lag({name}) OVER w AS last_{name}" for name in lagged]

    new_id = " OR ".join(f"{name} IS DISTINCT FROM last_{name}" for name in compared) or "false"
    restarts, disorder = "false", "false"
    if streaming and timed:
        # A step counter that falls back to the file's first value starts an episode.
        before.append("first_value(moment) OVER w AS first_moment")
        back = "coalesce(moment < last_moment, false)"
        restarts = f"({back} AND moment = first_moment{' AND ended' * bool(ids)})"
        # Without ids, so does any earlier time after an end, unless the file starts with that end.
        after_end = "false" if ids else "ended AND last_moment <> first_moment"
        disorder = f"{back} AND NOT ({restarts} OR {after_end})"
    if compared:
        # Ids that only ever rise cannot come back, and checking that takes no memory.
        falls = "false"
        for name in reversed(ids):
            now, last = f"strlen({name}::VARCHAR)", f"strlen(last_{name}::VARCHAR)"
            falls = f"""CASE WHEN {now} <> {last} THEN {now} < {last}
                WHEN {name} <> last_{name} THEN {name}::VARCHAR < last_{name}::VARCHAR
                ELSE {falls} END"""
        padded = " OR ".join(f"{name}::VARCHAR <> {trimmed(name)}" for name in ids)
        disorder = f"CASE WHEN new_id THEN {falls} OR {padded} ELSE {disorder} END"
    breaks = " OR ".join(_differ(s, f"last_{n}") for s, n in chain) or "false"
    return f"""SELECT *, ended OR new_id OR {restarts} AS first,
            {"NOT first AND moment = last_moment" if timed else "false"} AS tied,
            {"NOT first AND moment > last_moment + 1" if timed else "false"} AS jumps,
            coalesce({moved}, false) AS moved,
            CASE WHEN first THEN false ELSE {breaks} END AS broken
        FROM (SELECT *, {new_id} AS new_id
            FROM (SELECT *, {", ".join(before)} FROM ({rows}) WINDOW w AS {window}))
        WHERE CASE WHEN {disorder} THEN error('{OUT_OF_ORDER}') ELSE true END"""


def _differ(one: str, other: str) -> str:
    """Whether two labels differ once cleaned, and are not one number written in two ways."""
    return f"""CASE WHEN {one} = {other} THEN false ELSE coalesce(
        {plain(one)} <> {plain(other)}
        AND coalesce(try_cast({one} AS DOUBLE) <> try_cast({other} AS DOUBLE), true), false) END"""
