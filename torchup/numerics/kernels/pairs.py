"""Single passes over a model's pairs: the choice of actions, and products with T."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from torchup.numerics.compiling import loop
from torchup.numerics.kernels.rows import (
    Array,
    SparseRows,
    add_product,
    add_row,
    list_actions,
    span,
)

_BLOCK = 256


class Shares(NamedTuple):
    """The (S, A) shares of `Dynamics`. Those of the pool are empty where there is none."""

    own: Array
    base: Array
    pool: Array
    pool_weights: Array


@loop
def unmix(
    shares: Shares, weights: Array, factor: float, states: Array, of_own: Array, of_base: Array
) -> None:
    """`Dynamics.unmix` of factor·weights, for these states."""
    own, base, pool, pool_weights = shares
    n_actions, pooled = uint64(weights.shape[1]), len(pool) > 0
    for s in states:
        to_pool, to_base = 0.0, 0.0
        for a in range(n_actions):
            weight = factor * weights[s, a]
            of_own[s, a] = weight * own[s, a]
            to_base += weight * base[s, a]
            if pooled:
                to_pool += weight * pool[s, a]
        of_base[s] = to_base
        if pooled:
            for a in range(n_actions):
                of_own[s, a] += to_pool * pool_weights[s, a]


@loop
def multiply(
    rows: SparseRows, weights: Array, adjoint: bool, x: Array, out: Array, first: int, last: int
) -> None:
    """Adds Σₐ weights·W times x to `out`, or its transpose times x."""
    starts, columns, values = rows
    n_actions, actions = uint64(weights.shape[1]), np.empty(weights.shape[1], uint64)
    for s in range(uint64(first), uint64(last)):
        for i in range(list_actions(weights, s, 0.0, actions)):
            weight = weights[s, actions[i]]
            e, end = span(starts, s * n_actions + actions[i])
            if adjoint:
                add_row(out, weight * x[s], columns, values, e, end)
            else:
                out[s] += weight * add_product(0.0, columns, values, e, end, x)


@loop(fastmath={"contract", "reassoc"})
def outer(rows: SparseRows, weights: Array, x: Array, first: int, last: int) -> None:
    """Sets each entry to Σₜ its pair's weight times its outcome's x, for (T, S·A) and (K, T).

    An outcome's steps lie side by side, so an entry waits for memory once and not T times.
    """
    starts, columns, values = rows
    steps = len(weights)
    block, used = np.empty((_BLOCK, steps), x.dtype), np.empty(_BLOCK, np.bool_)
    for begin in range(first, last, _BLOCK):
        size = min(_BLOCK, last - begin)
        used[:] = False
        for t in range(steps):
            some = weights[t, begin : begin + size]
            for i in range(size):
                block[i, t] = some[i]
                used[i] |= some[i] != 0
        for i in range(size):
            e, end = span(starts, uint64(begin + i))
            while used[i] and e < end:
                column, total = columns[e], 0.0
                for t in range(steps):
                    total += block[i, t] * x[column, t]
                values[e] = total
                e += uint64(1)


@loop(fastmath={"nsz", "contract"})
def choose(
    rows: SparseRows,
    shares: Shares,
    x: Array,
    of_base: float,
    reward: Array,
    available: Array,
    tolerance: float,
    moved: float,
    out: tuple,
    first: int,
    last: int,
) -> tuple[int, float]:
    """Takes the first action whose reward + P x is the best, to the relative `tolerance`.

    Since it was chosen, an action can have lost no more of its lead than the values have `moved`
    apart, which is a running sum. While that leaves half of the lead, only that action is backed
    up, unless it borrows from a pool of the others.

    `out` has each state's action, the sum up to which it stands, the policy, the values, and room
    to list the changed states from `first` on. Gives that list's end, and the least new lead.
    """
    starts, columns, values = rows
    own, base, pool, pool_weights = shares
    action, stands, policy, v, changed = out
    n_actions, pooled, one = uint64(reward.shape[1]), len(pool) > 0, uint64(1)
    means, scores = np.empty(n_actions), np.empty(n_actions)
    count, least_lead = first, np.inf
    for s in range(uint64(first), uint64(last)):
        taken = uint64(action[s])
        if moved < stands[s] and not pooled:
            e, end = span(starts, s * n_actions + taken)
            value = reward[s, taken] + own[s, taken] * add_product(0.0, columns, values, e, end, x)
            v[s], policy[s, taken] = value + base[s, taken] * of_base if of_base else value, 1
            continue
        of_pool, best, second = 0.0, -np.inf, -np.inf
        for a in range(n_actions):
            e, end = span(starts, s * n_actions + a)
            mean = means[a] = add_product(0.0, columns, values, e, end, x) if len(x) else 0.0
            if pooled:
                of_pool += pool_weights[s, a] * mean
        for a in range(n_actions):
            score = reward[s, a] + own[s, a] * means[a]
            if of_base != 0:
                score += base[s, a] * of_base
            if pooled:
                score += pool[s, a] * of_pool
            score = scores[a] = score if available[s, a] else -np.inf
            second, best = max(second, min(best, score)), max(best, score)
        least, choice, found = best - tolerance * abs(best), uint64(0), False
        for a in range(n_actions - one):
            found |= scores[a] >= least
            choice += uint64(not found)
        changed[count] = s
        count += choice != taken
        action[s], v[s], least_lead = choice, scores[choice], min(least_lead, best - second)
        stands[s], policy[s, taken], policy[s, choice] = moved + (best - second) / 2, 0, 1
    return count, least_lead
