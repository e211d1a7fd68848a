"""An offer that worked when the log began, and no longer does."""

from dataclasses import dataclass

import numpy as np

from torchup.data.labels import Labels
from torchup.domains.hidden.world import Array, HiddenWorld, wander


@dataclass(frozen=True)
class FadingOffer(HiddenWorld):
    """Action 1 adds 0.8 to a step in the log's first episode, and −0.4 in its last and after it."""

    name = "fading-offer"
    states = Labels(range(3))
    gamma, episodes, horizon, logging_policy = 0.9, 2000, 10_000, 0.5

    def begin(self, age: Array, random: np.random.Generator) -> Array:
        return np.stack([np.ones_like(age), 0.8 - 1.2 * age])

    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        level, effect = hidden
        reward = random.normal(1 + 0.5 * level + effect * action)
        level = wander(level, 0.3, 0.3, random)
        return np.stack([level, effect]), reward, random.random(len(level)) < 0.1
