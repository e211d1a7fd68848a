"""One trial's planning, and its whole loop on a tabular domain.

Both take the trial, the place of its scratch arrays, the `Constants`, the `AgentTables`, those
arrays, a flag that tells them to give up, and their task. They allocate nothing and call only
`math`, so that the same source runs on a CPU and in one thread of a GPU.
"""

import math
from typing import Any

import numpy as np

from torchup.domains.draws import ACTION, OUTCOME, POLICY, START
from torchup.online import draws
from torchup.online.compiled.planners import Array, pick, refit, replan, score_weight
from torchup.online.compiled.tables import trial_loop
from torchup.online.draws import ANGLE, PURPOSES, RADIUS, UNIT

_mix = trial_loop(draws.mix)


@trial_loop
def _draw(key: int, step: int, purpose: int) -> float:
    bits = _mix(key ^ _mix(np.int64(step) * PURPOSES + purpose))
    return ((bits >> 11) & (2**53 - 1)) * UNIT


@trial_loop
def _normal(key: int, step: int) -> float:
    radius = math.sqrt(-2 * math.log(1 - _draw(key, step, RADIUS)))
    return radius * math.cos(2 * math.pi * _draw(key, step, ANGLE))


@trial_loop
def _first_above(cumulative: Array, noise: float) -> int:
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if noise < cumulative[middle] else (middle + 1, high)
    return low


@trial_loop
def _fitted(t: int, place: int, c: Any, tables: Any, scratch: Any, halt: Array) -> Any:
    """The trial's arrays as the planners take them, with every pair's row up to date."""
    outcome, count, mean, ss, q, std, ok, ended_in, _ = tables
    own, row, x, y, inverse, column_sums, reach, chosen = scratch
    for i in range(count.shape[1]):
        refit(c, i, count[t], mean[t], ss[t], own[place], row[place])
    return (
        (outcome[t], mean[t], own[place], row[place], ended_in[t]),
        (q[t], std[t], ok[t], x[place], y[place]),
        (chosen[place], inverse[place], column_sums[place], reach[place], halt),
    )


@trial_loop
def plan(t: int, place: int, c: Any, tables: Any, scratch: Any, halt: Array, step: int) -> None:
    """`Agent.plan`."""
    model, values, work = _fitted(t, place, c, tables, scratch, halt)
    keys = tables[-1]
    replan(c, step, _draw(keys[t], step, POLICY), model, values, work)


@trial_loop
def explore(t: int, place: int, c: Any, tables: Any, scratch: Any, halt: Array, task: Any) -> None:
    """Act, step and observe. A trial runs on alone, so its tables stay in cache."""
    first_step, stop_step, horizon, world, record = task
    cumulative, successor, reward, reward_std, terminated, starts, allowed = world
    states, ages, totals, episodes, episode_totals, moves, rewards = record
    model, values, work = _fitted(t, place, c, tables, scratch, halt)
    outcome, mean, own, row, ended_in = model
    q, std, ok, _, _ = values
    _, counts, _, squares, _, _, _, _, keys = tables
    count, ss, key, n_actions = counts[t], squares[t], keys[t], c.n_actions
    s, age, total, weight = states[t], ages[t], totals[t], score_weight(c)
    for step in range(first_step, stop_step):
        first = s * n_actions
        for i in range(first, first + n_actions):
            ok[i] = allowed[i]
        i = pick(q, std, ok, first, first + n_actions, weight, _draw(key, step, ACTION))
        noise, branch = _draw(key, step, OUTCOME), 0
        while noise >= cumulative[i, branch]:
            branch += 1
        arrived, paid, ended = successor[i, branch], reward[i, branch], terminated[i, branch]
        if len(reward_std):
            paid += reward_std[i, branch] * _normal(key, step)
        age, total = age + 1, total + paid
        if t < len(moves):
            moves[t, step, 0], moves[t, step, 1], moves[t, step, 2] = s, i - first, arrived
            moves[t, step, 3], moves[t, step, 4], rewards[t, step] = ended, age >= horizon, paid
        for pair in range(arrived * n_actions, (arrived + 1) * n_actions):
            ok[pair] = allowed[pair]

        seen, k = np.uint64(len(starts) if ended else arrived), 0
        while k < count.shape[1] - 1 and count[i, k] > 0 and outcome[i, k] != seen:
            k += 1
        gap = paid - mean[i, k]
        outcome[i, k], count[i, k] = seen, count[i, k] + 1
        mean[i, k] += gap / count[i, k]
        ss[i, k] += gap * (paid - mean[i, k])
        refit(c, i, count, mean, ss, own, row)

        s = arrived
        ended_in[s] |= ended
        if ended or age >= horizon:
            s, age = _first_above(starts, _draw(key, step + 1, START)), 0
            episodes[t], episode_totals[t] = episodes[t] + 1, total
        if (step + 1) % c.replan_every == 0:
            replan(c, step + 1, _draw(key, step + 1, POLICY), model, values, work)
    states[t], ages[t], totals[t] = s, age, total
