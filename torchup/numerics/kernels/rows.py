"""What the loops over a sparse matrix share."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from torchup.numerics.compiling import loop

Array = np.ndarray


class SparseRows(NamedTuple):
    """A matrix in CSR form, with one row for each pair."""

    starts: Array
    columns: Array
    values: Array


@loop(inline="always")
def add_product(total: Any, columns: Array, values: Array, e: Any, end: Any, x: Array) -> Any:
    """total + Σ values·x over the entries from e to `end`."""
    one, two, three, four = uint64(1), uint64(2), uint64(3), uint64(4)
    while e + four <= end:
        first = values[e] * x[columns[e]] + values[e + one] * x[columns[e + one]]
        second = values[e + two] * x[columns[e + two]] + values[e + three] * x[columns[e + three]]
        total += first + second
        e += four
    while e < end:
        total += values[e] * x[columns[e]]
        e += one
    return total


@loop(inline="always")
def add_row(out: Array, amount: Any, columns: Array, values: Array, e: Any, end: Any) -> None:
    """out += amount·values, for the entries from e to `end`."""
    while e < end:
        out[columns[e]] += amount * values[e]
        e += uint64(1)


@loop(inline="always")
def span(starts: Array, pair: Any) -> tuple[Any, Any]:
    return uint64(starts[pair]), uint64(starts[pair + uint64(1)])


@loop(inline="always")
def list_actions(weights: Array, s: Any, least: float, actions: Array) -> Any:
    """Lists and counts those with more than the `least` weight. A branch would be guessed wrong."""
    count = uint64(0)
    for a in range(uint64(weights.shape[1])):
        actions[count] = a
        count += uint64(abs(weights[s, a]) > least)
    return count
