"""The interval of a model that has kept only its statistics, and no rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evidence
from torchup.inference.auditing.ladder import LEAST_EFFECTIVE_ROWS
from torchup.inference.auditing.steps import signed
from torchup.numerics.safe import safe_divide, safe_sqrt


def without_rows(evidence: Evidence, solutions: Sequence[Any]) -> Estimate:
    """σ with the error of a counted start, and an interval that allows for rare events.

    Statistics do not show a skew. So where a pair should hold only a few rewards of the largest
    size, the interval gives it at least the variance of its state's rewards, as a score test does.
    """
    std = safe_sqrt(evidence.estimate.std**2 + evidence.start_variance)
    if (seen := solutions[0].model.statistics) is None:
        return replace(evidence.estimate, std=std)
    count, squares = seen.visits.detach().double(), seen.reward_squares
    pooled = safe_divide(squares.sum(-1, keepdim=True), count.sum(-1, keepdim=True))
    is_few = count * pooled < LEAST_EFFECTIVE_ROWS * seen.largest_reward**2
    # A pair seen once or never has the estimator's own allowance.
    lacking = (
        safe_divide((pooled - safe_divide(squares, count)).relu(), count) * is_few * (count > 1)
    )
    visits = signed([each.occupancy().detach() for each in solutions])
    side = safe_sqrt(std**2 + (visits**2 * lacking.to(visits)).sum((-2, -1)))
    return replace(evidence.estimate, std=std, sides=torch.stack([side, side], -1))
