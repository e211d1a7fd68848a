"""Random numbers that are a function of the seed, the trial, the step and their purpose.

No generator has a state, so a run is the same on any device, in a batch of any size, compiled
or not, and however often it is stopped and resumed.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_seed

PURPOSES = 4
# The two halves of a Gaussian number. They count from a step that no run reaches.
RADIUS, ANGLE = 2**62, 2**62 + 1
UNIT = 2.0**-53
_BLOCK = 1 << 15
_MOST_STEPS_AHEAD = 512


def mix(z: Any) -> Any:
    """SplitMix64's finaliser on int64, whose products wrap. The masks make the shifts logical."""
    z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return z ^ ((z >> 31) & 0x1FFFFFFFF)


class Draws:
    """Uniform float64 numbers in [0, 1), one for each trial, step and purpose."""

    def __init__(self, seed: int, trials: int, device: torch.device) -> None:
        trial = torch.arange(1, trials + 1, dtype=torch.int64, device=device)
        self._seed = seed
        self.keys = mix(mix(mix(trial) ^ check_seed(seed)))
        self._ahead = min(max(_BLOCK // trials, 1), _MOST_STEPS_AHEAD)
        self._blocks: dict[int, tuple[int, Tensor]] = {}

    def at(self, step: int, purpose: int) -> Tensor:
        """The (trials,) numbers of one step."""
        block, row = divmod(step, self._ahead)
        if purpose not in self._blocks or self._blocks[purpose][0] != block:
            first, device = block * self._ahead, self.keys.device
            steps = torch.arange(first, first + self._ahead, dtype=torch.int64, device=device)
            bits = mix(self.keys ^ mix(steps * PURPOSES + purpose)[:, None])
            self._blocks[purpose] = block, ((bits >> 11) & (2**53 - 1)).double() * UNIT
        return self._blocks[purpose][1][row]

    def normal_at(self, step: int) -> Tensor:
        """The (trials,) standard normal numbers of one step, by Box and Muller's method."""
        radius = (-2 * (1 - self.at(step, RADIUS)).log()).sqrt()
        return radius * (2 * math.pi * self.at(step, ANGLE)).cos()

    def generator(self, step: int) -> torch.Generator:
        """For a step that needs many numbers. These do depend on the batch and the device."""
        seed = np.random.SeedSequence([self._seed, step]).generate_state(1, np.uint64)[0]
        return torch.Generator(device=self.keys.device).manual_seed(int(seed))
