"""Run the query that turns rows into steps, and explain it if that fails."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb

from torchup.errors import InputError, TorchupWarning
from torchup.io.cells import trimmed
from torchup.io.checks import BAD_ROW
from torchup.io.columns import simplify
from torchup.io.database import was_interrupted
from torchup.io.episodes import OUT_OF_ORDER, can_be_sorted, has_order, sorting, steps_sql
from torchup.io.layout import Layout
from torchup.io.options import ReadOptions
from torchup.io.rows import Rows, names_of
from torchup.io.vocabulary import MISSING

_INCOMPLETE = "torchup: incomplete step"
QUICK_ROWS = 20_000
_STEP_COUNTER = re.compile(r".*step.*|t|period")
Sort = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Scanned:
    """A temporary table of transitions, and whether they form episodes."""

    name: str
    has_episodes: bool


class Scan:
    """One file, or several whose episodes run on from one to another."""

    def __init__(self, parts: Sequence[Rows], options: ReadOptions) -> None:
        self.parts, self.layout = parts, parts[0].layout
        self._episode_end, self._time_was_named = options.episode_end, options.time is not None
        self.database = self.layout.table.database
        self.name = self.layout.table.name + " and the other files" * (len(parts) > 1)
        self._joined: str | None = None
        self._sort: Sort | None = None
        self._pieces: list[str] = []

    def run(self, reduce: Callable[[Layout, str, str | None], str], *, any_order: bool) -> Scanned:
        """Store `reduce(layout, steps, order)`, which gives each group of steps a `size`.

        `order` is the SQL that sorts the steps, or None where they come in order.
        """
        if len(self.parts) > 1:
            self._join()
        name = self.database.new_name()

        def query() -> str:
            steps = f"""FROM ({self._steps(numbered=self._sort is not None)})
                WHERE CASE WHEN fault THEN error('{_INCOMPLETE}') ELSE true END"""
            order = self._sort and ", ".join(self._sort[0] + self._sort[1])
            return f"CREATE TEMP TABLE {name} AS {reduce(self.layout, steps, order)}"

        if self._joined or not self._try_quickly(name, query, any_order):
            self._execute(query, self.parts[0])
        has_episodes = self._review(name)
        self._forget_absent_successors(name)
        return Scanned(name, has_episodes)

    def _steps(self, *, numbered: bool) -> str:
        if self._pieces:
            return " UNION ALL ".join(map(self._steps_of_piece, range(len(self._pieces))))
        rows = self._joined or (_numbered(self.parts[0].sql(), 0) if numbered else None)
        return steps_sql(self.layout, rows or self.parts[0].sql(), self._episode_end, self._sort)

    def _steps_of_piece(self, index: int) -> str:
        """The steps of a piece, without the rows that it shares with its neighbours."""
        rows = self.parts[0].sql(self._pieces[index])
        return f"""(FROM ({steps_sql(self.layout, rows, self._episode_end, None)})
            WHERE nth > {2 if index else 0} AND (more OR {index == len(self._pieces) - 1}))"""

    def _try_quickly(self, name: str, query: Callable[[], str], any_order: bool) -> bool:
        """Read a large text file as if it were clean and in order, and say whether it was."""
        table = self.layout.table
        if not table.is_text or table.rows < QUICK_ROWS:
            return False
        table.assume(self.parts[0].usual_kinds())
        # Grouped steps are few, so it is cheaper to check their labels than those of the rows.
        self.parts[0].raw_labels = any_order
        if any_order and has_order(self.layout, self._episode_end):
            self._pieces = table.pieces()
        try:
            self.database.run(query())
        except duckdb.Error as error:
            if was_interrupted(error):
                raise
            return False
        finally:
            table.assume({})
            self.parts[0].raw_labels = False
            self._pieces = []
        if any_order and self._has_blank_label(name):
            self.database.run(f"DROP TABLE {name}")
            return False
        return True

    def _has_blank_label(self, name: str) -> bool:
        """Episode ids are not among them: spaces there stop the query, as out of order."""
        roles = ("state", "action", "next_state")
        labels = [label for role in roles for label in names_of(self.layout, role)]
        distinct = " UNION ".join(f"SELECT DISTINCT {x}::VARCHAR AS x FROM {name}" for x in labels)
        return bool(self.database.first(f"SELECT 1 FROM ({distinct}) WHERE {trimmed('x')} = ''"))

    def _execute(self, query: Callable[[], str], part: Rows) -> None:
        """Each failure either ends in a message or changes how the next attempt reads."""
        while True:
            try:
                self.database.run(query())
                return
            except duckdb.OutOfMemoryException:
                raise
            except duckdb.Error as error:
                if _is(error, BAD_ROW) and part.settle_bad_cell():
                    continue
                if not (_is(error, OUT_OF_ORDER) or _is(error, _INCOMPLETE)):
                    part.table.recover(error)
                elif self._sort is None and can_be_sorted(self.layout):
                    self._sort = sorting(self.layout)
                else:
                    self._refuse_incomplete()

    def _join(self) -> None:
        """Gather the files. An id means one episode, unless two files have it at one time."""
        name = self.database.new_name()
        for file, part in enumerate(self.parts):
            verb = f"INSERT INTO {name}" if file else f"CREATE TEMP TABLE {name} AS"

            def query(verb: str = verb, part: Rows = part, file: int = file) -> str:
                return f"{verb} {_numbered(part.sql(common_types=True), file)}"

            self._execute(query, part)
        keys = ", ".join([*sorting(self.layout)[0], "moment"])
        clash = self.database.first(
            f"SELECT 1 FROM {name} GROUP BY {keys} HAVING min(file) < max(file)"
        )
        self._joined, self._sort = f"FROM {name}", sorting(self.layout, by_file=bool(clash))

    def _refuse_incomplete(self) -> None:
        """Name the first row that lacks a value, unless a bad cell anywhere explains more."""
        if self._joined is None and self.parts[0].settle_bad_cell():
            return
        needed = [
            (role, name)
            for role in ("action", "next_state")
            for name in names_of(self.layout, role)
        ]
        gaps = ", ".join(f"{name} IS NULL" for _, name in needed)
        file, position, no_reward, *empty = self.database.first(
            f"""SELECT file, position, reward IS NULL, {gaps} FROM ({self._steps(numbered=True)})
            WHERE fault ORDER BY file, position"""
        )
        layout = self.parts[file].layout
        names = layout.names("action") + layout.names("next_state")
        nothing = "empty" if layout.table.is_text else "missing or NaN"
        if no_reward and not empty[0]:
            problem = f"the reward ({layout.reward_text!r}) is {nothing}, but must be a number"
        else:
            problem = (
                f"{names[empty.index(True)]!r} is {nothing}, and its episode does not end there"
            )
            if empty[0]:
                problem = f"{names[0]!r} is {nothing}, but must be a label"
        raise InputError(f"{layout.table.locate(position)}: {problem}.")

    def _review(self, name: str) -> bool:
        """Warn of what the order left open, keep the transitions, and say if there are episodes."""
        totals = ("kept", "lost", "broken", "first", "terminated OR truncated")
        kept, lost, broken, starts, ends = self._count(name, *totals)
        roles = self.layout.roles
        notes = self._doubts_of_time(name) if "time" in roles else []
        self.database.run(f"DELETE FROM {name} WHERE NOT kept")
        has_episodes = "episode" in roles or (
            has_order(self.layout, self._episode_end) and not broken and bool(ends or starts > 1)
        )
        if "next_state" not in roles and not has_episodes and kept:
            notes.append(
                "there is no next-state column and nothing marks episodes, so the rows are taken "
                "as one unbroken run, without its last action. If they are not, name a column "
                "with --next-state or --episode."
            )
        elif lost:
            hint = " If the episodes finished there, pass --episode-end terminated."
            notes.append(
                f"the last row of {lost:,} cut-off episode(s) has no next state, so it is no "
                f"transition.{hint * ('terminated' not in roles and self._episode_end is None)}"
            )
        for note in notes:
            warnings.warn(f"In {self.name}, {note}", TorchupWarning, stacklevel=2)
        return has_episodes

    def _doubts_of_time(self, name: str) -> list[str]:
        tied, moved, jumps, later = self._count(name, "tied", "moved", "jumps", "NOT first")
        roles, time, notes = self.layout.roles, ",".join(self.layout.names("time")), []
        derived, was_sorted = "next_state" not in roles, self._sort is not None
        if tied and derived and was_sorted and "episode" not in roles:
            raise InputError(
                f"In {self.name}, {time!r} is out of order and has repeats, so the next state "
                "of a row is unclear. Name the episodes' column with --episode, or pass "
                "--time none to keep the order of the rows."
            )
        if tied and (derived or (was_sorted and "episode" in roles)):
            notes.append(
                f"{tied:,} row(s) repeat a {time!r} of their episode, and keep the file's order. "
                "If they belong to different episodes, name those columns with --episode."
            )
        if moved and simplify(time) == "time" and not self._time_was_named:
            notes.append(
                f"the rows were put in order of {time!r}. If that is a duration or a time of day, "
                "pass --time none to keep the order of the file; else name it to confirm."
            )
        if derived and 0 < jumps < later / 2 and _STEP_COUNTER.fullmatch(simplify(time)):
            notes.append(
                f"{time!r} skips ahead {jumps:,} time(s) within an episode. If rows are missing "
                "there, the transitions across the gaps are wrong: mark the row before each gap "
                "as truncated."
            )
        return notes

    def _count(self, name: str, *marks: str) -> tuple[int, ...]:
        sums = ", ".join(f"coalesce(sum(size) FILTER ({mark}), 0)" for mark in marks)
        return self.database.first(f"SELECT {sums} FROM {name}")

    def _forget_absent_successors(self, name: str) -> None:
        """R writes NA after a terminal step. That is a label only if some row starts there."""
        states, nexts = (names_of(self.layout, role) for role in ("state", "next_state"))
        for state, following in zip(states, nexts, strict=False):
            self.database.run(
                f"""UPDATE {name} SET {following} = NULL
                WHERE terminated AND list_contains({MISSING}, {following}::VARCHAR)
                    AND {following} NOT IN (SELECT {state} FROM {name})"""
            )


def _numbered(rows: str, file: int) -> str:
    return f"SELECT *, {file} AS file, row_number() OVER () AS position FROM ({rows})"


def _is(error: duckdb.Error, mark: str) -> bool:
    return str(error).partition("\n")[0].endswith(mark)
