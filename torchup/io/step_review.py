"""Count what the steps of a log leave open, and warn of it."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from torchup.data.formula import simplify
from torchup.errors import InputError
from torchup.io.database import Piece
from torchup.io.options import ReadOptions
from torchup.io.ordering import PER_FILE, OrderedRows
from torchup.io.roles import ColumnRoles
from torchup.io.row_checks import RowEvidence, is_uneven, unfilled_rows
from torchup.io.table import warn
from torchup.io.vocabulary import Vocabulary

_STEP_COUNTER = re.compile(r".*step.*|t|period")
_ZERO = re.compile(r"0(\.0*)?")


class StepReview:
    """Sees each piece of steps once. `counts` has how many rows bear each mark."""

    def __init__(
        self,
        name: str,
        roles: ColumnRoles,
        options: ReadOptions,
        rows: OrderedRows,
        words: Mapping[str, Vocabulary],
        evidence: RowEvidence,
    ) -> None:
        self._name, self._roles, self._options = name, roles, options
        self._rows, self._words, self._evidence = rows, words, evidence
        self._derived = roles.derives_next_state
        self.counts: Counter[str] = Counter()

    def tally(self, steps: Piece, own: slice) -> None:
        later = ~steps["first"]
        marks = {name: steps[name] for name in ("first", "kept", "lost", "broken", "unpaid")}
        marks |= {"ends": steps["terminated"] | steps["truncated"], "later": later}
        if "moment" in steps:
            gap = np.diff(steps["moment"], prepend=np.nan)
            marks |= {"tied": later & (gap == 0), "jumps": later & (gap > 1)}
        if "where" in self._roles and self._derived:
            marks["gaps"] = later & (np.diff(steps["place"], prepend=0) > 1)
        self.counts.update({name: np.count_nonzero(mark[own]) for name, mark in marks.items()})

    def look_at_first(self, steps: Piece) -> None:
        roles, options = self._roles, self._options
        if "count" in roles or roles.one_decision:
            return
        if options.autoreset is None:
            for doubt in self._evidence.doubts_of_resets():
                self._warn(doubt)
        plain = options.terminal_states is None and options.autoreset is None
        if "episode" in roles and plain and (n_rows := self._evidence.padded_rows()):
            self._warn(
                f"{n_rows:,} row(s) follow an end under the same {roles.names('episode')[0]!r}, "
                "and count as episodes of their own. If they are padding, leave them out with "
                "--where, as in --where 'valid == 1'."
            )
        time = ",".join(roles.names("time"))
        guessed = time and options.time is None and not _STEP_COUNTER.fullmatch(simplify(time))
        if guessed and is_uneven(np.diff(steps["moment"], prepend=0)[~steps["first"]]):
            self._warn(
                f"the steps are of very unequal length in {time!r}, but each is discounted alike. "
                "Bring the rows to one interval, or name the column with --time to confirm."
            )

    def look_at_last(self, rows: Piece, last: np.ndarray) -> None:
        zero = (rows["reward"] == 0) & ~rows["terminated"] & ~rows["truncated"]
        if "count" in self._roles or self._roles.one_decision or not zero[-1]:
            return
        for name in rows.keys() & {"state", "next", "action"}:
            if name in self._words:
                texts = self._words[name].texts
                zeros = [all(map(_ZERO.fullmatch, text)) for text in texts]
                zero &= np.array([*zeros, False])[rows[name]]
            else:
                zero &= ~rows[name].reshape(len(zero), -1).any(axis=1)
        if 0 < (n_rows := unfilled_rows(zero, last)) < self._rows.n_places:
            self._warn(
                f"the last {n_rows:,} rows hold only zeros, and count as steps. If they are the "
                "unfilled part of a buffer, save it without them, or leave them out with --where."
            )

    def conclude(self, has_episodes: bool, breaks_start: bool) -> None:
        roles, counts = self._roles, self.counts
        if "time" in roles and not roles.one_decision:
            self._check_times()
        if self._derived and not has_episodes and counts["kept"]:
            self._warn(
                "there is no next-state column and nothing marks episodes, so the rows are taken "
                "as one unbroken run. If they are not, name a column "
                "with --next-state or --episode."
            )
        elif counts["lost"]:
            unsaid = "terminated" not in roles and self._options.episode_end is None
            hint = " If the episodes finished there, pass --episode-end terminated." * unsaid
            self._warn(
                f"the last row of {counts['lost']:,} cut-off episode(s) has no next state, so it "
                f"is no transition.{hint}"
            )
        if counts["unpaid"]:
            self._warn(
                f"{counts['unpaid']:,} row(s) that start in one of --terminal-states have a "
                "reward, which is left out with them. To count it, mark them with --terminated."
            )
        if counts["gaps"]:
            self._warn(
                f"--where leaves {counts['gaps']:,} gap(s) inside episodes, and the next state is "
                "taken from across each. To avoid that, name a column with --next-state."
            )
        if counts["broken"] and "count" not in roles:
            self._warn_of_breaks(breaks_start)

    def _warn_of_breaks(self, breaks_start: bool) -> None:
        breaks = f"{self.counts['broken']:,} row(s) do not start where the row before them ended"
        if "episode" in self._roles:
            self._warn(
                f"{breaks}, within one episode. Unless rows are missing there, several agents or "
                "environments share an id: name the columns that tell them apart with --episode."
            )
        elif breaks_start and not self._evidence.breaks_are_final():
            self._warn(
                f"{breaks}, and each is taken to start an episode. If rows are only missing there, "
                "pass --episode none."
            )
        elif not breaks_start and not self._options.episode and (k := self._evidence.interleaved()):
            self._warn(
                f"each row goes on {k} rows later, as if {k} environments took turns, so no "
                "episodes were found. Add a column env_id, or name one with --episode."
            )

    def _check_times(self) -> None:
        roles, counts, time = self._roles, self.counts, ",".join(self._roles.names("time"))
        was_sorted, has_ids = self._rows.was_sorted, bool(roles.ids)
        if counts["tied"] and self._derived and was_sorted and not has_ids:
            raise InputError(
                f"In {self._name}, {time!r} is out of order and has repeats, so the next state "
                "of a row is unclear. Name the episodes' column with --episode, or pass "
                "--time none to keep the order of the rows."
            )
        if counts["tied"] and (self._derived or (was_sorted and has_ids)):
            self._warn(
                f"{counts['tied']:,} row(s) repeat a {time!r} of their episode, and keep the "
                "file's order. If they belong to different episodes, name those columns with "
                "--episode."
            )
        if was_sorted and simplify(time) == "time" and self._options.time is None:
            same = "episode = lag(episode) OVER ()" if has_ids else "true"
            moved = f"""SELECT 1 FROM (SELECT origin, lag(origin) OVER () AS before, {same} AS same
                FROM {self._rows.name} WHERE wanted) WHERE same AND origin < before
                AND origin // {PER_FILE} = before // {PER_FILE}"""
            if roles.table.database.first(moved):
                self._warn(
                    f"the rows were put in order of {time!r}. If that is a duration or a time of "
                    "day, pass --time none to keep the order of the file; else name it to confirm."
                )
        skips = 0 < counts["jumps"] < counts["later"] / 2
        if self._derived and skips and _STEP_COUNTER.fullmatch(simplify(time)):
            self._warn(
                f"{time!r} skips ahead {counts['jumps']:,} time(s) within an episode. If rows are "
                "missing there, the transitions across the gaps are wrong: mark the row before "
                "each gap as truncated."
            )

    def _warn(self, doubt: str) -> None:
        warn(f"In {self._name}, {doubt}")
