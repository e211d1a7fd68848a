"""A user's own operator in `evaluate` and `solve`."""

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, random_log, random_policy

import torchup as tu


def soft(q, p, r, policy, gamma, at_next):
    return (p * (r + gamma * at_next(q.logsumexp(-1)))).sum(-1)


def averse(q, p, r, policy, gamma, at_next):
    g = r + gamma * at_next((policy * q).sum(-1))
    return -2 * (p.log() - g / 2).logsumexp(-1)


def robust(q, p, r, policy, gamma, at_next):
    g = r + gamma * at_next((policy * q).sum(-1))
    return 0.9 * (p * g).sum(-1) + 0.1 * torch.where(p > 0, g, torch.inf).amin(-1)


def dense_only(q, p, r, policy, gamma):
    return tu.bellman(q, p, r, policy, gamma)


def figures(solution):
    j, plan = solution.expected_return(), tu.budget(solution, observations=50)
    other = solution.expected_return(start=1)
    return [
        *(solution.q, solution.v, solution.q_std, solution.v_std, solution.covariance()),
        *(*j, *other, solution.occupancy(), *solution.q_at([2]), *solution.value_at([0])),
        *(plan.variance, plan.logged_variance, plan.std_after, solution.thin.share),
    ]


def assert_same(found, expected, tolerance=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, tolerance)


def garnet(states, per_pair=200, **options):
    log = tu.domains.sample_pairs(tu.domains.garnet(states=states, actions=2), per_pair, seed=0)
    return tu.estimate(log, **options)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("storage", "operator"), [("dense", tu.bellman), ("sparse", tu.bellman), ("sparse", dense_only)]
)
@pytest.mark.parametrize("log", [{}, {"ending": 0, "offset": 100.0}], ids=["ending", "offset"])
def test_bellman_gives_what_the_built_in_path_does(estimator, storage, operator, log):
    model = tu.estimate(
        random_log(0, **log), ESTIMATORS[estimator], storage=storage, dead_ends="unknown"
    )
    for job in (
        lambda **own: tu.evaluate(model, "logged", gamma=0.7, **own),
        lambda **own: tu.solve(model, gamma=0.7, **own),
    ):
        assert_same(figures(job(operator=operator)), figures(job()))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_episodes_with_final_states_need_no_discount(storage):
    model = tu.estimate(random_log(1), dead_ends="terminal", storage=storage)
    policy = random_policy(0)
    own, built_in = (tu.evaluate(model, policy, gamma=1, operator=f) for f in (tu.bellman, None))
    assert_same(figures(own), figures(built_in))


def test_a_model_too_large_for_jacobians_agrees_too():
    model = garnet(400, 10, storage="sparse")
    own, built_in = (tu.solve(model, gamma=0.9, operator=f) for f in (tu.bellman, None))
    assert torch.equal(own.policy, built_in.policy)
    assert_same([own.q, *own.expected_return()], [built_in.q, *built_in.expected_return()])
    probed = own.probe_std(probes=24, seed=0)
    error = (probed.q_std / built_in.q_std - 1).square().mean().sqrt()
    assert 0.5 < error / probed.q_error < 2


def test_batches_of_models_policies_and_starts():
    model = tu.stack([tu.estimate(random_log(seed)) for seed in range(2)])
    policy = torch.stack([random_policy(seed) for seed in range(3)])[:, None]
    own, built_in = (tu.evaluate(model, policy, gamma=0.5, operator=f) for f in (tu.bellman, None))
    starts = random_policy(0, 4, 5)[:, None, None]
    assert_same(figures(own), figures(built_in))
    assert_same(own.expected_return(starts), built_in.expected_return(starts))


@pytest.mark.parametrize("options", [{"xi": 2}, {"xi": -1, "max_iterations": 4}], ids=str)
def test_searches_that_weigh_sigma(options):
    model = garnet(4, 10)
    own, built_in = (tu.solve(model, gamma=0.5, operator=f, **options) for f in (tu.bellman, None))
    assert_close(own.policy, built_in.policy, 1e-6)


@pytest.mark.parametrize("states", [4, 60])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_gradients_equal_the_built_in_ones(states, storage):
    p, r = tu.domains.garnet(states=states, actions=2, successors=3).model().tensors()
    given = p, r, random_policy(0, states, 2), p.new_tensor(0.7), 5 + 0 * p[..., 0]

    def bound(p, r, policy, gamma, counts, operator):
        model = tu.Model.from_tensors(p, r, counts=counts, reward_std=0.1, storage=storage)
        j = tu.evaluate(model, policy, gamma=gamma, operator=operator).expected_return()
        return j.value - 2 * j.std

    leaves = [each.clone().requires_grad_() for each in given]
    expected = torch.autograd.grad(bound(*leaves, None), leaves)
    assert_same(torch.autograd.grad(bound(*leaves, tu.bellman), leaves), expected)
    assert_same(torch.func.grad(bound, (0, 1, 2, 3, 4))(*given, tu.bellman), expected)


@pytest.mark.parametrize("states", [4, 60])
def test_sigma_has_a_gradient_by_what_the_operator_holds(states):
    model = garnet(states)

    def std(heat):
        def tempered(q, p, r, policy, gamma, at_next):
            return soft(q / heat, p, r / heat, policy, gamma, at_next) * heat

        return tu.solve(model, gamma=0.7, operator=tempered).expected_return().std

    heat = torch.tensor(0.5, dtype=torch.float64)
    assert_close(torch.func.grad(std)(heat), (std(heat + 1e-5) - std(heat - 1e-5)) / 2e-5, 1e-6)


@pytest.mark.parametrize("operator", [soft, averse, robust])
def test_other_operators_agree_with_sampling_the_recursion_and_sparse_storage(operator):
    p, r = tu.domains.garnet(states=5, actions=2, successors=3).model().tensors()
    dense, sparse = (
        tu.Model.from_tensors(p, r, counts=500, reward_std=0.02, storage=each)
        for each in ("dense", "sparse")
    )
    found = tu.solve(sparse, gamma=0.7, operator=operator)
    again = tu.evaluate(dense, found.policy, gamma=0.7, operator=operator)
    assert_same([again.q, again.q_std], [found.q, found.q_std])
    literal = tu.evaluate(sparse, found.policy, gamma=0.7, operator=operator, method="autodiff")
    assert_close(literal.covariance(), found.covariance())
    assert (found.sample_q(samples=3000, seed=0).std(0) / found.q_std - 1).abs().max() < 0.06


def test_samples_hold_the_error_of_the_logged_policy():
    log = tu.domains.sample(tu.domains.garnet(states=3, actions=2), steps=3000, seed=0)
    found = tu.evaluate(tu.estimate(log), "logged", gamma=0.7, operator=tu.bellman)
    assert (found.sample_q(samples=3000, seed=0).std(0) / found.q_std - 1).abs().max() < 0.06


def test_an_operator_may_keep_a_share_of_q_where_actions_are_left_out():
    def damped(q, *rest):
        return (q + tu.bellman(q, *rest)) / 2

    model = tu.estimate(random_log(0))
    own, built_in = (tu.solve(model, gamma=0.5, operator=f) for f in (damped, None))
    assert not model.available.all()
    assert_same(figures(own), figures(built_in))


def test_an_operator_that_chooses_for_itself_sees_no_forbidden_action():
    model = tu.Model.from_tensors(np.ones((1, 3, 1)), [[-1, 5, -np.inf]])
    assert_close(tu.solve(model, gamma=0.5, operator=soft, forbid=[[0, 1, 0]]).v, [-2])
    found = tu.evaluate(model, [1], gamma=0.5, operator=soft)
    assert_close(found.v, [5 + np.logaddexp(-1, 5)])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"operator": lambda q, *_: 1.01 * q + 1}, tu.ConvergenceError, "contraction"),
        ({"operator": lambda q, *_: q.sum(-1)}, tu.InputError, r"shape \(5, 3\) of Q; got \(5,\)"),
        ({"operator": lambda q, *_: q / q}, tu.ConvergenceError, "NaN"),
        ({"operator": lambda q: q}, tu.InputError, "q, p, r, policy and gamma"),
        ({"operator": "soft"}, tu.InputError, "must be a function"),
        ({"operator": soft, "horizon": 3}, tu.InputError, "discount only"),
        ({"operator": soft, "method": "duipi"}, tu.InputError, "DUIPI"),
    ],
)
def test_what_cannot_work_gets_one_clear_error(options, error, message):
    model = tu.estimate(random_log(0))
    for job in (lambda **o: tu.evaluate(model, "logged", **o), lambda **o: tu.solve(model, **o)):
        with pytest.raises(error, match=message):
            job(gamma=0.9, **options)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_sigma_needs_no_gradient_mode(mode):
    model = garnet(60)
    with mode():
        found = tu.solve(model, gamma=0.5, operator=tu.bellman).expected_return()
    assert_same(found, tu.solve(model, gamma=0.5).expected_return())


def test_the_search_keeps_to_its_limit():
    with pytest.raises(tu.ConvergenceError, match="after 3 sweeps"):
        tu.solve(garnet(4), gamma=0.9, operator=soft, max_iterations=3)


def test_what_would_not_fit_is_refused():
    model = tu.domains.garnet(states=8000, actions=2).model()
    with pytest.raises(tu.TooLargeError, match="at_next"):
        tu.solve(model, gamma=0.1, operator=dense_only)
    found = tu.solve(model, gamma=0.1, operator=soft)
    for job in (found.covariance, lambda: found.q_std):
        with pytest.raises(tu.TooLargeError, match="probe_std"):
            job()


def test_the_rows_of_a_log_do_not_judge_another_operator():
    log = tu.domains.sample(tu.domains.make("fatigue"), episodes=200, seed=0)
    with pytest.raises(tu.InputError, match="without operator="):
        tu.audit(log, tu.evaluate(tu.estimate(log), "logged", gamma=0.5, operator=soft))
