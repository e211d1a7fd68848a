"""From a source's cells to a typed table with fixed names.

    state, action, next, unit    text, with a tuple's parts joined
    state0…, next0…              numbers or categories, in place of those of a vector state
    amount0…                     those of a continuous action, whose `action` is always 'any'
    id0…                         the texts that tell episodes apart
    reward, terminated, truncated, moment (the time), repeats (the count), propensity, weight
    other0…                      the other columns
    place, wanted                where the row stands, and whether it counts

An action, reward or next state may be missing here. Whether it may depends on the row's place in
its episode, which a later stage knows.
"""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import numpy as np
import torch

from torchup.data.labels import Labels
from torchup.data.names import simplify
from torchup.data.other_columns import Column
from torchup.io import cells
from torchup.io.bins import interval_sql
from torchup.io.column_checks import (
    refuse_model,
    refuse_other_content,
    refuse_overlooked,
    settle_count,
    settle_step_limit,
)
from torchup.io.doubts import note, refusal
from torchup.io.fields import NUMBER, Field, check_cells, or_nan, store_cells
from torchup.io.limits import MAX_OTHER_LABELS
from torchup.io.plain_cells import MISSING
from torchup.io.roles import ENDS, ColumnRoles
from torchup.io.table import SourceTable
from torchup.io.vocabulary import joined, label_sql, numbered

_FLAGS = (*ENDS, "closing")
_NAMES = {"time": "moment", "count": "repeats", "propensity": "propensity", "weight": "weight"}
# An error in a spreadsheet is no empty cell.
_NO_REWARD = [word for word in MISSING if not word.startswith("#")]
_MANY_ROWS = 20_000
_TIME = (
    "a number or a date like 2024-01-31. Name its form, as in --time-format %d/%m/%Y, or pass "
    "--time none to keep the order of the rows"
)


class TypedTable:
    """Reads the source, keeps the wanted rows, computes the formulas and checks every cell."""

    def __init__(self, roles: ColumnRoles, vector: bool, like: "TypedTable | None") -> None:
        """The features that are `categories` are those of the table that it is `like`."""
        table, options, used = roles.table, roles.options, roles.inputs(*roles.columns)
        self.roles, self.table, self._options, self._vector = roles, table, options, vector
        store_cells(table, used, roles.others, self._likely_types(used))
        self._add_date_to_clock()
        for column in roles.of("where"):
            self._keep_rows(column)
        refuse_other_content(roles)
        for column in set(roles.formulas) - set(roles.of("where")):
            self._compute(column)
        settle_count(roles)
        texts = cells.categories(table, roles.of("state")) if options.features and not like else []
        self.categories: set[int] = (
            like.categories if like else {*map(roles.of("state").index, texts)}
        )
        check_cells(table, self._fields(), roles.formulas)
        if "keep" in roles and table.delimiter != ",":
            cells.settle_notation(table, roles.of("keep", "reward"))
        numbers = roles.inputs("reward", "count", "where", "weight", "time", "keep")
        cells.refuse_thousands(table, numbers)
        if (as_numbers := vector or options.bins) or table.delimiter != ",":
            cells.refuse_thousands(table, roles.of("state"), labels=not as_numbers)
        if options.terminated is None and options.truncated is None:
            settle_step_limit(roles)
        if options.count is None:
            refuse_model(roles)
        if not roles.one_decision:
            refuse_overlooked(roles)

    def other_columns(self) -> dict[str, bool]:
        """{name: whether it holds numbers} for those worth keeping."""
        table = self.table
        kinds: dict[str, bool] = {}
        for c in self.roles.others:
            filled, numbers, distinct = table.first(
                f"""SELECT count(*), count({cells.number(table, c)}), approx_count_distinct(c{c})
                WHERE NOT {cells.absent(table, c)}"""
            )
            few = distinct <= min(max(filled / 2, 100), MAX_OTHER_LABELS)
            if c in self.roles.of("keep") or (filled and (numbers == filled or few)):
                kinds.setdefault(table.columns[c], numbers == filled)
        return kinds

    def sql(self, cuts: Mapping[int, Sequence[float]], others: Mapping[str, bool]) -> str:
        """A query for the typed rows, with those that are not wanted."""
        roles, table = self.roles, self.table
        terminated, truncated = self._flags()
        reward = self._once("reward", or_nan(cells.number(table, *roles.of("reward"))), "0")
        columns = self._states(cuts) | {
            "action": label_sql(table, roles.of("action")) if "action" in roles else "'none'",
            "reward": f"0 - {reward}" if roles.is_cost else reward,
            "terminated": "true" if roles.one_decision else terminated,
            "truncated": truncated,
        }
        if self._options.continuous_actions:
            amounts = [cells.number(table, column) for column in roles.of("action")]
            columns |= {f"amount{i}": or_nan(amount) for i, amount in enumerate(amounts)}
            columns["action"] = f"CASE WHEN ({' + '.join(amounts)}) IS NOT NULL THEN 'any' END"
        if self._closes_without_reward():
            closing = self._flag("closing")
            columns["action"] = f"CASE WHEN NOT {closing} THEN {columns['action']} END"
        columns |= {f"id{i}": cells.label(table, column) for i, column in enumerate(roles.ids)}
        if "unit" in roles:
            columns["unit"] = label_sql(table, roles.of("unit"))
        for field in self._fields():
            if field.kind in _NAMES:
                value = field.sql(table)
                columns[_NAMES[field.kind]] = value if field.kind == "count" else or_nan(value)
        for i, (name, is_number) in enumerate(others.items()):
            c = next(c for c in roles.others if table.columns[c] == name)
            columns[f"other{i}"] = (
                or_nan(cells.number(table, c)) if is_number else cells.label(table, c)
            )
        select = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        return f"SELECT {select}, wanted, rowid AS place FROM {table.stored}"

    def _likely_types(self, used: list[int]) -> dict[int, str]:
        """For the columns that are read as numbers or flags, and in no other way."""
        roles, table, options = self.roles, self.table, self._options
        types = dict.fromkeys(roles.of(*_FLAGS), "BOOLEAN")
        if table.decimal is None and table.delimiter != ";":
            numeric = ["reward", *["time"] * (options.time_format is None)]
            numeric += ["state", "next_state"] * self._vector
            types |= dict.fromkeys(roles.of(*numeric), "DOUBLE")
        own = (c for c in types if c < table.n_own_columns and used.count(c) == 1)
        return {c: types[c] for c in own} if table.rows > _MANY_ROWS else {}

    def _add_date_to_clock(self) -> None:
        """Clock times alone would mix up the days."""
        roles, table = self.roles, self.table
        dates = [c for c in roles.others if simplify(table.columns[c]) == "date"]
        if dates and "time" in roles and self._options.time is None:
            (time,) = roles.of("time")
            if time != dates[0] and cells.holds_clock_times(table, time):
                roles.columns["time"] = [dates[0], time]

    def _keep_rows(self, column: int) -> None:
        if column in self.roles.formulas:
            self._compute(column)
        else:
            blank = cells.blank(self.table, column)
            check_cells(self.table, [Field("flag", [column], "true or false, or 1 or 0", blank)])
        self.table.leave_out(f"NOT {cells.any_flag(self.table, [column])}")

    def _compute(self, column: int) -> None:
        """Add a formula's values to the stored table."""
        table, database = self.table, self.table.database
        formula, inputs = self.roles.formulas[column]
        is_number = table.types[column] == "DOUBLE"
        words = _NO_REWARD if is_number else MISSING
        expected = f"{NUMBER}, or be compared with quoted text"
        numbers = {
            c: Field("number or flag", [c], expected, cells.absent(table, c, words))
            for name, c in inputs.items()
            if name not in formula.texts
        }
        check_cells(table, list(numbers.values()))
        select = {f"x{c}": or_nan(field.sql(table)) for c, field in numbers.items()}
        gaps, texts = [field.optional for field in numbers.values()], {}
        for name, compared in formula.texts.items():
            c = inputs[name]
            select[f"text{c}"], labels, indices = numbered(table, [c])
            _check_texts(table, c, compared, labels)
            texts[name] = Column(torch.from_numpy(indices), labels)
            gaps.append(cells.blank(table, c))
        select["gap"] = " OR ".join(gaps) or "false"
        values = database.store(f"SELECT NULL::{table.types[column]} AS c{column} LIMIT 0")
        rows = f"(SELECT *, rowid AS place FROM {table.stored})"
        for piece in database.pieces(rows, table.rows, select):
            columns = {
                name: texts[name][piece[f"text{c}"].astype(int)]
                if name in texts
                else piece[f"x{c}"]
                for name, c in inputs.items()
            }
            if is_number:
                # NaN is kept for a missing input, so 0/0 becomes the infinity that gets refused.
                result = np.nan_to_num(formula.values(columns or piece), nan=np.inf, posinf=np.inf)
                result[piece["gap"]] = np.nan
            else:
                result = formula.holds(columns or piece)
            database.connection.register("piece", {"result": result})
            database.run(f"INSERT INTO {values} FROM piece")
        narrow = table.stored
        table.show(database.store(f"FROM {narrow} POSITIONAL JOIN {values}"))
        database.run(f"DROP TABLE {narrow}; DROP TABLE {values}")

    def _fields(self) -> list[Field]:
        roles, table, bins = self.roles, self.table, self._options.bins
        (actor,) = roles.of("action")[:1] or roles.of("reward")
        no_action = cells.blank(table, actor)
        if "closing" in roles:
            no_action += f" OR {self._flag('closing')}"
        numeric = roles.of("reward", *["action"] * self._options.continuous_actions)
        fields = [Field("number", [c], NUMBER, cells.absent(table, c, _NO_REWARD)) for c in numeric]
        binned = set(map(simplify, bins)) if isinstance(bins, Mapping) else None
        for i, name in enumerate(roles.names("state")):
            in_bins = bins is not None and (binned is None or simplify(name) in binned)
            if self._options.features:
                both = [] if i in self.categories else roles.of("state", "next_state")
                for c in both[i :: len(roles.of("state"))]:
                    gap = cells.absent(table, c, cells.NO_NUMBER)
                    fields.append(Field("number", [c], NUMBER, gap))
            elif self._vector or in_bins:
                fields.append(Field("number", [roles.of("state")[i]], NUMBER))
                following = roles.of("next_state")[i : i + 1]
                fields += [Field("number", [c], NUMBER, cells.blank(table, c)) for c in following]
        fields += [Field("label", [c], "a label") for c in roles.of("episode", "stream", "unit")]
        for role in _FLAGS:
            flag = "terminated" if role == "terminated" else "truncated"
            expected = f"true or false, yes or no, or 1 or 0 (to ignore it, pass --{flag} none)"
            for c in roles.of(role):
                optional = f"{cells.blank(table, c)} AND ({no_action})"
                fields.append(Field("flag", [c], expected, optional))
        if "time" in roles:
            fields.append(
                Field("time", roles.of("time"), _TIME, "false", self._options.time_format)
            )
        if "count" in roles:
            expected = "a whole number, 0 or more (to ignore it, pass --count none)"
            fields.append(Field("count", roles.of("count"), expected))
        if "propensity" in roles:
            expected = "the chance of the logged action, above 0 and at most 1"
            fields.append(Field("propensity", roles.of("propensity"), expected, no_action))
        for c in roles.of("weight"):
            fields.append(Field("weight", [c], "a number, 0 or more", no_action))
        return fields

    def _states(self, cuts: Mapping[int, Sequence[float]]) -> dict[str, str]:
        if "state" not in self.roles:
            return {"state": "'any'"}
        table = self.table
        found: dict[str, str] = {}
        for name, role in (("state", "state"), ("next", "next_state")):
            columns = self.roles.of(role)
            numbers = [cells.number(table, column) for column in columns]
            if self._vector:
                for i, (column, number) in enumerate(zip(columns, numbers, strict=True)):
                    is_text = i in self.categories
                    found[f"{name}{i}"] = cells.label(table, column) if is_text else or_nan(number)
            elif columns:
                parts = [cells.label(table, column) for column in columns]
                for i in cuts:
                    parts[i] = interval_sql(numbers[i], cuts[i])
                found[name] = joined(parts)
        return found

    def _flag(self, role: str) -> str:
        return self._once(role, cells.any_flag(self.table, self.roles.of(role)), "false")

    def _once(self, role: str, value: str, otherwise: str) -> str:
        last = self.roles.at_last_stage.get(role)
        return value if last is None else f"CASE WHEN c{last} THEN {value} ELSE {otherwise} END"

    def _flags(self) -> tuple[str, str]:
        """`done` is terminated or truncated in Gym, but terminated alone in many logs."""
        roles, terminated, truncated = self.roles, self._flag("terminated"), self._flag("truncated")
        if "last" in roles:
            return terminated, f"({self._flag('last')} AND NOT {terminated})"
        if roles.done_may_be_cut and "terminated" in roles and "truncated" in roles:
            (always,) = self.table.first(f"SELECT bool_and({terminated}) WHERE {truncated}")
            return f"({terminated} AND NOT {truncated})" if always else terminated, truncated
        return terminated, truncated

    def _closes_without_reward(self) -> bool:
        """Some data sets with RLDS's names do act, and earn, in an episode's last row."""
        if "closing" not in self.roles or "next_state" in self.roles:
            return False
        reward = cells.number(self.table, *self.roles.of("reward"))
        return not self.table.first(f"SELECT 1 WHERE {self._flag('closing')} AND {reward} <> 0")


def _check_texts(table: SourceTable, column: int, compared: list[str], labels: Labels) -> None:
    """A formula may ask for a text that the column never has, unless that looks like a slip."""
    words = {label.lower(): label for label in labels if isinstance(label, str)}
    for text in (text for text in compared if text not in labels):
        doubt = f"{table.columns[column]!r} is never {text!r}, as the formula asks."
        for meant in get_close_matches(text.lower(), words, 1, cutoff=0.8):
            # Labels that differ in a number are seldom a slip.
            if re.findall(r"\d+", meant) == re.findall(r"\d+", text):
                raise refusal(table.name, f"{doubt} Did you mean {words[meant]!r}?")
        note(table.name, doubt)
