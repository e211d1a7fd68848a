"""Groups of similar observations, in which the neural agent counts what it has tried."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist

from torchup.errors import TorchupWarning

NO_CELL = -1
LARGEST_OBSERVATION = 1e100
# Distances are measured in each coordinate's range.
_FIRST_RADIUS, _GROWTH, _TOO_CLOSE = 0.08, 1.2, 0.85
# Observations that are bits, such as one-hot states, keep a cell each until there are this many.
_MOST_EXACT_CELLS = 2048
_OUTLYING = 100
_DISTANCES_AT_ONCE = 1 << 20


@dataclass(eq=False)
class Cells:
    """Balls of one radius. An observation outside them all becomes the centre of a new one.

    Attributes:
        centres: (K, D).
        low, high: (D,) the range of the observations so far. The space's own bounds are not used,
            since they may be infinite, or far wider than anything that occurs.
    """

    centres: np.ndarray
    low: np.ndarray
    high: np.ndarray
    radius: float = _FIRST_RADIUS

    @classmethod
    def empty(cls, size: int) -> "Cells":
        return cls(np.zeros((0, size)), np.full(size, np.inf), np.full(size, -np.inf))

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def width(self) -> np.ndarray:
        """(D,) each coordinate's range, or 1 where it has never changed."""
        width = self.high - self.low
        return np.where(width > 1 / LARGEST_OBSERVATION, width, 1.0)

    def find(self, points: np.ndarray) -> np.ndarray:
        """(N,) the cell of each of (N, D) points: the nearest that holds it, or `NO_CELL`."""
        found, weights = np.full(len(points), NO_CELL), self.width**-2
        block = _DISTANCES_AT_ONCE // max(len(self), 1)
        for first in range(0, len(points) if len(self) else 0, block):
            squares = cdist(points[first : first + block], self.centres, "sqeuclidean", w=weights)
            inside = squares.min(1) <= self.radius**2
            found[first : first + block] = np.where(inside, squares.argmin(1), NO_CELL)
        return found

    def place(self, point: np.ndarray) -> int:
        """The cell of a new observation, which may be a new cell."""
        self.low, self.high = np.minimum(self.low, point), np.maximum(self.high, point)
        cell = int(self.find(point[None])[0])
        if cell == NO_CELL:
            cell, self.centres = len(self), np.vstack([self.centres, point])
        return cell

    def widen(self, wanted: int) -> bool:
        """Let the radius grow if there are too many cells, and say whether it did."""
        are_bits = ((self.centres == self.low) | (self.centres == self.high)).all()
        if too_many := len(self) > (max(wanted, _MOST_EXACT_CELLS) if are_bits else wanted):
            self.radius *= _GROWTH
        return too_many

    def crowded(self) -> bool:
        """Whether cells overlap much, as they do once the radius or the range has grown."""
        return bool((pdist(self.centres / self.width) < _TOO_CLOSE * self.radius).any())

    def warn_of_outliers(self, points: np.ndarray) -> None:
        low, high = np.quantile(points, [0.05, 0.95], axis=0, method="nearest")
        if (stretched := (high > low) & (self.width > _OUTLYING * (high - low))).any():
            warnings.warn(
                f"Coordinate {stretched.argmax()} of the observations has outliers, which stretch "
                f"its range over {_OUTLYING}-fold. The agent may not tell its usual values apart. "
                "Clip it or take its logarithm, as with gymnasium.wrappers.TransformObservation.",
                TorchupWarning,
                stacklevel=1,
            )

    def cover(self, points: np.ndarray) -> None:
        """Choose the centres anew, so that each of (N, D) points is in a cell."""
        chosen, outside, weights = [], points, self.width**-2
        while len(outside):
            chosen.append(outside[0].copy())
            squares = cdist(outside[:1], outside, "sqeuclidean", w=weights)[0]
            outside = outside[squares > self.radius**2]
        self.centres = np.stack(chosen)
