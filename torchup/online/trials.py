"""Trials of a tabular domain."""

import torch
from torch import Tensor

from torchup.domains.domain import Domain
from torchup.domains.environment import Step
from torchup.online.draws import OUTCOME, START, Draws


class TabularTrials:
    """N trials of a `Domain` on the numbers of `Draws`. No step waits for the device.

    Attributes:
        state, age: (N,) the states to act in, and the steps since their episodes began.
    """

    def __init__(self, domain: Domain, draws: Draws) -> None:
        self.domain, self._draws = domain, draws
        self.steps = 0
        self.state = domain.reset(draws.at(0, START))
        self.age = torch.zeros_like(self.state)

    @property
    def available(self) -> Tensor | None:
        return None if self.domain.available is None else self.domain.available[self.state]

    @property
    def horizon(self) -> int:
        return self.domain.horizon or torch.iinfo(torch.int64).max

    def step(self, action: Tensor) -> Step:
        noise = self._draws.at(self.steps, OUTCOME)
        normal = None if self.domain.reward_std is None else self._draws.normal(self.steps)
        self.state, reward, terminated = self.domain.step(self.state, action, noise, normal)
        self.steps, self.age = self.steps + 1, self.age + 1
        step = Step(self.state, reward, terminated, self.age >= self.horizon, self.available)
        if self.domain.episodic or self.domain.horizon:
            ended = terminated | step.truncated
            first = self.domain.reset(self._draws.at(self.steps, START))
            self.state, self.age = first.where(ended, self.state), self.age.masked_fill(ended, 0)
        return step
