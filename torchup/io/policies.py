"""Read a policy from a table."""

import copy
import re
from collections.abc import Hashable, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from torchup.data.formula import Formula
from torchup.data.labels import LAG, SPACES
from torchup.data.names import BACKTICKS
from torchup.data.policies import MAX_HORIZON, ByStep, PartialPolicy, PolicyTable, check_horizon
from torchup.data.rules import Rules
from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import ColumnFinder, WantedNames
from torchup.io.database import Database
from torchup.io.fields import Field, check_cells, or_nan, store_cells
from torchup.io.options import Names, ReadOptions
from torchup.io.sources import list_sources, open_tables
from torchup.io.table import SourceTable
from torchup.io.vocabulary import Vocabulary, joined

_POINTED = re.compile(rf"(?<![\w.'\"]){cells.THOUSANDS}(?![\w'\"])")

Policy = PolicyTable
# A file's policy: for all steps, for each step, or as rules.
Stated = Policy | list[Policy] | Rules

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
    with Database() as database:
        wanted = WantedNames([*given.values(), *hints.values(), _WHEN, "then", "learned_on"])
        table, *more = open_tables(database, list_sources(source), options, wanted)
        if more:
            raise InputError(f"A policy is one table, but {len(more) + 1} were given.")
        usable = {role: names for role, names in hints.items() if _has(table, role, names)}
        finder = ColumnFinder(table, usable | {k: v for k, v in given.items() if v is not None})
        state = finder.find("state")
        lags = [c for c, name in enumerate(table.columns) if LAG.fullmatch(name) and c not in state]
        state = state + lags if state and beside.lags else state
        when = [] if state else next(filter(None, map(finder.lookup, _WHEN)), [])
        # A table that torchup wrote has the state's own columns in front.
        if not (when or "state" in usable or given.get("state")) and (
            own := _leading(table, bool(state))
        ):
            state = own
        # A bandit has one state, so its policy needs no column for it.
        if not (state or when or beside.is_bandit):
            finder.require("state", _COLUMNS)
        action = (when and finder.lookup("then")) or finder.require("action", _COLUMNS)
        step = [column for column in finder.lookup("step") if column not in state + action]
        record = finder.lookup("learned_on")
        rows = _Rows(table, state, when, action, finder.find("probability"), step, horizon, record)
        return rows.as_rules() if when else rows.as_table()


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


class _Rows:
    """The checked cells of a policy file. Each list is one of columns."""

    def __init__(
        self,
        table: SourceTable,
        state: list[int],
        when: list[int],
        action: list[int],
        probability: list[int],
        step: list[int],
        horizon: int | None,
        record: list[int],
    ) -> None:
        self._table, self._state, self._when = table, state, when
        self._has_shares, self._ignores_step = bool(probability), bool(step) and horizon is None
        self._horizon = horizon if step else None
        step = [] if horizon is None else step
        store_cells(table, state + when + action + probability + step + record)
        records = (self._values(cells.trimmed(f"coalesce(c{c}::VARCHAR, '')")) for c in record)
        self._learned_on = next((text for each in records for text in each if text), None)
        labels = [Field("label", [column], "a label") for column in state + action]
        shares = [Field("probability", [c], "a probability from 0 to 1") for c in probability]
        # Among rules, only those that leave something to chance need a probability.
        shares = [
            x._replace(optional=cells.blank(table, *x.columns)) if when else x for x in shares
        ]
        steps = [Field("count", [column], "a whole number from 0") for column in step]
        check_cells(table, labels + shares + steps)
        self._shares = self._values(
            or_nan(f"coalesce({shares[0].sql(table)}, 1)" if shares else "1")
        )
        if not self._shares:
            raise InputError(f"The policy is empty: {table.name} has no rows.")
        self._actions = row_labels(table, action)
        self._steps = self._values(steps[0].sql(table) if steps else "0")
        if self._horizon == _AS_IT_SAYS:
            self._horizon = check_horizon(max(self._steps) + 1) if max(self._steps) else None
        if horizon is not None and max(self._steps) >= check_horizon(horizon):
            raise InputError(
                f"{table.name} has the step {max(self._steps)}, but steps count from 0, so under "
                f"--horizon {horizon} the last is {horizon - 1}."
            )

    def as_table(self) -> Policy | list[Policy]:
        states = row_labels(self._table, self._state) if self._state else ["any"] * len(self._steps)
        policies = [PolicyTable() for _ in range(self._horizon or 1)]
        for policy in policies:
            policy.columns = tuple(self._table.columns[c] for c in self._state)
            policy.learned_on = self._learned_on
        for row, (step, state) in enumerate(zip(self._steps, states, strict=True)):
            self._add(policies[step].setdefault(state, {}), row, f"state {state!r}")
        return policies if self._horizon else policies[0]

    def as_rules(self) -> Rules:
        """Neighbouring rows with one condition make one rule, if they have probabilities."""
        texts = self._values(f"coalesce({cells.trimmed(f'c{self._when[0]}')}, '')")
        conditions = [self._condition(row, text) for row, text in enumerate(texts)]
        rules = []
        for condition, group in groupby(range(len(texts)), key=conditions.__getitem__):
            rows, choice = [*group], dict[Hashable, float]()
            for row in rows:
                self._add(choice, row, f"the rule {texts[row]!r}")
            if abs(sum(choice.values()) - 1) > 0.02:
                raise InputError(
                    f"{self._table.locate(rows[0] + 1)}: the probabilities of the rule "
                    f"{texts[rows[0]]!r} sum to {sum(choice.values()):g}, not 1. Its rows must "
                    "follow each other."
                )
            if not condition and rows[-1] + 1 < len(texts):
                raise InputError(
                    f"{self._table.locate(rows[-1] + 1)} has no condition, so it covers every "
                    "state and must come last. Repeat a condition in each of its rows."
                )
            total = sum(choice.values())
            shares = {action: share / total for action, share in choice.items()}
            rules.append((condition, shares if len(shares) > 1 else next(iter(shares))))
        otherwise = None if rules[-1][0] else rules.pop()[1]
        found = Rules(rules, otherwise=otherwise)
        found.learned_on = self._learned_on
        return found

    def _condition(self, row: int, text: str) -> str:
        text = "" if text.lower() in _THE_REST else _VERBATIM.sub(_plainly, text)
        try:
            Formula(text or "1")
            if self._table.delimiter == ";" and (unclear := _POINTED.search(text)):
                raise InputError(
                    f"the point in {unclear[0]} may set off thousands or decimals. Write "
                    f"{unclear[0].replace('.', '')} or {unclear[0]}0."
                )
        except InputError as error:
            raise InputError(f"{self._table.locate(row + 1)}: {error}") from error
        if self._horizon is None:
            return text
        return f"step == {self._steps[row]}" + (f" and ({text})" if text else "")

    def _add(self, choice: dict[Hashable, float], row: int, owner: str) -> None:
        action, where = self._actions[row], f"{self._table.locate(row + 1)}: {owner} has"
        hint = " The column step is read only under --horizon." if self._ignores_step else ""
        if not self._has_shares and choice.keys() - {action}:
            raise InputError(
                f"{where} a second action, but the policy has no probability column. The columns "
                f"found are {self._table.columns[:30]}.{hint}"
            )
        if self._has_shares and action in choice:
            raise InputError(f"{where} action {action!r} twice.{hint}")
        choice[action] = self._shares[row]

    def _values(self, sql: str) -> list[Any]:
        found = self._table.database.run(f"SELECT {sql} AS x FROM {self._table.view}")
        return found.fetchnumpy()["x"].tolist()


def _plainly(found: re.Match) -> str:
    """A stretch of a condition, with the signs and the words that a formula takes."""
    if found[2] is None:
        return found[0]
    return _KEYWORD.sub(lambda x: x[0].lower() if x[1] else x[0], found[0].translate(_TYPOGRAPHY))


def row_labels(table: SourceTable, columns: list[int]) -> list[Hashable]:
    """Each row's label; an empty text where it has none."""
    text = f"({joined([cells.label(table, column) for column in columns])})"
    words = Vocabulary(table.database, table.view, [text], protected=table.is_text)
    labels, indices = words.labels()
    found = table.database.run(f"SELECT {words.sql(text)} AS x FROM {table.view}").fetchnumpy()
    places = indices[words.decode(np.asarray(found["x"]))].tolist()
    return [labels[i] if i >= 0 else "" for i in places]
