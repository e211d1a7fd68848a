"""The compiled twin of `Auto.plan`."""

import math
from typing import Any

import numpy as np

from torchup.online.bonus import NOISE_WEIGHT, NOVELTY, POOLED_WEIGHT
from torchup.online.compiled.tables import (
    BEST,
    NEGLECT,
    REWARD,
    SPREAD,
    SS,
    UNSEEN,
    USED,
    VISITS,
    inlined_loop,
)

# Only the unit of σQ, which stored agents have too. It decides no action.
XI = -0.25


@inlined_loop
def auto_prepare(c: Any, step: int, model: Any) -> None:
    """Each pair's neglect, and `Auto._unseen`."""
    _, _, _, row, ended_in = model
    varied, retried, paid, best, visited, states_remain = 1.0, 1.0, 0.0, c.low, 0, False
    for s in range(len(ended_in)):
        tried = False
        for i in range(np.uint64(s * c.n_actions), np.uint64((s + 1) * c.n_actions)):
            if row[i, VISITS] > 0:
                varied += (row[i, USED] > 1) | (row[i, SS] > 0)
                retried += row[i, VISITS] > 1
                paid += row[i, VISITS] * row[i, REWARD]
                tried, best = True, max(best, row[i, BEST])
        visited += tried
        states_remain |= not (tried or ended_in[s])
    fair_share, horizon, share = step / len(row), 1 / (1 - c.gamma), varied / retried
    promise = max(c.high - best, 0.0) * horizon / (visited + 1) if states_remain else 0.0
    headroom, most_neglect = max(c.ceiling - paid / step, 0.0), math.log1p(fair_share)
    untried = math.sqrt(most_neglect) * horizon * headroom * (headroom / (c.ceiling - c.low))
    for i in range(len(row)):
        n = row[i, VISITS]
        if n == 0:
            row[i, UNSEEN] = untried
            continue
        row[i, NEGLECT] = math.log(1 + fair_share / n) if n > 1 else most_neglect
        prior = NOVELTY * row[i, NEGLECT]
        row[i, UNSEEN] = prior * share / (n + prior * share) * max(c.ceiling - row[i, REWARD], 0.0)
        if promise > 0:
            row[i, UNSEEN] += prior / (n + prior) * promise


@inlined_loop
def auto_sweep(c: Any, model: Any, values: Any) -> None:
    """x is γV, and y is γ times V's bonus. The model holds the observed frequencies."""
    outcome, mean, own, row, _ = model
    q, std, ok, x, y = values
    usual = visited = 0.0
    for s in range(len(x) - 1):
        best, v, v_std, tried = -math.inf, 0.0, 0.0, False
        for i in range(np.uint64(s * c.n_actions), np.uint64((s + 1) * c.n_actions)):
            tried |= row[i, VISITS] > 0
            score = q[i] - XI * std[i]
            if ok[i] & (score > best):
                best, v, v_std = score, q[i], std[i]
        x[s], y[s] = c.gamma * v, -XI * c.gamma * v_std
        if tried:
            usual, visited = usual + v, visited + 1
    usual, pooled, retried = usual / visited, 0.0, 0.0
    for i in range(len(q)):
        used, n = int(row[i, USED]), row[i, VISITS]
        onward = carried = onward_spread = target_spread = 0.0
        for k in range(used):
            onward += own[i, k] * x[outcome[i, k]]
            carried += own[i, k] * y[outcome[i, k]]
        if used > 1:
            for k in range(used):
                gap = x[outcome[i, k]] - onward
                onward_spread += own[i, k] * gap * gap
                target_spread += own[i, k] * (gap + mean[i, k] - row[i, REWARD]) ** 2
        if n > 1:
            pooled, retried = pooled + (row[i, SS] + n * onward_spread) / (n - 1), retried + 1
        q[i], std[i] = row[i, REWARD] + onward if used else usual, carried
        row[i, SPREAD] = row[i, SS] + n * target_spread
    pooled *= POOLED_WEIGHT / max(retried, 1.0)
    for i in range(len(q)):
        bonus, n, neglect = row[i, UNSEEN], row[i, VISITS], row[i, NEGLECT]
        if n > 0:
            u = (row[i, SPREAD] + neglect * neglect * pooled) / (n * n)
            bonus += math.sqrt(NOISE_WEIGHT * neglect * u + std[i] * std[i])
        std[i] = bonus / -XI
