"""Seeded noise, and draws from many discrete distributions at once."""

from bisect import bisect_right
from collections.abc import Callable

import torch
from torch import Tensor

from torchup.data.scalars import check_seed

# What the numbers of a step are for.
ACTION, POLICY, OUTCOME, START = range(4)
_INTEGER_BITS = 62
_MANTISSA_BITS = 52


class RandomStream:
    """A seeded stream of float64 numbers on one device. Calling it gives uniform ones in [0, 1)."""

    def __init__(self, seed: int, device: torch.device | str, trials: int = 1) -> None:
        self.generator = torch.Generator(device=device).manual_seed(check_seed(seed))
        self._trials = trials

    def __call__(self, *shape: int) -> Tensor:
        device = self.generator.device
        return torch.rand(shape, generator=self.generator, dtype=torch.float64, device=device)

    def normal(self, *shape: int) -> Tensor:
        device = self.generator.device
        return torch.randn(shape, generator=self.generator, dtype=torch.float64, device=device)

    def at(self, step: int, purpose: int) -> Tensor:
        """The next number of each trial, whatever it is for."""
        return self(self._trials)

    def normal_at(self, step: int) -> Tensor:
        return self.normal(self._trials)


class CategoricalRows:
    """The inverse distribution function of every row of a (..., K) table of probabilities.

    All rows share one sorted array of integers, `row * scale + cumulative * scale`, so a batch
    of draws is one binary search whatever K is. Integers keep rounding from carrying a draw
    into the next row or onto an entry of probability 0.
    """

    def __init__(self, probability: Tensor) -> None:
        self.width = probability.shape[-1]
        cumulative = probability.reshape(-1, self.width).cumsum(-1, dtype=torch.float64)
        rows = len(cumulative)
        self._scale = 1 << min(_INTEGER_BITS - rows.bit_length(), _MANTISSA_BITS)
        edges = cumulative.div_(cumulative[:, -1:].clone()).mul_(self._scale).long()
        row = torch.arange(rows, dtype=torch.int64, device=probability.device)
        self._edges = edges.add_(row[:, None], alpha=self._scale).flatten()

    def entry(self, row: Tensor | int, noise: Tensor) -> Tensor:
        """The flat index `row * K + column` that `noise`, uniform in [0, 1), selects."""
        target = (noise * self._scale).long().add_(row, alpha=self._scale)
        return torch.searchsorted(self._edges, target, right=True)

    def scalar(self) -> Callable[[int, float], int]:
        """`entry` for Python numbers, for one long run that cannot be batched."""
        edges, scale, width = self._edges.cpu().numpy().data, self._scale, self.width

        def entry(row: int, noise: float) -> int:
            first = row * width
            return bisect_right(edges, row * scale + int(noise * scale), first, first + width)

        return entry
