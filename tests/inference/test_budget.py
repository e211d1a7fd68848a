import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.random_models import ESTIMATORS, assert_close, log_of, random_log, random_policy

import torchup as tu


def three_arms(estimator=None):
    spreads = {"a": 1.0, "b": 3.0, "unused": 2.0}
    rows = [("s", a, sign * x, "s", True) for a, x in spreads.items() for sign in [1, -1] * 500]
    return tu.evaluate(tu.estimate(log_of(*rows), estimator), {"s": {"a": 0.5, "b": 0.5}}, gamma=1)


@pytest.mark.parametrize("estimator", [None, tu.Dirichlet(0.01)])
def test_the_advice_is_neymans_allocation(estimator):
    plan = tu.budget(three_arms(estimator), observations=6000)
    assert plan.extra.tolist() == [pytest.approx([1000, 5000, 0], abs=5)]
    assert plan.share.tolist() == [pytest.approx([0.1, 0.9, 0], abs=1e-3)]
    assert float(plan.std_after) == pytest.approx(2 / 8000**0.5, rel=2e-3)
    assert_close(plan.std_after_logging, plan.estimate.std / 3**0.5, 2e-3)


def test_a_small_budget_goes_to_the_neediest_pair():
    plan = tu.budget(three_arms(), observations=500)
    assert plan.table() == {
        "state": ["s", "s"],
        "action": ["b", "a"],
        "visits": [1000, 1000],
        "share": pytest.approx([0.9, 0.1], abs=1e-3),
        "extra": [500, 0],
    }
    assert plan.table(top=1)["action"] == ["b"]


@given(st.integers(0, 999), st.sampled_from(list(ESTIMATORS)), st.integers(0, 10**9), st.booleans())
def test_the_terms_and_the_observations_add_up(seed, estimator, observations, gain):
    model = tu.estimate(random_log(seed), ESTIMATORS[estimator])
    comparison = tu.compare(model, random_policy(seed), "logged", gamma=0.9, start=0)
    plan = tu.budget(comparison if gain else comparison.old, observations=observations)
    std = (comparison.gain if gain else comparison.old_return).std
    assert_close(plan.variance.sum() + plan.logged_variance, std**2)
    assert plan.extra.sum() == observations and plan.extra.min() >= 0
    assert plan.logged_variance.sqrt() <= plan.std_after <= std * (1 + 1e-9)


def test_a_batch_equals_its_members():
    models, policy = [tu.estimate(random_log(seed)) for seed in (0, 1)], random_policy(0)
    batch = tu.budget(tu.evaluate(tu.stack(models), policy, gamma=0.9), observations=300)
    for i, model in enumerate(models):
        one = tu.budget(tu.evaluate(model, policy, gamma=0.9), observations=300)
        assert torch.equal(one.extra, batch.extra[i])
        assert_close(one.std_after, batch.std_after[i])


def test_following_the_advice_does_not_bias_the_estimate():
    """Arms that have not failed yet look certain. Passing them over would keep their luck."""
    rng, states = np.random.default_rng(0), 2000

    def pulls(tries):
        state = np.repeat(np.arange(states), tries)
        reward = rng.random(len(state)) < 0.9
        log = tu.Transitions(
            state, 0 * state, reward, state, terminated=state >= 0, n_states=states
        )
        return log.statistics()

    def solution(data):
        return tu.evaluate(tu.estimate(data), [0] * states, gamma=1, start=np.ones(states) / states)

    first = pulls(8)
    plan = tu.budget(solution(first), observations=40_000)
    after = solution(first.merge(pulls(plan.extra[:, 0].numpy()))).expected_return()
    assert abs(after.value - 0.9) < 3 * after.std


def test_nothing_uncertain_needs_nothing():
    model = tu.estimate(log_of(*[("s", "a", 1.0, "s", True)] * 5))
    plan = tu.budget(tu.evaluate(model, "logged", gamma=1), observations=10)
    assert (plan.extra.sum(), plan.std_after, plan.table()["state"]) == (0, 0, [])


def test_mistakes():
    model = tu.estimate(random_log(0))
    solution = tu.evaluate(model, "logged", gamma=0.9)
    exact = tu.Model.from_tensors(*model.tensors())
    for result, options, message in [
        (solution, {"observations": -1}, "whole number"),
        (solution, {"observations": 2.5}, "whole number"),
        (model, {}, "evaluate or solve"),
        (tu.evaluate(model, "logged", gamma=0.9, method="duipi"), {}, "method full"),
        (tu.solve(exact, gamma=0.9), {}, "counts"),
        (tu.compare(model, "logged", "logged", gamma=0.9), {"start": 0}, "own start"),
    ]:
        with pytest.raises(tu.InputError, match=message):
            tu.budget(result, **options)
