"""Observations laid out for an estimator."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.dynamics import Dynamics
from torchup.models.layout import EntryLayout
from torchup.models.noise import ParameterNoise
from torchup.numerics.caching import cached_property
from torchup.numerics.transforms import peek


@dataclass(frozen=True, eq=False)
class CountTable:
    """Counts and reward moments, in a layout and in the model's dtype.

    Attributes:
        tally, reward_ss: entries. `tally` may be the log's own integers; `count` converts it.
        reward: the entries' mean reward (0 if unseen), less `reward_offset`.
        reward_offset: (*batch,); see `centre_rewards`.
        largest_reward: (*batch,), in absolute value.
        possible: (*batch, K), false for the terminal outcome of a member that never ends.
        live: (*batch, S), false for terminal states, which get no prior.
    """

    layout: EntryLayout
    tally: Tensor
    reward: Tensor
    reward_ss: Tensor
    reward_offset: Tensor
    largest_reward: Tensor
    possible: Tensor
    live: Tensor

    @property
    def count(self) -> Tensor:
        return self.tally.to(self.reward.dtype)

    @cached_property
    def visits(self) -> Tensor:
        """(*batch, S, A) observations of each pair."""
        return self.layout.per_pair(self.count)

    @cached_property
    def never_acted_in(self) -> Tensor:
        """(*batch, S)"""
        return self.visits.sum(-1) == 0

    @cached_property
    def frequencies(self) -> Tensor:
        """The entries' share of their pair's observations."""
        return self.tally / self.layout.at_pair(torch.where(self.visits > 0, self.visits, 1))


class EstimatedParameters(NamedTuple):
    """What an estimator makes of a table. `centred_reward` is (*batch, S, A), less the offset."""

    dynamics: Dynamics
    centred_reward: Tensor
    noise: ParameterNoise


class Estimator(Protocol):
    """Turns observations into a model's parameters and their uncertainty."""

    @property
    def tried_actions_only(self) -> bool:
        """Whether `solve` keeps, by default, to the actions tried in each state."""

    def fit(self, table: CountTable) -> EstimatedParameters: ...


def centre_rewards(
    weight: Tensor, reward: Tensor, can_end: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The entries of `reward` less a (*batch,) offset that all share, and that offset, in `dtype`.

    In a continuing task the offset only adds offset / (1 − γ) to every value, so leaving it out
    of the arithmetic keeps the digits that σ depends on. It is the number nearest to 0 in the
    range of the rewards that have `weight`, so no reward grows by it and loses digits. It is 0
    where episodes `can_end`, and where it would save less than one binary digit.
    """
    plain, counted = reward.detach().flatten(can_end.ndim), weight.flatten(can_end.ndim) > 0
    size = peek(plain.abs().amax(-1))
    if (size > 0).any():
        for extreme in size[size > 0].aminmax():
            check_reward_size(float(extreme), dtype)
    low = torch.where(counted, plain, torch.inf).amin(-1)
    high = torch.where(counted, plain, -torch.inf).amax(-1)
    offset = low.relu() - (-high).relu()
    offset = torch.where(can_end | (low > high) | (offset.abs() < high - low), 0, offset).to(dtype)
    each = offset.reshape(offset.shape + (1,) * (reward.ndim - offset.ndim))
    return (reward - each).to(dtype), offset


def check_reward_size(size: float, dtype: torch.dtype, name: str = "rewards") -> None:
    """Variances hold squared rewards, times a horizon that needs room too."""
    limit = torch.finfo(dtype).max ** 0.3
    if size and not 1 / limit < size < limit:
        wider = "" if dtype == torch.float64 else ", or use float64"
        raise InputError(
            f"With {name} of up to {size:.1e}, σ² would leave the range of {dtype}. "
            f"Rescale them to between {1 / limit:.1e} and {limit:.1e}{wider}."
        )
