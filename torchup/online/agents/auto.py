"""The default agent, which has nothing to tune."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.models.dirichlet import reward_variance
from torchup.models.noise import ParameterNoise
from torchup.online.agent import Agent
from torchup.online.compiled.tables import AUTO, Constants
from torchup.online.experience import SlotLayout

# The prior count of "an outcome not seen yet".
_PRIOR = 0.2
# ξ = _XI·√log(2 + steps).
_XI = -0.05
# An unseen outcome may lead anywhere, so its σ is that of many steps' rewards.
_UNSEEN_STEPS = 13.5


@dataclass(kw_only=True, eq=False)
class Auto(Agent):
    """Acts on Q − ξσQ, where σQ adds up standard deviations and |ξ| grows slowly.

    DUIPI adds variances along a path as if its errors were independent, so a far-off unknown
    fades. This agent takes the other extreme, σQ = √u + γ P σV, with u the variance of one backup.
    That is an upper bound on the full σQ, and as cheap as Q itself. Q − ξσQ then obeys a Bellman
    equation, so the policy settles, while Q stays the policy's expected return.

    Each pair keeps the outcomes that it has seen, and one unseen outcome that leads to a random
    state. That outcome's σ is smaller where mistakes cost more than successes pay.
    """

    sweeps: int = 2
    q_std: Tensor = field(init=False, repr=False)
    registered_as = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.q_std = torch.zeros_like(self.q)
        low, high = self.reward_bounds
        gain = min((size for size in (abs(high), high - low) if size > 0), default=1.0)
        self._unseen_reward = max(low, 0.0)
        self._unseen_std = _UNSEEN_STEPS * gain * math.sqrt(gain / max(high - low, gain))

    @property
    def xi(self) -> float:
        """The weight of σQ now."""
        return _XI * math.sqrt(math.log(2 + self.steps))

    def scores(self) -> Tensor:
        return self.q - self.xi * self.q_std

    def plan(self) -> None:
        layout, noise = self._model()
        for _ in range(self.sweeps):
            action = self.best_action(self.scores())
            v, v_std = (self._continuation(table, action) for table in (self.q, self.q_std))
            self.q = noise.mean_target(v)
            self.q_std = noise.covariance(v).sqrt() + layout.expect(noise.frequencies, v_std)

    def _continuation(self, table: Tensor, action: Tensor) -> Tensor:
        """(N, S + 2) the discounted value of each state, of the end, and of the unseen outcome."""
        values = self.gamma * table.gather(-1, action)[..., 0]
        return torch.cat([pad(values, (0, 1)), values.mean(-1, keepdim=True)], -1)

    def _model(self) -> tuple[SlotLayout, ParameterNoise]:
        seen, unseen = self.experience, self.n_states + 1
        variance = reward_variance(seen.count, seen.reward_ss, seen.count.new_zeros(()), False)
        count, reward, variance = (
            pad(slots, (0, 1), value=last).to(self.dtype)
            for slots, last in (
                (seen.count, _PRIOR),
                (seen.reward_mean, self._unseen_reward),
                (variance, self._unseen_std**2),
            )
        )
        outcome = pad(seen.outcome, (0, 1), value=unseen)
        layout = SlotLayout(self.n_states, self.n_actions, unseen + 1, outcome)
        total = count.sum(-1)
        p = count / total[..., None]
        return layout, ParameterNoise(
            layout, p, reward, p**2 * variance, torch.ones_like(total), total
        )

    def _twin(self) -> Constants:
        return Constants(
            AUTO, xi=_XI, prior=_PRIOR, unseen=self._unseen_reward, unseen_std=self._unseen_std
        )
