"""A return or a gain, estimated with any weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchup.data.estimate import Estimate
from torchup.data.evaluated import RowValues
from torchup.data.influence import Influence
from torchup.data.spread import Room, Spread
from torchup.inference.auditing.ladder import Height
from torchup.inference.auditing.steps import Array, Steps, signed


@dataclass(frozen=True, eq=False)
class Subject:
    """The return of one policy, or the gain of the first of two.

    Attributes:
        model: what the Markov model says, with its clustered σ.
        rest: the part of its variance that no row shows, such as that for thin data.
    """

    steps: Steps
    values: Sequence[RowValues]
    model: Estimate
    rest: float = 0.0
    level: float = 0.95
    room: Room = (0.0, 0.0)

    def terms(self, weights: Sequence[Array]) -> Array:
        """(N,) the influences w δ, for each policy's weights."""
        return signed([w * each.error for w, each in zip(weights, self.values, strict=True)])

    def estimate(
        self, weights: Sequence[Array], explained: Array | None = None, unit: Array | None = None
    ) -> Estimate:
        """J + Σ w (δ − `explained`), over the log's units or over others."""
        each = []
        for w, values in zip(weights, self.values, strict=True):
            error = values.error if explained is None else values.error - explained
            each.append(
                _influence(values.value + w @ error, w * error, w, error, values.start_term)
            )
        own = self.steps.unit if unit is None and not self.steps.units.are_rows else unit
        return self._spread(signed(each), own)

    def at(self, height: Height) -> Estimate:
        """A rung's estimate."""
        return self._expecting(height).estimate(height.weights)

    def by_unit(self, height: Height) -> Estimate:
        """The same from the units' sums alone. It is quicker, and sees less of the skew."""
        weights = height.weights
        unit, terms, w = self.steps.unit, self.terms(weights), signed(weights)
        totals = np.bincount(unit, terms + signed([each.start_term for each in self.values]))
        value = signed([each.value for each in self.values]) + terms.sum()
        sizes = np.sqrt(np.bincount(unit, w * w))
        influence = _influence(value, totals, sizes, 0 * totals, 0.0)
        return self._expecting(height)._spread(influence, None)

    def _expecting(self, height: Height) -> "Subject":
        """With the variance of the rare large weights that this log happens to lack."""
        each = zip(height.missing, self.values, strict=True)
        return replace(self, rest=self.rest + sum(missing * x.noise for missing, x in each))

    def _spread(self, influence: Influence, unit: Array | None) -> Estimate:
        influence = replace(influence, rest=influence.rest + self.rest)
        spread = Spread(self.steps.units)
        spread.add_units(influence, None if unit is None else torch.from_numpy(unit))
        independent = Estimate(influence.value, influence.std)
        return spread.estimate(independent, level=self.level, room=self.room)


def _influence(value: float, rows: Array, weights: Array, errors: Array, starts: Any) -> Influence:
    given = {"value": value, "rows": rows, "weights": weights, "errors": errors, "starts": starts}
    given |= {"count": np.ones(len(rows)), "rest": 0.0}
    tensors: dict[str, Any] = {name: torch.from_numpy(np.asarray(x)) for name, x in given.items()}
    return Influence(**tensors)
