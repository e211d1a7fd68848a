"""The weights of the ladder of corrections, for one policy.

For any weights w, J + Σ w δ estimates the return. With ρ = π/b, rung k takes

    wₜ = γᵏ · d(sₜ₋ₖ)/n(sₜ₋ₖ) · ρₜ₋ₖ ⋯ ρₜ    for t ≥ k
    wₜ = γᵗ · μ(s₀)/n₀(s₀) · ρ₀ ⋯ ρₜ         for t < k

so it trusts the model only for where the policy was k steps ago. The last rung never does, and is
the per-decision doubly robust estimate of Jiang and Li (2016).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchup.assessment.auditing.propensities import Propensities
from torchup.assessment.auditing.steps import Array, Values, mean_by

# The second moment of whole episodes is followed this far, and then extended geometrically.
_FOLLOWED_STEPS = 48


@dataclass(frozen=True, eq=False)
class Weighting:
    """One rung's (N,) weights.

    Attributes:
        second_moment: the Σ w² to expect. The observed one looks fine exactly when the rare large
            weights are missing.
        lost: the share of the policy's steps that lead where the log does not follow.
    """

    weights: Array
    second_moment: float
    lost: float

    def effective_rows(self, total: float) -> float:
        squares = self.weights @ self.weights
        if not squares > 0:
            return 0.0
        return float(min(self.weights.sum() ** 2 / squares, total**2 / self.second_moment))


@dataclass(frozen=True, eq=False)
class _Flow:
    """Weights on their way through the rows, with each cell's expected Σ w² at the next step."""

    weights: Array
    second_moment: float
    arriving: Array
    lost: float = 0.0


class PolicyWeights:
    def __init__(self, values: Values, logging: Propensities) -> None:
        self.values, self._logging, self._steps = values, logging, logging.steps
        steps, cell = logging.steps, logging.cell
        self._ratio = np.where(values.logged, 1, values.policy / logging.onward)
        self._opening_ratio = np.where(values.logged, 1, values.policy / logging.opening)
        self._carried = steps.discount * steps.follows
        self._squares = mean_by(cell, self._ratio**2)
        self._shortfall = (1 - mean_by(cell, self._ratio))[cell]
        link, source, _ = logging.links
        squares = np.bincount(link, np.roll(self._ratio, 1)[steps.follows] ** 2, len(source))
        self._link_factor = steps.discount**2 * squares / np.bincount(cell)[source]

    @cached_property
    def from_beginnings(self) -> bool:
        """Whether the episodes' first rows stand for the start. Else every visit to it does."""
        shown = self._start_weights(self._steps.first).sum()
        return self._steps.has_episodes and shown > 0.99 * self._start_weights(True).sum() > 0

    @cached_property
    def markov(self) -> Array:
        """The weights of the model's own frequencies."""
        values, cell = self.values, self._steps.cell
        return np.where(values.logged, values.occupancy / np.bincount(cell)[cell], values.weight)

    def rungs(self) -> Iterator[Weighting]:
        """Rungs 0, 1, 2, and so on."""
        logging = self._logging
        weights = self.markov * np.where(self.values.logged, 1, logging.markov / logging.opening)
        settled = self._begun(weights, self.markov.sum())
        early, begun = Weighting(np.zeros_like(weights), 0, 0), self._beginning
        while True:
            yield Weighting(
                early.weights + settled.weights,
                early.second_moment + settled.second_moment,
                early.lost + settled.lost / self.values.total,
            )
            early = Weighting(
                early.weights + begun.weights, early.second_moment + begun.second_moment, begun.lost
            )
            begun, settled = self._advanced(begun), self._advanced(settled)

    def last_rung(self) -> Weighting:
        steps, start = self._steps, self._start_weights(self._steps.first)
        weights = _recurrence(self._carried * self._ratio, start * self._ratio)
        arriving = start + self._carried * np.roll(weights, 1)
        if not self._logging.logged:
            due = np.bincount(steps.step, arriving)
            kept = np.divide(
                np.bincount(steps.step, weights), due, np.ones_like(due), where=due > 0
            )
            scale = np.cumprod(np.where(kept > 0, kept, 1))
            weights = weights / scale[steps.step]
            arriving = start + self._carried * np.roll(weights, 1)
        lost = arriving @ self._shortfall + steps.discount * weights[steps.cut].sum()
        return Weighting(weights, self._whole_second_moment(), float(lost))

    def _start_weights(self, rows: Array | bool) -> Array:
        cell = self._steps.cell
        chosen = np.broadcast_to(rows, cell.shape)
        return chosen * self.values.start / np.bincount(cell, chosen).clip(min=1)[cell]

    @cached_property
    def _beginning(self) -> _Flow:
        if self.from_beginnings:
            start, ratio = self._start_weights(self._steps.first), self._ratio
        else:
            start, ratio = self._start_weights(True), self._opening_ratio
        return self._begun(start * ratio, start.sum())

    def _begun(self, weights: Array, due: float) -> _Flow:
        arriving = np.bincount(self._logging.cell, (self._carried * np.roll(weights, 1)) ** 2)
        lost = due - weights.sum()
        scale = due / weights.sum() if weights.any() and not self._logging.logged else 1.0
        return _Flow(scale * weights, scale**2 * weights @ weights, scale**2 * arriving, lost)

    def _advanced(self, flow: _Flow) -> _Flow:
        """One step on. What was cut off is made up by the rows that go on."""
        steps = self._steps
        arriving = self._carried * np.roll(flow.weights, 1)
        shown, cut = arriving.sum(), steps.discount * flow.weights[steps.cut].sum()
        made_up = 1 + cut / shown if shown > 0 else 1.0
        weights = made_up * arriving * self._ratio
        lost = made_up * arriving @ self._shortfall if shown > 0 else cut
        if not self._logging.logged and weights.any():
            weights *= shown / (arriving @ self._ratio)
        moments = made_up**2 * flow.arriving
        return _Flow(weights, moments @ self._squares, self._onward(moments), flow.lost + lost)

    def _onward(self, moments: Array) -> Array:
        _, source, target = self._logging.links
        return np.bincount(target, self._link_factor * moments[source], len(moments))

    def _whole_second_moment(self) -> float:
        longest = int(self._steps.step.max())
        terms, moments = [self._beginning.second_moment], self._beginning.arriving
        for _ in range(min(longest, _FOLLOWED_STEPS)):
            terms.append(moments @ self._squares)
            moments = self._onward(moments)
        if longest <= _FOLLOWED_STEPS or not terms[-1]:
            return sum(terms)
        growth = np.sqrt(terms[-1] / terms[-3])
        with np.errstate(over="ignore"):
            return (
                sum(terms)
                + terms[-1] * (growth ** np.arange(1, longest - _FOLLOWED_STEPS + 1)).sum()
            )


def _recurrence(factor: Array, source: Array) -> Array:
    """w with wₜ = factorₜ · wₜ₋₁ + sourceₜ, in passes that each double the reach."""
    factor, weights, reach = factor.copy(), source.copy(), 1
    while factor.any():
        weights[reach:] += factor[reach:] * weights[:-reach]
        factor[reach:] = factor[reach:] * factor[:-reach]
        reach *= 2
    return weights
