"""Keep the steps of a log, in memory or in a temporary file."""

import tempfile
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.io.database import Piece
from torchup.io.episodes import EMPTY, absent
from torchup.io.files import reporting
from torchup.io.plain_cells import MISSING
from torchup.io.steps import StepStream

_FIELDS = {"moment": "time", "repeats": "count"} | {
    name: name for name in ("propensity", "weight", "reward", "open_ended", "unseen")
}


class Spool:
    """Holds the first `in_memory` rows that it is given, and writes the rest to a file."""

    def __init__(self, in_memory: float) -> None:
        self._room = in_memory
        self._file: Any = None

    def put(self, piece: Piece) -> dict[str, Any]:
        """What `get` takes for each column."""
        self._room -= len(piece["reward"])
        if self._room >= 0:
            return piece
        with reporting("write", "a temporary file (set TMPDIR to a larger disk)"):
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="torchup-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            places = {}
            for name, column in piece.items():
                places[name] = self._file.seek(0, 2)
                np.save(self._file, column)
            return places

    def get(self, kept: Any) -> np.ndarray:
        if isinstance(kept, np.ndarray):
            return kept
        self._file.seek(kept)
        return np.load(self._file)


class KeptSteps:
    """The transitions of one `StepStream`, which outlive its database.

    Attributes:
        labels: those in use of the state, the action, the unit and each other column of text.
        n_episodes: it counts only where there are episodes.
    """

    def __init__(self, stream: StepStream, spool: Spool) -> None:
        self._spool, self.others, self._pieces = spool, stream.others, []
        self._features, self._one_decision = stream.features, stream.roles.one_decision
        self._amounts = Labels((), stream.roles.names("action"))
        self.n_rows, self.n_episodes, self.n_transitions = 0, 0, 0.0
        # The last place takes the −1 of a missing label.
        used = {name: np.zeros(len(each.texts) + 1, bool) for name, each in stream.words.items()}
        final = used.get("state", np.zeros(1, bool)).copy()
        for piece in stream:
            for name in [name for name, marks in used.items() if not marks[:-1].all()]:
                used[name][_codes(piece, name)] = True
                if name == "state":
                    final[piece["next"]] = True
            self.n_rows += (n_rows := len(piece["reward"]))
            self.n_episodes += int(np.count_nonzero(piece["first"]))
            self.n_transitions += (
                piece["repeats"].sum(dtype=float) if "repeats" in piece else n_rows
            )
            if self._one_decision:
                del piece["next"]
            self._pieces.append(spool.put(piece))
        # R writes NA after a terminal step. That is a label only if some other row has it.
        for code in np.flatnonzero(final[:-1]):
            used["state"][code] |= set(stream.words["state"].texts[code]).isdisjoint(MISSING)
        found = {name: stream.words[name].labels(marks[:-1]) for name, marks in used.items()}
        self.labels = {name: labels for name, (labels, _) in found.items()}
        self._indices = {name: indices for name, (_, indices) in found.items()}
        self.has_episodes = stream.has_episodes
        self._cuts_last = stream.has_episodes and "next_state" not in stream.roles

    def relabel(self, name: str, labels: Labels, spelled: Labels | None = None) -> None:
        """Index into labels that hold this part's own, or those as they are now `spelled`."""
        moved = np.append(labels.positions_of(spelled or self.labels[name]).numpy(), -1)
        self._indices[name], self.labels[name] = moved[self._indices[name]], labels

    def pieces(
        self, first_episode: int | None, others: Collection[str], marks_termination: bool
    ) -> Iterator[Transitions]:
        """Episodes are numbered from `first_episode`, unless that is None."""
        for kept in self._pieces:
            names = [name for name in kept if not name.startswith("other")]
            rows = {name: self._spool.get(kept[name]) for name in names}
            fields = self._fields(rows)
            if first_episode is not None:
                fields["episode"] = rows["first"].cumsum() + (first_episode - 1)
                first_episode += int(np.count_nonzero(rows["first"]))
            # The rows were checked as they were read.
            yield Transitions([0], [0], [0], [0]).with_fields(
                **{name: torch.from_numpy(values) for name, values in fields.items()},
                other_columns={name: self._other(kept, name) for name in others},
                features={n: self.labels.get(f"state{i}") for i, n in enumerate(self._features)},
                states=self.labels.get("state", Labels(())),
                actions=self._amounts if "amount" in rows else self.labels["action"],
                units=self.labels.get("unit", Labels(())),
                marks_termination=marks_termination,
            )

    def _fields(self, rows: Piece) -> Piece:
        fields = {field: rows[name] for name, field in _FIELDS.items() if name in rows}
        for name in rows.keys() & {"state", "next", "action", "unit"}:
            indices = self._indices.get("state" if name == "next" else name)
            fields[name] = rows[name] if indices is None else indices.take(rows[name])
        following = fields.pop("next", fields["state"])
        if (unnamed := absent(following)).any():
            following = following.copy()
            following[unnamed] = fields["state"][unnamed]
        if self._features:
            fields["state"] = self._as_features(fields["state"])
            following = fields["state"] if self._one_decision else self._as_features(following)
        cut = self._cuts_last & rows["closes"] & ~rows["terminated"]
        return fields | {
            "action": rows.get("amount", fields["action"]),
            "next_state": following,
            "terminated": rows["terminated"],
            "truncated": rows["truncated"] | cut,
            "first": rows["first"] & self.has_episodes,
        }

    def _as_features(self, coded: np.ndarray) -> np.ndarray:
        states = np.where(coded == EMPTY, np.nan, coded)
        for position, values in enumerate(states.T):
            if (indices := self._indices.get(f"state{position}")) is not None:
                values[values >= 0] = indices[values[values >= 0].astype(int)]
        return states

    def _other(self, kept: Mapping[str, Any], name: str) -> Column:
        key = f"other{self.others.index(name)}"
        values = self._spool.get(kept[key])
        if key not in self.labels:
            return Column(torch.from_numpy(values))
        return Column(torch.from_numpy(self._indices[key][values]), self.labels[key])


def _codes(piece: Piece, name: str) -> np.ndarray:
    """Those of one vocabulary that the steps use, but for the next states of terminal ones."""
    if name == "state":
        return np.append(piece["state"], piece["next"][~piece["terminated"]])
    if name in piece:
        return piece[name]
    position = int(name.removeprefix("state"))
    codes = np.append(piece["state"][:, position], piece["next"][:, position])
    return codes[codes >= 0].astype(int)
