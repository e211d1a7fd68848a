"""The compiled twin of `Auto.plan`."""

import math
from typing import Any

import numpy as np

from torchup.online.compiled.tables import (
    LOG_VISITS,
    NOISE,
    REWARD,
    SS,
    USED,
    VARIES,
    VISITS,
    inlined_loop,
)


@inlined_loop
def auto_sweep(c: Any, step: int, model: Any, values: Any) -> None:
    """x is γV, and y is γσV. The model holds the observed frequencies, without a prior."""
    outcome, mean, own, row, ended_in = model
    q, std, ok, x, y = values
    n_states, n_actions = len(x) - 1, c.n_actions
    x_sum = y_sum = 0.0
    all_varied = all_retried = c.pooling
    for s in range(n_states):
        best, v, v_std, final = -math.inf, 0.0, 0.0, ended_in[s]
        for i in range(np.uint64(s * n_actions), np.uint64((s + 1) * n_actions)):
            all_varied, all_retried = (
                all_varied + row[i, VARIES],
                all_retried + (row[i, VISITS] > 1),
            )
            final &= row[i, VISITS] == 0
            score = q[i] - c.xi * std[i]
            if ok[i] & (score > best):
                best, v, v_std = score, q[i], std[i]
        x[s], y[s] = (0.0, 0.0) if final else (c.gamma * v, c.gamma * v_std)
        x_sum, y_sum = x_sum + x[s], y_sum + y[s]
    unseen_target, y_mean = c.unseen + x_sum / n_states, y_sum / n_states
    log_fair_share = math.log(max(step, 1) / len(q))
    for s in range(n_states):
        first, stop = np.uint64(s * n_actions), np.uint64((s + 1) * n_actions)
        varied, retried, ss, visits = c.pooling * all_varied / all_retried, c.pooling, 0.0, 0.0
        for i in range(first, stop):
            varied, retried = varied + row[i, VARIES], retried + (row[i, VISITS] > 1)
            ss, visits = ss + row[i, SS], visits + row[i, VISITS]
        scale = c.scale + c.noisy * math.sqrt(ss / visits) if ss > 0 else c.scale
        prior = c.novelty * varied / retried
        for i in range(first, stop):
            used, total = int(row[i, USED]), row[i, VISITS] + prior
            unseen, value, carried, spread = prior / total, row[i, REWARD], 0.0, 0.0
            seen = 1 - unseen
            for k in range(used):
                value += own[i, k] * x[outcome[i, k]]
                carried += own[i, k] * y[outcome[i, k]]
            value = seen * value + unseen * unseen_target
            for k in range(used):
                spread += own[i, k] * (mean[i, k] + x[outcome[i, k]] - value) ** 2
            spread = seen * spread + unseen * (unseen_target - value) ** 2
            variance = spread / (total + 1) + seen * seen * row[i, NOISE]
            neglect = max(log_fair_share - row[i, LOG_VISITS], 0.0)
            bonus = c.bonus if used else c.untried
            surprise = unseen * scale * (bonus + c.bonus_growth * neglect * neglect)
            local = math.sqrt((1 + c.noise_growth * neglect) * variance + surprise * surprise)
            q[i], std[i] = value, local + seen * carried + unseen * y_mean
