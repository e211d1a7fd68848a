"""Posterior sampling: Strens (2000); Osband, Russo and Van Roy (2013)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.numerics.torch_private import standard_gamma
from torchup.online.agent import Agent
from torchup.online.base import check_gamma
from torchup.online.experience import Slots

_PRIOR_COUNT = 0.1
# A Dirichlet this weak puts nearly all its prior on a few outcomes, so a draw spreads the prior
# over this many random ones instead of over every state.
_PRIOR_OUTCOMES = 4
# The prior's guess at the noise of a reward, as a share of the reward range.
_REWARD_SCALE = 0.03
# A drawn model may favour a harmful loop, which the agent follows until the next draw.
_DRAWS_A_HORIZON = 5


@dataclass(kw_only=True, eq=False)
class Psrl(Agent):
    """Draws a model from the posterior and follows its best policy until the next draw.

    Each pair has a Dirichlet prior on its outcome and a normal-gamma prior on its reward, both
    worth a tenth of an observation. `q` belongs to the model drawn last. By default a draw gets
    1 / (1 − γ) sweeps, and lasts a fifth as many steps.
    """

    replan_every: int = None  # type: ignore[assignment]
    sweeps: int = None  # type: ignore[assignment]
    q_is_return = False
    registered_as = "psrl"

    def __post_init__(self) -> None:
        horizon = round(1 / (1 - check_gamma(self.gamma)))
        if self.replan_every is None:
            self.replan_every = max(horizon // _DRAWS_A_HORIZON, 1)
        if self.sweeps is None:
            self.sweeps = horizon
        super().__post_init__()

    def plan(self) -> None:
        generator = self._draws.generator(self.steps)
        outcome, p = self._draw_transitions(generator)
        reward = (p * self._draw_rewards(generator).to(self.dtype)[..., None]).sum(-1)
        for _ in range(self.sweeps):
            self.q = reward + Slots(outcome).expect(p, self.gamma * self.best_value(self.q))

    def _draw_transitions(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        seen, shape = self.experience, (*self.q.shape, _PRIOR_OUTCOMES)
        n_outcomes, each = self.n_states + self.episodic, _PRIOR_COUNT / _PRIOR_OUTCOMES
        unseen = torch.randint(n_outcomes, shape, generator=generator, device=self._device)
        count = torch.cat([seen.count, seen.count.new_full(shape, each)], -1)
        mass = standard_gamma(count.clamp(min=each), generator) * (count > 0)
        p = mass / mass.sum(-1, keepdim=True)
        return torch.cat([seen.outcome, unseen], -1), p.to(self.dtype)

    def _draw_rewards(self, generator: torch.Generator) -> Tensor:
        seen, (low, high) = self.experience, self.reward_bounds
        visits, guess = seen.visits, min(max(0.0, low), high)
        weight = visits + _PRIOR_COUNT
        mean = ((seen.count * seen.reward_mean).sum(-1) + _PRIOR_COUNT * guess) / weight
        spread = seen.reward_ss + seen.count * (seen.reward_mean - mean[..., None]) ** 2
        spread = spread.sum(-1) + _PRIOR_COUNT * (guess - mean) ** 2
        rate = (_REWARD_SCALE * (high - low)) ** 2 + spread / 2
        variance = rate / standard_gamma(1 + visits / 2, generator) / weight
        return mean + variance.sqrt() * torch.empty_like(mean).normal_(generator=generator)
