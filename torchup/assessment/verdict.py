"""From a gain and its σ to a verdict."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchup.data.estimate import Estimate

_VERDICTS = ("worse", "cannot tell", "better")


def direction(gain: Estimate, level: float, margin: Tensor | float = 0.0) -> Tensor:
    """1 where the gain's interval lies above `margin`, −1 where below −`margin`, else 0."""
    low, high = gain.interval(level)
    return (low > margin).long() - (high < -margin).long()


def verdict(direction: Tensor) -> Any:
    """`better`, `worse` or `cannot tell`; nested tuples of them for a batch."""
    return pick(_VERDICTS, direction + 1)


def pick(choices: Sequence[Any], index: Tensor) -> Any:
    """The choice at a 0-dimensional index; nested tuples of choices for a batch."""

    def choose(place: Any) -> Any:
        return tuple(map(choose, place)) if isinstance(place, list) else choices[place]

    return choose(index.tolist())
