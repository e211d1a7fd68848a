"""The default agent, which has nothing to tune."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torchup.online.agent import Agent
from torchup.online.bonus import squared_noise, unseen_chance, untried_bonus
from torchup.online.compiled.auto import XI
from torchup.online.compiled.tables import AUTO


@dataclass(kw_only=True, eq=False)
class Auto(Agent):
    """Acts on Q plus a bonus b = σQ / 4, which allows for noise and for outcomes not seen yet.

    Q is the return of the agent's own policy in the observed frequencies. For a pair that was tried
    n times in t steps, with the *neglect* L = log(1 + t / (S·A·n)),

        b = √(0.4 L u + (γ Σ P b′)²) + what an unseen outcome may add.

    u is the variance of the pair's backup, and b′ the next state's bonus. The errors of different
    steps are independent, so they add as squares, and the first term grows with the root of the
    depth. L grows without bound for a pair that the agent avoids, so an action that was unlucky at
    first is tried again. The manual's page on agents explains each term.

    >>> import torchup as tu
    >>> agent = tu.online.Auto(n_states=1, n_actions=2, reward_bounds=(0, 1), gamma=0.5)
    >>> for _ in range(20):
    ...     action = agent.act(0)
    ...     agent.observe(0, action, 0.5 * action, 0, terminated=True)
    >>> agent.q[0, 0].tolist(), agent.visits[0, 0].tolist()
    ([0.0, 0.5], [1, 19])
    """

    sweeps: int = 2
    q_std: Tensor = field(init=False, repr=False)

    registered_as, _twin = "auto", AUTO

    def __post_init__(self) -> None:
        super().__post_init__()
        self.q_std = torch.zeros_like(self.q)
        low, high = self.reward_bounds
        # The end of an episode is like a reward of 0 for ever.
        ceiling = max(high, 0.0) if self.episodic else high
        # Equal bounds give no scale, and may only mean that no other reward has been found yet.
        self._ceiling = ceiling if ceiling > low else low + (abs(low) or 1.0)

    @property
    def xi(self) -> float:
        """The weight of σQ."""
        return XI

    def scores(self) -> Tensor:
        return self.q - XI * self.q_std

    def plan(self) -> None:
        seen, layout = self.experience, self.experience.layout
        tried, n = seen.visits > 0, seen.visits.clamp(min=1)
        p, reward_ss = seen.count / n[..., None], seen.reward_ss.sum(-1)
        neglect = (self.steps / (self.n_states * self.n_actions) / n).log1p()
        unseen, visited, retried = self._unseen(neglect), tried.any(-1, keepdim=True), n > 1

        def squares(values: Tensor) -> Tensor:
            """Centred, over a pair's observations, with the noise of its rewards."""
            centred = values - (p * values).sum(-1, keepdim=True)
            return reward_ss + (seen.count * centred**2).sum(-1)

        for _ in range(self.sweeps):
            action = self.best_action(self.scores())
            v, v_std = (table.double().gather(-1, action) for table in (self.q, self.q_std))
            onward = layout.at_outcome(self.gamma * v[..., 0])
            target = seen.reward_mean + onward
            pooled = _total(squares(onward) / (n - 1).clamp(min=1)) / _total(retried).clamp(min=1)
            noise = squared_noise(squares(target), pooled, neglect, n)
            carried = layout.expect(p, -XI * self.gamma * v_std[..., 0])
            bonus = unseen + (noise + carried**2).sqrt() * tried
            usual = _total(v * visited) / _total(visited).clamp(min=1)
            self.q = (p * target).sum(-1).where(tried, usual).to(self.dtype)
            self.q_std = (bonus / -XI).to(self.dtype)

    def _unseen(self, neglect: Tensor) -> Tensor:
        """(N, S, A) the part of the bonus that stands for results which no pair has shown."""
        seen, (low, high), horizon = self.experience, self.reward_bounds, 1 / (1 - self.gamma)
        visits, paid = seen.visits, (seen.count * seen.reward_mean).sum(-1)
        n, visited = visits.clamp(min=1), visits.sum(-1, keepdim=True) > 0

        varies = (seen.count[..., 0] < visits) | (seen.reward_ss[..., 0] > 0)
        chance = unseen_chance(neglect, n, _total(varies), _total(visits > 1))
        better_reward = chance * (self._ceiling - paid / n).clamp(min=0)

        best = seen.reward_mean.where(seen.count > 0, low).flatten(1).amax(1)[:, None, None]
        states_remain = _total(~(visited | self.ended_in[..., None])) > 0
        promise = (high - best).clamp(min=0) * horizon / (_total(visited) + 1)
        new_state = unseen_chance(neglect, n) * promise.where(states_remain, 0)

        headroom = (self._ceiling - _total(paid) / max(self.steps, 1)).clamp(min=0)
        untried = untried_bonus(neglect, headroom, self._ceiling - low, self.gamma)
        return (better_reward + new_state).where(visits > 0, untried)

    def _twin_settings(self) -> dict[str, float]:
        low, high = self.reward_bounds
        return {"xi": XI, "low": low, "high": high, "ceiling": self._ceiling}


def _total(table: Tensor) -> Tensor:
    """(N, 1, 1) each trial's sum."""
    return table.double().sum((1, 2), keepdim=True)
