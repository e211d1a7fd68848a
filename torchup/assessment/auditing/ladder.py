"""The ladder of corrected estimates of a return or a gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from torchup.assessment.auditing.propensities import Propensities
from torchup.assessment.auditing.result import Rung
from torchup.assessment.auditing.steps import Array, Steps, Values
from torchup.assessment.auditing.weights import PolicyWeights, Weighting
from torchup.assessment.clusters import ClusterSums
from torchup.data.estimate import Estimate
from torchup.data.influence import Influence

MEMORIES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24)
LEAST_EFFECTIVE_ROWS = 200
_MOST_LOST = 0.2


@dataclass(frozen=True, eq=False)
class Subject:
    """A return, or with two policies their gain, as the model has it.

    Attributes:
        allowance: the part of its variance that no row shows, such as that for thin data.
    """

    values: tuple[Values, ...]
    value: float
    std: float
    allowance: float

    def signed(self, parts: Sequence[Array]) -> Array:
        return parts[0] - parts[1] if len(parts) > 1 else parts[0]

    def terms(self, weights: Sequence[Array]) -> Array:
        """(N,) the influences w δ, for each policy's weights."""
        return self.signed([w * each.error for w, each in zip(weights, self.values, strict=True)])

    def corrected(
        self, steps: Steps, weights: Sequence[Array], memory: int | None, owner: Array | None = None
    ) -> Estimate:
        """J + Σ w δ, with σ clustered by unit or by another `owner`.

        Over whole episodes the model's errors cancel, so σ may be below that of independent steps.
        """
        terms = self.terms(weights)
        included = self.signed([np.asarray(each.approximation.included) for each in self.values])
        influence = Influence(
            value=torch.from_numpy(np.asarray(self.value - included + terms.sum())),
            rows=torch.from_numpy(terms),
            weights=torch.from_numpy(self.signed(weights)),
            count=steps.log.repeats,
            rest=torch.from_numpy(np.asarray(self.allowance)),
        )
        sums = ClusterSums().add(
            torch.from_numpy(steps.cluster if owner is None else owner), influence
        )
        return sums.estimate(Estimate(influence.value, influence.std), floored=memory is not None)


@dataclass(frozen=True, eq=False)
class WeightedRung:
    """A rung with each policy's weights."""

    rung: Rung
    weights: tuple[Array, ...]


class Ladder:
    def __init__(self, subject: Subject, logging: Propensities) -> None:
        self.subject, self.steps = subject, logging.steps
        self._policies = [PolicyWeights(each, logging) for each in subject.values]
        self.markov = tuple(each.markov for each in self._policies)

    @cached_property
    def rungs(self) -> list[WeightedRung]:
        """Up to the first that the log cannot support, and then the last."""
        whole = all(each.from_beginnings for each in self._policies)
        deepest = min(MEMORIES[-1], int(self.steps.step.max()) - whole)
        found = []
        climbs = zip(*(each.rungs() for each in self._policies), strict=True)
        for memory, weightings in zip(range(max(deepest, 0) + 1), climbs, strict=False):
            if memory in MEMORIES:
                found.append(self._rung(memory, weightings))
                if not found[-1].rung.supported:
                    break
        if whole:
            found.append(self._rung(None, [each.last_rung() for each in self._policies]))
        return found

    @property
    def supported(self) -> list[WeightedRung]:
        return [each for each in self.rungs if each.rung.supported]

    def lowest(self) -> WeightedRung:
        """Rung 0, without the work of the others."""
        return self._rung(0, [next(each.rungs()) for each in self._policies])

    def _rung(self, memory: int | None, weightings: Sequence[Weighting]) -> WeightedRung:
        both = list(zip(weightings, self.subject.values, strict=True))
        rows = [each.effective_rows(values.total) for each, values in both]
        # The logged policy's weights have no rare large ones, so their own spread tells all.
        supported = all(
            each.lost <= _MOST_LOST and (size >= LEAST_EFFECTIVE_ROWS or values.logged.all())
            for size, (each, values) in zip(rows, both, strict=True)
        )
        weights = tuple(each.weights for each in weightings)
        estimate = self.subject.corrected(self.steps, weights, memory)
        return WeightedRung(Rung(memory, estimate, min(rows), supported), weights)
