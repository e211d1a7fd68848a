"""How the columns of one table make a log."""

import ast
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from torchup.errors import InputError, TorchupWarning
from torchup.io import cells, formula
from torchup.io.columns import Columns, wanted_names
from torchup.io.database import Table
from torchup.io.limits import MAX_STATE_COLUMNS, check_limit
from torchup.io.options import ReadOptions

_ROLES = ("state", "action", "next_state", "terminated", "truncated", "episode", "time", "count")


@dataclass(frozen=True)
class Layout:
    """The columns of each part that the table has, and where its rewards come from.

    Attributes:
        roles: column indices for each of state, action, next_state, terminated, truncated,
            episode, time and count that is there.
        reward_text: the reward's column name or formula; `is_cost` negates it.
        done_includes_truncated: the terminal column is also set where an episode was cut off.
    """

    table: Table
    roles: dict[str, list[int]]
    reward: formula.Formula
    reward_text: str
    is_cost: bool
    done_includes_truncated: bool

    def names(self, role: str) -> list[str]:
        return [self.table.columns[column] for column in self.roles.get(role, [])]

    @property
    def unused(self) -> list[str]:
        used = self.reward.columns.union(*self.roles.values())
        return [name for i, name in enumerate(self.table.columns) if name and i not in used]


def wanted_in_log(options: ReadOptions) -> Callable[[str], bool]:
    """A test for the column names that a log read with these options may use."""
    rewards = [options.reward, options.cost]
    given = [getattr(options, role) for role in (*_ROLES, "unit", "propensity", "keep")]
    return wanted_names([*given, *rewards, *map(formula.names_in, rewards)])


def find_layout(table: Table, options: ReadOptions) -> Layout:
    columns = Columns(table, {role: getattr(options, role) for role in _ROLES})
    roles = {role: columns.require(role) for role in ("state", "action")}
    for role, found in roles.items():
        remedy = "Choose some, or pass the arrays to Transitions."
        check_limit(len(found), MAX_STATE_COLUMNS, f"columns in the {role}", remedy)
    roles["next_state"] = _find_next_state(columns, roles["state"], options)
    roles |= {role: columns.find(role) for role in _ROLES if role not in roles}
    for role in ("unit", "propensity", "keep"):
        if (names := getattr(options, role)) is not None:
            roles[role] = Columns(table, {role: names}).find(role)
    roles["episode"] = roles["episode"] or roles.get("unit", [])
    if options.time is None and roles["time"]:
        roles["time"] = _date_beside(table, columns, roles["time"][0]) + roles["time"]
    from_done = not roles["terminated"] and options.terminated is None
    if from_done:
        roles["terminated"] = columns.find("done")
    roles = {role: found for role, found in roles.items() if found}
    if "next_state" in roles and not roles.keys() & {"episode", "terminated", "truncated"}:
        # The rows stand alone, so their order does not matter.
        if options.time is None and options.episode_end is None:
            roles.pop("time", None)
        if not roles.keys() & {"count", "time"} and options.count is None:
            _refuse_model(table, roles, columns.guess("probability"))
    if "count" in roles and "next_state" not in roles:
        raise InputError(
            f"{table.name} has counts in {table.columns[roles['count'][0]]!r}, but no next-state "
            "column. Name it with --next-state, or pass --count none if each row is one step."
        )
    reward, text, is_cost = _find_reward(table, columns, options)
    includes = from_done and _done_includes_truncated(table, roles)
    return Layout(table, roles, reward, text, is_cost, includes)


def _find_next_state(columns: Columns, state: list[int], options: ReadOptions) -> list[int]:
    if options.next_state is None:
        if found := columns.successors(state):
            return found
        # A next_state column belongs to the column called state, even if that one is not used.
        if options.state is not None and columns.guess("state"):
            return []
    found = columns.find("next_state")
    if found and len(found) != len(state):
        raise InputError(
            f"The state has {len(state)} column(s), but the next state has {len(found)}. Name them "
            "with --next-state, or pass --next-state none to take it from the next row."
        )
    return found


def _date_beside(table: Table, columns: Columns, time: int) -> list[int]:
    """The date that goes with a column of clock times, which alone would mix up the days."""
    date = [column for column in columns.lookup("date") if column != time]
    return date if date and cells.holds_clock_times(table, time) else []


def _find_reward(
    table: Table, columns: Columns, options: ReadOptions
) -> tuple[formula.Formula, str, bool]:
    text = options.cost if options.reward is None else options.reward
    is_cost = options.cost is not None
    if text is None:
        is_cost = not columns.find("reward") and bool(columns.find("cost"))
        remedy = (
            "Name it with --reward or --cost, or give a formula, as in --cost '0.1 * x + 5 * y'."
        )
        found = columns.require("cost" if is_cost else "reward", remedy)
        return (
            formula.Formula(ast.Name(""), table, lambda _: found[0]),
            table.columns[found[0]],
            is_cost,
        )

    def find(name: str) -> int:
        if len(found := columns.lookup(name)) != 1:
            flag = "--cost" if is_cost else "--reward"
            raise InputError(
                f"{table.name} has no column {name!r}, which {flag} names. {columns.listing()}"
            )
        return found[0]

    # Names are matched without punctuation, so only an exact name goes before a formula.
    tree = None if text.strip() in table.columns else formula.parse(text)
    return formula.Formula(tree or ast.Name(text), table, find), text, is_cost


def _refuse_model(table: Table, roles: dict[str, list[int]], probability: list[int]) -> None:
    """A logged propensity may have the same name, but does not sum to 1 over each pair's rows."""
    if not probability:
        return
    pair = ", ".join(cells.label(table, c) for c in roles["state"] + roles["action"])
    (share,) = table.first(
        f"""SELECT avg((abs(total - 1) < 0.02)::INT) FROM (
            SELECT sum({cells.probability(table, probability[0])}) AS total
            FROM {table.view} GROUP BY {pair})"""
    )
    if share is not None and share > 0.9:
        raise InputError(
            f"{table.name} is a model without counts, not a log: {table.columns[probability[0]]!r} "
            "sums to 1 for each state and action. σ needs counts, because it depends on how often "
            "each transition was observed. Add a count column, or pass --count none if each row "
            "is one observation."
        )


def _done_includes_truncated(table: Table, roles: dict[str, list[int]]) -> bool:
    """`done` is terminated or truncated in Gym, but terminated alone in many logs."""
    if not {"terminated", "truncated"} <= roles.keys():
        return False
    done, cut = (cells.flag(table, roles[role][0]) for role in ("terminated", "truncated"))
    query = f"SELECT bool_and(coalesce({done}, false)) FROM {table.view} WHERE {cut}"
    (includes,) = table.first(query)
    if includes:
        name = table.columns[roles["terminated"][0]]
        warnings.warn(
            f"In {table.name}, {name!r} is set on every truncated row, so those rows count as cut "
            f"off and not as terminal. If they are terminal too, pass --terminated {name}.",
            TorchupWarning,
            stacklevel=2,
        )
    return bool(includes)
