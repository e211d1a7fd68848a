"""A promotion that pays at once, and tires the customer for a few steps."""

from dataclasses import dataclass

import numpy as np

from torchup.data.labels import Labels
from torchup.data.scalars import check_between
from torchup.domains.hidden.world import Array, HiddenWorld, wander


@dataclass(frozen=True)
class Fatigue(HiddenWorld):
    """The log shows the customer's level, but not how tired of action 1 they are.

    Attributes:
        cost: how much tiredness takes off the reward. At 0 the logged state is Markov.
        memory: the share of the tiredness that lasts to the next step.
    """

    cost: float = 1.0
    memory: float = 0.6

    name = "fatigue"
    states = Labels(range(3))
    gamma, episodes, horizon, logging_policy = 0.9, 2000, 10_000, 0.3

    def __post_init__(self) -> None:
        check_between("cost", self.cost, -1e6, 1e6)
        check_between("memory", self.memory, 0, 1)

    def begin(self, age: Array, random: np.random.Generator) -> Array:
        return np.stack([np.ones_like(age), np.zeros_like(age)])

    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        level, tired = hidden
        reward = random.normal(1 + 0.5 * level + 0.6 * action - 1.6 * self.cost * tired**2)
        level = wander(level, 0.25 + 0.1 * action, 0.3, random)
        tired = self.memory * tired + (1 - self.memory) * action
        return np.stack([level, tired]), reward, random.random(len(level)) < 0.08
