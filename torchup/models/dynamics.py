"""Transition probabilities, as a mixture that never has to be written out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchup.models.compiled import CompiledDynamics
from torchup.models.layout import EntryLayout, SparseLayout
from torchup.numerics.kernels.dispatch import array, rows_of
from torchup.numerics.kernels.pairs import Shares


@dataclass(frozen=True, eq=False)
class Dynamics:
    """P(·|s,a) = own·W(s,a) + pool·Σ_b pool_weights(s,b) W(s,b) + base·base_distribution.

    Every estimator is such a mixture, so a prior costs no memory in a sparse model. The row of a
    terminal state is all zero.

    Attributes:
        frequencies: the entries of W.
        own_share, pool_share, pool_weights, base_share: (*batch, S, A).
        base_distribution: (*batch, K).
    """

    layout: EntryLayout
    frequencies: Tensor
    own_share: Tensor
    base_share: Tensor
    base_distribution: Tensor
    pool_share: Tensor | None = None
    pool_weights: Tensor | None = None

    def compiled(self, *tensors: Tensor, steps: int = 1) -> CompiledDynamics | None:
        """The twin on kernels, if they suit the model and these further tensors."""
        others = self.base_distribution, *self.shares, *tensors
        suits = self.layout.suits_kernels(self.frequencies, *others, steps=steps)
        return self._compiled if suits else None

    def mix(self, own: Tensor, base: Tensor) -> Tensor:
        """Means under P, from the (..., S, A, k) means under W and (..., k) under the base."""
        mixed = self.own_share[..., None] * own
        mixed = torch.addcmul(mixed, self.base_share[..., None], base[..., None, None, :])
        if self.pool_share is None or self.pool_weights is None:
            return mixed
        pool = self.pool_weights[..., None, :] @ own
        return torch.addcmul(mixed, self.pool_share[..., None], pool)

    def unmix(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Split Σₐ weights·P into (..., S, A) weights of W and (..., S) weights of the base."""
        if weights.ndim == 2 and (compiled := self.compiled(weights)):
            own, base = map(torch.from_numpy, compiled.unmix(array(weights)))
            return own, base
        own = weights * self.own_share
        if self.pool_share is not None and self.pool_weights is not None:
            pooled = (weights * self.pool_share).sum(-1, keepdim=True)
            own = torch.addcmul(own, pooled, self.pool_weights)
        return own, (weights * self.base_share).sum(-1)

    def expect_columns(self, x: Tensor) -> Tensor:
        """The mean next value of (..., S, k) columns, as (..., S, A, k). K rows also do."""
        x = self.layout.outcomes(x, dim=-2)
        base = (self.base_distribution[..., None, :] @ x).squeeze(-2)
        return self.mix(self.layout.apply(self.frequencies, x), base)

    def expect(self, values: Tensor) -> Tensor:
        """The mean next value: (..., S) → (..., S, A)."""
        return self.expect_columns(values[..., None]).squeeze(-1)

    def arrivals(self, weights: Tensor) -> Tensor:
        """Where (..., S, A) weights on pairs go next: (..., S)."""
        own, base = self.unmix(weights)
        moved = self.layout.apply_transposed(self.frequencies, own[..., None]).squeeze(-1)
        moved = moved + base.sum(-1, keepdim=True) * self.base_distribution
        return moved[..., : self.layout.n_states]

    def to_dense(self) -> Tensor:
        """P as (*batch, S, A, K)."""
        return self.mix(self.layout.to_dense(self.frequencies), self.base_distribution)

    def squared(self) -> list["Dynamics"]:
        """Mixtures that sum to the elementwise square of P."""
        layout, w = self.layout, self.frequencies
        nothing = torch.zeros_like(self.own_share)
        base = layout.at_outcome(self.base_distribution)
        borrowed = layout.at_pair(self.base_share) * base
        parts = []
        if self.pool_share is not None and self.pool_weights is not None:
            pool = layout.over_actions(layout.at_pair(self.pool_weights) * w)
            borrowed = borrowed + layout.at_pair(self.pool_share) * pool
            pooled = replace(self, own_share=nothing, base_share=nothing)
            with_base = 2 * self.pool_share * self.base_share
            parts = [
                replace(pooled, frequencies=w * pool, pool_share=self.pool_share**2),
                replace(pooled, frequencies=w * base, pool_share=with_base),
            ]
        own = w * (layout.at_pair(self.own_share) * w + 2 * borrowed)
        return [
            Dynamics(layout, own, self.own_share, self.base_share**2, self.base_distribution**2),
            *parts,
        ]

    @property
    def shares(self) -> tuple[Tensor | None, ...]:
        return self.own_share, self.base_share, self.pool_share, self.pool_weights

    @cached_property
    def _compiled(self) -> CompiledDynamics:
        assert isinstance(self.layout, SparseLayout)
        rows = rows_of(self.layout.pattern, self.frequencies)
        absent = np.empty((0, 0), rows.values.dtype)
        shares = Shares(*(absent if each is None else array(each) for each in self.shares))
        return CompiledDynamics(rows, shares, array(self.base_distribution))
