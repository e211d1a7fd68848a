"""A `StreamedLog` made of pieces that can be had again and again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch

from torchup.data.statistics import Statistics
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions

ROWS_WORTH_HOLDING, SAMPLE_ROWS = 1_500_000, 1_000_000
# Long episodes are cut short, so that a sample has at least this many where the log does.
_FEWEST_OWNERS = 200
# Each holds a piece, so more would cost memory.
_MOST_THREADS = 4
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class PiecewiseLog:
    """`read(True)` gives the pieces with all their other columns; `read(False)` may not."""

    read: Callable[[bool], Iterable[Transitions]]
    n_rows: int

    def __len__(self) -> int:
        return self.n_rows

    def pieces(self) -> Iterator[Transitions]:
        return iter(self.read(False))

    def statistics(self) -> Statistics:
        return self._statistics

    def sample(self) -> Transitions:
        return self._sample

    @cached_property
    def _statistics(self) -> Statistics:
        return merge_pieces(self.pieces(), Transitions.statistics)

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
        return join_pieces(parts)


def sample_of(log: StreamedLog) -> Transitions:
    """The log's `sample`. Of labelled states, a long log in memory gives one too."""
    if isinstance(log, Transitions) and len(log) > ROWS_WORTH_HOLDING and not log.has_vector_states:
        return PiecewiseLog(lambda _: [log], len(log)).sample()
    return log.sample()


def merge_pieces(pieces: Iterable[T], statistics: Callable[[T], Statistics]) -> Statistics:
    """The statistics of one or more pieces. Each takes one core, so some go side by side."""
    n_threads = min(torch.get_num_threads(), _MOST_THREADS)
    waiting: deque[Future[Statistics]] = deque()
    merged: list[Statistics] = []
    with ThreadPoolExecutor(n_threads) as pool:
        for piece in pieces:
            waiting.append(pool.submit(statistics, piece))
            if len(waiting) > n_threads:
                merged.append(waiting.popleft().result())
            # Merging only once the new entries far outnumber the old keeps the work near linear.
            sizes = [len(part.count) for part in merged]
            if sum(sizes[1:]) > max([*sizes[:1], 2**20]):
                merged = [merged[0].merge(*merged[1:])]
    merged += [future.result() for future in waiting]
    return merged[0].merge(*merged[1:]) if len(merged) > 1 else merged[0]


def join_pieces(pieces: list[Transitions]) -> Transitions:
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
