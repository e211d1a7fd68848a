"""One outcome per another, such as the cost per conversion."""

import torch

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.influence import Influence
from torchup.data.spread import estimate_of
from torchup.data.transitions import Transitions


def ratio_of(top: Influence, bottom: Influence, log: Transitions, level: float) -> Estimate | None:
    """With Fieller's interval: the ratios r for which top − r · bottom could be 0.

    It is None where `bottom` could be 0 itself, as the ratio then has no bound.
    """
    z, below = normal_quantile(level), estimate_of(bottom, log, level=level)
    low, high = below.interval(level)
    if low <= 0 <= high or below.value.abs() <= z * below.std:
        return None
    ratio = estimate_of(top / bottom, log, level=level)
    # At r = ratio + t, the variance of top − r · bottom is a parabola in t, over bottom².
    slack = (below.std / below.value) ** 2
    step = ratio.std / slack.sqrt() if slack > 0 else ratio.std
    moved = estimate_of((top - bottom * (ratio.value + step)) * (1 / below.value), log).std ** 2
    tilt = ((moved - ratio.std**2 - slack * step**2) / (2 * step)).nan_to_num()
    room = 1 - z**2 * slack
    centre, half = z * tilt / room, ((z * tilt) ** 2 + room * ratio.std**2).sqrt() / room
    sides = torch.stack([half - centre, half + centre])
    return Estimate(ratio.value, ratio.std, ratio.degrees_of_freedom, sides)
