"""A sparse model's passes through the kernels. `Dynamics` and `ParameterNoise` state them."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.kernels import moments, pairs
from torchup.numerics.kernels.dispatch import array
from torchup.numerics.kernels.matrix import add_product
from torchup.numerics.kernels.rows import Array, SparseRows
from torchup.numerics.kernels.threads import in_parts
from torchup.numerics.torch_private import inside_transforms


@dataclass(frozen=True, eq=False)
class CompiledDynamics:
    rows: SparseRows
    shares: pairs.Shares
    base_distribution: Array

    @property
    def n_outcomes(self) -> int:
        return len(self.base_distribution)

    def backing_up(self, v: Array) -> tuple[SparseRows, pairs.Shares, Array, float]:
        """The first arguments of `pairs.choose`, to back up these values. No values stand for 0."""
        x = np.append(v, v.dtype.type(0)) if 0 < len(v) < self.n_outcomes else v
        of_base = _dot(self.base_distribution, x) if self._has_base and len(v) else 0.0
        return self.rows, self.shares, x, of_base

    def unmix(self, weights: Array, factor: float = 1.0) -> tuple[Array, Array]:
        """That of factor·weights."""
        out = np.empty_like(weights), np.empty(len(weights), weights.dtype)
        self.unmix_states(weights, factor, np.arange(len(weights), dtype=np.uint32), *out)
        return out

    def unmix_states(self, weights: Array, factor: float, states: Array, *out: Array) -> None:
        def unmix_part(first: int, last: int) -> None:
            pairs.unmix(self.shares, weights, factor, states[first:last], *out)

        in_parts(unmix_part, len(states), len(states) * weights.shape[1])

    def carry(self, weights: Array, factor: float, x: Array, out: Array) -> None:
        """Adds to a (K,) `out` where the weights factor·x·weights on pairs go next."""
        own, base = self.unmix(weights, factor)
        add_product(self.rows, own, True, x, out)
        if self._has_base:
            out += _dot(base, x[: len(base)]) * self.base_distribution

    @cached_property
    def _has_base(self) -> bool:
        return bool(self.base_distribution.any())


def compiled_moments(noise: tuple, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's two means and their covariance, flat, for (K,) values of outcomes.

    `noise` has the first three arguments of the kernels in `moments`.
    """
    starts, _, frequencies = noise[0]
    first, spread = (np.empty(len(starts) - 1, frequencies.dtype) for _ in range(2))
    out = first, first if y is x else np.empty_like(first), spread
    in_parts(
        partial(moments.moments, *noise, array(x), array(y), out), len(first), len(frequencies)
    )
    return torch.from_numpy(first), torch.from_numpy(out[1]), torch.from_numpy(spread)


class CompiledMoments(torch.autograd.Function):
    """The mean and the variance, with a gradient by x. `plain` gives those of higher order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, noise: tuple, plain: Any) -> tuple[Tensor, Tensor]:
        mean, _, spread = compiled_moments(noise, x, x)
        ctx.noise, ctx.plain = noise, plain
        ctx.save_for_backward(x, mean)
        return mean, spread

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, mean), noise, nested = ctx.saved_tensors, ctx.noise, torch.is_grad_enabled()
        if nested or inside_transforms():
            with torch.enable_grad():
                outputs = [each.flatten() for each in ctx.plain(x)]
            return *torch.autograd.grad(outputs, x, grads, create_graph=nested), None, None
        out, by = np.zeros_like(array(x)), tuple(map(array, grads))
        moments.moments_backward(*noise, array(x), array(mean), by, out)
        return torch.from_numpy(out), None, None


def _dot(x: Array, y: Array) -> float:
    """Not by BLAS, whose threads would then spin beside the kernels."""
    return float(np.einsum("i,i", x, y))
