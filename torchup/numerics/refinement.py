"""Solve x = b + T x for a sparse T, to rounding error.

Iteration proposes corrections, in float32 where the kernels run it, and the true residual decides.
Small systems, and those that defeat iteration, are factored.
"""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import vector_norm

from torchup.errors import ConvergenceError
from torchup.numerics.banded import banded
from torchup.numerics.dense import Factored
from torchup.numerics.kernels.dispatch import suits_kernels
from torchup.numerics.kernels.matrix import CompiledMatrix
from torchup.numerics.matrix import ChainTerms, TransitionMatrix
from torchup.numerics.pattern import Pattern
from torchup.numerics.transforms import largest

DIRECT_STATES = 400
_QUICKLY_FACTORED_STATES, _LAST_RESORT_STATES = 1000, 5000
# Past so many entries, a result does not hold on to the solver's copy of T.
_KEPT_ENTRIES = 5_000_000
_ROUNDS = 20
_PLAIN_SWEEPS = 2000
# The most that a round in float32 asks for.
ROUND_REDUCTION = 1e-5
# Past this factor from 1, the squares of a residual could leave the range of float32.
_SAFE_SCALE = 1e8
# An entry's residual may be so many times `rounding_error` of the terms that make it up.
OWN_ROUNDING = 8

Moves = TransitionMatrix | CompiledMatrix


def rounding_error(dtype: torch.dtype) -> float:
    """The residual, relative to the largest entry, at which a solve is done."""
    return 120 * torch.finfo(dtype).eps


class Solver:
    """Keeps what it works out about one T, for all of its solves.

    An error bar needs a third of the digits of its value. So the kernels stop on an occupancy once
    each entry is proven right to the cube root of the `tolerance` that values have.
    """

    def __init__(self, pattern: Pattern, tolerance: float = 0, moves: Moves | None = None) -> None:
        self.pattern, self._tolerance, self._moves = pattern, tolerance, moves
        self._direct: Callable[..., Tensor] | None = None

    def solve(
        self, terms: ChainTerms, b: Tensor, adjoint: bool, guess: Tensor | None, loose: float
    ) -> Tensor:
        """(S, k) for T, or for Tᵀ if `adjoint`. `terms` must be the same in every call.

        A `loose` solve is for random columns of one distribution. It is done when each state's
        residual is that share of its entries. If that is slow to come, each is solved exactly.
        """
        try:
            return self._solve(terms, b, adjoint, guess, loose)
        finally:
            if isinstance(self._moves, CompiledMatrix) and len(terms.values) > _KEPT_ENTRIES:
                self._moves = None

    def _solve(
        self, terms: ChainTerms, b: Tensor, adjoint: bool, guess: Tensor | None, loose: float
    ) -> Tensor:
        low, high = map(float, b.aminmax())
        size = max(abs(low), abs(high))
        if not 0 < size < math.inf:
            # 0 for 0, and NaN throughout for what is not finite.
            return b * 0 * size
        if not 1 / _SAFE_SCALE < size < _SAFE_SCALE:
            guess = None if guess is None else guess / size
            return size * self._solve(terms, b / size, adjoint, guess, loose)
        if self._moves is None:
            compiled = len(b) > DIRECT_STATES and suits_kernels(self.pattern)
            self._moves = (CompiledMatrix.of if compiled else TransitionMatrix)(self.pattern, terms)
        if loose:
            if (refinement := _Refinement(self._moves, b, adjoint, None)).settle(loose):
                return refinement.result()
            return torch.cat([self._solve(terms, x, adjoint, None, 0) for x in b.split(1, 1)], 1)
        if self._direct is None and len(b) > DIRECT_STATES:
            compiled = isinstance(self._moves, CompiledMatrix)
            early = compiled and adjoint and low > 0 and not terms.signed
            share = self._tolerance ** (1 / 3) if early else 0
            refinement = _Refinement(self._moves, b, adjoint, guess, share)
            done = guess is not None and refinement.done()
            if not (done or self.pattern.stalls):
                done = refinement.run(patient=False)
            # An occupancy needs no polish, and relative values have no size of their own.
            if done and (adjoint or b.shape[1] > 1 or terms.signed or refinement.polish()):
                return refinement.result()
            refinement.moves = self._plain(terms)
            if len(b) > _QUICKLY_FACTORED_STATES:
                self._direct = banded(refinement.moves)
                self.pattern.stalls = self._direct is not None
            if self._direct is None and len(b) > _LAST_RESORT_STATES:
                if done or refinement.run(patient=True):
                    return refinement.result()
                wider = "" if b.dtype == torch.float64 else ", or use float64"
                raise ConvergenceError(
                    f"The linear solve stopped at a relative residual of {refinement.error():.1e}. "
                    f"The chain mixes too slowly for iteration. Lower gamma{wider}."
                )
        if self._direct is None:
            self._direct = Factored(self._plain(terms).to_dense()).solve
        return self._direct(b, adjoint=adjoint)

    def _plain(self, terms: ChainTerms) -> TransitionMatrix:
        if isinstance(self._moves, TransitionMatrix):
            return self._moves
        return TransitionMatrix(self.pattern, terms)


class _Refinement:
    def __init__(
        self, moves: Moves, b: Tensor, adjoint: bool, guess: Tensor | None, share: float = 0
    ) -> None:
        """With a `share`, b is positive, and each entry may err by that share of itself."""
        self._share = share
        self.moves, self.b, self.adjoint, self.level = moves, b, adjoint, bool(b.all())
        self.x = torch.zeros_like(b) if guess is None else guess
        self.residual = b if guess is None else self._residual(guess)

    def run(self, *, patient: bool) -> bool:
        """Whether it got done. Unless `patient`, it gives up after a round of little gain."""
        floor = ROUND_REDUCTION * self.moves.in_float32
        excess, norm = self._excess(), self._norm(self.residual)
        for _ in range(_ROUNDS):
            reduction = max(floor, 1 / excess / 16)
            attempt, residual = self._attempt(reduction)
            gain = self._norm(residual) / norm if norm else 0
            if gain < 1:
                self.x, self.residual, norm = attempt, residual, gain * norm
            if patient and not gain < 0.1 and not self.done():
                self._sweep()
                norm = self._norm(self.residual)
            if (excess := self._excess()) <= 1:
                return True
            if not (patient or gain < reduction**0.25):
                break
        return False

    def polish(self) -> bool:
        """Whether every entry got right to its own size, and not only to the largest one's."""
        tolerance, before = OWN_ROUNDING * rounding_error(self.b.dtype), math.inf
        if (self.residual.abs() <= tolerance * self.x.abs().add_(self.b.abs())).all():
            return True
        # What is no larger than the error so far may well be exactly 0.
        self.x = self.x * (self.x.abs() > tolerance * _size(self.x))
        floor = torch.finfo(self.b.dtype).eps ** 4 * _size(self.x)
        for _ in range(_ROUNDS):
            self.residual = self._residual(self.x)
            size = self.moves.times(self.x.abs(), False).add_(self.b.abs()).add_(floor)
            left = self.residual * (self.residual.abs() > tolerance * size)
            if not 0 < (worst := float(_size(left))) < before / 10:
                return worst == 0
            step = self.moves.approach(left / worst, False, ROUND_REDUCTION, level=False)
            self.x, before = self.x + worst * step, worst
        return False

    def settle(self, tolerance: float) -> bool:
        """Whether it got done state by state, so that no large entry hides others' errors."""
        for reduction in (tolerance / 4, 0.03):
            self.x, self.residual = self._attempt(reduction)
            b, x, r = (vector_norm(each, dim=1) for each in (self.b, self.x, self.residual))
            if (r <= tolerance * (b + x)).all():
                return True
        return False

    def done(self) -> bool:
        return self._excess() <= 1

    def error(self) -> float:
        """The largest residual of any column, relative to the column's entries."""
        return float((_size(self.residual) / (self._scale + _size(self.x))).max())

    def result(self) -> Tensor:
        """The residual is known, so one more sweep is free."""
        return self.x + self.residual

    @cached_property
    def _scale(self) -> Tensor:
        """A column of zeros has no residual either, so any scale does for it."""
        return _size(self.b).clamp_(min=torch.finfo(self.b.dtype).tiny)

    def _excess(self) -> float:
        """The factor by which the residual is still too large.

        (I − T)⁻ᵀ has no negative entry. So where |residual| ≤ εb, each entry errs by ε at most.
        """
        excess = largest(self.residual / self.b) / self._share if self._share else math.inf
        return excess if excess <= 1 else min(excess, self.error() / rounding_error(self.b.dtype))

    def _attempt(self, reduction: float) -> tuple[Tensor, Tensor]:
        step = self.moves.approach(self.residual, self.adjoint, reduction, level=self.level)
        return step.add_(self.x), self._residual(step)

    def _norm(self, residual: Tensor) -> float:
        return float((vector_norm(residual, dim=0) / self._scale).sum())

    def _residual(self, x: Tensor) -> Tensor:
        return self.moves.times(x, self.adjoint).add_(self.b).sub_(x)

    def _sweep(self) -> None:
        for _ in range(_PLAIN_SWEEPS):
            self.x = self.x + self.residual
            self.residual = self._residual(self.x)


def _size(columns: Tensor) -> Tensor:
    return columns.abs().amax(0)
