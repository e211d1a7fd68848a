"""The best decision tree of depth 1 or 2, by sweeps over cumulative histograms.

A row has a bin on each axis, and 3A + 1 amounts that add up over a leaf: for each action its score,
the score's variance and whether the row took it; and last the row's mass.
"""

from typing import Any, NamedTuple

import numpy as np

from torchup.numerics.compiling import loop

Array = np.ndarray


class LeafTerms(NamedTuple):
    """A leaf is worth its best Σ score − ξ √Σ variance, among the actions that it may take.

    Those were taken in `least_count` of its rows, and have a `most_mass` that the leaf keeps.
    """

    xi: float
    least_count: Array
    most_mass: Array


@loop(inline="always")
def _best(sums: Array, terms: LeafTerms) -> tuple[Any, Any]:
    n_actions, value, choice = len(terms.most_mass), -np.inf, -1
    for a in range(n_actions):
        if sums[a] > value and sums[2 * n_actions + a] >= terms.least_count[a]:
            cautious = sums[a] - terms.xi * np.sqrt(max(sums[n_actions + a], 0.0))
            if cautious > value and sums[3 * n_actions] <= terms.most_mass[a]:
                value, choice = cautious, a
    return value, choice


@loop
def best_leaf(sums: Array, terms: LeafTerms) -> tuple[Any, Any]:
    """Its value and its action; −1 if it may take none."""
    return _best(sums, terms)


@loop
def best_root(bins: Array, sizes: Array, amounts: Array, terms: LeafTerms, deep: bool) -> Array:
    """(P, B) the value of the best tree that first parts the bins up to b of axis p from the rest.

    Args:
        bins, sizes: (P, N) and each axis's number of bins.
        deep: whether both sides may be parted once more.
    """
    n_axes, width = len(sizes), amounts.shape[1]
    sides = np.full((n_axes, sizes.max(), 2), -np.inf)
    for p in range(n_axes):
        for q in range(p, n_axes if deep else p + 1):
            below = np.zeros((sizes[p], sizes[q], width))
            for row in range(len(amounts)):
                i, j = bins[p, row], bins[q, row]
                for c in range(width):
                    below[i, j, c] += amounts[row, c]
            _accumulate(below)
            _sweep(below, sides[p], terms, deep)
            if q > p:
                _sweep(below.transpose(1, 0, 2).copy(), sides[q], terms, deep)
    return sides[:, :, 0] + sides[:, :, 1]


@loop
def _accumulate(cells: Array) -> None:
    for i in range(cells.shape[0]):
        for j in range(1, cells.shape[1]):
            for c in range(cells.shape[2]):
                cells[i, j, c] += cells[i, j - 1, c]
    for i in range(1, cells.shape[0]):
        for j in range(cells.shape[1]):
            for c in range(cells.shape[2]):
                cells[i, j, c] += cells[i - 1, j, c]


@loop
def _sweep(below: Array, sides: Array, terms: LeafTerms, deep: bool) -> None:
    """Raise the value of both sides of each first cut to that of their best second cut."""
    top, last, width = below.shape[0] - 1, below.shape[1] - 1, below.shape[2]
    low, high = np.empty(width), np.empty(width)
    for i in range(top):
        for side in range(2):
            for j in range(0 if deep else last, last + 1):
                for c in range(width):
                    part, whole = below[i, j, c], below[i, last, c]
                    low[c] = below[top, j, c] - part if side else part
                    high[c] = (below[top, last, c] - whole if side else whole) - low[c]
                value = _best(low, terms)[0] + (_best(high, terms)[0] if j < last else 0.0)
                sides[i, side] = max(sides[i, side], value)
