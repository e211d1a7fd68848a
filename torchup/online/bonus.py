"""The terms of the bonus by which `auto` and `neural` explore, for tensors and arrays alike.

A pair was tried n times. Its *neglect* is log(1 + its fair share of the steps / n).
"""

from typing import Any

# Chosen on the development half of experiments/exploration_families.py.
NOISE_WEIGHT, POOLED_WEIGHT, NOVELTY = 0.4, 0.5, 0.2


def squared_noise(squares: Any, pooled: Any, neglect: Any, n: Any) -> Any:
    """From the pair's centred sum of squares. A few equal results do not show that it has no noise,
    so it borrows the `pooled` variance of all pairs."""
    return NOISE_WEIGHT * neglect * (squares + POOLED_WEIGHT * neglect**2 * pooled) / n**2


def unseen_chance(neglect: Any, n: Any, varied: Any = 0, retried: Any = 0) -> Any:
    """Of a result that the pair has not shown. It is small if few `retried` pairs have `varied`."""
    prior_count = NOVELTY * neglect * (varied + 1) / (retried + 1)
    return prior_count / (n + prior_count)


def untried_bonus(neglect: Any, headroom: Any, span: float, gamma: float) -> Any:
    """The `headroom` above the mean reward for ever, times its share of the rewards' `span`."""
    return neglect**0.5 * headroom * (headroom / span) / (1 - gamma)
