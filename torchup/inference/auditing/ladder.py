"""The ladder of estimates J + Σ wδ that rely less and less on a Markov state.

With ρ = π/b, rung k takes

    wₜ = γᵏ · d(sₜ₋ₖ)/n(sₜ₋ₖ) · ρₜ₋ₖ ⋯ ρₜ    for t ≥ k
    wₜ = γᵗ · μ(s₀)/n₀(s₀) · ρ₀ ⋯ ρₜ         for t < k

so it trusts the model only for where the policy was k steps ago. The last rung never does, and is
the per-decision doubly robust estimate of Jiang and Li (2016).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtbtrs

from torchup.data.evaluated import RowValues
from torchup.inference.auditing.dependence import indicators, predicts_action, shapes
from torchup.inference.auditing.steps import (
    BINS,
    Array,
    Steps,
    combined,
    mean_by,
    quantile_bins,
    signed,
)

MEMORIES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24)
# A mean of fewer rows than this is too far from Gaussian for its interval.
LEAST_EFFECTIVE_ROWS = 30
_MOST_LOST, _HUGE = 0.2, 1e30
Rows = Array | slice


class Weighting(NamedTuple):
    """One policy's (N,) weights.

    Attributes:
        second_moment: the Σ w² to expect. The observed one looks fine exactly when the rare large
            weights are missing.
        lost: the share of the policy's steps that lead where the log does not follow.
    """

    weights: Array
    second_moment: float
    lost: float = 0.0

    @property
    def effective_rows(self) -> float:
        squares = max(self.weights @ self.weights, self.second_moment)
        return float(self.weights.sum() ** 2 / squares) if squares > 0 else 0.0


@dataclass(frozen=True, eq=False)
class Height:
    """One rung's weights for each policy. A `memory` of None stands for whole episodes.

    `missing` is how far each policy's Σ w² falls short of the one to expect.
    """

    memory: int | None
    weights: tuple[Array, ...]
    missing: tuple[float, ...]
    effective_rows: float
    lost: float

    def of(self, policy: int) -> "Height":
        return replace(self, weights=(self.weights[policy],), missing=(self.missing[policy],))

    @property
    def supported(self) -> bool:
        return self.effective_rows >= LEAST_EFFECTIVE_ROWS and self.lost <= _MOST_LOST


class Chances(NamedTuple):
    """The logging policy's chance b of each row's action.

    Attributes:
        opening: for the first row of a stretch, whose past is left open.
        onward: for a later row.
        cell: the rows that have the same logging policy, as far as the log shows.
        rescale: from a table's own weights to those that divide by `opening`.
    """

    opening: Array
    onward: Array
    cell: Array
    rescale: Array | float = 1.0

    @staticmethod
    def of(steps: Steps, lead: RowValues, tested: Steps) -> "Chances":
        """Without propensities, a table counts the actions in each state. It also goes by the
        step, the date and the previous action, where they predict the action in the `tested` rows.
        """
        if lead.chance is not None:
            return Chances(lead.chance(), lead.chance(), steps.cell)
        cell = steps.cell
        for name in ("step", "age"):
            if getattr(tested, name) is not None:
                bins = quantile_bins(getattr(tested, name), BINS)
                if predicts_action(tested, tested.cell, shapes(bins, True)):
                    cell = combined(cell, quantile_bins(getattr(steps, name), BINS))
        later = cell
        if predicts_action(tested, tested.cell, indicators(tested.previous_action)):
            later = combined(cell, steps.previous_action)
        if steps.log.propensity is not None:
            return Chances(steps.log.propensity.numpy(), steps.log.propensity.numpy(), later)
        opening = _frequencies(cell, steps.action)
        onward = opening if later is cell else _frequencies(later, steps.action)
        rescale = 1.0 if cell is steps.cell else _frequencies(steps.cell, steps.action) / opening
        return Chances(opening, onward, later, rescale)


class Ladder:
    """The rungs of one policy, or of two."""

    def __init__(self, steps: Steps, values: Sequence[RowValues], chances: Chances) -> None:
        self._steps, self._flows = steps, [_Flow(steps, each, chances) for each in values]
        self.has_whole_episodes = all(each.from_beginnings for each in self._flows)
        self._only_logged = all(each.logged.all() for each in values)

    @cached_property
    def heights(self) -> list[Height]:
        """Up to the first that the log cannot support, and then the last."""
        deepest = max(int(self._steps.step.max()) - self.has_whole_episodes, 0)
        found = []
        for memory, each in enumerate(islice(self._climb(), min(MEMORIES[-1], deepest) + 1)):
            if memory in MEMORIES:
                found.append(_height(memory, each))
                # The logged policy's own episodes leave nothing for the rungs between to add.
                if not found[-1].supported or (self._only_logged and self.has_whole_episodes):
                    break
        return [*found, self.at(None)] if self.has_whole_episodes else found

    def at(self, memory: int | None) -> Height:
        if memory is None:
            return _height(None, [each.whole_episodes() for each in self._flows])
        climbed = next(islice(self._climb(), min(memory, int(self._steps.step.max())), None))
        return _height(memory, climbed)

    def effective_units(self, height: Height) -> float:
        """How many units carry the variance, and so how well it is known."""
        sizes = np.bincount(self._steps.unit, signed(height.weights) ** 2)
        return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else len(sizes)

    def _climb(self) -> Iterator[tuple[Weighting, ...]]:
        return zip(*(flow.rungs() for flow in self._flows), strict=True)


def _height(memory: int | None, each: Sequence[Weighting]) -> Height:
    rows, lost = min(x.effective_rows for x in each), max(x.lost for x in each)
    missing = tuple(max(x.second_moment - x.weights @ x.weights, 0.0) for x in each)
    return Height(memory, tuple(x.weights for x in each), missing, rows, lost)


class _Flow:
    """One policy's weights, on their way from row to row."""

    def __init__(self, steps: Steps, values: RowValues, chances: Chances) -> None:
        self._steps, self._values, self._chances = steps, values, chances
        self._ratio = np.where(values.logged, 1, values.policy / chances.onward)
        self._carried = steps.discount * steps.follows
        self._cut = steps.discount * (~steps.ends & ~np.roll(steps.follows, -1))
        self._squares = mean_by(chances.cell, self._ratio**2)[chances.cell]
        # Where a cell never shows the policy's action, its mean ratio falls short of 1.
        self._shortfall = (1 - mean_by(chances.cell, self._ratio))[chances.cell]
        # The episodes stand for the start if they begin in nearly all of its cells.
        shares = np.zeros(steps.cell.max() + 1)
        shares[steps.cell[values.start > 0]] = values.start[values.start > 0]
        shown = shares[np.unique(steps.cell[steps.first])].sum()
        self.from_beginnings = bool(steps.has_episodes and shown > 0.99 * shares.sum() > 0)

    def rungs(self) -> Iterator[Weighting]:
        """Rungs 0, 1, 2, and so on. With few episodes, every visit to the start begins one."""
        values, chances = self._values, self._chances
        weights = values.weight * np.where(values.logged, 1, chances.rescale)
        settled = Weighting(weights, weights @ weights)
        yield settled
        start = self._start_weights(self._steps.first if self.from_beginnings else True)
        opening = np.where(values.logged, 1, values.policy / chances.opening)
        rows, ratio = np.flatnonzero(start), self._ratio if self.from_beginnings else opening
        # Rows in the first steps of an episode count from its beginning, and later ones from d(s).
        begun, early, moment = self._taken(start[rows], rows, ratio), 0 * weights, 0.0
        while True:
            early[rows] += begun.weights
            moment += begun.second_moment
            settled = self._advanced(settled, slice(None), slice(None))
            lost = begun.lost + settled.lost
            yield Weighting(early + settled.weights, moment + settled.second_moment, lost)
            onward = (rows + 1) % len(weights)
            begun, rows = self._advanced(begun, rows, onward), onward

    def whole_episodes(self) -> Weighting:
        steps, start = self._steps, self._start_weights(self._steps.first)
        weights = _recurrence(self._carried * self._ratio, start * self._ratio)
        arriving = start + self._carried * np.roll(weights, 1)
        if not steps.has_propensities:
            kept = _quotient(np.bincount(steps.step, weights), np.bincount(steps.step, arriving))
            weights = weights / np.cumprod(np.where(kept > 0, kept, 1))[steps.step]
            arriving = start + self._carried * np.roll(weights, 1)
        before = np.append(1, np.bincount(steps.step, weights**2)[:-1])
        growth = _quotient(np.bincount(steps.step, arriving**2 * self._squares), before)
        with np.errstate(over="ignore", invalid="ignore"):
            second_moment = min(np.nansum(np.cumprod(growth)), _HUGE)
        return Weighting(weights, second_moment, arriving @ self._shortfall + self._cut @ weights)

    def _start_weights(self, rows: Array | bool) -> Array:
        steps, found = self._steps, np.zeros(len(self._steps))
        chosen = np.flatnonzero((self._values.start > 0) & rows)
        mass = (
            np.ones(len(chosen)) if steps.log.weight is None else steps.log.weight.numpy()[chosen]
        )
        totals = np.bincount(steps.cell[chosen], mass)[steps.cell[chosen]]
        found[chosen] = _quotient(mass * self._values.start[chosen], totals)
        return found

    def _taken(self, arriving: Array, rows: Rows, ratio: Array, scale: float = 1.0) -> Weighting:
        """From visits to states to visits to pairs. Estimated ratios are scaled to lose none."""
        weights = arriving * ratio[rows]
        second_moment = scale**2 * np.einsum("i,i,i", arriving, arriving, self._squares[rows])
        lost = scale * (arriving @ self._shortfall[rows]) / self._values.total
        if not self._steps.has_propensities and (total := weights.sum()) > 0:
            scale *= arriving.sum() / total
        weights *= scale
        return Weighting(weights, second_moment, lost)

    def _advanced(self, flow: Weighting, rows: Rows, onward: Rows) -> Weighting:
        """One step on, from some rows to the next ones, which make up for what was cut off."""
        arriving = np.roll(flow.weights, 1) if isinstance(rows, slice) else flow.weights.copy()
        arriving *= self._carried[onward]
        shown, cut = arriving.sum(), self._cut[rows] @ flow.weights
        if not shown > 0:
            return Weighting(arriving, 0.0, flow.lost + cut / self._values.total)
        weights, moment, lost = self._taken(arriving, onward, self._ratio, 1 + cut / shown)
        surplus = flow.second_moment / (flow.weights @ flow.weights)
        return Weighting(weights, surplus * moment, flow.lost + lost)


def _frequencies(cell: Array, action: Array) -> Array:
    """The share of each row's action among the rows of its cell."""
    pair = combined(cell, action)
    return np.bincount(pair)[pair] / np.bincount(cell)[cell]


def _quotient(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, np.zeros(len(top)), where=bottom > 0)


def _recurrence(factor: Array, source: Array) -> Array:
    """w with wₜ = factorₜ · wₜ₋₁ + sourceₜ, which is a triangular system with two diagonals."""
    return dtbtrs([np.ones(len(factor)), -np.roll(factor, -1)], source, uplo="L")[0]
