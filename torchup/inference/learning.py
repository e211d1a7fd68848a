"""Learn a policy on one half of a log, for the other half to assess."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.order import Order
from torchup.data.scalars import check_seed
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.inference.evaluators import CrossFit, Evaluator
from torchup.learners.table import Table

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


def is_learn(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "learn"


def learn(
    evaluator: Evaluator, old: Any, *, seed: int, **search: Any
) -> tuple[Any, Evaluator, Split]:
    """A policy that is meant to beat `old`, and the evaluator of rows that did not choose it."""
    if not isinstance(evaluator.given, Transitions):
        raise InputError(
            '"learn" splits the log, so it needs the log itself with its transitions, not '
            "its statistics or a saved model."
        )
    parts, split = halve(evaluator.given, seed)
    if isinstance(evaluator, Table):
        learning, assessing = map(evaluator.on, parts)
        return learning.learn(assessing.evaluate(old), **search), assessing, split
    assert isinstance(evaluator, CrossFit)
    greedy = evaluator.anew(parts[0]).greedy().greedy(xi=search["xi"])
    return greedy, evaluator.anew(parts[1]), split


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
    if Order.of(log).in_time:
        return "block", row * min(_BLOCKS, len(log)) // len(log)
    # Blocks of a sorted table would differ by construction.
    return "transition", row


def _part(log: Transitions, count: Tensor) -> Transitions:
    return (log if log.count is None else log.with_fields(count=count))[count > 0]
