"""Compiled passes over the steps of a horizon, for large sparse models. Torch is their reference.

`rows` is (starts, columns, values) of W, with unsigned indices. `shares` is (own, pool, pool
weights, base), each (S, A), and `base` is (K,), as in `Dynamics`; both count only if `mixed`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.numerics.compiling import loop
from torchup.numerics.pattern import Pattern
from torchup.numerics.transforms import is_tracked

# Entries times steps, from which loading the compiled code pays.
LEAST_WORK = 2e7


def suit(pattern: Pattern, steps: int, *tensors: Tensor) -> bool:
    """Whether the job is large, on the CPU, and needs no derivative."""
    large = len(pattern.columns) * steps >= LEAST_WORK
    return large and all(each.is_cpu and not is_tracked(each) for each in tensors)


def arrays(*tensors: Tensor) -> tuple[Any, ...]:
    """Unsigned indices spare the loops a test for negative ones."""
    plain = (each.detach().contiguous().numpy() for each in tensors)
    return tuple(each.view(np.uint32) if each.dtype == np.int32 else each for each in plain)


def zeros(like: Tensor, *shape: int) -> Tensor:
    """NumPy gets them from the system untouched, in huge pages."""
    return torch.from_numpy(np.zeros(shape, arrays(like.new_empty(0))[0].dtype))


@loop
def best_backward(
    rows: Any,
    shares: Any,
    base: Any,
    mixed: bool,
    reward: Any,
    gamma: float,
    tie: float,
    v: Any,
    policy: Any,
) -> None:
    """Fills the (H + 1, K) values and the (H, S, A) policy, which come as zeros.

    `reward` is −inf for what is not available.
    """
    starts, columns, values = rows
    own, pool, pool_weights, base_share = shares
    n_states, n_actions = reward.shape
    q = np.empty(n_actions)
    for t in range(len(policy) - 1, -1, -1):
        x, of_base = v[t + 1], (base * v[t + 1]).sum() if mixed else 0.0
        for s in range(n_states):
            for a in range(n_actions):
                pair, total = np.uint64(s * n_actions + a), 0.0
                for e in range(starts[pair], starts[pair + np.uint64(1)]):
                    total += values[e] * x[columns[e]]
                q[a] = total
            if mixed:
                pooled = 0.0
                for a in range(n_actions):
                    pooled += pool_weights[s, a] * q[a]
                for a in range(n_actions):
                    q[a] = own[s, a] * q[a] + pool[s, a] * pooled + base_share[s, a] * of_base
            best, choice = -np.inf, 0
            for a in range(n_actions):
                q[a] = reward[s, a] + gamma * q[a]
                best = max(best, q[a])
            for a in range(n_actions - 1, -1, -1):
                choice = a if q[a] >= best - tie * abs(best) else choice
            v[t, s], policy[t, s, choice] = q[choice], 1


@loop
def visits_forward(
    rows: Any, shares: Any, base: Any, mixed: bool, gamma: float, policy: Any, d: Any
) -> None:
    """Fills the (H, K) occupancy from its first row."""
    starts, columns, values = rows
    own, pool, pool_weights, base_share = shares
    steps, n_states, n_actions = policy.shape
    taken, weights = (
        np.empty(n_states * n_actions + 1, np.uint64),
        np.empty(n_states * n_actions + 1),
    )
    for t in range(steps - 1):
        count, to_base, after = 0, 0.0, d[t + 1]
        for s in range(n_states):
            pooled = 0.0
            if mixed:
                for a in range(n_actions):
                    pooled += policy[t, s, a] * pool[s, a]
                    to_base += d[t, s] * policy[t, s, a] * base_share[s, a]
            # Listing the pairs first avoids a branch that cannot be predicted.
            for a in range(n_actions):
                share = policy[t, s, a]
                if mixed:
                    share = share * own[s, a] + pooled * pool_weights[s, a]
                taken[count], weights[count] = s * n_actions + a, gamma * d[t, s] * share
                count += share != 0
        for i in range(count):
            pair, weight = taken[i], weights[i]
            for e in range(starts[pair], starts[pair + np.uint64(1)]):
                after[columns[e]] += weight * values[e]
        if mixed:
            after += gamma * to_base * base


@loop
def add_outer(starts: Any, columns: Any, weights: Any, x: Any, entries: Any) -> None:
    """Adds Σₜ weights·x to the entries, for (T, rows) weights and (T, K) values."""
    taken = np.empty(weights.shape[1] + 1, np.uint64)
    for t in range(len(weights)):
        count, w, onward = 0, weights[t], x[t]
        for pair in range(len(w)):
            taken[count] = pair
            count += w[pair] != 0
        for row in taken[:count]:
            weight = w[row]
            for e in range(starts[row], starts[row + np.uint64(1)]):
                entries[e] += weight * onward[columns[e]]
