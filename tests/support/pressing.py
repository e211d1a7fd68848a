"""An environment in which the user presses Ctrl-C."""

import signal
from contextlib import contextmanager
from itertools import count

import gymnasium
from gymnasium.envs.toy_text import FrozenLakeEnv


@contextmanager
def lake_with_ctrl_c(at):
    """Gives its Gymnasium id. The steps of all its copies count towards `at`."""
    steps = count(1)

    class Lake(FrozenLakeEnv):
        def step(self, action):
            if next(steps) == at:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    gymnasium.register("PressedLake-v0", Lake)
    try:
        yield "PressedLake-v0"
    finally:
        del gymnasium.registry["PressedLake-v0"]
