"""The logging policy b: as logged, or as the log shows it."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce

import numpy as np

from torchup.assessment.auditing.dependence import Dependence, indicators, strongest
from torchup.assessment.auditing.steps import Array, Steps, combined

_SIGNIFICANCE = 0.001


def frequencies(cell: Array, action: Array) -> Array:
    """The share of each row's action among the rows of its cell."""
    pair = combined(cell, action)
    return np.bincount(pair)[pair] / np.bincount(cell)[cell]


def predicts_action(steps: Steps, cell: Array, predictors: Sequence[Array]) -> bool:
    """Whether the predictors tell something of the action that the cell does not."""
    tests = (Dependence(taken, cell, steps.group) for taken in indicators(steps.action))
    return (
        strongest(s for test in tests for s in test.signals("", predictors)).chance < _SIGNIFICANCE
    )


class Propensities:
    """The chance of each logged action. It is estimated within the cells, split by `given`.

    Attributes:
        opening: b for the first row of a stretch, whose past is left open.
        onward: b for a later row, given the previous action too where that predicts the action.
        cell: the cells of `onward`.
    """

    def __init__(self, steps: Steps, given: Iterable[Array] = ()) -> None:
        self.steps, self.logged = steps, steps.propensity is not None
        self.cell = reduce(combined, given, steps.cell)
        if steps.propensity is None:
            self.opening = self.onward = frequencies(self.cell, steps.action)
        else:
            self.opening = self.onward = steps.propensity
        repeats = [*indicators(steps.previous_action)]
        if steps.follows.any() and predicts_action(steps, self.cell, repeats):
            self.cell = combined(self.cell, steps.previous_action)
            if steps.propensity is None:
                self.onward = frequencies(self.cell, steps.action)

    @cached_property
    def markov(self) -> Array:
        """The frequencies that the model's own weights divide by."""
        return frequencies(self.steps.cell, self.steps.action)

    @cached_property
    def links(self) -> tuple[Array, Array, Array]:
        """The chain between cells: each row's link from the row before, and the links' two ends."""
        follows = self.steps.follows
        source, target = np.roll(self.cell, 1)[follows], self.cell[follows]
        link = combined(source, target)
        ends = np.zeros((2, link.max(initial=-1) + 1), np.int64)
        ends[:, link] = source, target
        return link, ends[0], ends[1]
