"""A log that may be too long to hold, and so comes in pieces that can be had again and again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions

ROWS_WORTH_HOLDING, SAMPLE_ROWS = 1_500_000, 1_000_000
# Long episodes are cut short, so that a sample has at least this many where the log does.
_FEWEST_OWNERS = 200


@dataclass(frozen=True, eq=False)
class PiecewiseLog:
    """All that it gives has the same labels of states and actions, in the same order.

    `read(True)` gives the pieces with all their other columns; `read(False)` may not.
    """

    read: Callable[[bool], Iterable[Transitions]]
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def pieces(self) -> Iterator[Transitions]:
        """All rows, a piece at a time, with each episode's in order of time.

        Episodes and units are numbered over the whole log, and may run on into the next piece.
        `first` marks true starts only.
        """
        return iter(self.read(False))

    def statistics(self) -> Statistics:
        return self._statistics

    def whole(self) -> Transitions:
        return _joined(list(self.read(True)))

    def sample(self) -> Transitions:
        """As many whole units, or else episodes, as are worth holding, drawn by a fixed rule.

        They keep the log's order. Where few would fit, it has the beginnings of many.
        """
        return self._sample

    @cached_property
    def _statistics(self) -> Statistics:
        parts: list[Statistics] = []
        for piece in self.pieces():
            parts.append(piece.statistics())
            # Merging only once the new entries far outnumber the old keeps the work near linear.
            old, *new = (len(part.count) for part in parts)
            if sum(new) > max(old, 2**20):
                parts = [parts[0].merge(*parts[1:])]
        return parts[0].merge(*parts[1:]) if len(parts) > 1 else parts[0]

    @cached_property
    def _sample(self) -> Transitions:
        sizes = total_by_key((_owners(piece), None) for piece in self.pieces())
        quota = np.minimum(sizes, SAMPLE_ROWS // min(int((sizes > 0).sum()), _FEWEST_OWNERS))
        order = np.random.default_rng(0).permutation(len(quota))
        quota[order[quota[order].cumsum() > SAMPLE_ROWS]] = 0
        parts = []
        for piece in self.read(True):
            owners = _owners(piece)
            rows = np.flatnonzero(quota[owners] > 0)
            rows = rows[np.argsort(owners[rows], kind="stable")]
            earlier = np.arange(len(rows)) - np.searchsorted(owners[rows], owners[rows])
            rows = np.sort(rows[earlier < quota[owners[rows]]])
            np.subtract.at(quota, owners[rows], 1)
            parts.append(piece[torch.from_numpy(rows)])
        return _joined(parts)


# A log in memory has the same methods: it is one piece, and its own sample.
StreamedLog = Transitions | PiecewiseLog


def sample_of(log: StreamedLog) -> Transitions:
    """The log's `sample`. Of labelled states, a long log in memory gives one too."""
    if isinstance(log, Transitions) and len(log) > ROWS_WORTH_HOLDING and not log.has_vector_states:
        return PiecewiseLog(lambda _: [log], len(log)).sample()
    return log.sample()


def transformed(log: StreamedLog, change: Callable[[Transitions], Transitions]) -> StreamedLog:
    """The log with a change made to every piece. The change may drop rows."""
    if isinstance(log, Transitions):
        return change(log)
    n_rows = sum(len(change(piece)) for piece in log.pieces())
    return PiecewiseLog(lambda others: filter(len, map(change, log.read(others))), n_rows)


def _joined(pieces: list[Transitions]) -> Transitions:
    """One log from pieces whose episodes are numbered over them all, and may run on."""
    episodes = [piece.episode for piece in pieces if piece.episode is not None]
    joined = Transitions.concatenate([piece.with_fields(episode=None) for piece in pieces])
    if not episodes:
        return joined
    return joined.with_fields(episode=torch.cat(episodes).unique(return_inverse=True)[1])


def total_by_key(parts: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> np.ndarray:
    """The sum of the whole-number weights, or the number of rows, for each key from 0."""
    totals = np.zeros(1, np.int64)
    for keys, weights in parts:
        totals = np.pad(totals, (0, max(keys.max(initial=0) + 1 - len(totals), 0)))
        np.add.at(totals, keys, 1 if weights is None else weights)
    return totals


def _owners(piece: Transitions) -> np.ndarray:
    owners = piece.episode if piece.unit is None else piece.unit
    return np.zeros(len(piece), np.int64) if owners is None else owners.numpy()
