"""The steps of one file, or of several whose episodes run on from one to another."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from torchup.data.formula import simplify
from torchup.errors import InputError
from torchup.io.database import Piece
from torchup.io.episodes import EpisodeRules, absent, changes, mark_steps, with_neighbours
from torchup.io.fields import nothing
from torchup.io.options import ReadOptions
from torchup.io.ordering import PER_FILE, put_in_order
from torchup.io.row_checks import RowEvidence, is_uneven, unfilled_rows
from torchup.io.table import warn
from torchup.io.typed import TypedTable
from torchup.io.vocabulary import Vocabulary

_STEP_COUNTER = re.compile(r".*step.*|t|period")
_ZERO = re.compile(r"0(\.0*)?")


class StepStream:
    """Iterate once for the transitions, a piece at a time. What follows is known after that.

    Attributes:
        words: the `Vocabulary` of the state, the action, the unit, and each other column of text.
        has_episodes: whether `first` means anything.
        final_states_found: those of `terminal_states` that the log has.
    """

    def __init__(
        self,
        files: Sequence[TypedTable],
        options: ReadOptions,
        cuts: Mapping[int, Sequence[float]],
        others: Mapping[str, bool],
    ) -> None:
        self._files, self._options = files, options
        self.roles, self._database = files[0].roles, files[0].table.database
        self.name = files[0].table.name + " and the other files" * (len(files) > 1)
        typed, n_places = [f.sql(cuts, others) for f in files], sum(f.table.rows for f in files)
        self._rows = put_in_order(self._database, typed, self.roles, n_places)
        self._wanted = f"(FROM {self._rows.name} WHERE wanted)"
        relation = self._database.connection.sql(f"FROM {self._wanted}")
        types = list(zip(relation.columns, map(str, relation.types), strict=True))
        self._columns = [name for name, _ in types if name not in ("wanted", "origin", "place")]
        texts = [name for name, kind in types if kind == "VARCHAR"]
        protected = any(file.table.is_text for file in files)
        self.words: dict[str, Vocabulary] = {}
        for name in texts:
            shared = [each for each in ("state", "next") if each in texts]
            self.words[name] = (
                self.words["state"]
                if name == "next"
                else Vocabulary(
                    self._database,
                    self._wanted,
                    shared if name == "state" else [name],
                    protected=protected,
                )
            )
        self._derived = "state" in self.roles and "next_state" not in self.roles
        self._counts: Counter[str] = Counter()
        self.has_episodes = False
        self.final_states_found: set[str] = set()

    def __iter__(self) -> Iterator[Piece]:
        windows = with_neighbours(self._fetch())
        if (head := next(windows, None)) is None:
            return
        evidence = RowEvidence(head[0])
        rules = self._rules(evidence)
        for rows, own in chain([head], windows):
            steps = mark_steps(rows, rules)
            self._tally(steps, own)
            if rows is head[0]:
                self._check_first_rows(steps, evidence)
            if own.stop is None:
                self._check_last_rows(rows, steps["last"])
            steps = {name: column[own] for name, column in steps.items()}
            kept = slice(None) if steps["kept"].all() else steps["kept"]
            unneeded = ("episode", "place", "last", "kept", "lost", "broken", "faulty")
            yield {name: column[kept] for name, column in steps.items() if name not in unneeded}
        self._conclude(rules, evidence)

    def _fetch(self) -> Iterator[Piece]:
        select = {c: self.words[c].sql(c) if c in self.words else c for c in self._columns}
        select["place"] = "place"
        for piece in self._database.pieces(self._wanted, self._rows.n_places, select):
            piece |= {name: words.decode(piece[name]) for name, words in self.words.items()}
            for name in ("state", "next", "amount"):
                if parts := [column for column in piece if re.fullmatch(rf"{name}\d+", column)]:
                    piece[name] = np.stack([piece.pop(part) for part in parts], axis=1)
            yield piece

    def _rules(self, evidence: RowEvidence) -> EpisodeRules:
        roles, options = self.roles, self._options
        marks = roles.of("terminated", "truncated", "last", "time", "unit", "stream")
        marked = bool(marks or options.episode_end or options.terminal_states)
        loose = not (self._derived or roles.of("episode", "count")) and options.episode is None
        breaks_start = loose and (evidence.breaks_are_final() or evidence.mostly_chained())
        ordered = "episode" in roles or self._derived or ("count" not in roles and marked)
        rules = EpisodeRules(
            ordered=ordered or breaks_start or "state" not in roles,
            breaks_start=breaks_start,
            ends_terminate=options.episode_end == "terminated",
            closing_pays=not set(roles.inputs("reward")).isdisjoint(roles.of("state"))
            or not roles.inputs("reward"),
            has_actions="action" in roles,
            ids_are_streams="episode" not in roles,
            final_states=None,
            autoreset=options.autoreset,
        )
        if options.terminal_states is None:
            return rules
        if "state" not in self.words:
            raise InputError("--terminal-states names labels. For vector states, use --terminated.")
        labels, indices = self.words["state"].labels()
        found = {name: labels.find(name) for name in options.terminal_states}
        known = {name: index for name, index in found.items() if index is not None}
        self.final_states_found = set(known)
        return replace(rules, final_states=np.isin(indices, list(known.values())))

    def _tally(self, steps: Piece, own: slice) -> None:
        """Refuse the first row that cannot be a step, and count what may deserve a warning."""
        later = ~steps["first"]
        if (faulty := steps["faulty"][own]).any():
            self._refuse_incomplete({k: v[own][faulty.argmax()][None] for k, v in steps.items()})
        if "unit" in steps and (strays := (changes(steps["unit"]) & later)[own]).any():
            unit, episode = (",".join(self.roles.names(role)) for role in ("unit", "episode"))
            raise InputError(
                f"{self._locate(steps['place'][own][strays.argmax()])[1]}: {unit!r} changes within "
                "an episode, but a unit owns whole episodes. If each unit numbers its own "
                f"episodes, pass --episode {unit},{episode}."
            )
        marks = {name: steps[name] for name in ("first", "kept", "lost", "broken")}
        marks |= {"ends": steps["terminated"] | steps["truncated"], "later": later}
        if "moment" in steps:
            gap = np.diff(steps["moment"], prepend=np.nan)
            marks |= {"tied": later & (gap == 0), "jumps": later & (gap > 1)}
        if "where" in self.roles and self._derived:
            marks["gaps"] = later & (np.diff(steps["place"], prepend=0) > 1)
        self._counts.update({name: np.count_nonzero(mark[own]) for name, mark in marks.items()})

    def _locate(self, place: int) -> tuple[TypedTable, str]:
        (origin,) = self._database.first(f"SELECT origin FROM {self._wanted} WHERE place = {place}")
        file = self._files[origin // PER_FILE]
        return file, file.table.locate(origin % PER_FILE + 1)

    def _refuse_incomplete(self, step: Piece) -> None:
        file, where = self._locate(step["place"][0])
        role = "next_state"
        if absent(step["state"]) or step["action"] < 0:
            role = "state" if absent(step["state"]) else "action"
        elif np.isnan(step["reward"]):
            role = "reward"
        elif self._derived:
            # The row that follows has no state.
            query = f"SELECT min(place) FROM {self._wanted} WHERE place > {step['place'][0]}"
            (file, where), role = self._locate(self._database.first(query)[0]), "state"
        name = " or ".join(map(repr, file.roles.names(role)[:5]))
        name = f"the reward ({name})" if role == "reward" else name
        need = {
            "reward": "but must be a number",
            "next_state": "and its episode does not end there",
        }
        problem = f"{name} is {nothing(file.table)}, {need.get(role, 'but must be a label')}"
        raise InputError(f"{where}: {problem}.")

    def _check_first_rows(self, steps: Piece, evidence: RowEvidence) -> None:
        roles, options = self.roles, self._options
        if "count" in roles or "state" not in roles:
            return
        if options.autoreset is None:
            for doubt in evidence.doubts_of_resets():
                self._warn(doubt)
        plain = options.terminal_states is None and options.autoreset is None
        if "episode" in roles and plain and (n_rows := evidence.padded_rows()):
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

    def _check_last_rows(self, rows: Piece, last: np.ndarray) -> None:
        zero = (rows["reward"] == 0) & ~rows["terminated"] & ~rows["truncated"]
        if "count" in self.roles or not zero[-1]:
            return
        for name in rows.keys() & {"state", "next", "action"}:
            if name in self.words:
                texts = self.words[name].texts
                zeros = [all(map(_ZERO.fullmatch, text)) for text in texts]
                zero &= np.array([*zeros, False])[rows[name]]
            else:
                zero &= ~rows[name].reshape(len(zero), -1).any(axis=1)
        if 0 < (n_rows := unfilled_rows(zero, last)) < self._rows.n_places:
            self._warn(
                f"the last {n_rows:,} rows hold only zeros, and count as steps. If they are the "
                "unfilled part of a buffer, save it without them, or leave them out with --where."
            )

    def _conclude(self, rules: EpisodeRules, evidence: RowEvidence) -> None:
        roles, counts = self.roles, self._counts
        whole = rules.breaks_start or not counts["broken"]
        marked = bool(counts["ends"] or counts["first"] > 1)
        self.has_episodes = "episode" in roles or (rules.ordered and whole and marked)
        if "state" not in roles:
            self.has_episodes = "count" not in roles
        if "time" in roles:
            self._check_times()
        if self._derived and not self.has_episodes and counts["kept"]:
            self._warn(
                "there is no next-state column and nothing marks episodes, so the rows are taken "
                "as one unbroken run, without its last action. If they are not, name a column "
                "with --next-state or --episode."
            )
        elif counts["lost"]:
            unsaid = "terminated" not in roles and self._options.episode_end is None
            self._warn(
                f"the last row of {counts['lost']:,} cut-off episode(s) has no next state, so it "
                "is no transition."
                + " If the episodes finished there, pass --episode-end terminated."
                * unsaid
            )
        if counts["gaps"]:
            self._warn(
                f"--where leaves {counts['gaps']:,} gap(s) inside episodes, and the next state is "
                "taken from across each. To avoid that, name a column with --next-state."
            )
        if counts["broken"] and "count" not in roles:
            self._warn_of_breaks(rules, evidence)

    def _warn_of_breaks(self, rules: EpisodeRules, evidence: RowEvidence) -> None:
        breaks = f"{self._counts['broken']:,} row(s) do not start where the row before them ended"
        if "episode" in self.roles:
            self._warn(
                f"{breaks}, within one episode. If several agents or environments share an "
                "episode's id, name all the columns that tell them apart with --episode."
            )
        elif rules.breaks_start and not evidence.breaks_are_final():
            self._warn(
                f"{breaks}, and each is taken to start an episode. If rows are only missing there, "
                "pass --episode none."
            )
        elif not rules.breaks_start and not self._options.episode and (k := evidence.interleaved()):
            self._warn(
                f"each row goes on {k} rows later, as if {k} environments took turns, so no "
                "episodes were found. Add a column env_id, or name one with --episode."
            )

    def _check_times(self) -> None:
        roles, counts, time = self.roles, self._counts, ",".join(self.roles.names("time"))
        was_sorted, has_ids = self._rows.was_sorted, bool(roles.ids)
        if counts["tied"] and self._derived and was_sorted and not has_ids:
            raise InputError(
                f"In {self.name}, {time!r} is out of order and has repeats, so the next state "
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
                FROM {self._wanted}) WHERE same AND origin < before
                AND origin // {PER_FILE} = before // {PER_FILE}"""
            if self._database.first(moved):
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
        warn(f"In {self.name}, {doubt}")
