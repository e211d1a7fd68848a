"""Damped Gauss-Newton steps on the temporal-difference equation.

A step solves (A + damping·I) Δ = Σ φᵢ δᵢ. Without damping it is least-squares temporal-difference
learning on the network's gradients, which jumps to the fixed point however close γ is to 1.
As in the Levenberg-Marquardt method, the damping rises where the network bends.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.errors import ConvergenceError
from torchup.networks.covariance import DENSE_LIMIT
from torchup.networks.equation import Iterate
from torchup.networks.function import chunks
from torchup.networks.subspace import Subspace
from torchup.networks.training import REMEDY, Monitor

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-9, 1e6
_NOISE_PROBES = 4
_SMALL, _SMALL_UNDAMPED = 0.15, 0.3
_FEW_STEPS, _MANY_STEPS = 4, 20
_KEPT_ENTRIES = 2**23


class _System:
    """A, and the right-hand sides of the true residuals and of copies with random signs."""

    def __init__(self, iterate: Iterate, signs: Tensor) -> None:
        self.iterate, self._a = iterate, None
        self._kept: list[tuple[Tensor, Tensor]] = []
        residuals, size = signs * iterate.residual, iterate.function.size
        if size > DENSE_LIMIT:
            self.sides = iterate.pull(residuals)
            return
        self._a, self.sides = residuals.new_zeros(size, size), residuals.new_zeros(len(signs), size)
        for rows in chunks(len(iterate.q), size):
            here, difference = iterate.features(rows)
            self._a.addmm_(here.T, difference)
            self.sides.addmm_(residuals[:, rows], here)
            if len(iterate.q) * size <= _KEPT_ENTRIES:
                self._kept.append((here, here - difference))

    def after(self, step: "_Step", signs: Tensor) -> "_System":
        """The system at the end of a step. Where the network is linear, only the sides change."""
        if not (self._kept and step.linear and self.iterate.following.equal(step.end.following)):
            return _System(step.end, signs)
        system = copy.copy(self)
        system.iterate, step.end.units = step.end, self.iterate.units
        parts = (signs * step.end.residual).split([len(here) for here, _ in self._kept], 1)
        system.sides = torch.stack(
            [part @ here for part, (here, _) in zip(parts, self._kept, strict=True)]
        ).sum(0)
        return system

    def push(self, steps: Tensor, *, following: bool = False) -> Tensor:
        """As `Iterate.push`, but from the rows of Φ and γΦ' where they are few enough to keep."""
        if not self._kept:
            return self.iterate.push(steps, following=following)
        return torch.cat([steps @ sides[following].T for sides in self._kept], 1)

    def steps(self, damping: float) -> Tensor:
        if self._a is None:
            subspace = Subspace(self.iterate.times_a, damping, self.sides[0])
            return subspace.solve(self.sides, 1e-3)[0]
        damped = self._a.clone()
        damped.diagonal().add_(damping)
        return torch.linalg.solve_ex(damped, self.sides.T).result.T


@dataclass(frozen=True)
class _Step:
    """A tried step.

    Attributes:
        moved: (N,) the change that it makes to the log's values.
        gain: its progress towards the predicted targets, as a share of the predicted progress.
        linear: whether the linearisation predicted values and targets to rounding.
        over_noise: its size in the values, over that of a step on pure noise.
    """

    end: Iterate
    moved: Tensor
    gain: float
    linear: bool
    over_noise: float


def settle(
    iterate: Iterate, limit: int, generator: torch.Generator, monitor: Monitor, *, whole: bool
) -> tuple[Iterate, bool]:
    """Step until the equation is solved, or until the steps are small beside the log's noise.

    `whole` says that the steps move all of the network. Also gives whether the equation was
    solved to rounding.
    """
    equation = iterate.equation
    rounding = torch.finfo(iterate.theta.dtype).eps ** 0.7 * equation.returns.scale
    draws = torch.randint(
        2, (1 + _NOISE_PROBES, len(equation)), generator=generator, device=generator.device
    )
    signs = 2.0 * draws.double() - 1
    signs[0] = 1
    damping, before = _FIRST_DAMPING, torch.zeros_like(iterate.q)
    sizes: list[float] = []
    system = _System(iterate, signs)
    for count in range(1, limit + 1):
        step = _try(system, damping, rounding)
        while not (step.linear or step.gain > 0.25):
            damping *= 4
            if damping > _MOST_DAMPING:
                return iterate, False
            step = _try(system, damping, rounding)
        iterate = step.end
        exact = step.linear and whole
        least = _LEAST_DAMPING if exact else max(_LEAST_DAMPING, iterate.noise_to_signal)
        shrinking = exact and step.moved.norm() < 0.7 * before.norm()
        # A linear network is on its way to the exact root while its damping or its steps shrink.
        if not (shrinking or (step.linear and damping > 2 * least)):
            sizes.append(step.over_noise)
        monitor.record("newton", count, iterate, damping=damping, step_over_noise=step.over_noise)
        monitor.advance(1)
        size = equation.typical(step.moved)
        if size <= rounding and damping <= 2 * least:
            return iterate, exact
        # Damping can keep steps small far from a root, so ask what the least damping would do.
        # At the kinks of a ReLU that step never gets small, and only patience ends the fit.
        if _small(sizes, _MANY_STEPS) or (
            _small(sizes, _FEW_STEPS)
            and _over_noise(system.push(system.steps(least))) < _SMALL_UNDAMPED
        ):
            return iterate, False
        if step.linear:
            damping /= 100
        elif step.moved @ before < -0.3 * step.moved.norm() * before.norm():
            # A greedy policy that flips back and forth.
            damping *= 4
        elif step.gain > 0.75:
            damping /= 4
        damping, before = max(damping, least), step.moved
        system = system.after(step, signs)
    raise ConvergenceError(
        f"The fit has not settled after {limit} Newton steps: the last one moved the values by "
        f"{size:.3g}, and the temporal-difference error is {equation.typical(iterate.residual):.3g}"
        f". Raise max_newton_steps in Training. {REMEDY}"
    )


def _small(sizes: list[float], steps: int) -> bool:
    return len(sizes) >= steps and sum(sizes[-steps:]) < _SMALL * steps


def _over_noise(moves: Tensor) -> float:
    """The length of the first of (K, N) moves, over that of the others."""
    squares = moves.square().sum(1)
    return float((squares[0] / squares[1:].mean()).sqrt())


def _try(system: _System, damping: float, rounding: float) -> _Step:
    """Take the first of the system's (K, P) steps. The others are those of the noise."""
    start, steps = system.iterate, system.steps(damping)
    equation = start.equation
    theta = start.theta + (steps[0] * start.units).to(start.theta.dtype)
    end = Iterate(equation, start.function, theta)
    pushed = system.push(steps)
    predicted, moved = pushed[0], end.q - start.q
    gap = start.residual + system.push(steps[:1], following=True)[0]
    gain = float(moved @ (2 * gap - moved) / (predicted @ (2 * gap - predicted)))
    surprise = torch.hypot(moved - predicted, end.residual - (gap - predicted))
    size = equation.typical(moved)
    linear = equation.typical(surprise) <= 1e-6 * size + rounding
    if not size <= 2 * equation.returns.scale:
        gain = 0.0
    return _Step(end, moved, gain, linear, _over_noise(pushed))
