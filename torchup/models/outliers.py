"""Pairs whose rewards are of another size than the rest, such as a penalty of −10⁶."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchup.models.layout import EntryLayout
from torchup.numerics.safe import safe_divide, safe_sqrt

# So many times the typical distance from the centre makes an outlier.
_FAR = 10
_MERGING_ERROR = 1e-12


class Outliers(NamedTuple):
    """`centre` is the (*batch, 1, 1) median of the pairs' (*batch, S, A) `mean` rewards.

    `shrinkage` is 1 for ordinary pairs. It brings an outlier's rewards to the limit of those.
    `limit` is (*batch, 1, 1), and infinite for a log without outliers.
    """

    centre: Tensor
    mean: Tensor
    shrinkage: Tensor
    limit: Tensor

    @property
    def penalties(self) -> Tensor:
        return (self.shrinkage < 1) & (self.mean < self.centre)


def find_outliers(
    layout: EntryLayout,
    frequencies: Tensor,
    reward: Tensor,
    seen: Tensor,
    scatter: Tensor | float,
    offset: Tensor,
) -> Outliers:
    """`scatter` is the variance of each pair's rewards around those of its entries."""
    mean = layout.per_pair(frequencies * reward)
    centre = _median(mean, seen)
    away = reward - (centre[..., None] if reward.ndim > 1 else centre[0])
    distance = safe_sqrt(layout.per_pair(frequencies * away**2) + scatter)
    rounding = torch.finfo(mean.dtype).eps ** 0.75 * centre.abs()
    differs = distance > rounding + _MERGING_ERROR * offset.abs()[..., None, None]
    limit = _FAR * _median(distance, differs)
    far = differs & (distance > limit)
    shrinkage = torch.where(far, safe_divide(limit, distance), 1)
    return Outliers(
        centre, mean, shrinkage, limit.where(far.any((-2, -1), keepdim=True), torch.inf)
    )


def ordinary_values(values: Tensor, seen: Tensor, reward_limit: Tensor) -> Tensor:
    """The (..., S) values, but no further from the median of the `seen` states than a limit.

    An outlying reward spreads into the values of the states that cannot escape it.
    """
    values, seen = values[..., None], seen[..., None]
    centre = _median(values, seen)
    limit = _FAR * _median((values - centre).abs(), seen) + reward_limit
    return values.clamp(centre - limit, centre + limit)[..., 0]


def _median(values: Tensor, among: Tensor) -> Tensor:
    found = torch.where(among, values, torch.nan).flatten(-2).nanmedian(-1).values
    return found.nan_to_num()[..., None, None]
