"""The default agent, which has nothing to tune."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from torchup.models.backup import backup
from torchup.online.agent import Agent
from torchup.online.compiled.tables import AUTO, Constants
from torchup.online.experience import expectation, with_mean

_XI = -0.25


class AutoConstants(NamedTuple):
    """experiments/exploration_constants.py chooses them, on generated domains.

    Attributes:
        novelty: The prior count of an outcome not seen yet, in a state where all actions vary.
        pooling: As how many pairs a state counts what other states show of varying.
        bonus: The bonus of that outcome, in units of the best reward.
        untried: What an action that was never tried has in place of `bonus`.
        bonus_growth: The factor of the squared neglect, which adds to both.
        noisy: The factor of the σ of a state's rewards, which adds to their unit.
        noise_growth: The factor of neglect × u in the squared bonus.
    """

    novelty: float = 0.4
    pooling: float = 1.0
    bonus: float = 1.0
    untried: float = 32.0
    bonus_growth: float = 0.125
    noisy: float = 4.0
    noise_growth: float = 0.25


@dataclass(kw_only=True, eq=False)
class Auto(Agent):
    """Acts on Q − ξσQ, where σQ adds up standard deviations and widens for neglected pairs.

    DUIPI adds variances along a path as if its errors were independent, so a far-off unknown
    fades. This agent takes the other extreme, σQ = √u + γ P σV, with u the variance of one backup.
    That is an upper bound on the full σQ, and as cheap as Q itself. Q − ξσQ then obeys a Bellman
    equation, so the policy settles, while Q stays the policy's expected return.

    Each pair keeps the outcomes that it has seen, and one unseen outcome that leads to a random
    state. That outcome is less likely where repeated actions have kept giving one result, and its
    σ is smaller where mistakes cost more than successes pay.

    A pair's neglect is the logarithm of its fair share of the steps over its visits, as in the
    bandit rule MOSS of Audibert and Bubeck (2009). It widens u without bound, so an action that
    was unlucky at first is tried again.
    """

    sweeps: int = 2
    q_std: Tensor = field(init=False, repr=False)

    registered_as = "auto"
    constants: ClassVar[AutoConstants] = AutoConstants()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.q_std = torch.zeros_like(self.q)
        (low, high), chosen = self.reward_bounds, self.constants
        gain = min((size for size in (abs(high), high - low) if size > 0), default=1.0)
        self._scaled = Constants(
            AUTO,
            xi=_XI,
            unseen=max(low, 0.0),
            novelty=chosen.novelty,
            pooling=chosen.pooling,
            bonus=chosen.bonus,
            untried=chosen.untried,
            bonus_growth=chosen.bonus_growth,
            scale=gain * (gain / max(high - low, gain)) / abs(_XI),
            noisy=chosen.noisy / abs(_XI),
            noise_growth=chosen.noise_growth / _XI**2,
        )

    @property
    def xi(self) -> float:
        """The weight of σQ."""
        return _XI

    def scores(self) -> Tensor:
        return self.q - self.xi * self.q_std

    def plan(self) -> None:
        c = self._scaled
        model = self.experience.with_unseen(self._prior(), c.unseen, self.dtype)
        fair_share = max(self.steps, 1) / (self.n_states * self.n_actions)
        neglect = (fair_share / self.experience.visits.clamp(min=1)).log().clamp(min=0)
        widening = (1 + c.noise_growth * neglect).to(self.dtype)
        surprise = model.frequencies[..., -1] * self._unseen_std(neglect).to(self.dtype)
        # Episodes only ever end in such a state, so its untried actions promise nothing.
        final = self.ended_in & (self.experience.visits.sum(-1) == 0)
        for _ in range(self.sweeps):
            action = self.best_action(self.scores())
            v, v_std = (
                with_mean(self.gamma * table.gather(-1, action)[..., 0].masked_fill(final, 0))
                for table in (self.q, self.q_std)
            )
            step = backup(model, v)
            local = (widening * step.variance + surprise**2).sqrt()
            self.q, self.q_std = step.mean, local + expectation(model, v_std)

    def _prior(self) -> Tensor:
        """(N, S, A) the unseen outcome's count: `novelty` times the share of the state's retried
        actions whose results varied. That share leans on the one of all states, and that on 1."""
        seen, pooling = self.experience, self._scaled.pooling
        varies = (seen.count[..., 0] < seen.visits) | (seen.reward_ss[..., 0] > 0)
        varied, retried = (x.double().sum(-1, keepdim=True) for x in (varies, seen.visits > 1))
        overall = (varied.sum(1, True) + pooling) / (retried.sum(1, True) + pooling)
        share = (varied + pooling * overall) / (retried + pooling)
        return self._scaled.novelty * share.expand_as(self.q)

    def _unseen_std(self, neglect: Tensor) -> Tensor:
        """(N, S, A) the unseen outcome's σ. It is wider in a state whose rewards are noisy."""
        seen, c = self.experience, self._scaled
        noise = (seen.reward_ss.sum((-2, -1)) / seen.visits.sum(-1).clamp(min=1)).sqrt()
        bonus = torch.full_like(neglect, c.bonus).where(seen.visits > 0, c.untried)
        return (c.scale + c.noisy * noise[..., None]) * (bonus + c.bonus_growth * neglect**2)

    def _twin(self) -> Constants:
        return self._scaled
