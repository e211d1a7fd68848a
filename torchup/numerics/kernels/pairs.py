"""Single passes over a model's pairs: backups, the choice of actions, and products with T."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from torchup.numerics.compiling import loop
from torchup.numerics.kernels.rows import Array, Rows, add_product, add_row, list_actions, span


class Shares(NamedTuple):
    """The (S, A) shares of `Dynamics`. Those of the pool are empty where there is none."""

    own: Array
    base: Array
    pool: Array
    pool_weights: Array


@loop
def expect(
    rows: Rows,
    shares: Shares,
    x: Array,
    of_base: float,
    reward: Array,
    out: Array,
    first: int,
    last: int,
) -> None:
    """out = reward + P x, where the base's mean of x is given. `reward` may be empty."""
    starts, columns, values = rows
    own, base, pool, pool_weights = shares
    n_actions, pooled, paid = uint64(out.shape[1]), len(pool) > 0, len(reward) > 0
    for s in range(uint64(first), uint64(last)):
        of_pool = 0.0
        for a in range(n_actions):
            e, end = span(starts, s * n_actions + a)
            mean = add_product(0.0, columns, values, e, end, x)
            if pooled:
                of_pool += pool_weights[s, a] * mean
            mean *= own[s, a]
            if of_base != 0:
                mean += base[s, a] * of_base
            out[s, a] = mean + reward[s, a] if paid else mean
        if pooled:
            for a in range(n_actions):
                out[s, a] += pool[s, a] * of_pool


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
    rows: Rows, weights: Array, adjoint: bool, x: Array, out: Array, first: int, last: int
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


@loop
def add_outer(rows: Rows, weights: Array, x: Array, first: int, last: int) -> None:
    """Adds its pair's weight times its outcome's x to each entry."""
    starts, columns, values = rows
    n_actions, actions = uint64(weights.shape[1]), np.empty(weights.shape[1], uint64)
    for s in range(uint64(first), uint64(last)):
        for i in range(list_actions(weights, s, 0.0, actions)):
            weight = weights[s, actions[i]]
            e, end = span(starts, s * n_actions + actions[i])
            while e < end:
                values[e] += weight * x[columns[e]]
                e += uint64(1)


@loop(fastmath={"nsz"})
def choose(
    q: Array,
    available: Array,
    tolerance: float,
    policy: Array,
    v: Array,
    changed: Array,
    first: int,
    last: int,
) -> tuple[int, float]:
    """Sets `policy` to the first action within the relative `tolerance` of the best, and v to q.

    Lists the states that took another action before in `changed`, from `first` on. Gives the end
    of that list, and the least lead of any state's best action over its second.
    """
    n_actions, count, least_lead = uint64(q.shape[1]), first, np.inf
    scores = np.empty(q.shape[1])
    for s in range(uint64(first), uint64(last)):
        best, second = -np.inf, -np.inf
        for a in range(n_actions):
            score = scores[a] = q[s, a] if available[s, a] else -np.inf
            second = max(second, min(best, score))
            best = max(best, score)
        least, choice, found = best - tolerance * abs(best), uint64(0), False
        for a in range(n_actions - uint64(1)):
            found |= scores[a] >= least
            choice += uint64(not found)
        changed[count] = s
        count += policy[s, choice] == 0
        for a in range(n_actions):
            policy[s, a] = a == choice
        v[s], least_lead = scores[choice], min(least_lead, best - second)
    return count, least_lead
