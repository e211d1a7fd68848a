"""The papers' estimators: a Dirichlet posterior, and its frequentist limit."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.dynamics import Dynamics
from torchup.models.layout import SparseLayout
from torchup.models.noise import ParameterNoise, Unstored
from torchup.models.table import CountTable, EstimatedParameters, check_reward_size
from torchup.numerics.safe import safe_divide


@dataclass(frozen=True)
class Dirichlet:
    """Algorithm 2 of Hans, Duell and Udluft (2011).

    Args:
        alpha: the prior count of every outcome, the terminal one included.
        reward_max: σR of a transition seen at most once; by default the largest absolute reward.
        deterministic_rewards: σR is 0 from the first observation on.
    """

    alpha: float
    reward_max: float | None = None
    _: KW_ONLY
    deterministic_rewards: bool = False
    tried_actions_only: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _check_amount("alpha", self.alpha)
        _check_reward_max(self.reward_max, torch.float64)

    def fit(self, table: CountTable) -> EstimatedParameters:
        prior = self.alpha * table.possible.sum(-1, dtype=table.count.dtype)[..., None, None]
        return _fit(self, table, prior, concentration=table.visits + prior)


@dataclass(frozen=True)
class Frequentist:
    """Relative frequencies: equations 14 and 15 of Hans and Udluft (2010).

    A pair never seen leads anywhere with equal probability, as uncertain as one observation.
    The arguments are those of `Dirichlet`.
    """

    reward_max: float | None = None
    _: KW_ONLY
    deterministic_rewards: bool = False
    tried_actions_only: ClassVar[bool] = False

    def __post_init__(self) -> None:
        _check_reward_max(self.reward_max, torch.float64)

    def fit(self, table: CountTable) -> EstimatedParameters:
        concentration = (table.visits - 1).clamp(min=0)
        return _fit(self, table, torch.zeros_like(table.visits), concentration)


def _check_amount(name: str, value: float) -> None:
    if not (math.isfinite(value) and value >= 0):
        raise InputError(f"{name} must be a finite number, 0 or more; got {value}.")


def _check_reward_max(value: float | None, dtype: torch.dtype) -> None:
    _check_amount("reward_max", value or 0)
    check_reward_size(max(value or 0, 1), dtype, "rewards (reward_max)")


def reward_variance(
    count: Tensor, reward_ss: Tensor, unknown: Tensor, deterministic_rewards: bool
) -> Tensor:
    """σR² of each transition: the variance of its mean, or `unknown` if it cannot be told."""
    if deterministic_rewards:
        return torch.where(count > 0, 0, unknown)
    return torch.where(count > 1, safe_divide(reward_ss, count * (count - 1)), unknown)


def _fit(
    estimator: Dirichlet | Frequentist, table: CountTable, prior: Tensor, concentration: Tensor
) -> EstimatedParameters:
    layout, visits = table.layout, table.visits
    own = safe_divide(visits, visits + prior)
    base = torch.where(visits > 0, safe_divide(prior, visits + prior), 1) * table.live[..., None]
    possible = table.possible.to(visits.dtype)
    uniform = possible / possible.sum(-1, keepdim=True)
    p = layout.at_pair(own) * table.frequencies + layout.at_pair(base) * layout.at_outcome(uniform)
    reward_max = table.largest_reward
    if estimator.reward_max is not None:
        _check_reward_max(estimator.reward_max, visits.dtype)
        reward_max = torch.full_like(reward_max, estimator.reward_max)
    unknown = (reward_max**2)[..., None, None].expand_as(visits)
    variance = reward_variance(
        table.count, table.reward_ss, layout.at_pair(unknown), estimator.deterministic_rewards
    )
    mean_reward = layout.per_pair(p * table.reward)
    rest = None
    if isinstance(layout, SparseLayout):
        each = base / layout.n_outcomes
        rest = Unstored(
            count=layout.n_outcomes - layout.per_pair(torch.ones_like(p)),
            frequency=each,
            reward=-table.reward_offset.expand_as(visits),
            reward_noise=each**2 * unknown,
        )
        mean_reward = mean_reward + rest.count * rest.frequency * rest.reward
    return EstimatedParameters(
        Dynamics(layout, table.frequencies, own, base, uniform),
        mean_reward,
        ParameterNoise(
            layout, p, table.reward, p**2 * variance, torch.ones_like(own), concentration, rest
        ),
    )
