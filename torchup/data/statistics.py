"""Counts and reward moments of a log, which merge exactly."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.data.labels import Labels, check_size
from torchup.errors import InputError
from torchup.numerics.caching import cached_property
from torchup.numerics.transforms import anywhere, largest

_BLOCK_PAIRS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """One entry for each distinct (state, action, outcome), sorted in that order.

    An outcome is the index of the next state, or S where the transition ended the episode.

    Attributes:
        pair: (E,) int32, state · A + action.
        outcome: (E,) int32.
        count: (E,) positive; integers, or floats where rows are reweighted.
        reward_mean, reward_ss: (E,) float64: the mean and the centred sum of squares.
        start_counts: (S,) episodes that began in each state; all zero without episodes.
        largest_reward: the largest absolute reward.
        marks_termination: whether the log had a terminal column.
    """

    pair: Tensor
    outcome: Tensor
    count: Tensor
    reward_mean: Tensor
    reward_ss: Tensor
    start_counts: Tensor
    states: Labels
    actions: Labels
    largest_reward: float
    marks_termination: bool

    @classmethod
    def from_entries(
        cls,
        *,
        state: Tensor,
        action: Tensor,
        outcome: Tensor,
        count: Tensor,
        reward_mean: Tensor,
        reward_ss: Tensor | None = None,
        states: Sequence[Hashable],
        actions: Sequence[Hashable],
        start_counts: Tensor | None = None,
        largest_reward: float | None = None,
        marks_termination: bool = False,
    ) -> "Statistics":
        """Pool (E,) entries that come in any order and may repeat.

        Pass `largest_reward` where an entry stands for several different rewards.
        """
        check_size(len(states), len(actions))
        n_outcomes = len(states) + 1
        key = (state.long() * len(actions)).add_(action).mul_(n_outcomes).add_(outcome)
        mean = reward_mean.double()
        ss = torch.zeros_like(mean) if reward_ss is None else reward_ss.double()
        if not (seen := count > 0).all():
            key, count, mean, ss = key[seen], count[seen], mean[seen], ss[seen]
        if largest_reward is None:
            largest_reward = largest(mean) if len(mean) else 0.0
        if not (key[1:] > key[:-1]).all():
            key, group = _group(key, len(states) * len(actions) * n_outcomes)
            count, mean, ss = pool_moments(group, len(key), count, mean, ss)
        else:
            # Models share these, so they must not change with the caller's tensors.
            count, mean, ss = count.clone(), mean.clone(), ss.clone()
        if start_counts is None:
            start_counts = torch.zeros(len(states), dtype=torch.int64, device=key.device)
        return cls(
            pair=(key // n_outcomes).int(),
            outcome=(key % n_outcomes).int(),
            count=count,
            reward_mean=mean,
            reward_ss=ss,
            start_counts=start_counts,
            states=states if isinstance(states, Labels) else Labels(states),
            actions=actions if isinstance(actions, Labels) else Labels(actions),
            largest_reward=largest_reward,
            marks_termination=marks_termination,
        )

    def __repr__(self) -> str:
        return (
            f"Statistics({self.count.sum().item():,} transitions, {len(self.states):,} states, "
            f"{len(self.actions):,} actions)"
        )

    @property
    def state(self) -> Tensor:
        """(E,) the state of each entry."""
        return self.pair // len(self.actions)

    @property
    def action(self) -> Tensor:
        """(E,) the action of each entry."""
        return self.pair % len(self.actions)

    @cached_property
    def visits(self) -> Tensor:
        """(S, A) observations of each pair."""
        shape = len(self.states), len(self.actions)
        total = self.count.new_zeros(shape[0] * shape[1])
        return total.index_add(0, self.pair, self.count).reshape(shape)

    @cached_property
    def reward_squares(self) -> Tensor:
        """(S, A) the centred sum of squares of each pair's rewards, without gradients."""
        figures = [self.count.detach(), self.reward_mean.detach(), self.reward_ss.detach()]
        size, found = self.visits.numel(), []
        # A block of pairs at a time, so that a large model needs little more memory.
        for first in range(0, size, _BLOCK_PAIRS):
            last = min(first + _BLOCK_PAIRS, size)
            own = slice(
                *torch.searchsorted(self.pair, self.pair.new_tensor([first, last])).tolist()
            )
            entries = (each[own].double() for each in figures)
            found.append(pool_moments(self.pair[own].long() - first, last - first, *entries)[2])
        return torch.cat(found).nan_to_num().reshape(self.visits.shape)

    @property
    def starts(self) -> Tensor:
        """(S,) `start_counts`. Where a log shows no starts, its states count as they occur."""
        return self.start_counts if self.start_counts.any() else self.visits.detach().sum(-1)

    @cached_property
    def dead_ends(self) -> Tensor:
        """(S,) true for the states that episodes went on to, but that were never acted in."""
        reached = torch.bincount(self.outcome, minlength=len(self.states) + 1)[:-1] > 0
        return reached & (self.visits.sum(-1) == 0)

    def replace(
        self,
        *,
        count: Tensor | None = None,
        reward_mean: Tensor | None = None,
        reward_ss: Tensor | None = None,
    ) -> "Statistics":
        """The same entries with other (E,) figures, such as tensors to differentiate by."""
        given = {"count": count, "reward_mean": reward_mean, "reward_ss": reward_ss}
        changes: dict[str, Any] = {name: x.clone() for name, x in given.items() if x is not None}
        for name, values in changes.items():
            if values.shape != self.count.shape or anywhere(~values.isfinite()):
                raise InputError(f"{name} must hold {len(self.count)} finite numbers.")
            if name != "reward_mean" and anywhere(values < 0):
                raise InputError(f"{name} must not be negative.")
        return replace(self, **changes)

    def merge(self, *others: "Statistics") -> "Statistics":
        """The statistics of all the logs together. States and actions are matched by label."""
        parts = (self, *others)
        states = Labels.union([part.states for part in parts])
        actions = Labels.union([part.actions for part in parts])
        start_counts = torch.cat([part.start_counts for part in parts]).new_zeros(len(states))
        state, action, outcome = [], [], []
        for part in parts:
            moved = states.positions_of(part.states).to(self.pair.device)
            start_counts.index_add_(0, moved, part.start_counts.to(start_counts))
            state.append(moved[part.state])
            action.append(actions.positions_of(part.actions).to(moved.device)[part.action])
            outcome.append(torch.cat([moved, moved.new_full((1,), len(states))])[part.outcome])
        return Statistics.from_entries(
            state=torch.cat(state),
            action=torch.cat(action),
            outcome=torch.cat(outcome),
            count=torch.cat([part.count for part in parts]),
            reward_mean=torch.cat([part.reward_mean for part in parts]),
            reward_ss=torch.cat([part.reward_ss for part in parts]),
            states=states,
            actions=actions,
            start_counts=start_counts,
            largest_reward=max(part.largest_reward for part in parts),
            marks_termination=any(part.marks_termination for part in parts),
        )

    def ending_at_dead_ends(self) -> "Statistics":
        """The statistics with every move into a dead end counted as terminal."""
        ends = torch.cat([self.dead_ends, self.dead_ends.new_ones(1)])[self.outcome]
        return Statistics.from_entries(
            state=self.state,
            action=self.action,
            outcome=torch.where(ends, len(self.states), self.outcome),
            count=self.count,
            reward_mean=self.reward_mean,
            reward_ss=self.reward_ss,
            states=self.states,
            actions=self.actions,
            start_counts=self.start_counts,
            largest_reward=self.largest_reward,
            marks_termination=True,
        )


def _group(key: Tensor, n_keys: int) -> tuple[Tensor, Tensor]:
    """The distinct keys in order, and each key's rank among them."""
    if n_keys > 32 * len(key):
        return torch.unique(key, return_inverse=True)
    # Few possible keys: marking them beats sorting.
    distinct = key.new_zeros(n_keys, dtype=torch.bool).index_fill_(0, key, True).nonzero()[:, 0]
    rank = key.new_empty(n_keys, dtype=torch.int32)
    rank[distinct] = torch.arange(len(distinct), dtype=torch.int32, device=key.device)
    return distinct, rank.index_select(0, key).long()


def pool_moments(
    group: Tensor, n_groups: int, count: Tensor, mean: Tensor, ss: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Count, mean and centred sum of squares of each group of samples.

    Deviations are taken from one of the group's own values, so an offset costs no digits and
    equal rewards give a sum of squares of exactly zero.
    """

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(n_groups).index_add(0, group, values)

    pooled_count = total(count)
    anchor = mean.new_zeros(n_groups).scatter_reduce(
        0, group, mean.detach(), "amax", include_self=False
    )
    deviation = mean - anchor[group]
    shift = total(count * deviation) / pooled_count
    return pooled_count, anchor + shift, total(ss + count * (deviation - shift[group]) ** 2)
