"""Which row of a log follows which."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchup.data.transitions import Transitions

# Nearly every row of a log in order of time leads to the next one.
_LEAST_CHAINED = 0.9


@dataclass(frozen=True, eq=False)
class Order:
    """A log with each episode's rows together. Without episodes, it is one long run.

    Attributes:
        follows: (N,) true where the row before leads to this one.
        step: (N,) the number of the row in its episode, from 0.
        in_time: false for rows that are counts, shuffled or sorted. No row then follows another.
    """

    log: Transitions
    follows: Tensor
    step: Tensor
    in_time: bool = True

    @staticmethod
    def of(log: Transitions) -> "Order":
        never = torch.zeros_like(log.first)
        if log.first.all() and log.terminated.all():
            return Order(log, never, never.long())
        unordered = Order(log, never, never.long(), in_time=False)
        if log.count is not None and (log.count != 1).any():
            return unordered
        if log.episode is None:
            log = log if log.unit is None else _together(log, log.unit)
            if _sorted_by_state(log):
                return unordered
            goes_on = ~(log.terminated | log.truncated)[:-1]
        else:
            log = _together(log, log.episode)
            assert log.episode is not None
            goes_on = log.episode.diff() == 0
        if log.unit is not None:
            goes_on &= log.unit.diff() == 0
        chained = goes_on & ~log.terminated[:-1] & _same(log.next_state[:-1], log.state[1:])
        if chained.sum() < _LEAST_CHAINED * goes_on.sum():
            chained = _across_gaps(log, goes_on, chained)
            if not chained.any():
                return unordered
        row = torch.arange(len(log), device="cpu")
        begun = (row * ~torch.cat([never[:1], goes_on])).cummax(0).values
        return Order(log, torch.cat([never[:1], chained]), row - begun)

    def in_stretches(self, length: int) -> "Order":
        """With every `length` steps of an episode as an episode of their own."""
        step = self.step % length
        return replace(self, follows=self.follows & (step > 0), step=step)

    def __getitem__(self, rows: Tensor) -> "Order":
        """The rows of a mask."""
        follows = self.follows & rows.roll(1)
        return replace(self, log=self.log[rows], follows=follows[rows], step=self.step[rows])

    @property
    def episode(self) -> Tensor:
        """(N,) numbers from 0, in the log's order."""
        return (self.step == 0).cumsum(0) - 1


def _same(first: Tensor, second: Tensor) -> Tensor:
    if first.ndim == 1:
        return first == second
    return ((first == second) | (first.isnan() & second.isnan())).flatten(1).all(1)


def _across_gaps(log: Transitions, goes_on: Tensor, chained: Tensor) -> Tensor:
    """Where times show that rows are missing, not shuffled: the links one usual tick apart."""
    if log.time is None or (log.time.diff()[goes_on] <= 0).any():
        return torch.zeros_like(chained)
    ticks = log.time.diff()
    return chained & (ticks <= ticks[goes_on].median())


def _sorted_by_state(log: Transitions) -> bool:
    if log.has_vector_states:
        return False
    return bool((log.state.diff() != 0).sum() < log.state.bincount().count_nonzero())


def _together(log: Transitions, episode: Tensor) -> Transitions:
    """Interleaved episodes or units are taken in the order in which they begin."""
    if (episode.diff() != 0).sum() < episode.bincount().count_nonzero():
        return log
    row = torch.arange(len(log), device="cpu")
    begins = row.new_full((int(episode.max()) + 1,), len(log)).scatter_reduce(
        0, episode, row, "amin"
    )
    return log[begins[episode].argsort(stable=True)]
