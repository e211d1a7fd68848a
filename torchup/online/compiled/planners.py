"""The compiled twins of the agents' `plan`. `c` is always their `Constants`.

Tables are flat over the pairs. A pair's sums run over the outcomes that it has seen; the prior on
the others enters through sums over all states, which all pairs share.
"""

import math
from typing import Any

import numpy as np
import torch

from torchup.online.compiled.auto import auto_prepare, auto_sweep
from torchup.online.compiled.tables import (
    AUTO,
    BASE,
    BEST,
    COUNTING,
    DUIPI_QM,
    FULL,
    NOISE,
    REWARD,
    SCALE,
    SS,
    USED,
    VISITS,
    inlined_loop,
    trial_loop,
)
from torchup.planning.policies import tie_tolerance

Array = Any
# Set by `Loop.given`, so that each agent compiles only its own branches.
KIND = AUTO
_TIE = float(tie_tolerance(torch.ones((1, 1), dtype=torch.float64, device="cpu")))


@trial_loop
def score_weight(c: Any) -> float:
    """The factor of σQ in the score."""
    return 0.0 if KIND == DUIPI_QM else -c.xi


@trial_loop
def pick(
    q: Array, std: Array, ok: Array, first: int, stop: int, weight: float, noise: float
) -> int:
    """`pick_best` among the pairs from `first` to `stop`."""
    best, ties = -math.inf, 0
    for i in range(first, stop):
        if ok[i]:
            best = max(best, q[i] + weight * std[i])
    best -= _TIE * abs(best)
    for i in range(first, stop):
        ties += ok[i] and q[i] + weight * std[i] >= best
    skip = int(noise * ties)
    for i in range(first, stop):
        skip -= ok[i] and q[i] + weight * std[i] >= best
        if skip < 0:
            return i
    return first


@trial_loop
def refit(c: Any, i: int, count: Array, mean: Array, ss: Array, own: Array, row: Array) -> None:
    """Refresh pair i: `own` is each slot's share of P from its count, and `row` the rest."""
    used, visits = 0, 0.0
    while used < count.shape[1] and count[i, used] > 0:
        visits += count[i, used]
        used += 1
    total = visits + c.prior * c.n_outcomes
    base = c.prior / total if visits > 0 else 1 / c.n_outcomes
    reward, noise = 0.0, (base * c.unseen_std) ** 2 * (c.n_outcomes - used)
    for k in range(used):
        n = count[i, k]
        own[i, k] = n / total
        p = own[i, k] + base
        reward += p * mean[i, k]
        if not c.certain_rewards and n > 1:
            noise += p * p * ss[i, k] / (n * (n - 1))
        elif not c.certain_rewards:
            noise += (p * c.unseen_std) ** 2
    if KIND == COUNTING:
        known = visits >= c.known_after
        used, reward = (used, reward + c.bonus / math.sqrt(visits)) if known else (0, c.unseen)
    row[i, USED], row[i, BASE], row[i, REWARD] = used, base, reward
    row[i, NOISE], row[i, SCALE] = noise, 1 / (total + 1)
    if KIND == AUTO:
        row[i, VISITS], row[i, SS], row[i, BEST] = visits, 0.0, c.low
        for k in range(used):
            row[i, SS], row[i, BEST] = row[i, SS] + ss[i, k], max(row[i, BEST], mean[i, k])


@inlined_loop
def _sweep(c: Any, model: Any, values: Any) -> None:
    """One sweep of the counting agents and of DUIPI. x is γV, and y is (γσV)²."""
    outcome, mean, own, row, _ = model
    q, std, ok, x, y = values
    n_states, n_actions, weight = len(x) - 1, c.n_actions, score_weight(c)
    x_sum = xx_sum = y_sum = 0.0
    for s in range(n_states):
        best, v, v_std = -math.inf, 0.0, 0.0
        for i in range(np.uint64(s * n_actions), np.uint64((s + 1) * n_actions)):
            score = q[i] + weight * std[i]
            if ok[i] & (score > best):
                best, v, v_std = score, q[i], std[i]
        x[s], y[s] = c.gamma * v, (c.gamma * v_std) ** 2
        x_sum, xx_sum, y_sum = x_sum + x[s], xx_sum + x[s] ** 2, y_sum + y[s]
    for i in range(len(q)):
        used, base, value = int(row[i, USED]), row[i, BASE], row[i, REWARD]
        if KIND == COUNTING:
            for k in range(used):
                value += own[i, k] * x[outcome[i, k]]
        else:
            value += base * x_sum
            carried, spread, unseen_squares = base * base * y_sum, 0.0, xx_sum
            for k in range(used):
                p, x_k = own[i, k] + base, x[outcome[i, k]]
                value += own[i, k] * x_k
                carried += own[i, k] * (p + base) * y[outcome[i, k]]
                spread += p * (1 - p) * (mean[i, k] + x_k) ** 2
                unseen_squares -= x_k * x_k
            spread += base * (1 - base) * unseen_squares
            std[i] = math.sqrt(max(row[i, SCALE] * spread + row[i, NOISE] + carried, 0.0))
            if KIND == DUIPI_QM:
                value -= c.xi * std[i]
        q[i] = value


@trial_loop
def _invert(matrix: Array, spare: Array, halt: Array) -> None:
    """Gauss-Jordan in place. I − γP is diagonally dominant, so it needs no pivoting."""
    size = len(matrix)
    for s in range(size):
        if halt[0]:
            return
        pivot = 1 / matrix[s, s]
        matrix[s, s] = 1.0
        for j in range(size):
            spare[j] = matrix[s, j] * pivot
        for other in range(size):
            factor, matrix[other, s] = matrix[other, s], 0.0
            for j in range(size):
                matrix[other, j] -= factor * spare[j]
        for j in range(size):
            matrix[s, j] = spare[j]


@trial_loop(fastmath={"contract", "reassoc"})
def _evaluate(c: Any, noise: float, model: Any, values: Any, work: Any) -> None:
    """One round of `full`: the greedy policy's exact Q and σQ, as in `FixedPoint.variances`."""
    outcome, mean, own, row, _ = model
    q, std, ok, x, source = values
    chosen, inverse, column_sums, reach, halt = work
    n_states, n_actions = len(chosen), c.n_actions
    for s in range(n_states):
        i = chosen[s] = pick(q, std, ok, s * n_actions, (s + 1) * n_actions, -c.xi, noise)
        source[s], column_sums[s] = row[i, REWARD], 0.0
        for j in range(n_states):
            inverse[s, j] = -c.gamma * row[i, BASE]
        inverse[s, s] += 1
        for k in range(int(row[i, USED])):
            if outcome[i, k] < n_states:
                inverse[s, outcome[i, k]] -= c.gamma * own[i, k]
    _invert(inverse[:n_states], reach, halt)
    x_sum = 0.0
    for s in range(n_states):
        v = 0.0
        for j in range(n_states):
            v += inverse[s, j] * source[j]
            column_sums[j] += inverse[s, j]
        x[s] = c.gamma * v
        x_sum += x[s]
    x_mean, x_ss = x_sum / c.n_outcomes, 0.0
    for s in range(c.n_outcomes):
        x_ss += (x[s] - x_mean) ** 2
    for i in range(len(q)):
        used, base = int(row[i, USED]), row[i, BASE]
        value = row[i, REWARD] + base * x_sum
        for k in range(used):
            value += own[i, k] * x[outcome[i, k]]
        spread = base * (x_ss + c.n_outcomes * (x_mean - value) ** 2)
        for k in range(used):
            gap = x[outcome[i, k]] - value
            spread += (own[i, k] + base) * (mean[i, k] + gap) ** 2 - base * gap * gap
        q[i], std[i] = value, row[i, SCALE] * max(spread, 0.0) + row[i, NOISE]
    for s in range(n_states):
        source[s] = c.gamma**2 * std[chosen[s]]
    for s in range(n_states):
        if halt[0]:
            return
        for i in range(np.uint64(s * n_actions), np.uint64((s + 1) * n_actions)):
            base, variance = row[i, BASE], 0.0
            for j in range(n_states):
                reach[j] = base * column_sums[j]
            for k in range(int(row[i, USED])):
                share, successor = own[i, k], outcome[i, k]
                for j in range(n_states):
                    reach[j] += share * inverse[successor, j]
            for j in range(n_states):
                variance += reach[j] ** 2 * source[j]
            returns = 2 * c.gamma * reach[s] if i == chosen[s] else 0.0
            std[i] = math.sqrt(variance + std[i] * (1 + returns))


@inlined_loop
def replan(c: Any, step: int, noise: float, model: Any, values: Any, work: Any) -> None:
    halt = work[-1]
    if KIND == AUTO:
        auto_prepare(c, step, model)
    for _ in range(c.sweeps):
        if halt[0]:
            break
        if KIND == FULL:
            _evaluate(c, noise, model, values, work)
        elif KIND == AUTO:
            auto_sweep(c, model, values)
        else:
            _sweep(c, model, values)
