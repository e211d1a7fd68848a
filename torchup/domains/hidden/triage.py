"""A clinic that treats those who look ill, and logs how likely it was to."""

from dataclasses import dataclass

import numpy as np

from torchup.data.labels import Labels
from torchup.domains.hidden.world import Array, HiddenWorld, wander


@dataclass(frozen=True)
class Triage(HiddenWorld):
    """Action 1 helps a little, but goes mostly to the ill, so the log makes it look harmful.

    Only the logging policy sees who is ill. It moves the chance of action 1 towards 1 for them,
    and towards 0 for the others.
    """

    name = "triage"
    states = Labels(range(3))
    gamma, episodes, horizon, logging_policy = 0.9, 2000, 10_000, 0.5
    logs_propensities = True

    def begin(self, age: Array, random: np.random.Generator) -> Array:
        return np.stack([np.ones_like(age), random.random(len(age)) < 0.5])

    def logging_chance(self, hidden: Array, chance: Array) -> Array:
        return 0.5 * chance + 0.5 * hidden[1]

    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        level, ill = hidden
        reward = random.normal(1 + 0.5 * level + 0.5 * action - 2 * ill)
        ill = np.where(random.random(len(ill)) < 0.2, 1 - ill, ill)
        level = wander(level, 0.3, 0.3, random)
        return np.stack([level, ill]), reward, random.random(len(level)) < 0.1
