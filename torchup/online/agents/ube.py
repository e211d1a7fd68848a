"""The uncertainty Bellman equation: O'Donoghue, Osband, Munos and Mnih (2018)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torchup.online.agent import Agent
from torchup.online.arguments import check_beta


@dataclass(kw_only=True, eq=False)
class Ube(Agent):
    """Acts on Q + β ζ σQ, with a standard normal ζ for each action in each step.

    σQ² = ν + γ² P σV² follows the actions that the agent would draw, and the local uncertainty ν
    is the squared range of the rewards over visits + 1. Q is greedy. Both come from the mean
    model, in which each pair has one prior observation of no reward and a random next state.
    """

    beta: float = 0.1
    sweeps: int = 2
    q_std: Tensor = field(init=False, repr=False)

    registered_as = "ube"

    def __post_init__(self) -> None:
        self.beta = check_beta(self.beta)
        super().__post_init__()
        self.q_std = torch.zeros_like(self.q)

    def scores(self) -> Tensor:
        generator = self._draws.generator(self.steps)
        zeta = torch.empty_like(self.q, dtype=torch.float64).normal_(generator=generator)
        return self.q + self.beta * zeta.to(self.dtype) * self.q_std

    def plan(self) -> None:
        seen, (low, high) = self.experience, self.reward_bounds
        n = (seen.visits + 1).to(self.dtype)
        p = seen.count.to(self.dtype) / n[..., None]
        reward, local = (p * seen.reward_mean.to(self.dtype)).sum(-1), (high - low) ** 2 / n

        def expected(values: Tensor) -> Tensor:
            return seen.layout.expect(p, values) + values.mean(-1)[:, None, None] / n

        drawn, variance = self.best_action(self.scores()), self.q_std**2
        for _ in range(self.sweeps):
            self.q = reward + self.gamma * expected(self.best_value(self.q))
            variance = local + self.gamma**2 * expected(variance.gather(-1, drawn)[..., 0])
        self.q_std = variance.sqrt()
