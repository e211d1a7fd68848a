"""The Markov chain that a policy makes of a model, as a linear system."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchup.models.dynamics import Dynamics
from torchup.models.layout import EntryLayout, SparseLayout
from torchup.numerics.caching import cached_property
from torchup.numerics.dense import Factored
from torchup.numerics.implicit import SolveSettings, solve_sparse
from torchup.numerics.matrix import ChainTerms
from torchup.numerics.refinement import Solver


@dataclass(frozen=True, eq=False)
class Chain:
    """T = Σₐ weights·entries + left rightᵀ, an (S, S) matrix that holds the discount.

    Dense models factor I − T once; sparse ones have a `solver` that iterates.
    """

    layout: EntryLayout
    entries: Tensor
    weights: Tensor
    left: Tensor
    right: Tensor
    solver: Solver | None = None

    @classmethod
    def of(cls, parts: Sequence[Dynamics], weights: Tensor, tolerance: float = 0) -> "Chain":
        """The chain Σₐ weights·P, where P is the sum of `parts` and only the first has a base."""
        first, layout = parts[0], parts[0].layout
        own, left = first.unmix(weights)
        right = first.base_distribution[..., : layout.n_states]
        solver = Solver(layout.pattern, tolerance) if isinstance(layout, SparseLayout) else None
        if len(parts) == 1:
            return cls(layout, first.frequencies, own, left, right, solver)
        entries = layout.at_pair(own) * first.frequencies
        for part in parts[1:]:
            entries = entries + layout.at_pair(part.unmix(weights)[0]) * part.frequencies
        return cls(layout, entries, torch.ones_like(own), left, right, solver)

    def solve(self, b: Tensor, *, adjoint: bool = False, guess: Tensor | None = None) -> Tensor:
        """(I − T)⁻¹ b, or (I − T)⁻ᵀ b, for (..., S). Iteration starts from an (S,) `guess`."""
        guess = None if guess is None else guess[..., None]
        return self.solve_columns(b[..., None], adjoint=adjoint, guess=guess).squeeze(-1)

    def solve_columns(
        self, b: Tensor, *, adjoint: bool = False, loose: float = 0, guess: Tensor | None = None
    ) -> Tensor:
        """The same for (..., S, k). `Solver.solve` explains `loose`."""
        if self.weights.ndim == 2 and b.ndim > 2:
            columns = b.movedim(-2, 0)
            solved = self.solve_columns(columns.flatten(1), adjoint=adjoint)
            return solved.reshape(columns.shape).movedim(0, -2)
        if self.solver is None:
            return self._factored.solve(b, adjoint=adjoint)
        pattern = self.solver.pattern
        if self.weights.ndim == 2:
            return solve_sparse(self.terms, b, SolveSettings(self.solver, adjoint, loose, guess))
        batch = np.broadcast_shapes(self.weights.shape[:-2], b.shape[:-2])
        flat = [
            tensor.expand(*batch, *tensor.shape[-rank:]).flatten(0, -rank - 1)
            for tensor, rank in ((self.entries, 1), (self.weights, 2), (self.left, 1), (b, 2))
        ]
        members = [
            solve_sparse(
                ChainTerms(w, shares, left, self.right),
                y,
                SolveSettings(Solver(pattern), adjoint, loose),
            )
            for w, shares, left, y in zip(*flat, strict=True)
        ]
        return torch.stack(members).unflatten(0, batch)

    @property
    def terms(self) -> ChainTerms:
        return ChainTerms(self.entries, self.weights, self.left, self.right)

    def inverse(self) -> Tensor:
        """(I − T)⁻¹ as a dense (*batch, S, S)."""
        return self._factored.inverse()

    @cached_property
    def _factored(self) -> Factored:
        moves = self.layout.between_states(self.entries, self.weights)[..., : self.layout.n_states]
        return Factored(torch.addcmul(moves, self.left[..., None], self.right[..., None, :]))
