"""The cart and pole of Barto, Sutton and Anderson (1983), logged in coarse bins."""

import math
from dataclasses import dataclass

import numpy as np

from torchup.data.labels import Labels
from torchup.domains.hidden.world import Array, HiddenWorld

_ANGLE_CUTS, _SPEED_CUTS = (-0.07, 0, 0.07), (-0.5, 0, 0.5)
# The constants of Gymnasium's CartPole-v1.
_GRAVITY, _POLE_MASS, _TOTAL_MASS, _HALF_LENGTH, _FORCE, _TICK = 9.8, 0.1, 1.1, 0.5, 10.0, 0.02
_TRACK, _FALLEN = 2.4, math.radians(12)


@dataclass(frozen=True)
class BinnedPole(HiddenWorld):
    """The state is 4 · (the angle's bin) + the bin of the angular speed. Every step pays 1.

    The cart is pushed `against` the way that the pole is turning, or `with` it.
    """

    name = "binned-pole"
    states, actions = Labels(range(16)), Labels(("against", "with"))
    gamma, episodes, horizon, logging_policy = 0.95, 1000, 500, 0.6

    def begin(self, age: Array, random: np.random.Generator) -> Array:
        return random.uniform(-0.05, 0.05, (4, len(age)))

    def observe(self, hidden: Array) -> Array:
        return 4 * np.digitize(hidden[2], _ANGLE_CUTS) + np.digitize(hidden[3], _SPEED_CUTS)

    def advance(
        self, hidden: Array, action: Array, random: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        _, speed, angle, turning = hidden
        force = np.where((turning >= 0) == (action == 1), _FORCE, -_FORCE)
        sin, cos, share = np.sin(angle), np.cos(angle), _POLE_MASS / _TOTAL_MASS
        push = force / _TOTAL_MASS + share * _HALF_LENGTH * turning**2 * sin
        twist = (_GRAVITY * sin - cos * push) / (_HALF_LENGTH * (4 / 3 - share * cos**2))
        shove = push - share * _HALF_LENGTH * twist * cos
        moved = hidden + _TICK * np.stack([speed, shove, turning, twist])
        return moved, np.ones_like(angle), (abs(moved[0]) > _TRACK) | (abs(moved[2]) > _FALLEN)
