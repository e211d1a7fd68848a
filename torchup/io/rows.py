"""The rows of a log file as typed columns with fixed names.

    state0…, action0…, next0…, episode0…   labels as written, or numbers in a vector state
    reward, terminated, truncated, moment (the time), repeats (the count)

An action, reward or next state may be NULL here. Whether it may depends on the row's place in its
episode, which the next stage knows.
"""

from collections.abc import Mapping, Sequence

from torchup.io import cells
from torchup.io.bins import interval_sql
from torchup.io.checks import NUMBER, Checked, Field
from torchup.io.database import SPACES
from torchup.io.layout import Layout
from torchup.io.options import ReadOptions

PREFIXES = {
    "state": "state",
    "action": "action",
    "next_state": "next",
    "episode": "episode",
    "unit": "unit",
}


def names_of(layout: Layout, role: str) -> list[str]:
    """The typed columns of a part that may span several."""
    return [f"{PREFIXES[role]}{i}" for i in range(len(layout.roles.get(role, [])))]


class Rows:
    """Builds the SQL for one table. It is built afresh once the decimal mark is known.

    With `raw_labels`, a text cell of spaces alone is taken for a label, which saves time.
    """

    raw_labels = False

    def __init__(
        self,
        layout: Layout,
        options: ReadOptions,
        cuts: Mapping[int, Sequence[float]],
        vector: bool,
    ) -> None:
        self.layout, self.table = layout, layout.table
        self._options, self._cuts, self._vector = options, cuts, vector
        self._numbers = set(layout.reward.numbers)
        self._ticked: set[int] = set()
        unused = [layout.table.columns.index(name) for name in layout.unused[:20]]
        self.others = list(dict.fromkeys(layout.roles.get("keep", []) + unused))
        for role in ("state", "next_state"):
            columns = layout.roles.get(role, [])
            self._numbers.update(c for i, c in enumerate(columns) if vector or i in cuts)

    def sql(self, view: str = "", *, common_types: bool = False) -> str:
        """A query for the typed rows of the table, or of a piece of it.

        With `common_types`, other files' rows can be added to them.
        """
        labels = [name for role in PREFIXES for name in names_of(self.layout, role)]
        if common_types:
            kept = ("state", "next") if self._vector else ()
            labels = [n if n.startswith(kept) else f"{n}::VARCHAR AS {n}" for n in labels]
        roles = self.layout.roles
        terminated, truncated = (
            f"coalesce({role}_cell, false)" if role in roles else "false"
            for role in ("terminated", "truncated")
        )
        if self.layout.done_includes_truncated:
            terminated += f" AND NOT {truncated}"
        return f"""SELECT {", ".join(labels)},
            {"".join(f"c{c}::VARCHAR AS other{i}, " for i, c in enumerate(self.others))}
            {"propensity" if "propensity" in roles else "1 AS propensity"},
            {"0 - " * self.layout.is_cost}reward_cell AS reward,
            {terminated} AS terminated, {truncated} AS truncated,
            {"moment::DOUBLE AS moment" if "time" in roles else "0 AS moment"},
            {"repeats" if "count" in roles else "1 AS repeats"}
            {self._checked(view).rows()}"""

    def usual_kinds(self) -> dict[int, str]:
        """The columns of numbers and flags whose first rows duckdb's own parser takes."""
        roles, table = self.layout.roles, self.table
        times = roles["time"] if len(roles.get("time", [])) == 1 else []
        numbers = [*self._numbers, *times] if table.decimal is None else []
        kinds = dict.fromkeys(numbers if self._options.time_format is None else [], "DOUBLE")
        kinds |= {c: "BOOLEAN" for role in ("terminated", "truncated") for c in roles.get(role, [])}
        labels = self.layout.reward.labels.union(*(roles.get(role, []) for role in PREFIXES))
        if self._vector:
            labels -= {*roles["state"], *roles.get("next_state", [])} - {*roles["action"]}
        kinds = {column: kind for column, kind in kinds.items() if column not in labels}
        if not kinds:
            return {}
        parse = (f"count(c{c}) = count(try_cast(c{c} AS {kind}))" for c, kind in kinds.items())
        fit = table.first(f"SELECT {', '.join(parse)} FROM (FROM {table.view} LIMIT 2000)")
        return {c: kind for (c, kind), fits in zip(kinds.items(), fit, strict=True) if fits}

    def settle_bad_cell(self) -> bool:
        """Raise for the first bad cell, unless it shows another way to read the file.

        That is with a currency, decimal commas, or a flag that is only written where it is set.
        Returns whether there was such a cell, so that the rows are worth reading again.
        """
        checked = self._checked()
        if not (fault := checked.first_fault()):
            return False
        field, content = fault[1], fault[2] or ""
        if field.column in self._numbers and cells.settle_currency(self.table, [field.column]):
            return True
        others = [c for role in ("count", "time") for c in self.layout.roles.get(role, [])]
        if "," in content and cells.settle_decimal(self.table, [*self._numbers, *others]):
            return True
        is_flag = field.name in ("terminated_cell", "truncated_cell")
        if is_flag and field.column is not None and not content.strip(SPACES):
            written = f"SELECT bool_and({field.sql}) FROM {self.table.view}"
            if self.table.first(written)[0]:
                self._ticked.add(field.column)
                return True
        raise checked.refusal(*fault)

    def _checked(self, view: str = "") -> Checked:
        table, layout = self.table, self.layout
        numbers = [
            Field(f"number{c}", cells.number(table, c), c, NUMBER, cells.blank(table, c), True)
            for c in sorted(self._numbers)
        ]
        fields = [field for role in PREFIXES for field in self._labels(role)]
        gaps = " OR ".join(cells.blank(table, c) for c in layout.reward.columns) or "false"
        title = f"the formula {layout.reward_text!r}"
        fields.append(Field("reward_cell", layout.reward.sql(), None, NUMBER, gaps, True, title))
        no_action = cells.blank(table, layout.roles["action"][0])
        for role in ("terminated", "truncated"):
            for c in layout.roles.get(role, []):
                expected = f"true or false, yes or no, or 1 or 0 (to ignore it, pass --{role} none)"
                optional = cells.blank(table, c) + f" AND {no_action}" * (c not in self._ticked)
                fields.append(Field(f"{role}_cell", cells.flag(table, c), c, expected, optional))
        if times := layout.roles.get("time"):
            expected = (
                "a number or a date like 2024-01-31. Name its form, as in --time-format %d/%m/%Y, "
                "or pass --time none to keep the order of the rows"
            )
            sql = cells.time(table, times, self._options.time_format)
            column = times[0] if len(times) == 1 else None
            title = " with ".join(map(repr, layout.names("time")))
            fields.append(Field("moment", sql, column, expected, is_number=True, title=title))
        for c in layout.roles.get("count", []):
            expected = "a whole number, 0 or more (to ignore it, pass --count none)"
            fields.append(Field("repeats", cells.count(table, c), c, expected))
        for c in layout.roles.get("propensity", []):
            chance = cells.probability(table, c)
            sql = f"CASE WHEN {chance} > 0 AND {chance} <= 1 THEN {chance} END"
            expected = "the chance of the logged action, above 0 and at most 1"
            fields.append(Field("propensity", sql, c, expected, no_action))
        return Checked(table, numbers, fields, view)

    def _labels(self, role: str) -> list[Field]:
        fields = []
        optional = "true" if role in ("action", "next_state") else "false"
        for i, column in enumerate(self.layout.roles.get(role, [])):
            sql = f"c{column}" if self.raw_labels else cells.label(self.table, column)
            expected = "a label"
            if role in ("state", "next_state") and (self._vector or i in self._cuts):
                sql, expected = f"number{column}", NUMBER
                sql = sql if self._vector else interval_sql(sql, self._cuts[i])
            elif role in ("state", "next_state") and self._types_differ(i):
                sql += "::VARCHAR"
            fields.append(Field(f"{PREFIXES[role]}{i}", sql, column, expected, optional))
        return fields

    def _types_differ(self, position: int) -> bool:
        """Whether only one of the state and the next state is stored as a whole number."""
        roles = [self.layout.roles.get(role) for role in ("state", "next_state")]
        return len({cells.is_whole(self.table.types[c[position]]) for c in roles if c}) > 1
