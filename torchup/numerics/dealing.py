"""Share out a sequence evenly, but in no fixed rhythm."""

import numpy as np


def dealt(count: int, hands: int, seed: int = 0) -> np.ndarray:
    """(count,) the hand of each item. Every round gives one to each hand, from a random one on.

    Dealt strictly in turn, arms or sites that alternate in a log would each fall to one hand.
    """
    item = np.arange(count)
    first = np.random.default_rng(seed).integers(hands, size=count // hands + 1)
    return (item + first[item // hands]) % hands
