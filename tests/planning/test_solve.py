import itertools

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log

import torchup as tu

SCHEMES = [
    {"xi": 0},
    {"xi": 2},
    {"xi": -1, "max_iterations": 10},
    {"xi": 2, "method": "duipi", "max_iterations": 10},
    {"xi": 2, "scheme": "deterministic", "max_iterations": 10},
    {"xi": -0.1, "scheme": "duipi-qm"},
]
schemes = pytest.mark.parametrize("options", SCHEMES, ids=str)


def score(solution, xi):
    j = solution.expected_return()
    return j.value - xi * j.std


def all_deterministic(states, actions):
    choices = torch.tensor(list(itertools.product(range(actions), repeat=states)))
    return torch.eye(actions, dtype=torch.float64)[choices]


@pytest.mark.parametrize(("gamma", "ending"), [(0, 0), (0.95, 0), (1, 0.4)])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_policy_iteration_beats_every_policy_in_every_state(gamma, ending, storage):
    log = random_log(0, ending=ending)
    every = tu.evaluate(tu.estimate(log, tu.Dirichlet(0.3)), all_deterministic(5, 3), gamma=gamma)
    solution = tu.solve(tu.estimate(log, tu.Dirichlet(0.3), storage=storage), gamma=gamma)
    assert_close(solution.v, every.v.amax(0))
    assert solution.optimistic and not every.optimistic


@pytest.mark.parametrize("seed", range(3))
def test_mirror_ascent_does_as_well_as_a_general_optimiser(seed):
    model = tu.estimate(random_log(seed, rows=150), tu.Dirichlet(0.1, 1))
    logits = torch.zeros(5, 3, dtype=torch.float64)
    logits[4, 1:] = -torch.inf  # solve takes the first action in a state never acted in
    logits.requires_grad_()
    optimiser = torch.optim.LBFGS([logits], max_iter=40, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = -score(tu.evaluate(model, logits.softmax(-1), gamma=0.9), 3)
        value.backward()
        return value

    optimiser.step(loss)
    solution = tu.solve(model, gamma=0.9, xi=3)
    assert score(solution, 3) > -loss() - 0.02 * solution.expected_return().std
    assert score(solution, 3) >= score(tu.solve(model, gamma=0.9), 3)


def bandit():
    """Arm 0 surely pays 1. Arm 1 may pay a little more, and arm 2 a little less."""
    p = torch.tensor([[[0.0, 1.0]] * 3], dtype=torch.float64)
    std = [[0.0, 0.5, 2.0]]
    return tu.Model.from_tensors(p, [[1.0, 1.2, 0.8]], reward_std=std)


@pytest.mark.parametrize("method", ["full", "duipi", "autodiff"])
@pytest.mark.parametrize(("xi", "arm"), [(3, 0), (0, 1), (-1, 2)])
def test_the_sign_of_xi_picks_the_arm(method, xi, arm):
    assert tu.solve(bandit(), gamma=1, xi=xi, method=method).policy[0, arm] > 0.99


def test_caution_spreads_over_equally_uncertain_arms_by_inverse_variance():
    p = torch.tensor([[[0.0, 1.0]] * 2], dtype=torch.float64)
    model = tu.Model.from_tensors(p, [[1.0, 1.0]], reward_std=[[[1.0], [2.0]]], actions_first=False)
    assert_close(tu.solve(model, gamma=1, xi=1).policy, [[0.8, 0.2]], 1e-2)


def test_states_off_the_start_still_get_a_good_action():
    rows = [("start", "a", 1, "start"), ("far", "a", 0, "start"), ("far", "b", 5, "start")]
    model = tu.estimate(log_of(*rows * 9), tu.Frequentist(0), available="tried")
    assert tu.solve(model, gamma=0.5, xi=1, start="start").policy_by_label()["far"] == {"b": 1}


def cycling():
    """Whichever action is taken again and again collects the larger σ, so the rule flips."""
    p = torch.ones(1, 2, 1, dtype=torch.float64)
    return tu.Model.from_tensors(p, [[1.0, 0.9]], reward_std=1.0)


def test_a_cycle_of_the_papers_rule_is_averaged_or_its_best_is_kept():
    mixed = tu.solve(cycling(), gamma=0.9, xi=3, scheme="damped")
    quantile = mixed.q - 3 * mixed.q_std
    assert mixed.policy.min() > 0.3
    assert (quantile[0, 0] - quantile[0, 1]).abs() < 0.1
    for limit in (5, 6):
        best = tu.solve(cycling(), gamma=0.9, xi=3, scheme="deterministic", max_iterations=limit)
        assert best.policy.tolist() == [[1, 0]]


def test_the_papers_rule_returns_its_fixed_point_where_it_finds_one():
    solution = tu.solve(tu.estimate(random_log(1), tu.Dirichlet(0.1, 3)), gamma=0.9, xi=-2)
    assert torch.equal(solution.policy.argmax(-1), (solution.q + 2 * solution.q_std).argmax(-1))
    assert solution.policy.amax(-1).min() == 1


@pytest.mark.parametrize("xi", [-0.09, 0.09])
def test_q_modification_equals_the_papers_loop(xi):
    p, r = tu.estimate(random_log(2, ending=0), tu.Dirichlet(0.3)).tensors()
    solution = tu.solve(
        tu.Model.from_tensors(p, r, counts=4, reward_std=0.5), gamma=0.9, xi=xi, scheme="duipi-qm"
    )
    q = variance = torch.zeros(5, 3, dtype=torch.float64)
    for _ in range(400):
        v, best = q.max(-1)
        g, v_variance = r + 0.9 * v, variance[range(5), best]
        variance = (0.81 * p**2 * v_variance + g**2 * p * (1 - p) / 5 + p**2 * 0.25).sum(-1)
        q = (p * g).sum(-1) - xi * variance.sqrt()
    assert_close(solution.q, q)
    assert_close(solution.q_std**2, variance)
    assert not solution.q_is_return and "not an expected return" in repr(solution)
    honest = tu.evaluate(solution.model, solution.policy, gamma=0.9)
    assert_close(solution.expected_return().value, honest.expected_return().value)


@pytest.mark.parametrize("xi", [-3, 3])
def test_a_diverging_q_modification_names_the_safe_range(xi):
    model = tu.estimate(random_log(2, ending=0), tu.Dirichlet(0.3))
    with pytest.raises(tu.ConvergenceError, match=r"\|ξ\| < 1 − γ = 0.05"):
        tu.solve(model, gamma=0.95, xi=xi, scheme="duipi-qm")


@schemes
def test_storage_and_batching_change_no_solution(options):
    logs = [random_log(seed) for seed in (3, 4)]
    batch = tu.solve(tu.stack(map(tu.estimate, logs)), gamma=0.7, **options)
    for i, log in enumerate(logs):
        alone = tu.solve(tu.estimate(log, storage="sparse"), gamma=0.7, **options)
        assert_close(batch.policy[i], alone.policy)
        assert_close(batch.q[i], alone.q)
        assert_close(batch.q_std[i], alone.q_std)


@schemes
def test_untried_actions_are_not_chosen_unless_allowed(options):
    log = log_of((0, 0, -5.0, 0), (0, 0, -6.0, 0), (0, 0, -4.0, 0), n_actions=2)
    solution = tu.solve(
        tu.estimate(log, tu.Dirichlet(0.1, 0), available="tried"), gamma=0.5, **options
    )
    assert solution.policy.tolist() == [[1, 0]]
    assert solution.q.isfinite().all()
    assert tu.estimate(log).available.tolist() == [[True, False]]
    assert (
        tu.solve(tu.estimate(log, tu.Dirichlet(0.1, 0)), gamma=0.5, **options).policy[0, 1] > 0.99
    )


@schemes
@pytest.mark.parametrize("reward", [0.0, 0.1])
@pytest.mark.parametrize("estimator", ["empirical", "deterministic"])
def test_tied_actions_and_equal_rewards_stop_at_the_right_value(options, reward, estimator):
    rows = [(s, a, reward, t) for s in range(3) for a in range(2) for t in range(3)]
    solution = tu.solve(tu.estimate(log_of(*rows), ESTIMATORS[estimator]), gamma=0.5, **options)
    assert_close(solution.expected_return().value, 2 * reward)
    assert solution.q_std.isfinite().all()


@pytest.mark.parametrize("options", SCHEMES[:-1], ids=str)
def test_at_gamma_one_a_free_loop_is_not_mistaken_for_an_answer(options):
    rows = [("s", "a loop", 0, "s", False), ("s", "go", 0, "t", False), ("t", "go", 1, "t", True)]
    model = tu.estimate(log_of(*rows * 5), tu.Frequentist(0), available="tried")
    assert_close(tu.solve(model, gamma=1, **options).v, [1, 1])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_at_gamma_one_a_paying_loop_has_no_best_policy(estimator):
    log = log_of(*[("s", "stay", 1, "s", False), ("s", "quit", 0, "s", True)] * 20)
    with pytest.raises(tu.InputError, match="gamma = 1"):
        tu.solve(tu.estimate(log, ESTIMATORS[estimator]), gamma=1)


@pytest.mark.parametrize("options", [{"xi": 3}, {"xi": 0.1, "scheme": "duipi-qm"}], ids=str)
def test_too_few_iterations_raise(options):
    with pytest.raises(tu.ConvergenceError, match="still"):
        tu.solve(tu.estimate(random_log(0)), gamma=0.8, max_iterations=1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"xi": float("nan")}, "xi holds NaN"),
        ({"scheme": "mirror"}, "Did you mean"),
        ({"scheme": "policy-iteration", "xi": 1}, "needs xi = 0"),
        ({"scheme": "duipi-qm", "method": "full"}, "needs the method duipi"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tu.InputError, match=message):
        tu.solve(bandit(), gamma=0.5, **options)


@pytest.mark.parametrize("scheme", ["safe", "duipi-qm"])
def test_every_scheme_refuses_a_continuing_task_at_gamma_one(scheme):
    with pytest.raises(tu.InputError, match="no policy ever ends"):
        tu.solve(tu.estimate(log_of((0, 0, 1.0, 0))), gamma=1, xi=0.2, scheme=scheme)


@pytest.mark.filterwarnings("error::torchup.TorchupWarning")
@pytest.mark.parametrize("scheme", ["damped", "deterministic"])
def test_seeking_uncertainty_at_gamma_one_does_not_choose_a_loop(scheme):
    rows = [("s", "loop", -0.01, "s", False)] * 3 + [("s", "quit", r, "s", True) for r in range(9)]
    solution = tu.solve(tu.estimate(log_of(*rows)), gamma=1, xi=-3, scheme=scheme)
    assert solution.policy_by_label()["s"]["quit"] > 0


def test_float32_climbs_as_far_as_float64_from_a_very_bad_start():
    log = tu.domains.sample(tu.domains.make("CliffWalking-v1"), steps=50_000, seed=3)
    single, double = (
        tu.solve(tu.estimate(log, dtype=dtype), gamma=1, xi=2)
        for dtype in (torch.float32, torch.float64)
    )
    assert_close(score(single, 2), score(double, 2), 0.01)


def test_numbers_may_have_any_numeric_type():
    solution = tu.solve(bandit(), gamma=np.float32(0.5), xi=np.int64(3), max_iterations=1e3)
    assert solution.xi == 3 and solution.policy[0, 0] > 0.99


@schemes
@pytest.mark.parametrize("estimator", ["empirical", "dirichlet"])
def test_a_table_without_the_states_never_acted_in_gives_the_same_sigma(options, estimator):
    model = tu.estimate(random_log(0), ESTIMATORS[estimator])
    solved = tu.solve(model, gamma=0.7, **options)
    assert 4 not in solved.policy_by_label()
    again = tu.evaluate(model, solved.policy_by_label(), gamma=0.7, method=solved.method)
    assert_close(again.expected_return().std, solved.expected_return().std)
