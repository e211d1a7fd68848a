"""The sandwich covariance A⁻¹ B A⁻ᵀ of a fitted network, applied to gradients.

For a quantity with gradient g, solve Aᵀw = g. Transition i then moves it by (φᵢ·w) δᵢ, its
influence, and the squares of the influences sum to the sandwich variance wᵀBw.

A is singular for almost every network, so a small ridge is added. The part of g that Aᵀw leaves
unmatched is the part that the log does not determine. A pseudo-inverse would count it as certain;
here a gradient of typical length that is wholly unmatched has the σ of a typical return.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from torchup.networks.equation import Iterate
from torchup.networks.function import chunks
from torchup.networks.subspace import Subspace

DENSE_LIMIT = 2000

_LEAST_RIDGE = 1e-8
_RANK_TOLERANCE = 1e-13
_ROUNDING_SHARE = 1e-5


class Sandwich:
    """The covariance of all parameters. `exact` says that the fit is a root to rounding."""

    def __init__(self, iterate: Iterate, *, exact: bool) -> None:
        self.iterate = iterate
        self._ridge = 0.0 if exact else max(iterate.noise_to_signal, _LEAST_RIDGE)
        # Rows carry √count, and the repetitions of a row count as independent.
        self._noise = iterate.residual / iterate.equation.weight.clamp(min=1)

    def variances(self, states: Tensor, weights: Tensor) -> Tensor:
        """(N,) variances of Σₐ weights[i, a] · Q(states[i], a)."""
        solver, parts = self._solver(), []
        states, weights = (each.to(self.iterate.theta) for each in (states, weights))
        for rows in chunks(len(states), solver.width):
            gradients = self.iterate.gradients(states[rows], weights[rows])
            adjoints, unmatched = solver.adjoints(gradients)
            parts.append(solver.spread(adjoints) + self._undetermined(unmatched) ** 2)
        return torch.cat(parts)

    def std_of_sum(self, states: Tensor, weights: Tensor) -> Tensor:
        """Of the sum of Σₐ weights[i, a] · Q(states[i], a) over all rows."""
        iterate, solver = self.iterate, self._solver()
        states, weights = (each.to(iterate.theta) for each in (states, weights))
        ones = weights.new_ones(1, len(states))
        gradient = iterate.function.pull(iterate.theta, states, weights, ones) * iterate.units
        adjoint, unmatched = solver.adjoints(gradient)
        return (solver.spread(adjoint).relu() + self._undetermined(unmatched) ** 2).sqrt()[0]

    def root(self) -> Tensor:
        """(P, P) R with Cov(θ) = R Rᵀ, the undetermined part included."""
        matrices, equation = self._matrices, self.iterate.equation
        adjoints, unmatched = matrices.adjoints(self.iterate.units.diag())
        guess = unmatched * math.sqrt(equation.size) * equation.returns.scale
        wide = torch.cat([adjoints @ matrices.noise_root(), guess], 1)
        return torch.linalg.qr(wide.T, mode="r").R.T

    def _undetermined(self, unmatched: Tensor) -> Tensor:
        equation = self.iterate.equation
        # In the iterate's units, a typical logged value has a gradient of length 1/√N.
        share = unmatched.norm(dim=1) * math.sqrt(equation.size)
        return torch.where(share < _ROUNDING_SHARE, 0, share) * equation.returns.scale

    def _solver(self) -> "_Matrices | _Products":
        if self.iterate.function.size <= DENSE_LIMIT:
            return self._matrices
        # A fresh one, so that no answer depends on the questions asked before it.
        return _Products(self.iterate, self._noise, self._ridge)

    @cached_property
    def _matrices(self) -> "_Matrices":
        return _Matrices(self.iterate, self._noise, self._ridge)


class _Matrices:
    """A and B as P × P matrices."""

    def __init__(self, iterate: Iterate, noise: Tensor, ridge: float) -> None:
        self.width = size = iterate.function.size
        self._a, self._b, gram = noise.new_zeros(3, size, size)
        for rows in chunks(len(noise), size):
            here, difference = iterate.features(rows)
            self._a.addmm_(here.T, difference)
            if not ridge:
                gram.addmm_(here.T, here)
            here *= noise[rows, None]
            self._b.addmm_(here.T, here)
        identity = torch.eye(size, dtype=noise.dtype, device=noise.device)
        if ridge:
            self._inverse = torch.linalg.inv(self._a + ridge * identity)
        else:
            spread, axes = torch.linalg.eigh(gram)
            seen = axes[:, spread > _RANK_TOLERANCE * spread[-1]]
            self._inverse = seen @ torch.linalg.pinv(seen.T @ self._a @ seen) @ seen.T

    def adjoints(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """w and g − Aᵀw, each (K, P)."""
        adjoints = gradients @ self._inverse
        return adjoints, gradients - adjoints @ self._a

    def spread(self, adjoints: Tensor) -> Tensor:
        """wᵀBw, (K,)."""
        return (adjoints @ self._b * adjoints).sum(1)

    def noise_root(self) -> Tensor:
        spread, axes = torch.linalg.eigh(self._b)
        return axes * spread.relu().sqrt()


class _Products:
    """The same from passes over the log, in memory that grows with P + N."""

    def __init__(self, iterate: Iterate, noise: Tensor, ridge: float) -> None:
        self._iterate, self._noise, self._ridge = iterate, noise, ridge or 1e-13
        # The solve's residual joins the undetermined part, where this much adds about δ/√N to σ.
        self._tolerance = math.sqrt(ridge) or 1e-9
        self._subspace = Subspace(iterate.times_a_transposed, self._ridge, iterate.theta)
        self.width = max(iterate.function.size, len(noise))

    def adjoints(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        adjoints, residual = self._subspace.solve(gradients, self._tolerance)
        return adjoints, residual + self._ridge * adjoints

    def spread(self, adjoints: Tensor) -> Tensor:
        return (self._iterate.push(adjoints) * self._noise).square().sum(1)
