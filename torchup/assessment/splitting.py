"""Two independent halves of a log: one to learn on, one to assess on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchup.assessment.order import Order
from torchup.data.scalars import check_seed
from torchup.data.transitions import Transitions
from torchup.errors import InputError

# With fewer episodes than this, halving by episode gives very unequal parts.
_LEAST_EPISODES = 10
_BLOCKS = 20


@dataclass(frozen=True)
class Split:
    """How a log was halved.

    Attributes:
        by: "unit" or "episode"; "block" for long runs; "transition" for rows in no order of time.
        learning, assessing: the number of transitions in each part.
    """

    by: str
    learning: int
    assessing: int


def halve(log: Transitions, seed: int) -> tuple[list[Transitions], Split]:
    """The part to learn on and the part to assess on, with the log's own indices."""
    learning, split = learning_counts(log, seed)
    return [_part(log, learning), _part(log, log.repeats - learning)], split


def learning_counts(log: Transitions, seed: int) -> tuple[Tensor, Split]:
    """(N,) how many of each row's observations go to the part to learn on."""
    random, count = np.random.default_rng(check_seed(seed)), log.repeats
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
    if log.unit is not None:
        units, number = log.unit.unique(return_inverse=True)
        if len(units) > 1:
            return "unit", number
    if log.episode is not None:
        episodes, number = log.episode.unique(return_inverse=True)
        if len(episodes) >= _LEAST_EPISODES:
            return "episode", number
    if log.count is not None:
        return "transition", None
    row = torch.arange(len(log), device="cpu")
    if Order.of(log):
        return "block", row * min(_BLOCKS, len(log)) // len(log)
    # Blocks of a sorted table would differ by construction.
    return "transition", row


def _part(log: Transitions, count: Tensor) -> Transitions:
    return (log if log.count is None else log.with_fields(count=count))[count > 0]
