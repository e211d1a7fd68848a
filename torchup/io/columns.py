"""Decide which column plays which part."""

import re
from collections.abc import Iterable, Mapping, Sequence

from torchup.data.names import BACKTICKS, match_names, simplify, unquoted
from torchup.errors import InputError, first_few
from torchup.io.conventions import SPELLINGS
from torchup.io.database import Database
from torchup.io.options import Names, ReadOptions
from torchup.io.table import SourceTable

# Of several such columns any one will do, so the first spelling found is taken.
_INTERCHANGEABLE = ("episode", "stream", "time", "probability")
_MAY_SPAN_COLUMNS = ("state", "action", "next_state", "episode", "time", "unit", "keep")
_NUMBERED = re.compile(r"(.+?)[_ .:\[](\d{1,6})\]?")
# A stage needs no separator, as in dose1.
STAGE = r"(.*?[^\W\d_].*?)[_ .:\[]?(\d{1,6})\]?"
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")


def numbers_in(names: Iterable[str]) -> set[str | None]:
    """The 0 and 1 of obs_0 and obs_1, and None for a name without a number."""
    return {(match := _NUMBERED.fullmatch(name)) and match[2] for name in names}


def flag_of(role: str) -> str:
    return "--also, --by or keep=" if role == "keep" else "--" + role.replace("_", "-")


def successor_names(name: str) -> list[str]:
    """What the column that holds this one's next value may be called, simplified."""
    name = simplify(name)
    return [f"next{name}", f"{name}next", f"new{name}", f"{name}prime"]


class Request:
    """What a reader asks of the tables that it opens.

    Attributes:
        is_log: the rows are a log's, and not those of a policy or of cases to decide.
    """

    def __init__(
        self, database: Database, options: ReadOptions, given: Iterable[Names], is_log: bool = False
    ) -> None:
        self.database, self.options, self.is_log = database, options, is_log
        self._numbered = re.compile(STAGE) if options.wide else _NUMBERED
        names = [name for value in given for name in _each_name(value)]
        names += [match[1] for name in names if (match := _NUMBERED.fullmatch(name))]
        self._known = {spelling for spellings in SPELLINGS.values() for spelling in spellings}
        self._known |= {simplify(name) for name in names}
        self._known |= {successor for name in names for successor in successor_names(name)}

    def wants(self, name: str) -> bool:
        """Whether a column has a usual spelling, or one of the names that were given."""
        numbered = self._numbered.fullmatch(name.strip())
        return not self._known.isdisjoint(map(simplify, [name, numbered[1] if numbered else name]))

    def is_reward(self, name: str) -> bool:
        if named := self.options.reward or self.options.cost:
            return simplify(name) == simplify(named)
        return simplify(name) in (*SPELLINGS["reward"], *SPELLINGS["cost"], "nextreward")


def _split(names: str) -> list[str]:
    """The names in a list such as a,b,`c, d`."""
    return [match[0] for match in re.finditer(rf"\s*{BACKTICKS}\s*|[^,]+", names)]


def _each_name(value: Names) -> list[str]:
    if isinstance(value, str):
        return [value, *_split(value)]
    if value is None or (isinstance(value, Sequence) and all(isinstance(v, str) for v in value)):
        return list(value or ())
    raise InputError(
        f"A column, or a formula of columns, is given as text, not as {type(value).__name__}. "
        "To supply values, add them to the table as a column."
    )


class ColumnFinder:
    """Finds a table's columns by the names given, else by their usual spellings."""

    def __init__(self, table: SourceTable, given: Mapping[str, Names]) -> None:
        self._table = table
        self._by_name: dict[str, list[int]] = {}
        self._typed: dict[str, list[str]] = {}
        self._families: dict[str, dict[int, int]] = {}
        for index, name in enumerate(table.columns):
            self._by_name.setdefault(simplify(name), []).append(index)
            if match := _NUMBERED.fullmatch(name):
                self._families.setdefault(simplify(match[1]), {})[int(match[2])] = index
        self._given = {r: self.named(r, names) for r, names in given.items() if names is not None}
        self._taken = {index for indices in self._given.values() for index in indices}

    def lookup(self, name: str) -> list[int]:
        """The column of this name, or the numbered columns name_0, name_1 and so on, or none."""
        name = name.strip() if name.strip() in self._table.columns else unquoted(name.strip())
        alike = {i: self._table.columns[i] for i in self._by_name.get(simplify(name), [])}
        meant = match_names([*self._typed.get(simplify(name), []), name], {*alike.values()})
        if found := [i for i in alike if alike[i] == meant.get(name)]:
            self._typed.setdefault(simplify(name), []).append(name)
        if len(found) > 1:
            raise InputError(f"{self._table.name} has {len(found)} columns named {name!r}.")
        return found or self._family(simplify(name))

    def take(self, indices: Iterable[int]) -> None:
        """Keep these columns from being found for any further part."""
        self._taken.update(indices)

    def find(self, role: str) -> list[int]:
        """The columns that play a part, or none. A column is found for one part only."""
        if role not in self._given:
            self._given[role] = self.guess(role)
            self.take(self._given[role])
        return self._given[role]

    def require(self, role: str, remedy: str | None = None) -> list[int]:
        if found := self.find(role):
            return found
        remedy = remedy or f"Name it with {flag_of(role)}."
        raise InputError(f"{self._table.name} has no {role} column. {self.listing(remedy)}")

    def guess(self, role: str) -> list[int]:
        """The free columns with a usual spelling of this part."""
        matches = []
        for spelling in SPELLINGS[role]:
            found = [[i] for i in self._by_name.get(spelling, [])]
            numbered = role != "time" and 0 in self._families.get(spelling, {})
            if not found and role in _MAY_SPAN_COLUMNS and numbered:
                found = [self._family(spelling)]
            matches += [indices for indices in found if self._taken.isdisjoint(indices)]
            if matches and (spelling == SPELLINGS[role][0] or role in _INTERCHANGEABLE):
                break
        if len(matches) > 1:
            names = self.names([indices[0] for indices in matches])
            flag = flag_of("terminated" if role == "done" else role)
            raise InputError(
                f"In {self._table.name}, each of {names} could be the {role} column. "
                f"Choose one with {flag}, or rename the others."
            )
        return matches[0] if matches else []

    def successors(self, state: list[int]) -> list[int]:
        """The columns next_x and next_y for the columns x and y, if all are there."""
        found = []
        for index in state:
            names = successor_names(self._table.columns[index])
            found += [i for name in names for i in self._by_name.get(name, [])][:1]
        return found if len(found) == len(state) and self._taken.isdisjoint(found) else []

    def names(self, indices: Iterable[int]) -> str:
        return first_few([self._table.columns[index] for index in indices])

    def listing(self, remedy: str = "") -> str:
        shown = [name[:80] for name in self._table.columns]
        if self._table.is_text and len(shown) == 1 and not shown[0].isidentifier():
            remedy = "If that is several, name the separator with --delimiter."
        elif self._table.is_text and any(map(_NUMBER.fullmatch, shown)):
            remedy = "If that is a row, add a header line that names the columns."
        elif any(len(self._families.get(name, ())) > 1 for name in SPELLINGS["action"]):
            remedy += " If each row is an episode, with numbered stages, pass --wide."
        return f"The columns found are {first_few(shown, 30)}. {remedy}".rstrip()

    def _family(self, stem: str) -> list[int]:
        return [index for _, index in sorted(self._families.get(stem, {}).items())]

    def named(self, role: str, names: str | Sequence[str]) -> list[int]:
        if isinstance(names, str):
            if names == "" or (names.lower() == "none" and not self.lookup(names)):
                return []
            names = [names] if self.lookup(names) else _split(names)
        found = []
        for name in names:
            if not (indices := self.lookup(name)):
                flag = "--state or --features" if role == "state" else flag_of(role)
                raise InputError(
                    f"{self._table.name} has no column {name!r}, which {flag} names. "
                    + self.listing()
                )
            found += indices
        if len(found) > 1 and role not in _MAY_SPAN_COLUMNS:
            raise InputError(f"{flag_of(role)} takes one column; got {len(found)}.")
        return found
