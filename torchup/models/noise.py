"""The uncertainty of a model's parameters, and the error that it puts into one backup.

`continuation` is always γ·V as (..., S), so that g = R + continuation. Pairs are independent, and
so are P and R.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.models.compiled import CompiledMoments, compiled_moments
from torchup.models.layout import EntryLayout, SparseLayout
from torchup.numerics.caching import cached_property
from torchup.numerics.kernels.dispatch import array, rows_of
from torchup.numerics.transforms import is_only_recorded


class Moments(NamedTuple):
    """Under f, the (..., S, A) means of two policies' g, and their covariance."""

    first: Tensor
    second: Tensor
    spread: Tensor


@dataclass(frozen=True, eq=False)
class Unstored:
    """What a prior says of each outcome that a sparse row does not store; all are (S, A)."""

    count: Tensor
    frequency: Tensor
    reward: Tensor
    reward_noise: Tensor


@dataclass(frozen=True, eq=False)
class ParameterNoise:
    """Each row of P varies as `weight` times a Dirichlet with mean f and total `concentration`:

        Cov(P) = weight² (diag f − f fᵀ) / (concentration + 1)

    Attributes:
        frequencies: the entries of f.
        reward: the entries of R, less the model's reward offset.
        reward_scatter: the entries of P² σR², but for their pair's `scatter_weight`, if there is
            one. That lets a model share them with its table.
        weight, concentration, scatter_weight: (*batch, S, A).
    """

    layout: EntryLayout
    frequencies: Tensor
    reward: Tensor
    reward_scatter: Tensor
    weight: Tensor
    concentration: Tensor
    unstored: Unstored | None = None
    scatter_weight: Tensor | None = None

    @property
    def reward_noise(self) -> Tensor:
        """The entries of P² σR²."""
        scatter, weight = self.reward_scatter, self.scatter_weight
        return scatter if weight is None else scatter * self.layout.at_pair(weight)

    def to_dense(self) -> tuple[Tensor, Tensor, Tensor]:
        """f, R and P² σR² as (*batch, S, A, K)."""
        rest, dense = self.unstored, self.layout.to_dense
        return (
            dense(self.frequencies, rest.frequency if rest else None),
            dense(self.reward, rest.reward if rest else None),
            dense(self.reward_noise, rest.reward_noise if rest else None),
        )

    @cached_property
    def scale(self) -> Tensor:
        """(*batch, S, A) the factor of diag f − f fᵀ."""
        return self.weight**2 / (self.concentration + 1)

    @cached_property
    def reward_term(self) -> Tensor:
        """(*batch, S, A) Σ P² σR²."""
        stored = self.layout.per_pair(self.reward_scatter)
        if self.scatter_weight is not None:
            stored = stored * self.scatter_weight
        rest = self.unstored
        return stored if rest is None else stored + rest.count * rest.reward_noise

    def covariance(self, continuation: Tensor, other: Tensor | None = None) -> Tensor:
        """u: the (..., S, A) variance of each backup, or its covariance with another policy's."""
        other = continuation if other is None else other
        moments = self.moments(continuation, other)
        own = torch.addcmul(self.reward_term, self.scale, moments.spread)
        return own + self.added(continuation, other, moments)

    def added(self, continuation: Tensor, other: Tensor, moments: Moments | None = None) -> Tensor:
        """The (..., S, A) covariance of an error that an estimator adds to each backup.

        Passing the `moments` of the two saves computing them again.
        """
        return self.weight.new_zeros(()).expand_as(self.weight)

    def variance_of_sum(self, weights: Tensor, continuations: Tensor) -> Tensor:
        """(..., S, A) Σ weightsₜ weightsᵤ covariance(t, u), in time linear in the steps T.

        `weights` is (T, ..., S, A), and `continuations` is (T, ..., S).
        """
        total = weights.sum(0)
        own = self.scale * self.moments_of_sum(weights, total, continuations)[1]
        return own + total**2 * self.reward_term + self.added_to_sum(weights, continuations)

    def added_to_sum(self, weights: Tensor, continuations: Tensor) -> Tensor:
        """The part of that sum which comes from `added`."""
        return torch.zeros_like(self.weight)

    def moments_of_sum(
        self, weights: Tensor, total: Tensor, continuations: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean and the variance under f of Σₜ weights·g, with `total` = Σₜ weights.

        Where a prior is not stored, the mean is off by a constant.
        """
        layout, rest, x = self.layout, self.unstored, self.layout.outcomes(continuations)
        if rest is not None:
            x = x - x.mean(-1, keepdim=True)
        onward = layout.outer(weights, x)
        g = torch.addcmul(onward, layout.at_pair(total), self.reward)
        if rest is None:
            nothing = torch.zeros_like(total[..., 0])
            return replace(self, reward=g).moments(nothing, nothing)[1:]
        mean = layout.per_pair(self.frequencies * g)
        share, first = rest.frequency * (rest.count > 0), -layout.per_pair(onward)
        mean = mean + share * (rest.count * total * rest.reward + first)
        second = squares_of_sum(weights, x, torch.ones_like(x[0])) - layout.per_pair(onward**2)
        shift = total * rest.reward - mean
        stored = layout.per_pair(self.frequencies * (g - layout.at_pair(mean)) ** 2)
        return mean, stored + share * (second + shift * (2 * first + rest.count * shift))

    def mean_target(self, continuation: Tensor) -> Tensor:
        """(..., S, A) the mean of g under f."""
        x = self.layout.outcomes(continuation)
        mean = self._mean_reward + self.layout.apply(self.frequencies, x[..., None]).squeeze(-1)
        if (rest := self.unstored) is None:
            return mean
        return mean + rest.frequency * (rest.count * rest.reward + self._unstored_sum(rest, x))

    def moments(self, continuation: Tensor, other: Tensor) -> Moments:
        """From centred values."""
        layout, same = self.layout, other is continuation
        # The kernels have a gradient only for a variance, and only by the values.
        values = continuation.detach() if same and is_only_recorded(continuation) else continuation
        given = *self._read_by_kernels, values, values if same else other
        if not (values.ndim == other.ndim == 1 and layout.suits_kernels(*given)):
            return self._plain_moments(continuation, other)
        x = layout.outcomes(continuation)
        if same and x.requires_grad:
            plain = self._plain_moments
            mean, spread = CompiledMoments.apply(x, self._compiled, lambda x: plain(x, x)[1:])
            found = mean, mean, spread
        else:
            found = compiled_moments(self._compiled, x, x if same else layout.outcomes(other))
        first, second, spread = (each.view(self.weight.shape) for each in found)
        return Moments(first, first if same else second, spread)

    def _plain_moments(self, continuation: Tensor, other: Tensor) -> Moments:
        def centred(values: Tensor) -> tuple[Tensor, Tensor]:
            mean = self.mean_target(values)
            return mean, self._targets(values) - self.layout.at_pair(mean)

        first_mean, x = centred(continuation)
        second_mean, y = (first_mean, x) if other is continuation else centred(other)
        spread = self.layout.per_pair(self.frequencies * x * y)
        if (rest := self.unstored) is not None:
            shifts = rest.reward - first_mean, rest.reward - second_mean
            unstored = self._unstored_products(rest, continuation, other, *shifts)
            spread = spread + rest.frequency * unstored
        return Moments(first_mean, second_mean, spread)

    def diagonal_variance(self, continuation: Tensor, offset: Tensor) -> Tensor:
        """DUIPI's stand-in for u: Σ g² σP² + P² σR², with the (*batch,) `offset` added to g."""
        shifted = self.layout.outcomes(continuation) + offset[..., None]
        f = self.frequencies
        total = self.layout.per_pair(f * (1 - f) * self._targets(shifted) ** 2)
        if (rest := self.unstored) is not None:
            squares = self._unstored_products(rest, shifted, shifted, rest.reward, rest.reward)
            total = total + rest.frequency * (1 - rest.frequency) * squares
        return self.scale * total + self.reward_term + self.added(continuation, continuation)

    @property
    def _read_by_kernels(self) -> tuple[Tensor, ...]:
        rest = self.unstored
        unstored = () if rest is None else (rest.count, rest.frequency, rest.reward)
        return self.frequencies, self.reward, *unstored

    @functools.cached_property
    def _compiled(self) -> tuple:
        assert isinstance(self.layout, SparseLayout)
        _, reward, *unstored = (array(each).ravel() for each in self._read_by_kernels)
        rows = rows_of(self.layout.pattern, self.frequencies)
        return rows, reward, tuple(unstored or [reward[:0]] * 3)

    @cached_property
    def _mean_reward(self) -> Tensor:
        return self.layout.per_pair(self.frequencies * self.reward)

    def _targets(self, continuation: Tensor) -> Tensor:
        """The entries of g."""
        return self.reward + self.layout.at_outcome(self.layout.outcomes(continuation))

    def _unstored_sum(self, rest: Unstored, values: Tensor) -> Tensor:
        values = self.layout.outcomes(values)
        stored = self.layout.per_pair(self.layout.at_outcome(values))
        return torch.where(rest.count > 0, values.sum(-1)[..., None, None] - stored, 0)

    def _unstored_products(
        self, rest: Unstored, x: Tensor, y: Tensor, x_shift: Tensor, y_shift: Tensor
    ) -> Tensor:
        """Σ (x + x_shift)(y + y_shift) over each pair's unstored outcomes."""
        x, y = self.layout.outcomes(x), self.layout.outcomes(y)
        x_mean, y_mean = x.mean(-1, keepdim=True), y.mean(-1, keepdim=True)
        x, x_shift = x - x_mean, x_shift + x_mean[..., None]
        y, y_shift = y - y_mean, y_shift + y_mean[..., None]
        cross = x_shift * self._unstored_sum(rest, y) + y_shift * self._unstored_sum(rest, x)
        return self._unstored_sum(rest, x * y) + cross + rest.count * x_shift * y_shift


def squares_of_sum(weights: Tensor, values: Tensor, shares: Tensor) -> Tensor:
    """(..., S, A) Σₖ shares (Σₜ weights·values)², for (T, ..., K) values and (..., K) shares."""
    w, x = weights.flatten(-2).movedim(0, -1), values.movedim(0, -2)
    if x.shape[-1] <= x.shape[-2]:
        squares = ((w @ x) ** 2 * shares[..., None, :]).sum(-1)
    else:
        squares = (w @ (x * shares[..., None, :] @ x.mT) * w).sum(-1)
    return squares.unflatten(-1, weights.shape[-2:])
