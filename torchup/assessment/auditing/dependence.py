"""Does something predict an outcome among rows that the model takes to be alike?"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torchup.assessment.auditing.steps import Array
from torchup.numerics.student import two_sided_chance

_FOLDS, _MOST_LEVELS = 3, 6
_ROUNDING = 1e-9


class Signal(NamedTuple):
    """The strongest of several tests.

    Attributes:
        z: its statistic, in standard errors.
        chance: of so strong a one among as many tests, if nothing predicts anything.
        size: how far one standard deviation of the predictor moves the outcome.
    """

    name: str = ""
    z: float = 0.0
    chance: float = 1.0
    size: float = 0.0


def group_test(name: str, totals: Array, floor: float, size: float = 0.0) -> Signal:
    """Student's test that independent totals have the mean 0. `floor` adds to their sum's σ."""
    if len(totals) < 2:
        return Signal(name)
    std = np.hypot(np.sqrt(len(totals) * totals.var(ddof=1)), floor)
    z = float(abs(totals.sum()) / std) if std > 0 else 0.0
    return Signal(name, z, two_sided_chance(z, len(totals) - 1), size)


def strongest(signals: Iterable[Signal]) -> Signal:
    """With its chance raised by Bonferroni's rule."""
    tried = list(signals)
    best = min(tried, key=lambda signal: (signal.chance, -signal.z), default=Signal())
    return best._replace(chance=min(1.0, best.chance * max(len(tried), 1)))


def indicators(labels: Array) -> Iterator[Array]:
    """One for each of the most frequent labels, but never for all of them."""
    counts = np.bincount(labels)
    frequent = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts) - 1]
    return (labels == label for label in frequent[:_MOST_LEVELS])


class Dependence:
    """Tests of one outcome against predictors, within classes of rows.

    A class's own means would bias the test: an episode that returns to a class holds both a row's
    outcome and, later, predictors that depend on it. So the groups are dealt into three folds,
    and each takes the outcome's mean from the next fold and the predictor's from the third.

    Args:
        scale: the size of the numbers that the outcome is a difference of, to tell rounding by.
        emphases: weights for further tests, such as each row's weight in the result.
    """

    def __init__(
        self,
        outcome: Array,
        classes: Array,
        group: Array,
        *,
        rows: Array | slice = slice(None),
        scale: float = 1.0,
        emphases: Sequence[Array] = (),
    ) -> None:
        self._rows, self._group = rows, group[rows]
        self._groups = np.bincount(self._group) > 0
        self._place = _FOLDS * classes[rows] + (self._groups.cumsum() % _FOLDS)[self._group]
        self._size = _FOLDS * (int(classes.max()) + 1)
        self._counts = np.bincount(self._place, minlength=self._size).reshape(-1, _FOLDS)
        self._usable = self._counts.all(1).repeat(_FOLDS)[self._place]
        centred = self._centred(outcome[rows], 1)
        centred *= abs(centred) > _ROUNDING * scale
        self._outcomes = [centred, *(centred * emphasis[rows] for emphasis in emphases)]

    @property
    def possible(self) -> bool:
        """Whether any class is seen in all three folds."""
        return bool(self._usable.any())

    def signals(self, name: str, predictors: Iterable[Array]) -> Iterator[Signal]:
        for predictor in predictors if self.possible else ():
            given = predictor[self._rows].astype(np.float64)
            centred = self._centred(given, 2)
            centred *= abs(centred) > _ROUNDING * abs(given).max()
            if not (squares := centred @ centred):
                continue
            size = abs(self._outcomes[0] @ centred) / np.sqrt(squares * self._usable.sum())
            for outcome in self._outcomes:
                totals = np.bincount(self._group, outcome * centred)[self._groups]
                yield group_test(name, totals, 0, size)

    def _centred(self, values: Array, folds_on: int) -> Array:
        sums = np.bincount(self._place, values, self._size).reshape(-1, _FOLDS)
        means = np.roll(sums / self._counts.clip(min=1), -folds_on, 1).ravel()
        return (values - means[self._place]) * self._usable
