"""Machines that differ in ways that the log does not show."""

from dataclasses import dataclass

import numpy as np

from torchup.data.labels import Labels
from torchup.domains.hidden.world import Array, HiddenWorld, wander


@dataclass(frozen=True)
class DifferentUnits(HiddenWorld):
    """Each episode is one unit, with its own base reward and its own effect of action 1.

    Both are 0 on average, so no policy is better than another.
    """

    name = "units"
    states = Labels(range(3))
    gamma, episodes, horizon, logging_policy = 0.9, 40, 500, 0.5

    def begin(self, age: Array, random: np.random.Generator) -> Array:
        return np.stack([np.ones_like(age), *random.normal(0, 0.5, (2, len(age)))])

    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        level, base, effect = hidden
        reward = random.normal(0.5 * level + base + action * effect)
        level = wander(level, 0.3, 0.3, random)
        return np.stack([level, base, effect]), reward, np.zeros(len(level), bool)
