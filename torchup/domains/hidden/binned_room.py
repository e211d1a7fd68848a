"""A heated room whose temperature is logged in coarse bins."""

from dataclasses import dataclass

import numpy as np

from torchup.data.labels import Labels
from torchup.domains.hidden.world import Array, HiddenWorld

_CUTS = (17, 20, 23)


@dataclass(frozen=True)
class BinnedRoom(HiddenWorld):
    """A step loses a tenth of the warmth above 10°, and heating adds 2°. Comfort peaks at 21°."""

    name = "binned-room"
    states, actions = Labels(range(len(_CUTS) + 1)), Labels(("off", "heat"))
    gamma, episodes, horizon, logging_policy = 0.9, 500, 60, 0.4

    def begin(self, age: Array, random: np.random.Generator) -> Array:
        return random.uniform(14, 22, (1, len(age)))

    def observe(self, hidden: Array) -> Array:
        return np.digitize(hidden[0], _CUTS)

    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        warmth = random.normal(hidden[0] - 0.1 * (hidden[0] - 10) + 2 * action, 0.3)
        return warmth[None], -((warmth - 21) ** 2) / 10, np.zeros(len(warmth), bool)
