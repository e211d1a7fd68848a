"""The default estimator against the formulas of docs/reference/estimators.md, row by row."""

import numpy as np
import pytest
from support.random_models import assert_close, random_log, random_policy

import torchup as tu
from torchup import domains


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize(("seed", "rows"), [(0, 12), (1, 60), (2, 400)])
def test_the_backup_and_its_variance_follow_the_manual(seed, rows, storage):
    log = random_log(seed, rows=rows)
    solution = tu.evaluate(tu.estimate(log, storage=storage), random_policy(seed), gamma=0.9)
    state, action, after = log.state.numpy(), log.action.numpy(), log.next_state.numpy()
    goes_on = ~log.terminated.numpy()
    g = log.reward.numpy() + 0.9 * solution.v.numpy()[after] * goes_on
    q, u = np.empty((2, 5, 3))
    for s, a in np.ndindex(5, 3):
        pair = (state == s) & (action == a)
        own, pool = g[pair], g[state == s] if s in state else g
        n, visits, loops = len(own), (state == s).sum(), (pair & goes_on & (after == s)).sum()
        m = 1 / ((1 + n - loops) ** 3 * max(n, 1) ** 0.5)
        borrowed = (visits**2 * pool.mean() + g.mean()) / (visits**2 + 1)
        q[s, a] = (own.sum() + m * borrowed) / (n + m)
        squares = n * own.var() * (1 + 1 / (1 + (n / 20) ** 2)) if n else 0
        outcome = pool.var() * (visits > 0) + 3 / max(visits, 3) * g.var()
        u[s, a] = (squares + outcome / max(n, 1) ** 0.5) / (n + m) ** 2
    assert_close(solution.q, q)
    assert_close(solution.point.pair_variance, u)


def test_intervals_hold_where_a_policy_lives_in_seldom_visited_states():
    river = domains.make("wet-chicken")
    best = tu.solve(river.model(), gamma=river.gamma)
    models = tu.estimate_from_counts(*domains.sample_counts(river, logs=400, steps=500, seed=0))
    estimate = tu.evaluate(models, best.policy, gamma=river.gamma).expected_return(river.start)
    (low, high), truth = estimate.interval(), best.expected_return(river.start).value
    assert ((low <= truth) & (truth <= high)).double().mean() >= 0.9
