"""The agents and the exploration loop once more, as scalar loops that numba compiles.

The torch code is the definition, and the tests hold this file to it step for step. It is one file
because numba's cache notices changes only in the file of the function that it stores.

Tables are flat over the pairs. A pair's sums run over the outcomes that it has seen; the prior on
the others enters through sums over all states, which all pairs share.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

from torchup.online import draws
from torchup.online.compiled import AUTO, COUNTING, DUIPI_QM, FULL
from torchup.planning.policies import tie_tolerance

Array = Any
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_compiled = numba.njit(**_OPTIONS)
_mix = _compiled(draws.mix)
_TIE = float(tie_tolerance(torch.ones((1, 1), dtype=torch.float64, device="cpu")))
# Of a pair: its slots in use, the P of an unseen outcome, Σ P R, Σ P² σR², and 1 / (α₀ + 1).
_USED, _BASE, _REWARD, _NOISE, _SCALE = range(5)


@_compiled
def _draw(key: int, step: int, purpose: int) -> float:
    bits = _mix(key ^ _mix(step * draws.PURPOSES + purpose))
    return ((bits >> 11) & (2**53 - 1)) * draws.UNIT


@_compiled
def _weight(c: Any, step: int) -> float:
    """The factor of σQ in the score."""
    if c.kind == AUTO:
        return -c.xi * math.sqrt(math.log(2 + step))
    return 0.0 if c.kind == DUIPI_QM else -c.xi


@_compiled
def _pick(
    q: Array, std: Array, ok: Array, first: int, stop: int, weight: float, noise: float
) -> int:
    """`pick_best` among the pairs from `first` to `stop`."""
    best, size, ties = -math.inf, 0.0, 0
    for i in range(first, stop):
        if ok[i]:
            score = q[i] + weight * std[i]
            best, size = max(best, score), max(size, abs(score))
    best -= _TIE * size
    for i in range(first, stop):
        ties += ok[i] and q[i] + weight * std[i] >= best
    skip = int(noise * ties)
    for i in range(first, stop):
        skip -= ok[i] and q[i] + weight * std[i] >= best
        if skip < 0:
            return i
    return first


@_compiled
def _fit(c: Any, i: int, count: Array, mean: Array, ss: Array, own: Array, row: Array) -> None:
    """Refresh pair i: `own` is each slot's share of P from its count, and `row` the rest."""
    used, visits = 0, 0.0
    while used < count.shape[1] and count[i, used] > 0:
        visits += count[i, used]
        used += 1
    unseen = 1 if c.kind == AUTO else c.n_outcomes
    total = visits + c.prior * unseen
    base = c.prior / total if visits > 0 else 1 / unseen
    shared = 0.0 if c.kind == AUTO else base
    reward = base * c.unseen if c.kind == AUTO else 0.0
    noise = (base * c.unseen_std) ** 2 * (1 if c.kind == AUTO else unseen - used)
    for k in range(used):
        n = count[i, k]
        own[i, k] = n / total
        p = own[i, k] + shared
        reward += p * mean[i, k]
        if not c.certain_rewards and n > 1:
            noise += p * p * ss[i, k] / (n * (n - 1))
        elif not c.certain_rewards and c.kind != AUTO:
            noise += (p * c.unseen_std) ** 2
    if c.kind == COUNTING:
        known = visits >= c.known_after
        used, reward = (used, reward + c.bonus / math.sqrt(visits)) if known else (0, c.unseen)
    row[i, _USED], row[i, _BASE], row[i, _REWARD] = used, base, reward
    row[i, _NOISE], row[i, _SCALE] = noise, 1 / (total + 1)


@numba.njit(inline="always", **_OPTIONS)
def _sweep(kind: int, c: Any, n_actions: int, weight: float, model: Any, values: Any) -> None:
    """One sweep of every agent but `full`. x is γV, and y is γσV or its square."""
    outcome, mean, own, row = model
    q, std, ok, x, y = values
    n_states = len(x) - 1
    x_sum = xx_sum = y_sum = 0.0
    for s in range(n_states):
        best, v, v_std = -math.inf, 0.0, 0.0
        for i in range(np.uint64(s * n_actions), np.uint64((s + 1) * n_actions)):
            score = q[i] + weight * std[i]
            if ok[i] & (score > best):
                best, v, v_std = score, q[i], std[i]
        x[s] = c.gamma * v
        y[s] = c.gamma * v_std if kind == AUTO else (c.gamma * v_std) ** 2
        x_sum, xx_sum, y_sum = x_sum + x[s], xx_sum + x[s] ** 2, y_sum + y[s]
    for i in range(len(q)):
        used, base, value = int(row[i, _USED]), row[i, _BASE], row[i, _REWARD]
        if kind == COUNTING:
            for k in range(used):
                value += own[i, k] * x[outcome[i, k]]
        elif kind == AUTO:
            x_mean, carried = x_sum / n_states, base * (y_sum / n_states)
            value += base * x_mean
            for k in range(used):
                value += own[i, k] * x[outcome[i, k]]
                carried += own[i, k] * y[outcome[i, k]]
            spread = base * (c.unseen + x_mean - value) ** 2
            for k in range(used):
                spread += own[i, k] * (mean[i, k] + x[outcome[i, k]] - value) ** 2
            std[i] = math.sqrt(row[i, _SCALE] * spread + row[i, _NOISE]) + carried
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
            std[i] = math.sqrt(max(row[i, _SCALE] * spread + row[i, _NOISE] + carried, 0.0))
            if kind == DUIPI_QM:
                value -= c.xi * std[i]
        q[i] = value


@_compiled
def _invert(matrix: Array, spare: Array) -> None:
    """Gauss-Jordan in place. I − γP is diagonally dominant, so it needs no pivoting."""
    size = len(matrix)
    for s in range(size):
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


@numba.njit(**(_OPTIONS | {"fastmath": {"contract", "reassoc"}}))
def _evaluate(c: Any, n_actions: int, noise: float, model: Any, values: Any, work: Any) -> None:
    """One round of `full`: the greedy policy's exact Q and σQ, as in `propagation.full`."""
    outcome, mean, own, row = model
    q, std, ok, x, source = values
    chosen, inverse, column_sums, reach = work
    n_states = len(chosen)
    for s in range(n_states):
        i = chosen[s] = _pick(q, std, ok, s * n_actions, (s + 1) * n_actions, -c.xi, noise)
        source[s], column_sums[s] = row[i, _REWARD], 0.0
        for j in range(n_states):
            inverse[s, j] = -c.gamma * row[i, _BASE]
        inverse[s, s] += 1
        for k in range(int(row[i, _USED])):
            if outcome[i, k] < n_states:
                inverse[s, outcome[i, k]] -= c.gamma * own[i, k]
    _invert(inverse[:n_states], reach)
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
        used, base = int(row[i, _USED]), row[i, _BASE]
        value = row[i, _REWARD] + base * x_sum
        for k in range(used):
            value += own[i, k] * x[outcome[i, k]]
        spread = base * (x_ss + c.n_outcomes * (x_mean - value) ** 2)
        for k in range(used):
            gap = x[outcome[i, k]] - value
            spread += (own[i, k] + base) * (mean[i, k] + gap) ** 2 - base * gap * gap
        q[i], std[i] = value, row[i, _SCALE] * max(spread, 0.0) + row[i, _NOISE]
    for s in range(n_states):
        source[s] = c.gamma**2 * std[chosen[s]]
    for s in range(n_states):
        for i in range(np.uint64(s * n_actions), np.uint64((s + 1) * n_actions)):
            base, variance = row[i, _BASE], 0.0
            for j in range(n_states):
                reach[j] = base * column_sums[j]
            for k in range(int(row[i, _USED])):
                share, successor = own[i, k], outcome[i, k]
                for j in range(n_states):
                    reach[j] += share * inverse[successor, j]
            for j in range(n_states):
                variance += reach[j] ** 2 * source[j]
            returns = 2 * c.gamma * reach[s] if i == chosen[s] else 0.0
            std[i] = math.sqrt(variance + std[i] * (1 + returns))


@_compiled
def _scratch(c: Any, n_pairs: int, width: int, n_actions: int) -> Any:
    """The extra entry of x and y, and row of the inverse, is the end of an episode: always 0."""
    n_states = n_pairs // n_actions
    size = n_states if c.kind == FULL else 0
    work = np.zeros(size, np.int64), np.zeros((size + 1, size)), np.zeros(size), np.zeros(size)
    x, y = np.zeros(n_states + 1), np.zeros(n_states + 1)
    return np.zeros((n_pairs, width)), np.zeros((n_pairs, 5)), x, y, work


@cache
def planner(kind: int) -> Any:
    """`Agent.plan` for some trials. Each `kind` compiles only its own branches."""

    @_compiled
    def plan(c: Any, n_actions: int, first: int, stop: int, learners: Any, step: int) -> None:
        outcomes, counts, means, squares, qs, stds, oks, keys = learners
        own, row, x, y, work = _scratch(c, counts.shape[1], counts.shape[2], n_actions)
        for t in range(first, stop):
            count, mean, ss = counts[t], means[t], squares[t]
            model, values = (outcomes[t], mean, own, row), (qs[t], stds[t], oks[t], x, y)
            for i in range(len(count)):
                _fit(c, i, count, mean, ss, own, row)
            for _ in range(c.sweeps):
                if kind == FULL:
                    _evaluate(c, n_actions, _draw(keys[t], step, draws.POLICY), model, values, work)
                else:
                    _sweep(kind, c, n_actions, _weight(c, step), model, values)

    return plan


@cache
def explorer(kind: int) -> Any:
    """The whole loop on a tabular domain. A trial runs on alone, so its tables stay in cache."""

    @_compiled
    def explore(
        c: Any,
        n_actions: int,
        first: int,
        stop: int,
        learners: Any,
        first_step: int,
        stop_step: int,
        horizon: int,
        world: Any,
        record: Any,
    ) -> None:
        outcomes, counts, means, squares, qs, stds, oks, keys = learners
        cumulative, successor, reward, terminated, starts, allowed = world
        states, ages, totals, moves, rewards = record
        own, row, x, y, work = _scratch(c, counts.shape[1], counts.shape[2], n_actions)
        for t in range(first, stop):
            outcome, count, mean, ss, key = outcomes[t], counts[t], means[t], squares[t], keys[t]
            q, std, ok, s, age, total = qs[t], stds[t], oks[t], states[t], ages[t], totals[t]
            model, values = (outcome, mean, own, row), (q, std, ok, x, y)
            for i in range(len(count)):
                _fit(c, i, count, mean, ss, own, row)
            weight = _weight(c, first_step)
            for step in range(first_step, stop_step):
                pairs = s * n_actions, (s + 1) * n_actions
                for i in range(*pairs):
                    ok[i] = allowed[i]
                i = _pick(q, std, ok, *pairs, weight, _draw(key, step, draws.ACTION))
                noise, branch = _draw(key, step, draws.OUTCOME), 0
                while noise >= cumulative[i, branch]:
                    branch += 1
                arrived, paid, ended = (
                    successor[i, branch],
                    reward[i, branch],
                    terminated[i, branch],
                )
                age, total = age + 1, total + paid
                if t < len(moves):
                    for column, entry in enumerate(
                        (s, i - pairs[0], arrived, np.int64(ended), np.int64(age >= horizon))
                    ):
                        moves[t, step, column] = entry
                    rewards[t, step] = paid
                for pair in range(arrived * n_actions, (arrived + 1) * n_actions):
                    ok[pair] = allowed[pair]

                seen, k = np.uint64(len(starts) if ended else arrived), 0
                while k < count.shape[1] - 1 and count[i, k] > 0 and outcome[i, k] != seen:
                    k += 1
                gap = paid - mean[i, k]
                outcome[i, k], count[i, k] = seen, count[i, k] + 1
                mean[i, k] += gap / count[i, k]
                ss[i, k] += gap * (paid - mean[i, k])
                _fit(c, i, count, mean, ss, own, row)

                s, weight = arrived, _weight(c, step + 1)
                if ended or age >= horizon:
                    s, age = np.searchsorted(starts, _draw(key, step + 1, draws.START), "right"), 0
                for _ in range(c.sweeps if (step + 1) % c.replan_every == 0 else 0):
                    if kind == FULL:
                        noise = _draw(key, step + 1, draws.POLICY)
                        _evaluate(c, n_actions, noise, model, values, work)
                    else:
                        _sweep(kind, c, n_actions, weight, model, values)
            states[t], ages[t], totals[t] = s, age, total

    return explore
