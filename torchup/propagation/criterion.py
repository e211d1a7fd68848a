"""What a policy is judged by: the discounted return, that of a horizon, or the long-run average.

Under a horizon, whatever depends on the step has the step as its first dimension, before the
batch. The other criteria have no such dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.transforms import anywhere

# The error of a large model's values, relative to their size.
TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Criterion:
    """`gamma` is 0-dimensional, and 1 for the average. The methods hide the dimension of steps."""

    gamma: Tensor
    horizon: int | None = None
    average: bool = False
    tolerance: float = TOLERANCE

    @property
    def discounted(self) -> bool:
        """Whether it is the sum of γᵗ r over all steps."""
        return not (self.horizon or self.average)

    @property
    def needs_ends(self) -> bool:
        """Whether only policies whose episodes end have values."""
        return self.discounted and anywhere(self.gamma == 1)

    def broadcast(self, of_pairs: Tensor, start: Tensor) -> Tensor:
        """With the batch dimensions of `start` too, where the values depend on having them."""
        by_step = self.steps(of_pairs)
        batch = np.broadcast_shapes(by_step.shape[1:-2], start.shape[:-1])
        if self.discounted or batch == by_step.shape[1:-2]:
            return of_pairs
        wider = after_step(by_step, len(batch) + 3).expand(-1, *batch, -1, -1)
        return wider if self.horizon else wider[0]

    def at_every_step(self, values: Tensor) -> Tensor:
        return values.expand(self.horizon, *values.shape) if self.horizon else values

    def steps(self, values: Tensor) -> Tensor:
        """With the step as the first dimension, of size 1 if nothing depends on it."""
        return values if self.horizon else values[None]

    def each_step(self, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        """The function of one step's values at a time, so that its temporaries stay small."""
        return torch.stack([*map(function, values)]) if self.horizon else function(values)

    def first(self, values: Tensor) -> Tensor:
        return values[0] if self.horizon else values

    def total(self, values: Tensor) -> Tensor:
        """The sum over steps."""
        return values.sum(0) if self.horizon else values


def after_step(values: Tensor, ndim: int) -> Tensor:
    """With dimensions of size 1 after the step, so as to have `ndim`."""
    return values[(slice(None), *[None] * (ndim - values.ndim))]
