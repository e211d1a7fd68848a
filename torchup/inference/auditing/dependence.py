"""Does something predict an outcome among rows that the model takes to be alike?"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from torchup.inference.auditing.steps import Array, Steps, mean_by
from torchup.numerics.dealing import dealt
from torchup.planning.reuse import SIGNIFICANCE

# What a check says where its test is not `possible`.
TOO_FEW = "The log is too small to test this."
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

    @property
    def is_clear(self) -> bool:
        return self.chance < SIGNIFICANCE

    @property
    def strength(self) -> str:
        return f"by about {self.size:.2g} a step ({self.z:.1f} standard errors)"


def group_test(name: str, group: Array, terms: Array, floor: float) -> Signal:
    """Student's test that the groups' sums of `terms` have the mean 0. `floor` adds to the σ."""
    totals = np.bincount(group, terms)[np.bincount(group) > 0]
    if len(totals) < 2:
        return Signal(name)
    return _student(name, totals, len(totals) * totals.var(ddof=1) + floor**2)


def _student(name: str, totals: Array, variance: float, size: float = 0.0) -> Signal:
    total, freedom = abs(totals.sum()), np.count_nonzero(totals) - 1
    if not (total and freedom):
        return Signal(name)
    z = float(total / max(np.sqrt(variance), _ROUNDING * total))
    return Signal(name, z, float(2 * stdtr(freedom, -z)), size)


def strongest(signals: Iterable[Signal]) -> Signal:
    """With its chance raised by Bonferroni's rule."""
    tried = list(signals)
    best = min(tried, key=lambda signal: (signal.chance, -signal.z), default=Signal())
    return best._replace(chance=min(1.0, best.chance * max(len(tried), 1)))


def indicators(labels: Array) -> list[Array]:
    """One for each of the most frequent labels, but never for all of them."""
    counts = np.bincount(labels)
    frequent = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts) - 1]
    return [labels == label for label in frequent[:_MOST_LEVELS]]


def shapes(classes: Array, ordered: bool) -> list[Array]:
    """The predictors that stand for some classes: a slope and a bend, or an indicator each."""
    return [classes, (classes - classes.mean()) ** 2] if ordered else indicators(classes)


class Dependence:
    """Tests of some outcomes against predictors, within classes of rows.

    Centring a predictor on its class's mean would bias the test: an episode that returns to a class
    holds both a row's outcome and, later, predictors that depend on it. So the groups are dealt
    into three folds, and each fold's predictors are centred by means of the other two.

    Args:
        scale: the size of the numbers that an outcome is a difference of, to tell rounding by.
        misfit: the standard error of an effect's size that no number of rows removes, for the first
            outcome. For the others it scales with their spread.
    """

    def __init__(
        self,
        steps: Steps,
        outcomes: Sequence[Array],
        classes: Array,
        *,
        rows: Array | slice = slice(None),
        scale: float = 1.0,
        misfit: float = 0.0,
    ) -> None:
        self._steps, self._rows, self._group = steps, rows, steps.group[rows]
        self._groups = np.bincount(self._group) > 0
        fold = dealt(int(self._groups.sum()), _FOLDS)[self._groups.cumsum() - 1]
        self._size, classes = _FOLDS * (int(classes.max()) + 1), classes[rows]
        self._place = _FOLDS * classes + fold[self._group]
        self._counts = np.bincount(self._place, minlength=self._size).reshape(-1, _FOLDS)
        self._usable = self._counts.all(1).repeat(_FOLDS)[self._place]
        centred = (y[rows] - mean_by(classes, y[rows])[classes] for y in outcomes)
        self._outcomes = [y * self._usable * (abs(y) > _ROUNDING * scale) for y in centred]
        self._misfits = [misfit * y.std() / (self._outcomes[0].std() or 1) for y in self._outcomes]
        # Deviations from a class's own mean understate its variance, by one row in n.
        missing = 1 / (self._counts.sum(1).clip(min=2) - 1)[classes]
        self._understated = [(y**2 @ missing) / (y @ y or 1) for y in self._outcomes]

    @property
    def possible(self) -> bool:
        """Whether any class is seen in all three folds."""
        return bool(self._usable.any())

    def signals(self, name: str, predictors: Iterable[Array]) -> Iterator[Signal]:
        for predictor in predictors if self.possible else ():
            given = predictor.astype(np.float64)
            centred = self._centred(self._steps.unexplained(given)[self._rows])
            if not (squares := centred @ centred) > _ROUNDING * len(centred) * given.var():
                continue
            unit = np.sqrt(squares * self._usable.sum())
            share = np.bincount(self._group, centred * centred)[self._groups] / squares
            for outcome, understated, misfit in zip(
                self._outcomes, self._understated, self._misfits, strict=True
            ):
                totals = np.bincount(self._group, outcome * centred)[self._groups]
                # A real effect would add to the totals' spread, so each is set against the others.
                left = (totals - share * totals.sum()) / (1 - share).clip(min=_ROUNDING)
                variance = (1 + understated) * (left @ left) if share.max() < 0.5 else np.inf
                size = abs(totals.sum()) / unit
                yield _student(name, totals, variance + (misfit * unit) ** 2, size)

    def _centred(self, values: Array) -> Array:
        """Deviations from the fold before. What that fold's own add up to is taken off here, so
        that a class sums to 0."""
        counts = self._counts.clip(min=1)
        means = np.bincount(self._place, values, self._size).reshape(-1, _FOLDS) / counts
        before = np.roll(means, 1, 1)
        offset = before + np.roll(counts * (means - before), 1, 1) / counts
        centred = (values - offset.ravel()[self._place]) * self._usable
        return centred * (abs(centred) > _ROUNDING * abs(values).max())


def predicts_action(steps: Steps, cell: Array, predictors: Sequence[Array]) -> bool:
    """Whether the predictors tell something of the action that the cell does not."""
    taken = [steps.unexplained(each.astype(np.float64)) for each in indicators(steps.action)]
    return strongest(Dependence(steps, taken, cell).signals("", predictors)).is_clear
