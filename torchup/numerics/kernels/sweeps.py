"""Shrink the residual of x = b + T x in float32, by Gauss and Seidel's sweeps.

A sweep is a linear map K, applied in place, and both directions come down to y = c + K y. For T,
a state takes the mean of its successors, c is the sweep of 0 with b, and x = y. For Tᵀ, a state
hands on what it holds, c = b, and x is what the states hand on of y. So Tᵀ is never stored.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from torchup.numerics.compiling import loop
from torchup.numerics.kernels.rows import (
    Array,
    SparseRows,
    add_product,
    add_row,
    list_actions,
    span,
)

# The rough T leaves out the rows with less than this share of their state's weight.
_NEGLIGIBLE = 1e-4
# A state that stays for certain keeps its loop in the matrix.
_LEAST_LEAK = 1e-9
# Past this factor a sweep, BiCGSTAB is faster.
_SLOW = 0.7
_BLOCK = 128
_IN_ANY_ORDER = {"contract", "reassoc"}


class Rough(NamedTuple):
    """Nearly T, as rows from `starts` to `ends` plus left rightᵀ.

    Each row is multiplied by `scale`, which takes the place of its state's loop. `right` is empty
    where there is no part of rank one.
    """

    starts: Array
    ends: Array
    columns: Array
    values: Array
    scale: Array
    left: Array
    right: Array


@loop
def gather_rows(
    rows: SparseRows, weights: Array, left: Array, rough: Rough, states: Array, used: int
) -> Any:
    """Writes these states' rows of Σₐ weights·W after the `used` entries, and gives their end.

    A row that fits in its old place goes there, since rows out of order slow the sweeps. What is
    negligible goes to its state's other rows. It gives −1 if it runs out of room.
    """
    starts, columns, values = rows
    out_starts, out_ends, out_columns, out_values, scale, out_left, _ = rough
    n_states, n_actions = uint64(weights.shape[0]), uint64(weights.shape[1])
    one, size, actions = uint64(1), uint64(used), np.empty(weights.shape[1], uint64)
    for s in states:
        total, kept, stay, first = 0.0, 0.0, 0.0, size
        for a in range(n_actions):
            total += abs(weights[s, a])
        count = list_actions(weights, s, _NEGLIGIBLE * total, actions)
        for i in range(count):
            kept += abs(weights[s, actions[i]])
        for i in range(count):
            weight = weights[s, actions[i]] * (total / kept)
            e, end = span(starts, s * n_actions + actions[i])
            if size + end - e > uint64(len(out_values)):
                return -1
            while e < end:
                column, share = uint64(columns[e]), weight * values[e]
                if column == s:
                    stay += share
                elif column < n_states:
                    out_columns[size], out_values[size] = column, share
                    size += one
                e += one
        factor = 1.0
        if stay > 1 - _LEAST_LEAK:
            out_columns[size], out_values[size] = s, stay
            size += one
        elif stay != 0:
            factor = 1 / (1 - stay)
        place, length = uint64(out_starts[s]), size - first
        if length <= uint64(out_ends[s]) - place:
            size = first
        else:
            place = first
        if place != first or factor != 1:
            for k in range(length):
                out_columns[place + k] = out_columns[first + k]
                out_values[place + k] = out_values[first + k] * factor
        out_starts[s], out_ends[s] = place, place + length
        scale[s], out_left[s] = factor, factor * left[s]
    return np.int64(size)


@loop(inline="always")
def _every_other(half: int, n_states: int) -> tuple[Any, Any]:
    """A block's even states go before its odd ones, or each would wait for its neighbour."""
    first = half // 2 * _BLOCK
    return uint64(first + half % 2), uint64(min(first + _BLOCK, n_states))


@loop
def _pull(rough: Rough, x: Array, extra: Array, amount: float32) -> None:
    starts, ends, columns, values = rough[:4]
    for half in range(2 * (len(x) // _BLOCK + 1)):
        s, last = _every_other(half, len(x))
        while s < last:
            e, end = uint64(starts[s]), uint64(ends[s])
            x[s] = add_product(extra[s] * amount, columns, values, e, end, x)
            s += uint64(2)


@loop
def _push(rough: Rough, x: Array, handed: Array) -> None:
    starts, ends, columns, values = rough[:4]
    for half in range(2 * (len(x) // _BLOCK + 1)):
        s, last = _every_other(half, len(x))
        while s < last:
            amount = handed[s] = x[s]
            x[s] = 0
            add_row(x, amount, columns, values, uint64(starts[s]), uint64(ends[s]))
            s += uint64(2)


@loop(fastmath=_IN_ANY_ORDER)
def _dot(x: Array, y: Array) -> Any:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@loop
def _sweep(rough: Rough, adjoint: bool, x: Array, handed: Array) -> None:
    """x ← K x."""
    right = rough.right
    if not adjoint:
        _pull(rough, x, rough.left, float32(_dot(right, x)))
        return
    _push(rough, x, handed)
    if len(right):
        amount = float32(_dot(rough.left, handed))
        for i in range(len(x)):
            x[i] += amount * right[i]


@loop(fastmath=_IN_ANY_ORDER)
def _levelled_sweeps(rough: Rough, adjoint: bool, work: Array, target: float) -> Any:
    """Plain sweeps for as long as they are fast. Gives the squared residual.

    Where a chain mixes quickly, only the level of y converges slowly. So after each sweep, y
    moves by the constant that makes its residual sum to 0.
    """
    y, r, handed, leak = work[0], work[1], work[2], work[3]
    total_leak, size, before = 0.0, np.inf, np.inf
    for i in range(len(y)):
        leak[i] = 1
    _sweep(rough, adjoint, leak, handed)
    for i in range(len(y)):
        leak[i] = 1 - leak[i]
        total_leak += leak[i]
    while True:
        total = 0.0
        for i in range(len(y)):
            total += r[i]
        shift = float32(total / total_leak if total_leak != 0 else 0.0)
        earlier, before, size = before, size, 0.0
        for i in range(len(y)):
            r[i] -= shift * leak[i]
            size += r[i] * r[i]
        more = target < size < _SLOW**4 * earlier
        for i in range(len(y)):
            y[i] += shift + r[i] * float32(more)
        if not more:
            return size
        _sweep(rough, adjoint, r, handed)


@loop(fastmath=_IN_ANY_ORDER)
def _bicgstab(
    rough: Rough, adjoint: bool, work: Array, shadow: Array, target: float, steps: int
) -> None:
    """As in `krylov`."""
    y, r, handed, direction, v, t = work[0], work[1], work[2], work[3], work[4], work[5]
    rho = _dot(shadow, r)
    for i in range(len(y)):
        direction[i] = v[i] = r[i]
    for _ in range(steps):
        _sweep(rough, adjoint, v, handed)
        along = 0.0
        for i in range(len(y)):
            v[i] = direction[i] - v[i]
            along += shadow[i] * v[i]
        alpha = float32(rho / along if along != 0 else 0.0)
        for i in range(len(y)):
            t[i] = r[i] = r[i] - alpha * v[i]
        _sweep(rough, adjoint, t, handed)
        along, length = 0.0, 0.0
        for i in range(len(y)):
            t[i] = r[i] - t[i]
            along += t[i] * r[i]
            length += t[i] * t[i]
        omega = float32(along / length if length != 0 else 0.0)
        previous, rho, size = rho * omega, 0.0, 0.0
        for i in range(len(y)):
            y[i] += alpha * direction[i] + omega * r[i]
            r[i] -= omega * t[i]
            rho += shadow[i] * r[i]
            size += r[i] * r[i]
        if not size > target:
            return
        beta = float32(rho * alpha / previous if previous != 0 else 0.0)
        for i in range(len(y)):
            v[i] = direction[i] = r[i] + beta * (direction[i] - omega * v[i])


@loop(fastmath=_IN_ANY_ORDER)
def approach(
    rough: Rough,
    adjoint: bool,
    b: Array,
    x: Array,
    work: Array,
    shadow: Array,
    level: bool,
    reduction: float,
    steps: int,
) -> None:
    """Adds the rough solution for b to x. `work` is (6, S); `krylov` explains the rest."""
    y, r, handed, scale = work[0], work[1], work[2], rough.scale
    norm = 0.0
    for i in range(len(b)):
        norm += np.float64(b[i]) ** 2
    if norm == 0:
        return
    norm = np.sqrt(norm)
    for i in range(len(b)):
        y[i], r[i] = 0, b[i] * (1 / norm)
    if not adjoint:
        for i in range(len(b)):
            handed[i], r[i] = r[i] * scale[i], 0
        _pull(rough, r, handed, float32(1))
    target = reduction**2 * _dot(r, r)
    if not level or _levelled_sweeps(rough, adjoint, work, target) > target:
        _bicgstab(rough, adjoint, work, shadow, target, steps)
    for i in range(len(b)):
        y[i] += r[i]
    if adjoint:
        _push(rough, y, handed)
        for i in range(len(b)):
            y[i] = handed[i] * scale[i]
    for i in range(len(b)):
        x[i] += norm * y[i]
