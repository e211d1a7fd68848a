"""The parts of a log that a column tells apart."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.data.derived import column_of, is_formula
from torchup.data.labels import Labels
from torchup.data.streamed import StreamedLog, transformed
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError, TooLargeError, TorchupWarning

MAX_SUBGROUPS = 30
_MISSING = "(missing)"


class Subgroups:
    """An episode belongs, whole, to the subgroup of its first row.

    What a column shows later may be a result of the actions, and grouping by that would bias the
    gain. Without episodes, each row goes by its own value.

    Attributes:
        sizes: how many of the log's clusters each has, which are of the kind `unit`.
    """

    def __init__(self, log: StreamedLog, text: str) -> None:
        self._log, self._text = log, text
        self.labels = Labels.union([self._values(piece)[0] for piece in self._beginnings()])
        if len(self.labels) > MAX_SUBGROUPS:
            raise TooLargeError(
                f"{text!r} makes {len(self.labels):,} subgroups; the limit is {MAX_SUBGROUPS}. "
                'A formula makes two, as in --by "age >= 60".'
            )
        self._of_episode = torch.zeros(0, dtype=torch.int64, device="cpu")
        for piece in self._beginnings():
            if piece.episode is not None:
                more = max(int(piece.episode.max()) + 1 - len(self._of_episode), 0)
                self._of_episode = pad(self._of_episode, (0, more), value=-1)
                self._of_episode[piece.episode] = self._own(piece)
        rule = Units.of(log)
        self.unit, self.sizes = rule.kind, self._count(rule)
        if sum(map(bool, self.sizes)) < 2:
            raise InputError(
                f"{text!r} makes no subgroups: every episode begins with {self.labels[0]!r}."
            )
        self._warn_of_changes()

    def log_of(self, index: int) -> StreamedLog:
        return transformed(self._log, lambda piece: piece[self._group(piece) == index])

    def _beginnings(self) -> list[Transitions]:
        pieces = (x if x.episode is None else x[x.first] for x in self._log.pieces())
        return [piece for piece in pieces if len(piece)]

    def _values(self, piece: Transitions) -> tuple[Labels, Tensor]:
        """The labels that these rows have, and each row's index into them."""
        column = column_of(self._text, piece).as_labels()
        present, index = column.values.unique(return_inverse=True)
        labels: list[Any] = [*(column.labels or ()), _MISSING]
        if is_formula(self._text) and set(labels) <= {0, 1, _MISSING}:
            labels = [{0: "no", 1: "yes"}.get(label, label) for label in labels]
        return Labels(labels[i] for i in present.tolist()), index

    def _own(self, piece: Transitions) -> Tensor:
        """(N,) the subgroup of each row's own value; −1 if there is none."""
        labels, index = self._values(piece)
        places = [-1 if (i := self.labels.find(label)) is None else i for label in labels]
        return index.new_tensor(places)[index]

    def _group(self, piece: Transitions) -> Tensor:
        return self._own(piece) if piece.episode is None else self._of_episode[piece.episode]

    def _count(self, rule: Units) -> list[int]:
        keys, done, n_groups = [], 0, len(self.labels)
        sizes = torch.zeros(n_groups, dtype=torch.int64, device="cpu")
        for piece in self._log.pieces():
            group = self._group(piece)
            if rule.kind == "step":
                sizes.index_add_(0, group, piece.repeats)
            else:
                keys.append((rule.number(piece, done) * n_groups + group).unique())
            done += len(piece)
        if keys:
            sizes = (torch.cat(keys).unique() % n_groups).bincount(minlength=n_groups)
        return sizes.tolist()

    def _warn_of_changes(self) -> None:
        if any((self._own(piece) != self._group(piece)).any() for piece in self._log.pieces()):
            warnings.warn(
                f"{self._text!r} changes within episodes. Each counts for its first value.",
                TorchupWarning,
                stacklevel=5,
            )
