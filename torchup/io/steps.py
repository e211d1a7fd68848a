"""The steps of one file, or of several whose episodes run on from one to another."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from torchup.errors import InputError
from torchup.io.database import Piece
from torchup.io.episodes import EMPTY, absent, changes, is_ordered, mark_steps, with_neighbours
from torchup.io.fields import nothing
from torchup.io.ordering import PER_FILE, put_in_order
from torchup.io.row_checks import RowEvidence
from torchup.io.step_review import StepReview
from torchup.io.typed import TypedTable
from torchup.io.vocabulary import Vocabulary

_MARKS = "episode place last kept lost broken faulty unpaid new_id restarts".split()  # noqa: SIM905
_ZERO = re.compile(r"0(\.0*)?")
# So many rows show whether the rows form a chain.
_HEAD = 100_000
_NEEDS = {
    "reward": "but must be a number. If an empty cell means that nothing was earned, pass "
    "--empty-reward zero; if the outcome was not seen, --empty-reward missing, or missing-at-end "
    "if it is due only in last rows",
    "next_state": "and its episode does not end there",
}


class StepStream:
    """Iterate once for the transitions, a piece at a time. What follows is known after that.

    Attributes:
        words: the `Vocabulary` of the state, the action, the unit, and each other column of text.
        others: the names of the other columns.
        has_episodes: whether `first` means anything.
        final_states_found: those of `terminal_states` that the log has.
    """

    def __init__(
        self,
        files: Sequence[TypedTable],
        cuts: Mapping[int, Sequence[float]],
        others: Mapping[str, bool],
    ) -> None:
        self._files, self.others = files, list(others)
        self.roles, self._database = files[0].roles, files[0].table.database
        self.name = files[0].table.name + (" and the other files" if len(files) > 1 else "")
        rows, self._was_sorted = put_in_order([f.sql(cuts, others) for f in files], self.roles)
        self._wanted = f"(FROM {rows} WHERE wanted)"
        relation = self._database.connection.sql(f"FROM {self._wanted}")
        types = list(zip(relation.columns, map(str, relation.types), strict=True))
        self._columns = [name for name, _ in types if name not in ("wanted", "origin", "place")]
        texts = [name for name, kind in types if kind == "VARCHAR"]
        protected = any(file.table.is_text for file in files)
        twins = {name: name.replace("next", "state") for name in texts}
        shared = {name: [c for c in texts if twins[c] == name] for name in twins.values()}
        self.words = {
            name: Vocabulary(self._database, self._wanted, columns, protected=protected)
            for name, columns in shared.items()
        }
        self._words_of = {column: self.words[name] for column, name in twins.items()}
        self.features = self.roles.names("state") if self.roles.options.features else []
        self.has_episodes = False
        self.final_states_found: set[str] = set()

    def __iter__(self) -> Iterator[Piece]:
        roles, windows = self.roles, with_neighbours(self._fetch())
        if (head := next(windows, None)) is None:
            return
        start = {name: column[:_HEAD] for name, column in head[0].items()}
        evidence, final_states = RowEvidence(start, "episode" not in roles), self._final_states()
        said = roles.of("episode", "count") or roles.options.episode is not None
        loose = not (said or roles.derives_next_state)
        breaks_start = loose and (evidence.breaks_are_final() or evidence.mostly_chained())
        earliest = start["moment"].min() if "moment" in start and not roles.ids else None
        first_step = earliest if earliest in (0, 1) else None
        review = StepReview(self.name, roles, start["state"][0], breaks_start)
        for rows, own in chain([head], windows):
            steps = mark_steps(rows, roles, breaks_start, first_step, final_states)
            self._refuse_faults(steps, own)
            if not roles.one_decision:
                review.tally(rows, steps, own, self._zeros(rows) if own.stop is None else None)
            kept = slice(None) if steps["kept"][own].all() else steps["kept"][own]
            yield {name: column[own][kept] for name, column in steps.items() if name not in _MARKS}
        counts = review.counts
        whole = breaks_start or (is_ordered(roles) and not counts["broken"])
        marked = bool(counts["ends"] or counts["first"] > 1)
        self.has_episodes = roles.one_decision or "episode" in roles or (whole and marked)
        if not roles.one_decision:
            review.conclude(self.has_episodes, self._wanted if self._was_sorted else None, evidence)

    def _zeros(self, rows: Piece) -> np.ndarray:
        zero = (rows["reward"] == 0) & ~rows["terminated"] & ~rows["truncated"]
        for name in rows.keys() & {"state", "next", "action"} if zero[-1] else ():
            if name in self._words_of:
                zeros = [all(map(_ZERO.fullmatch, text)) for text in self._words_of[name].texts]
                zero &= np.array([*zeros, False])[rows[name]]
            else:
                zero &= ~rows[name].any(axis=1)
        return zero

    def _fetch(self) -> Iterator[Piece]:
        coded = self._words_of
        select = {c: coded[c].sql(c) if c in coded else c for c in self._columns}
        n_places = sum(file.table.rows for file in self._files)
        for piece in self._database.pieces(self._wanted, n_places, select):
            for name, words in coded.items():
                codes = words.codes.take(piece[name])
                is_feature = re.fullmatch(r"(state|next)\d+", name)
                piece[name] = np.where(codes < 0, np.nan, codes) if is_feature else codes
            for name in ("state", "next", "amount"):
                if parts := [column for column in piece if re.fullmatch(rf"{name}\d+", column)]:
                    piece[name] = np.stack([piece.pop(part) for part in parts], axis=1)
            if self.features:
                piece["state"][np.isnan(piece["state"])] = EMPTY
                if "next" in piece:
                    gaps = np.isnan(piece["next"])
                    piece["next"][gaps & ~gaps.all(axis=1, keepdims=True)] = EMPTY
            if self.roles.one_decision:
                piece["next"] = piece["state"]
            yield piece

    def _final_states(self) -> np.ndarray | None:
        if (names := self.roles.options.terminal_states) is None:
            return None
        if "state" not in self.words:
            raise InputError("--terminal-states names labels. For vector states, use --terminated.")
        labels, indices = self.words["state"].labels()
        self.final_states_found = {name for name in names if name in labels}
        return np.isin(indices, labels.indices(self.final_states_found, "state"))

    def _refuse_faults(self, steps: Piece, own: slice) -> None:
        if (faulty := steps["faulty"][own]).any():
            self._refuse_incomplete({k: v[own][faulty.argmax()][None] for k, v in steps.items()})
        if "unit" in steps and (strays := (changes(steps["unit"]) & ~steps["first"])[own]).any():
            unit, episode = (",".join(self.roles.names(role)) for role in ("unit", "episode"))
            raise InputError(
                f"{self._locate(steps['place'][own][strays.argmax()])[1]}: {unit!r} changes within "
                "an episode, but a unit owns whole episodes. If each unit numbers its own "
                f"episodes, pass --episode {unit},{episode}."
            )

    def _locate(self, place: int) -> tuple[TypedTable, str]:
        (origin,) = self._database.first(f"SELECT origin FROM {self._wanted} WHERE place = {place}")
        file = self._files[origin // PER_FILE]
        return file, file.table.locate(origin % PER_FILE)

    def _refuse_incomplete(self, step: Piece) -> None:
        file, where = self._locate(step["place"][0])
        role = "next_state"
        if absent(step["state"]) or step["action"] < 0:
            role = "state" if absent(step["state"]) else "action"
        elif np.isnan(step["reward"]):
            role = "reward"
        elif self.roles.derives_next_state:
            # The row that follows has no state.
            query = f"SELECT min(place) FROM {self._wanted} WHERE place > {step['place'][0]}"
            (file, where), role = self._locate(self._database.first(query)[0]), "state"
        name = " or ".join(map(repr, file.roles.names(role)[:5]))
        name = f"the reward ({name})" if role == "reward" else name
        gap = "empty or NA" if role == "reward" and file.table.is_text else nothing(file.table)
        raise InputError(f"{where}: {name} is {gap}, {_NEEDS.get(role, 'but must be a label')}.")
