"""Two independent halves of a log: one to learn on, one to assess on."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions
from torchup.errors import InputError

# With fewer episodes than this, halving by episode gives very unequal parts.
_LEAST_EPISODES = 10
_BLOCKS = 20


@dataclass(frozen=True)
class Split:
    """How a log was halved.

    Attributes:
        by: "episode"; "block" for long runs; "transition" for rows that are not in order of time.
        learning, assessing: the number of transitions in each part.
    """

    by: str
    learning: int
    assessing: int


def halve(log: Transitions, seed: int) -> tuple[list[Statistics], Split]:
    """The part to learn on and the part to assess on, with the log's own indices."""
    learning, split = learning_counts(log, seed)
    count = 1 if log.count is None else log.count
    return [_part(log, learning), _part(log, count - learning)], split


def learning_counts(log: Transitions, seed: int) -> tuple[Tensor, Split]:
    """(N,) how many of each row's observations go to the part to learn on."""
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0; got {seed!r}.")
    random = np.random.default_rng(seed)
    count = torch.ones_like(log.action) if log.count is None else log.count
    by, group = _groups(log)
    if group is None:
        learning = torch.from_numpy(random.binomial(count.numpy(), 0.5))
    else:
        n_groups = int(group.max()) + 1
        learning = count * torch.from_numpy(random.permutation(n_groups) < n_groups // 2)[group]
    split = Split(by, int(learning.sum()), int((count - learning).sum()))
    if not (split.learning and split.assessing):
        raise InputError("The log is too short to learn on one part and assess on another.")
    return learning, split


def _groups(log: Transitions) -> tuple[str, Tensor | None]:
    if log.episode is not None:
        episodes, number = log.episode.unique(return_inverse=True)
        if len(episodes) >= _LEAST_EPISODES:
            return "episode", number
    if log.count is not None:
        return "transition", None
    row = torch.arange(len(log), device="cpu")
    if _in_order_of_time(log):
        return "block", row * min(_BLOCKS, len(log)) // len(log)
    # Blocks of a sorted table would differ by construction.
    return "transition", row


def _in_order_of_time(log: Transitions) -> bool:
    """Whether nearly every row leads to the next, and the rows are not simply sorted by state."""
    if log.has_vector_states:
        return True
    follows = (log.next_state[:-1] == log.state[1:]) | (log.terminated | log.truncated)[:-1]
    is_sorted = (log.state.diff() != 0).sum() < len(log.state.unique())
    return bool(follows.double().mean() > 0.9 and not is_sorted)


def _part(log: Transitions, count: Tensor) -> Statistics:
    return Statistics.from_entries(
        state=log.state,
        action=log.action,
        outcome=torch.where(log.terminated, log.n_states, log.next_state),
        count=count,
        reward_mean=log.reward,
        states=log.states,
        actions=log.actions,
        marks_termination=log.marks_termination,
    )
