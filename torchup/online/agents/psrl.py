"""Posterior sampling: Strens (2000); Osband, Russo and Van Roy (2013)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from torchup.online.agent import Agent, check_gamma

# A Dirichlet with one prior count in all puts nearly all of it on a few outcomes, so a sample
# spreads it over this many random ones instead of over every state.
_PRIOR_OUTCOMES = 4
_PRIOR_COUNT = 1.0
_REWARD_SCALE = 0.5


@dataclass(kw_only=True, eq=False)
class Psrl(Agent):
    """Draws a model from the posterior and follows its best policy until the next draw.

    Each pair has one prior observation of its outcome, and a normal-gamma prior on its reward with
    the scale of half the reward range. `q` belongs to the model drawn last. By default a draw
    lasts 1 / (1 − γ) steps, and gets three times as many sweeps.
    """

    replan_every: int = None  # type: ignore[assignment]
    sweeps: int = None  # type: ignore[assignment]
    q_is_return: ClassVar[bool] = False

    def __post_init__(self) -> None:
        horizon = round(1 / (1 - check_gamma(self.gamma)))
        self.replan_every = horizon if self.replan_every is None else self.replan_every
        self.sweeps = 3 * horizon if self.sweeps is None else self.sweeps
        super().__post_init__()

    def plan(self) -> None:
        seed = np.random.SeedSequence([self.seed, self.steps]).generate_state(1, np.uint64)[0]
        generator = torch.Generator(device=self._device).manual_seed(int(seed))
        outcome, p = self._draw_transitions(generator)
        layout, weights = replace(self.experience.layout, outcome=outcome), self.gamma * p
        reward = self._draw_rewards(generator).to(self.dtype)
        for _ in range(self.sweeps):
            self.q = reward + layout.expect(weights, self.best_value(self.q))

    def _draw_transitions(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        seen, shape = self.experience, (*self.q.shape, _PRIOR_OUTCOMES)
        n_outcomes, each = self.n_states + self.episodic, _PRIOR_COUNT / _PRIOR_OUTCOMES
        unseen = torch.randint(n_outcomes, shape, generator=generator, device=self._device)
        count = torch.cat([seen.count, seen.count.new_full(shape, each)], -1)
        mass = _gamma(count.clamp(min=each), generator) * (count > 0)
        p = mass / mass.sum(-1, keepdim=True)
        return torch.cat([seen.outcome, unseen], -1), p.to(self.dtype)

    def _draw_rewards(self, generator: torch.Generator) -> Tensor:
        seen, (low, high) = self.experience, self.reward_bounds
        visits, guess = seen.visits, min(max(0.0, low), high)
        mean = ((seen.count * seen.reward_mean).sum(-1) + guess) / (visits + 1)
        spread = seen.reward_ss + seen.count * (seen.reward_mean - mean[..., None]) ** 2
        rate = (_REWARD_SCALE * (high - low)) ** 2 + (spread.sum(-1) + (guess - mean) ** 2) / 2
        variance = rate / _gamma(1 + visits / 2, generator) / (visits + 1)
        return mean + variance.sqrt() * torch.empty_like(mean).normal_(generator=generator)


def _gamma(shape: Tensor, generator: torch.Generator) -> Tensor:
    # torch.distributions.Gamma calls this too, but takes no generator.
    return torch._standard_gamma(shape, generator=generator)
