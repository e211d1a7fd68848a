"""The part that each column of one table plays in a log. Names alone decide it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from torchup.data.formula import Formula
from torchup.data.names import quoted, simplify, unquoted
from torchup.errors import InputError, first_few
from torchup.io.columns import ColumnFinder, Request, flag_of, numbers_in
from torchup.io.conventions import CONVENTIONAL_NAMES, conventional_roles
from torchup.io.database import Database
from torchup.io.doubts import refusal
from torchup.io.limits import MAX_OTHER_COLUMNS, MAX_STATE_COLUMNS, check_limit
from torchup.io.options import ReadOptions
from torchup.io.table import SourceTable

_FOUND = ("state", "action", "next_state", "episode", "time", "count")
_ONLY_NAMED = ("unit", "keep")
_NUMBERS = ("reward", "cost", "propensity", "weight")
_COMPUTED = (*_NUMBERS, "terminated", "truncated", "where")
# The flags that mark an end.
ENDS = ("terminated", "truncated", "last")


@dataclass
class ColumnRoles:
    """The columns of each part that the table has.

    Attributes:
        columns: indices for each part that is there. Beside those that options name, `stream`
            tells environments or agents apart, `last` marks an end of either kind, and `closing`
            a row that holds only the final state.
        formulas: for each column that is computed, its formula and the columns of its names.
        done_may_be_cut: the terminal column is a `done` that nobody named.
        one_decision: each row is an episode of its own.
        at_last_stage: for the parts of a wide table that count once, what marks the last stage.
    """

    table: SourceTable
    options: ReadOptions
    columns: dict[str, list[int]] = field(default_factory=dict)
    formulas: dict[int, tuple[Formula, dict[str, int]]] = field(default_factory=dict)
    is_cost: bool = False
    done_may_be_cut: bool = False
    one_decision: bool = False
    at_last_stage: dict[str, int] = field(default_factory=dict)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def of(self, *roles: str) -> list[int]:
        return [column for role in roles for column in self.columns.get(role, [])]

    def names(self, role: str) -> list[str]:
        return [self.table.columns[column] for column in self.of(role)]

    def inputs(self, *roles: str) -> list[int]:
        """The source's own columns behind these parts."""
        each = (
            self.formulas[c][1].values() if c in self.formulas else [c] for c in self.of(*roles)
        )
        return [column for columns in each for column in columns]

    @property
    def derives_next_state(self) -> bool:
        return not self.one_decision and "next_state" not in self

    @property
    def ids(self) -> list[int]:
        """The columns that tell episodes apart."""
        if self.one_decision:
            return []
        return self.of("episode", "stream") + ([] if "episode" in self else self.of("unit"))

    @property
    def unused(self) -> list[int]:
        used = {*self.inputs(*self.columns.keys() - {"keep"}), *self.formulas}
        return [i for i, name in enumerate(self.table.columns) if name and i not in used]

    @property
    def others(self) -> list[int]:
        """The columns that `keep` names, and the first unused ones with one value a row."""
        nested = re.compile(r".*\]|(STRUCT|MAP|BLOB|\"?NULL).*", re.DOTALL)
        scalar = [c for c in self.unused if not nested.fullmatch(self.table.types[c])]
        return list(dict.fromkeys(self.of("keep") + scalar[:MAX_OTHER_COLUMNS]))


def log_request(database: Database, options: ReadOptions) -> Request:
    """It asks for the columns that a log read with these options may use."""
    given = [getattr(options, role) for role in (*_FOUND, *_ONLY_NAMED, *_COMPUTED)]
    for text in (getattr(options, role) for role in _COMPUTED):
        with suppress(InputError):
            given += Formula(text).names if isinstance(text, str) else []
    return Request(database, options, [*given, *CONVENTIONAL_NAMES], is_log=True)


def find_roles(table: SourceTable, options: ReadOptions) -> ColumnRoles:
    roles = ColumnRoles(table, options)
    names = {simplify(name): name for name in table.columns}
    usual: dict[str, Any] = {
        role: _as_written(text, names)
        for role, text in conventional_roles(names.keys()).items()
        if getattr(options, role, None) is None
    }
    if options.cost is not None:
        usual.pop("reward", None)
    options = replace(options, **{r: text for r, text in usual.items() if hasattr(options, r)})
    finder = ColumnFinder(table, {role: getattr(options, role) for role in _FOUND})
    found = roles.columns
    for role in _ONLY_NAMED:
        found[role] = finder.named(role, getattr(options, role) or "")
    named = {r: text for r in _COMPUTED if (text := getattr(options, r)) is not None}
    given = {r: _column_or_formula(roles, finder, r, text) for r, text in named.items()}
    found |= {role: given.get(role, []) for role in ("propensity", "weight")}
    finder.take(c for role in given.keys() - {"where", "reward", "cost"} for c in given[role])

    no_state = "Name it with --state, or several with --features. If there is none: --state none."
    for role, remedy in ("state", no_state), ("action", None):
        is_named = getattr(options, role) is not None
        found[role] = finder.find(role) if is_named else finder.require(role, remedy)
        remedy = "Choose some, or pass the arrays to Transitions."
        check_limit(len(found[role]), MAX_STATE_COLUMNS, f"columns in the {role}", remedy)
    if len(set(found["state"])) < len(found["state"]):
        raise InputError(f"The state has a column twice: {finder.names(found['state'])}.")
    finder.take(given.get("reward") or given.get("cost") or [])
    found["next_state"] = found["state"] and _find_next_state(finder, found["state"], options)
    found |= {role: finder.find(role) for role in ("episode", "time", "count")}
    if options.time is None and table.constants.keys() & found["time"]:
        found["time"] = []
    if options.episode is None:
        own = [] if table.sequence is None or found["episode"] else [table.sequence]
        found["stream"] = finder.named("episode", usual.get("stream", "")) + own
        if table.sequence is not None or not found["episode"]:
            found["stream"] += [column for column in finder.guess("stream") if column not in own]
    for role in ("terminated", "truncated"):
        found[role] = given[role] if role in given else finder.find(role)
    if not found["terminated"] and "terminated" not in given:
        found["terminated"], roles.done_may_be_cut = finder.find("done"), True
    if not found["truncated"] and "truncated" not in given:
        found["last"] = finder.named("truncated", usual.get("last", ""))
        found["closing"] = finder.named("truncated", usual.get("closing", ""))
        if not found["last"] and options.terminated is None and not roles.done_may_be_cut:
            found["last"] = finder.find("done")
    found["where"] = given.get("where", [])
    found["reward"] = given.get("reward") or given.get("cost") or finder.find("reward")
    roles.is_cost = "cost" in given or not found["reward"]
    if not found["reward"]:
        remedy = "Name it with --reward or --cost, or give a formula, as in --cost '0.1 * x + y'."
        found["reward"] = finder.find("cost") or finder.require("reward", remedy)

    if not found["state"]:
        # A bandit's rows stand alone, though those of one episode share an owner.
        found["unit"] = found["unit"] or found["episode"]
        found |= {role: [] for role in ("episode", "stream", "time", "last", "closing")}
    first = ("state", "action", "reward")
    roles.columns = {role: found[role] for role in (*first, *found) if found[role]}
    said = options.episode_end is not None or options.terminal_states is not None
    shows_steps = said or bool(roles.of("next_state", "episode", "stream", "closing", *ENDS))
    roles.one_decision = "state" not in roles or (options.one_decision and not shows_steps)
    marks = roles.of("episode", "unit", *ENDS) or options.episode_end
    if options.time is None and (roles.one_decision or ("next_state" in roles and not marks)):
        roles.columns.pop("time", None)
    if not options.wide:
        _refuse_stages(roles, finder, shows_steps)
    return roles


def _refuse_stages(roles: ColumnRoles, finder: ColumnFinder, shows_steps: bool) -> None:
    """Numbered actions are the parts of one action, or the stages of an episode."""
    action = roles.options.action
    listed = action is not None and not (isinstance(action, str) and finder.lookup(action))
    stages = numbers_in(roles.names("action"))
    if listed or len(stages) < 2:
        return
    paid = numbers_in([roles.table.columns[column] for column in roles.inputs("reward")])
    if paid == stages or (numbers_in(roles.names("state")) == stages and not shows_steps):
        raise refusal(
            roles.table.name,
            f"{first_few(roles.names('action'))} may be the stages of an episode. If so, pass "
            f"--wide; if they are one action, --action {','.join(roles.names('action'))}.",
        )


def _as_written(text: str, names: dict[str, str]) -> str:
    """A convention's columns by the table's own names."""
    words = (w if w in ("and", "not") else quoted(names[w]) for w in text.split())
    return names.get(text) or " ".join(words)


def _find_next_state(finder: ColumnFinder, state: list[int], options: ReadOptions) -> list[int]:
    if options.next_state is None:
        if found := finder.successors(state):
            return found
        # A next_state column belongs to the column called state, even if that one is not used.
        if options.state is not None and finder.guess("state"):
            return []
    found = finder.find("next_state")
    if found and len(found) != len(state):
        raise InputError(
            f"The state has {len(state)} column(s), but the next state is {finder.names(found)}. "
            "Name its columns with --next-state, or pass --next-state none to use the next row."
        )
    return found


def _column_or_formula(roles: ColumnRoles, finder: ColumnFinder, role: str, text: str) -> list[int]:
    """Names are matched without punctuation, so only an exact name goes before a formula."""
    table, is_number = roles.table, role in _NUMBERS

    def column(name: str) -> int:
        if len(found := finder.lookup(name)) != 1:
            hint = "" if name == text else "Text goes in quotes, and odd names in `backticks`."
            raise InputError(
                f"{table.name} has no column {name!r}, which {flag_of(role)} names. "
                + finder.listing(hint)
            )
        return found[0]

    is_none = text.lower() in ("", "none") and not (text and finder.lookup(text))
    if is_none and role not in ("reward", "cost"):
        return []
    if text.strip() in table.columns or text.isidentifier() or unquoted(text) != text:
        return [column(text)]
    try:
        formula = Formula(text)
        inputs = {name: column(name) for name in formula.names}
    except InputError:
        if finder.lookup(text) or re.fullmatch(r"[\w ]+(?<! and)(?<! or)", text):
            return [column(text)]
        raise
    computed = table.add_column(text, "DOUBLE" if is_number else "BOOLEAN")
    roles.formulas[computed] = formula, inputs
    return [computed]
