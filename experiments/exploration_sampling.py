"""Posterior sampling as a compiled loop, which makes a draw for every episode affordable.

It has the model of the agent `psrl`: a Dirichlet prior on each pair's outcome, spread over four
random ones, and a normal-gamma prior on its reward. Each draw is solved by value iteration.
"""

from typing import NamedTuple

import numba
import numpy as np

from torchup.domains import Domain

PRIOR_OUTCOMES, TOLERANCE = 4, 1e-3


class Prior(NamedTuple):
    """
    Attributes:
        outcome_count, reward_count: The observations that the two priors are worth.
        mean, noise: Of a reward, above the lower bound and as shares of the range.
        period: The steps between two draws, where there are no episodes.
    """

    outcome_count: float
    reward_count: float
    mean: float
    noise: float
    period: int


def visits(domain: Domain, prior: Prior, *, steps: int, trials: int, seed: int) -> np.ndarray:
    """(trials, S, A) how often each pair was tried."""
    std = 0 * domain.reward if domain.reward_std is None else domain.reward_std
    outcome = domain.successor.masked_fill(domain.terminated, domain.n_states)
    tables = domain.probability.cumsum(-1), outcome, domain.reward, std, domain.start.cumsum(0)
    world = (*(table.numpy() for table in tables), domain.horizon or steps)
    task = world, domain.episodic, domain.gamma, domain.reward_bounds, prior, steps
    return np.stack([_trial(*task, seed * trials + trial) for trial in range(trials)])


@numba.njit(cache=True)
def _trial(world, episodic, gamma, bounds, prior, steps, seed):  # noqa: ANN001, ANN202
    cumulative, outcome, reward, std, start, horizon = world
    np.random.seed(seed)
    count, v = np.zeros(outcome.shape), np.zeros(len(start) + 1)
    mean, squares = np.zeros(outcome.shape[:2]), np.zeros(outcome.shape[:2])
    state, age = len(start), 0
    for step in range(steps):
        if state == len(start) or age == horizon:
            state, age = np.searchsorted(start[:-1], np.random.random(), "right"), 0
        if age == 0 or (not episodic and step % prior.period == 0):
            model = _draw(outcome, count, mean, squares, len(start) + episodic, bounds, prior)
            policy = _solve(*model, v, gamma, TOLERANCE * (bounds[1] - bounds[0]))
        pair = state, policy[state]
        branch = np.searchsorted(cumulative[pair][:-1], np.random.random(), "right")
        paid = np.random.normal(reward[pair][branch], std[pair][branch])
        state, age, gap = outcome[pair][branch], age + 1, paid - mean[pair]
        count[pair][np.argmax(outcome[pair] == state)] += 1
        mean[pair] += gap / count[pair].sum()
        squares[pair] += gap * (paid - mean[pair])
    return count.sum(-1)


@numba.njit(cache=True)
def _draw(outcome, count, mean, squares, n_outcomes, bounds, prior):  # noqa: ANN001, ANN202
    (n_states, n_actions, width), (low, high) = count.shape, bounds
    shape, guess = (n_states, n_actions, width + PRIOR_OUTCOMES), low + prior.mean * (high - low)
    successor, p, reward = np.zeros(shape, np.int64), np.zeros(shape), np.zeros(mean.shape)
    for s, a in np.ndindex(n_states, n_actions):
        n = 0.0
        for k in range(width):
            successor[s, a, k], n = outcome[s, a, k], n + count[s, a, k]
            p[s, a, k] = np.random.standard_gamma(count[s, a, k]) if count[s, a, k] else 0.0
        for k in range(width, shape[2]):
            successor[s, a, k] = np.random.randint(n_outcomes)
            # So small a count can make every draw underflow.
            p[s, a, k] = np.random.standard_gamma(prior.outcome_count / PRIOR_OUTCOMES) + 1e-300
        p[s, a] /= p[s, a].sum()
        weight, surprise = n + prior.reward_count, mean[s, a] - guess
        spread = squares[s, a] + n * prior.reward_count / weight * surprise**2
        rate = (prior.noise * (high - low)) ** 2 + spread / 2
        variance = rate / np.random.standard_gamma(1 + n / 2) / weight
        reward[s, a] = np.random.normal(guess + n / weight * surprise, np.sqrt(variance))
    return successor, p, reward


@numba.njit(cache=True)
def _solve(successor, p, reward, v, gamma, tolerance):  # noqa: ANN001, ANN202
    """Sweeps in place, from the last draw's values and from the last state to the first."""
    policy = np.zeros(len(reward), np.int64)
    for _ in range(round(1 / (1 - gamma))):
        change = 0.0
        for s in range(len(reward) - 1, -1, -1):
            best = -np.inf
            for a in range(reward.shape[1]):
                q = reward[s, a]
                for k in range(p.shape[2]):
                    q += gamma * p[s, a, k] * v[successor[s, a, k]]
                if q > best:
                    best, policy[s] = q, a
            change, v[s] = max(change, abs(best - v[s])), best
        if change < tolerance:
            break
    return policy
