"""Read a policy from a table."""

import copy
import re
from collections.abc import Callable, Hashable, Mapping
from itertools import groupby
from typing import Any

from torchup.data.formula import Formula
from torchup.data.labels import LAG, SPACES
from torchup.data.names import BACKTICKS
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import ColumnFinder, Request
from torchup.io.database import Database
from torchup.io.fields import Field, check_cells, store_cells
from torchup.io.options import Names, ReadOptions
from torchup.io.sources import open_table
from torchup.io.table import SourceTable
from torchup.io.vocabulary import row_labels
from torchup.policies.forms import MAX_HORIZON, ByStep, PartialPolicy, PolicyTable, check_horizon
from torchup.policies.rules import Rules

_POINTED = re.compile(rf"(?<![\w.'\"]){cells.THOUSANDS}(?![\w'\"])")

# A file's policy: for all steps, for each step, or as rules.
Stated = PolicyTable | list[PolicyTable] | Rules

_AS_IT_SAYS = MAX_HORIZON
_WHEN = ("when", "if", "condition")
_THE_REST = ("", "otherwise", "else", "default", "always", "*")
_TYPOGRAPHY = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "≥": ">=", "≤": "<=", "≠": "!=", "−": "-"}
    | dict.fromkeys(SPACES, " ")
)
# Names in backticks and text in straight quotes stay as they are.
_VERBATIM = re.compile(rf"""(?:{BACKTICKS})|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"|([^`'"]+)""")
_KEYWORD = re.compile(r"""'[^']*'|"[^"]*"|\b(and|or|not|in)\b""", re.IGNORECASE)
_COLUMNS = (
    "A policy has the columns state and action, or when and action, and may have probability."
)


def read_policy(
    source: Any,
    *,
    state: Names = None,
    action: Names = None,
    probability: str | None = None,
    otherwise: Any = None,
    horizon: int | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
) -> Any:
    """Read a policy file, in a form that `evaluate` takes.

    The columns `state,action` or `state,action,probability` give {state: {action: probability}}.
    With `when` in place of `state`, they give `Rules`. Other columns are ignored.

    Args:
        otherwise: an action, or "logged", for the states that the file leaves out.
        horizon: read a column `step` too, which counts from 0 to one less than this.
        source, state, action, delimiter, encoding: as in `read_log`.
    """
    given = {"state": state, "action": action, "probability": probability}
    options = ReadOptions(delimiter=delimiter, encoding=encoding)
    return completed(_read(source, options, given, ReadOptions(), horizon), otherwise)


def read_policy_beside(source: Any, log: ReadOptions, horizon: int | None) -> Stated:
    """Read a policy that may use a log's column names and encoding, or the usual ones."""
    try:
        return _read(source, ReadOptions(decimal=log.decimal), {}, log, horizon)
    except InputError:
        if log.encoding is None and log.delimiter is None:
            raise
    options = ReadOptions(delimiter=log.delimiter, encoding=log.encoding, decimal=log.decimal)
    return _read(source, options, {}, log, horizon)


def read_any_policy(source: Any) -> Stated:
    """With no log to go by. A column `step` says that it depends on the step."""
    return _read(source, ReadOptions(), {}, ReadOptions(), _AS_IT_SAYS)


def completed(policy: Stated, otherwise: Any) -> Any:
    """The policy as `evaluate` takes it, with a choice for what it leaves out."""
    if isinstance(policy, Rules):
        if policy.otherwise is None:
            policy = copy.copy(policy)
            policy.otherwise = otherwise
        return policy
    if isinstance(policy, list):
        return ByStep([completed(each, otherwise) for each in policy], policy[0].learned_on)
    return policy if otherwise is None else PartialPolicy(policy, otherwise=otherwise)


def _read(
    source: Any,
    options: ReadOptions,
    given: Mapping[str, Names],
    beside: ReadOptions,
    horizon: int | None,
) -> Stated:
    hints = {"state": beside.state, "action": beside.action}
    names = [*given.values(), *hints.values(), _WHEN, "then", "learned_on"]
    with Database() as database:
        table = open_table(source, Request(database, options, names))
        named = {role: names for role, names in hints.items() if _has(table, role, names)}
        named |= {role: names for role, names in given.items() if names is not None}
        return _policy_in(table, _find_columns(table, named, beside), horizon)


def _find_columns(
    table: SourceTable, named: Mapping[str, Names], beside: ReadOptions
) -> dict[str, list[int]]:
    finder = ColumnFinder(table, named)
    state = finder.find("state")
    lags = [c for c, name in enumerate(table.columns) if LAG.fullmatch(name) and c not in state]
    state = state + lags if state and beside.lags else state
    when = [] if state else next(filter(None, map(finder.lookup, _WHEN)), [])
    if not (when or named.get("state")):
        # A table that torchup wrote has the state's own columns in front.
        state = _leading(table, bool(state)) or state
    # A bandit has one state, so its policy needs no column for it.
    if not (state or when or beside.is_bandit):
        finder.require("state", _COLUMNS)
    action = (when and finder.lookup("then")) or finder.require("action", _COLUMNS)
    return {
        "state": state,
        "when": when,
        "action": action,
        "probability": finder.find("probability"),
        "step": [column for column in finder.lookup("step") if column not in state + action],
        "learned_on": finder.lookup("learned_on"),
    }


def _leading(table: SourceTable, has_state: bool) -> list[int]:
    """The columns before `action,probability`, but for `step` and `state`."""
    names = list(table.columns)
    end = next((i for i, name in enumerate(names) if name in ("action", "action_0")), 0)
    if "probability" not in names[end:] or (has_state and "learned_on" not in names):
        return []
    return [i for i in range(end) if names[i] not in ("step", "state")]


def _has(table: SourceTable, role: str, names: Names) -> bool:
    try:
        return bool(ColumnFinder(table, {role: names or ""}).find(role))
    except InputError:
        return False


def _policy_in(table: SourceTable, columns: dict[str, list[int]], horizon: int | None) -> Stated:
    hint = ""
    if columns["step"] and horizon is None:
        columns, hint = columns | {"step": []}, " The column step is read only under --horizon."
    shares, steps = _shares_and_steps(table, columns)
    if horizon == _AS_IT_SAYS:
        horizon = max(steps) + 1 if max(steps) else None
    if horizon is not None and max(steps) >= check_horizon(horizon):
        raise InputError(
            f"{table.name} has the step {max(steps)}, but steps count from 0, so under "
            f"--horizon {horizon} the last is {horizon - 1}."
        )
    horizon = horizon if columns["step"] else None
    actions = row_labels(table, columns["action"])
    learned_on = next(filter(None, _texts(table, columns["learned_on"])), None)

    def add(choice: dict[Hashable, float], row: int, owner: str) -> None:
        if not columns["probability"] and choice.keys() - {actions[row]}:
            raise InputError(
                f"{table.locate(row)}: {owner} has a second action, but the policy has no "
                f"probability column. The columns found are {table.columns[:30]}.{hint}"
            )
        if columns["probability"] and actions[row] in choice:
            raise InputError(
                f"{table.locate(row)}: {owner} has action {actions[row]!r} twice.{hint}"
            )
        choice[actions[row]] = shares[row]

    if columns["when"]:
        rules = _as_rules(table, _texts(table, columns["when"]), steps if horizon else None, add)
        rules.learned_on = learned_on
        return rules
    policies = [PolicyTable() for _ in range(horizon or 1)]
    for policy in policies:
        policy.columns = tuple(table.columns[column] for column in columns["state"])
        policy.learned_on = learned_on
    states = row_labels(table, columns["state"]) if columns["state"] else ["any"] * len(steps)
    for row, (step, state) in enumerate(zip(steps, states, strict=True)):
        add(policies[step].setdefault(state, {}), row, f"state {state!r}")
    return policies if horizon else policies[0]


def _shares_and_steps(table: SourceTable, columns: dict[str, list[int]]) -> tuple[list, list]:
    """Reads and checks the cells. Where a column is left out, its values are 1 and 0."""
    store_cells(table, [column for each in columns.values() for column in each])
    labels = [Field("label", [c], "a label") for c in columns["state"] + columns["action"]]
    shares = [
        Field("probability", [c], "a probability from 0 to 1") for c in columns["probability"]
    ]
    if columns["when"]:
        # Only the rules that leave something to chance need a probability.
        shares = [field._replace(optional=cells.blank(table, *field.columns)) for field in shares]
    steps = [Field("count", [c], "a whole number from 0") for c in columns["step"]]
    check_cells(table, labels + shares + steps)
    if not table.first(""):
        raise InputError(f"The policy is empty: {table.name} has no rows.")
    share = shares[0].sql(table) if shares else "NULL"
    step = steps[0].sql(table) if steps else "0"
    return table.values(f"coalesce({share}, 1)::DOUBLE"), table.values(step)


def _texts(table: SourceTable, columns: list[int]) -> list[str]:
    return table.values(f"coalesce({cells.trimmed(f'c{columns[0]}')}, '')") if columns else []


def _as_rules(
    table: SourceTable, texts: list[str], steps: list[int] | None, add: Callable[..., None]
) -> Rules:
    """Neighbouring rows with one condition make one rule, if they have probabilities."""
    conditions = [_condition(table, row, text) for row, text in enumerate(texts)]
    for row, step in enumerate(steps or ()):
        conditions[row] = f"step == {step}" + (conditions[row] and f" and ({conditions[row]})")
    rules = []
    for condition, group in groupby(range(len(texts)), key=conditions.__getitem__):
        rows, choice = [*group], dict[Hashable, float]()
        for row in rows:
            add(choice, row, f"the rule {texts[row]!r}")
        if abs((total := sum(choice.values())) - 1) > 0.02:
            raise InputError(
                f"{table.locate(rows[0])}: the probabilities of the rule {texts[rows[0]]!r} sum to "
                f"{total:g}, not 1. Its rows must follow each other."
            )
        if not condition and rows[-1] + 1 < len(texts):
            raise InputError(
                f"{table.locate(rows[-1])} has no condition, so it covers every state and must "
                "come last. Repeat a condition in each of its rows."
            )
        shares = {action: share / total for action, share in choice.items()}
        rules.append((condition, shares if len(shares) > 1 else next(iter(shares))))
    otherwise = None if rules[-1][0] else rules.pop()[1]
    return Rules(rules, otherwise=otherwise)


def _condition(table: SourceTable, row: int, text: str) -> str:
    text = "" if text.lower() in _THE_REST else _VERBATIM.sub(_plainly, text)
    try:
        Formula(text or "1")
    except InputError as error:
        raise InputError(f"{table.locate(row)}: {error}") from error
    if table.delimiter == ";" and (unclear := _POINTED.search(text)):
        raise InputError(
            f"{table.locate(row)}: the point in {unclear[0]} may set off thousands or decimals. "
            f"Write {unclear[0].replace('.', '')} or {unclear[0]}0."
        )
    return text


def _plainly(found: re.Match) -> str:
    """A stretch of a condition, with the signs and the words that a formula takes."""
    if found[2] is None:
        return found[0]
    return _KEYWORD.sub(lambda x: x[0].lower() if x[1] else x[0], found[0].translate(_TYPOGRAPHY))
