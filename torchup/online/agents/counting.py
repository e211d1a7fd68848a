"""R-Max and MBIE-EB, whose optimism depends on counts alone."""

from dataclasses import dataclass

from torchup.data.scalars import check_int64
from torchup.online.agent import Agent
from torchup.online.arguments import check_beta
from torchup.online.compiled.tables import COUNTING


@dataclass(kw_only=True, eq=False)
class _CountingAgent(Agent):
    """Value iteration on relative frequencies. A pair not yet known has the highest value."""

    q_is_return, _twin = False, COUNTING

    def _optimism(self) -> tuple[int, float]:
        """The visits that make a pair known, and its bonus times √visits."""
        raise NotImplementedError

    @property
    def _highest_value(self) -> float:
        # Where every reward is a cost, the best that can happen is to end after one step.
        best = self.reward_bounds[1]
        return best if best < 0 and self.episodic else best / (1 - self.gamma)

    def plan(self) -> None:
        seen, (known_after, bonus) = self.experience, self._optimism()
        known, visits = seen.visits >= known_after, seen.visits.clamp(min=1)
        p = (seen.count / visits[..., None]).to(self.dtype)
        reward = (p * seen.reward_mean.to(self.dtype)).sum(-1)
        extra = (bonus / visits.sqrt()).to(self.dtype)
        for _ in range(self.sweeps):
            q = reward + seen.layout.expect(p, self.gamma * self.best_value(self.q)) + extra
            self.q = q.where(known, self._highest_value)

    def _twin_settings(self) -> dict[str, float]:
        known_after, bonus = self._optimism()
        return {"known_after": known_after, "bonus": bonus, "unseen": self._highest_value}


@dataclass(kw_only=True, eq=False)
class RMax(_CountingAgent):
    """Brafman and Tennenholtz's R-Max: a pair is worth Rmax / (1 − γ) until it has been tried
    `known_after` times."""

    known_after: int = 5
    registered_as = "r-max"

    def __post_init__(self) -> None:
        self.known_after = check_int64("known_after", self.known_after)
        super().__post_init__()

    def _optimism(self) -> tuple[int, float]:
        return self.known_after, 0.0


@dataclass(kw_only=True, eq=False)
class MbieEb(_CountingAgent):
    """Strehl and Littman's MBIE-EB: a pair tried n times gets the bonus β·Rmax / (1 − γ) / √n.

    Where no reward is positive, the largest cost stands in for Rmax.
    """

    beta: float = 0.01
    registered_as = "mbie-eb"

    def __post_init__(self) -> None:
        self.beta = check_beta(self.beta)
        super().__post_init__()

    def _optimism(self) -> tuple[int, float]:
        low, high = self.reward_bounds
        return 1, self.beta * (high if high > 0 else -low) / (1 - self.gamma)
