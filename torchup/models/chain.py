"""The Markov chain that a policy makes of a model, as a linear system."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.models.dynamics import Dynamics
from torchup.models.layout import Layout, SparseLayout
from torchup.numerics.caching import cached_property
from torchup.numerics.dense import Factored
from torchup.numerics.implicit import solve_sparse


@dataclass(frozen=True, eq=False)
class Chain:
    """T = Σₐ weights·entries + left rightᵀ, an (S, S) matrix that holds the discount.

    Dense models factor I − T once; sparse ones iterate.
    """

    layout: Layout
    entries: Tensor
    weights: Tensor
    left: Tensor
    right: Tensor

    @classmethod
    def of(cls, parts: Sequence[Dynamics], weights: Tensor) -> "Chain":
        """The chain Σₐ weights·P, where P is the sum of `parts` and only the first has a base."""
        first, layout = parts[0], parts[0].layout
        own, left = first.unmix(weights)
        right = first.base_distribution[..., : layout.n_states]
        if len(parts) == 1:
            return cls(layout, first.frequencies, own, left, right)
        entries = layout.at_pair(own) * first.frequencies
        for part in parts[1:]:
            entries = entries + layout.at_pair(part.unmix(weights)[0]) * part.frequencies
        return cls(layout, entries, torch.ones_like(own), left, right)

    def solve(self, b: Tensor, *, adjoint: bool = False) -> Tensor:
        """(I − T)⁻¹ b, or (I − T)⁻ᵀ b, for (..., S)."""
        return self.solve_columns(b[..., None], adjoint=adjoint).squeeze(-1)

    def solve_columns(self, b: Tensor, *, adjoint: bool = False) -> Tensor:
        """The same for (..., S, k)."""
        if self.weights.ndim == 2 and b.ndim > 2:
            columns = b.movedim(-2, 0)
            solved = self.solve_columns(columns.flatten(1), adjoint=adjoint)
            return solved.reshape(columns.shape).movedim(0, -2)
        if isinstance(self.layout, SparseLayout):
            return self._iterate(self.layout, b, adjoint)
        return self._factored.solve(b, adjoint=adjoint)

    def inverse(self) -> Tensor:
        """(I − T)⁻¹ as a dense (*batch, S, S)."""
        return self._factored.inverse()

    @cached_property
    def _factored(self) -> Factored:
        moves = self.layout.between_states(self.entries, self.weights)[..., : self.layout.n_states]
        return Factored(moves + self.left[..., None] * self.right[..., None, :])

    def _iterate(self, layout: SparseLayout, b: Tensor, adjoint: bool) -> Tensor:
        def solve(entries: Tensor, weights: Tensor, left: Tensor, b: Tensor) -> Tensor:
            return solve_sparse(layout.pattern, entries, weights, left, self.right, b, adjoint)

        if self.weights.ndim == 2:
            return solve(self.entries, self.weights, self.left, b)
        batch = torch.broadcast_shapes(self.weights.shape[:-2], b.shape[:-2])
        flat = [
            tensor.expand(*batch, *tensor.shape[-rank:]).flatten(0, -rank - 1)
            for tensor, rank in ((self.entries, 1), (self.weights, 2), (self.left, 1), (b, 2))
        ]
        solved = [solve(*member) for member in zip(*flat, strict=True)]
        return torch.stack(solved).unflatten(0, batch)
