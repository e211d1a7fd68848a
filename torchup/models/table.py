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
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import largest


@dataclass(frozen=True, eq=False)
class CountTable:
    """Counts and reward moments, in a layout and in the model's dtype.

    Attributes:
        count, reward_ss: entries.
        reward: the entries' mean reward (0 if unseen), less `reward_offset`.
        reward_offset: (*batch,); see `centre_rewards`.
        largest_reward: (*batch,), in absolute value.
        possible: (*batch, K), false for the terminal outcome of a member that never ends.
        live: (*batch, S), false for terminal states, which get no prior.
    """

    layout: EntryLayout
    count: Tensor
    reward: Tensor
    reward_ss: Tensor
    reward_offset: Tensor
    largest_reward: Tensor
    possible: Tensor
    live: Tensor

    @cached_property
    def visits(self) -> Tensor:
        """(*batch, S, A) observations of each pair."""
        return self.layout.per_pair(self.count)

    @cached_property
    def frequencies(self) -> Tensor:
        """The entries' share of their pair's observations."""
        return self.count / self.layout.at_pair(torch.where(self.visits > 0, self.visits, 1))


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
    layout: EntryLayout, weight: Tensor, reward: Tensor, can_end: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The entries of `reward` less their mean, and that (*batch,) offset, both in `dtype`.

    In a continuing task the offset only adds offset / (1 − γ) to every value, so leaving it out
    of the arithmetic keeps the digits that σ depends on. Where episodes `can_end`, it is 0.
    """
    _check_range(reward, dtype)
    total = layout.per_pair(weight * reward).sum((-2, -1))
    mean = safe_divide(total, layout.per_pair(weight).sum((-2, -1))).detach()
    offset = torch.where(can_end, 0, mean).to(dtype)
    each = offset.reshape(offset.shape + (1,) * (reward.ndim - offset.ndim))
    return (reward - each).to(dtype), offset


def _check_range(reward: Tensor, dtype: torch.dtype) -> None:
    """Variances hold squared rewards, times a horizon that needs room too."""
    size, limit = largest(reward), torch.finfo(dtype).max ** 0.3
    if size and not 1 / limit < size < limit:
        wider = ", or use float64" * (dtype != torch.float64)
        raise InputError(
            f"With rewards of up to {size:.1e}, σ² would leave the range of {dtype}. "
            f"Rescale them to between {1 / limit:.1e} and {limit:.1e}{wider}."
        )
