"""Count what the steps of a log leave open, and weigh it once all have passed."""

import re
from collections import Counter, defaultdict

import numpy as np

from torchup.data.names import simplify
from torchup.io.database import Piece
from torchup.io.doubts import FEWEST, matters, note, refusal, weigh
from torchup.io.episodes import after, differ
from torchup.io.ordering import PER_FILE
from torchup.io.roles import ENDS, ColumnRoles
from torchup.io.row_checks import LastRewards, RowEvidence, doubt_of_resets, unfilled_rows

_STEP_COUNTER = re.compile(r".*step.*|t|period")
# Seconds from 1970 to 1973. No counter gets there.
_A_DATE = 1e8


class StepReview:
    """Sees each piece of steps once. `counts` has how many rows bear each mark."""

    def __init__(
        self, name: str, roles: ColumnRoles, start: np.ndarray, breaks_start: bool
    ) -> None:
        self._name, self._roles, self._options = name, roles, roles.options
        self._start, self._breaks_start = start, breaks_start
        self._rewards, self._last_end = LastRewards(), -1
        # The lengths of all episodes, and of those whose last row bears a mark.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        self.counts: Counter[str] = Counter()

    def tally(self, rows: Piece, steps: Piece, own: slice, zero: np.ndarray | None) -> None:
        """`zero` marks the rows of nothing but zeros, in the last piece."""
        roles, later = self._roles, ~steps["first"]
        names = ("first", "kept", "lost", "broken", "unpaid", "restarts")
        marks = {name: steps[name] for name in names}
        marks |= {"ends": steps["terminated"] | steps["truncated"], "later": later}
        if "moment" in steps:
            gap = np.diff(steps["moment"], prepend=np.nan)
            marks |= {"tied": later & (gap == 0), "ones": later & (gap == 1)}
            marks |= {"jumps": later & (gap > 1), "undated": np.abs(steps["moment"]) < _A_DATE}
            if not marks["undated"].all() and (forward := later & (gap > 0)).any():
                # A weekend is no long step.
                usual = np.median(gap[forward])
                marks["uneven"] = forward & ((gap > 3.5 * usual) | (gap < usual / 3.5))
        if "where" in roles:
            marks["gaps"] = later & (np.diff(steps["place"], prepend=0) > 1)
        if "episode" in steps:
            flagged, closes = rows["terminated"] | rows["truncated"], after(steps["new_id"], True)
            marks |= {"inner ends": flagged & ~closes, "open ids": closes & ~flagged}
            marks["runs on"] = marks["open ids"] & steps["new_id"]
            if "next" in rows and marks["runs on"].any():
                state = rows["state"]
                marks["stops"] = marks["runs on"] & differ(rows["next"], np.roll(state, -1, 0))
                marks["runs on"] &= ~marks["stops"] & differ(rows["next"], state)
        if steps["broken"].any() and steps["state"].ndim == 1:
            marks["back at the start"] = steps["broken"] & (steps["state"] == self._start)
        lasts = np.flatnonzero(steps["last"][own])
        ends = lasts + self.counts["first"] + self.counts["later"]
        lengths = np.diff(ends, prepend=self._last_end)
        self._last_end = int(ends[-1]) if len(ends) else self._last_end
        for name, mark in (("lost", steps["lost"]), ("broken", after(steps["broken"], False))):
            self._lengths[name].update(np.unique(lengths[mark[own][lasts]]).tolist())
        self._lengths["longest"] = {max(lengths.max(initial=0), 0, *self._lengths["longest"])}
        self.counts.update({name: np.count_nonzero(mark[own]) for name, mark in marks.items()})
        if roles.derives_next_state:
            self._rewards.add(rows["reward"], steps, own)
        if "count" in roles or self._options.autoreset is not None:
            return
        if doubt := doubt_of_resets(rows, "episode" not in roles):
            raise refusal(self._name, doubt)
        if "episode" in roles and self._options.terminal_states is None:
            inner = marks["inner ends"].any()
            self.counts["padding"] += RowEvidence(rows, False).padded_rows() if inner else 0
        if zero is not None:
            self.counts["unfilled"] = unfilled_rows(zero, steps["last"])

    def conclude(self, has_episodes: bool, sorted_rows: str | None, head: RowEvidence) -> None:
        """`sorted_rows` is SQL for the rows, unless they stand as in the file."""
        counts, roles, options = self.counts, self._roles, self._options
        n_rows = counts["first"] + counts["later"]
        if "time" in roles and counts["later"]:
            self._weigh_times(sorted_rows)
        if roles.ids:
            self._weigh_ids(sorted_rows is not None)
        if counts["broken"] and "count" not in roles:
            self._weigh_breaks(head)
        if counts["unpaid"]:
            raise refusal(
                self._name,
                f"{counts['unpaid']:,} row(s) that start in one of --terminal-states have a "
                "reward. To count it, mark those rows with --terminated instead; else make it 0 "
                "there with a formula, as in --reward \"reward * (state != 'dead')\".",
            )
        real = "or pass --autoreset disabled if all rows are real steps."
        self._weigh(
            f"{counts['padding']:,} row(s) follow an end under the same {self._named('episode')}. "
            f"If they are padding, leave them out, as in --where 'valid == 1', {real}",
            counts["padding"],
            counts["first"] - counts["padding"],
        )
        self._weigh(
            f"the last {counts['unfilled']:,} rows hold only zeros. If they are the unfilled part "
            f"of a buffer, save it without them, {real}",
            counts["unfilled"] if counts["unfilled"] < n_rows else 0,
            n_rows,
        )
        if not roles.derives_next_state or options.one_decision:
            return
        self._weigh(
            f"--where {self._named('where')} leaves {counts['gaps']:,} gap(s) inside episodes. "
            "Leave out whole episodes, or name a column with --next-state, or pass --next-state "
            "none to take the next state from across each gap.",
            counts["gaps"] if options.next_state is None else 0,
            n_rows,
        )
        if not has_episodes and counts["kept"]:
            note(
                self._name,
                "there is no next-state column and nothing marks episodes, so the rows are one "
                "unbroken run. If each is a decision of its own, ask with --horizon 1.",
            )
        elif counts["lost"]:
            self._weigh_last_rows()

    def _weigh_last_rows(self) -> None:
        """Last rows that look like all others were cut off. Those that stand out may not be."""
        options, flagged = self._options, bool(self._roles.of(*ENDS))
        cut = f"the last row of {self.counts['lost']:,} episode(s) has no next state"
        # A study's fixed length ends every episode alike, and a horizon asks no further.
        if options.study_end_is_cut and self._lengths["lost"] == self._lengths["longest"]:
            return
        if not self._rewards.stand_out(flagged):
            if not flagged and options.episode_end is None:
                hint = "If they finished there, pass --episode-end terminated."
                note(self._name, f"{cut}. Their rewards are as usual, so they were cut off. {hint}")
            return
        doubt = f"{cut}, and {self._named('reward')} stands out in those rows"
        if options.episode_end is not None:
            note(self._name, f"{doubt}. A model of the transitions leaves them out.")
            return
        finished = "mark them with --terminated" if flagged else "pass --episode-end terminated"
        raise refusal(
            self._name,
            f"{doubt}. If the episodes finished there, {finished}; if they were cut off, pass "
            "--episode-end truncated.",
        )

    def _weigh_ids(self, was_sorted: bool) -> None:
        counts, roles, options = self.counts, self._roles, self._options
        ids = self._named("episode", "stream", "unit")
        guessed = options.episode is None and roles.table.sequence is None and "unit" not in roles
        n_ids, doubt = counts["first"] - counts["inner ends"], None
        lone = counts["runs on"] > max(counts["later"], 3 * counts["stops"], FEWEST)
        if guessed and lone and options.episode_end is None:
            doubt = None if options.one_decision else f"most rows have their own {ids}"
        elif guessed and was_sorted and "time" not in roles and self._ids_are_odd():
            doubt = f"the rows of each {ids} are scattered, as if it were a measurement"
        if doubt:
            raise refusal(
                self._name,
                f"{doubt}. If it tells episodes apart, name it with --episode; if not, name the "
                "column that does, or pass --episode none.",
            )
        unnamed = options.terminated is None and options.truncated is None and "episode" in roles
        if unnamed and matters(min(counts["inner ends"], counts["open ids"]), n_ids):
            raise refusal(
                self._name,
                f"{self._named(*ENDS)} is set in the middle of a {ids}, and often not at its end. "
                "Name the columns that mark ends with --terminated and --truncated, or pass none.",
            )

    def _ids_are_odd(self) -> bool:
        """Episodes side by side are numbered as they begin, and each agent's has an end."""
        roles, counts = self._roles, self.counts
        if "stream" in roles and "episode" in roles:
            return counts["open ids"] > max(counts["ends"], FEWEST) and counts["ends"] > 0
        number = f"try_cast(c{roles.ids[0]}::VARCHAR AS DOUBLE)"
        falls = f"""SELECT 1 FROM (SELECT id < lag(id) OVER (ORDER BY start) AS falls FROM (SELECT
            {number} AS id, min(place) AS start FROM {roles.table.view} GROUP BY id)) WHERE falls"""
        return roles.derives_next_state and bool(roles.table.database.first(falls))

    def _weigh_breaks(self, head: RowEvidence) -> None:
        counts, roles, options = self.counts, self._roles, self._options
        following = self._named("next_state")
        breaks = f"{counts['broken']:,} row(s) do not start in the {following} of the row before"
        unchained = counts["broken"] > max(counts["later"] / 3, 1) and "where" not in roles
        if "episode" in roles or ("stream" in roles and unchained):
            doubt = (
                f"{breaks}, within one {self._named('episode', 'stream')}. Unless rows are missing "
                "there, name what orders the rows with --time, and all that tells episodes apart "
                "with --episode, or pass --episode none."
            )
            weigh(self._name, doubt, counts["broken"] if unchained else 1, 0)
        elif self._breaks_start:
            # A limit on steps breaks the chain at one length.
            settled = options.episode_end or len(self._lengths["broken"]) == 1
            if not (settled or head.breaks_are_final()):
                self._weigh(
                    f"{breaks}. If episodes start there, pass --episode-end truncated or "
                    "terminated; if rows are only missing, --episode none.",
                    counts["broken"] - counts["back at the start"],
                    counts["first"],
                )
        elif options.episode is None and (k := head.interleaved()):
            raise refusal(
                self._name,
                f"each row goes on {k} rows later, as if {k} environments took turns. Add a "
                "column env_id, or name one with --episode, or pass --episode none.",
            )

    def _weigh_times(self, sorted_rows: str | None) -> None:
        """A name alone makes no time: one that moves rows must count steps, or hold dates."""
        roles, counts, time = self._roles, self.counts, ",".join(self._roles.names("time"))
        guessed, later, moved = self._options.time is None, counts["later"], 0
        if sorted_rows:
            same = "episode = lag(episode) OVER ()" if roles.ids else "true"
            (moved,) = roles.table.database.first(
                f"""SELECT count(*) FROM (SELECT origin, lag(origin) OVER () AS before, {same} AS
                same FROM {sorted_rows}) WHERE same AND origin < before
                AND origin // {PER_FILE} = before // {PER_FILE}"""
            )
        if counts["tied"] and roles.derives_next_state and moved and not roles.ids:
            raise refusal(
                self._name,
                f"{time!r} is out of order and has repeats, so the next state of a row is unclear. "
                "Name the episodes' column with --episode, or pass --time none.",
            )
        settle = f" If it is the time, pass --time {time}; if not, --time none." if guessed else ""
        counts_steps = counts["ones"] > later / 2 and not matters(counts["tied"], later)
        if guessed and counts["undated"] and not counts_steps:
            doubt = f"{time!r} would change the order of the rows, or start episodes.{settle}"
            self._weigh(doubt, moved + counts["restarts"], counts["first"])
        if guessed and not counts["undated"] and counts["uneven"] > max(later / 10, FEWEST):
            remark = f"the steps differ widely in length by {time!r}, but are discounted alike."
            note(self._name, remark)
        counter = _STEP_COUNTER.fullmatch(simplify(time)) and roles.derives_next_state
        skips = counts["jumps"] if counter and counts["ones"] > later / 2 else 0
        tied = counts["tied"] if counter or moved else 0
        for doubt, n_rows in (
            (f"skips ahead {skips:,} time(s) within an episode, as if rows were missing", skips),
            (f"repeats {tied:,} time(s) within an episode, as if several shared an id", tied),
        ):
            doubt = f"{time!r} {doubt}. Such rows follow one another.{settle}"
            self._weigh(doubt, n_rows if guessed else min(n_rows, 1), later)

    def _named(self, *roles: str) -> str:
        return repr(",".join(name for role in roles for name in self._roles.names(role)))

    def _weigh(self, doubt: str, n_differing: int, n: int) -> None:
        weigh(self._name, doubt, n_differing, n)
