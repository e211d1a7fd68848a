"""Features as they come, turned into the numbers that a regression takes."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from torchup.data.features import FeatureKinds

Array = np.ndarray

# A category with more levels is encoded by the mean target of each, not by a column for each.
MOST_INDICATORS = 16
_KNOTS = 256


class Encoded(NamedTuple):
    """Two views of the same rows, without empty cells, and what is left to encode by a target.

    Attributes:
        standard: (N, P) standardised numbers, then indicators of categories and of empty cells.
        scores: (N, P) the same with each number's normal score, which no skew or outlier upsets.
        codes: (N, C) the indices of categories that have many levels; −1 for an empty cell.
    """

    standard: Array
    scores: Array
    codes: Array

    def at(self, rows: Array | slice) -> "Encoded":
        return Encoded(*(view[rows] for view in self))

    def beside(self, columns: Array) -> "Encoded":
        """With more standardised columns in both views."""
        standard, scores = (np.hstack([view, columns]) for view in (self.standard, self.scores))
        return Encoded(standard, scores, self.codes)


class Encoding:
    """It is fitted to (N, D) states alone, so it tells no fold anything of its outcomes.

    Attributes:
        source: (P,) the feature that each column of the views comes from.
        many: the features that become `codes`.
    """

    def __init__(self, states: Array, features: FeatureKinds) -> None:
        self._numbers: dict[int, tuple[float, float, Array, Array]] = {}
        self._indicators: list[tuple[int, float]] = []
        self.many: list[int] = []
        for i, (column, labels) in enumerate(zip(states.T, features.values(), strict=True)):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if labels is not None and len(values) > MOST_INDICATORS:
                self.many.append(i)
                continue
            if len(values) > 1 and labels is None:
                self._numbers[i] = _scales(values, counts)
            elif len(values) > 1:
                self._indicators += [(i, value) for value in values[len(values) == 2 :]]
            if 0 < counts.sum() < len(column):
                self._indicators.append((i, np.nan))
        self.source = np.array([*self._numbers, *(i for i, _ in self._indicators)], np.int64)

    def __call__(self, states: Array) -> Encoded:
        # A column of zeros stands in where no feature varies.
        standard, scores = np.zeros((2, len(states), max(len(self.source), 1)))
        for place, (i, (mean, spread, knots, normal)) in enumerate(self._numbers.items()):
            standard[:, place] = np.nan_to_num((states[:, i] - mean) / spread)
            scores[:, place] = np.nan_to_num(np.interp(states[:, i], knots, normal))
        for place, (i, value) in enumerate(self._indicators, len(self._numbers)):
            holds = np.isnan(states[:, i]) if np.isnan(value) else states[:, i] == value
            standard[:, place] = scores[:, place] = holds
        return Encoded(standard, scores, np.nan_to_num(states[:, self.many], nan=-1))


def _scales(values: Array, counts: Array) -> tuple[float, float, Array, Array]:
    """The mean and the standard deviation, and some of the values with their normal scores."""
    share = counts / counts.sum()
    mean = share @ values
    normal = ndtri(share.cumsum() - share / 2)
    wanted = np.linspace(normal[0], normal[-1], _KNOTS)
    knots = np.unique(np.searchsorted(normal, wanted).clip(max=len(values) - 1))
    return mean, np.sqrt(share @ (values - mean) ** 2), values[knots], normal[knots]
