import dataclasses

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log, random_policy

import torchup as tu

ROOMS = [("hall", "go", 0, "den"), ("hall", "wait", 1, "hall"), ("den", "go", 2, "hall")]
ROOMS += [("attic", "go", 0, "hall")]


@pytest.fixture
def rooms():
    return tu.estimate(log_of(*ROOMS * 50))


@pytest.mark.parametrize(
    "policy",
    [
        {"attic": "go", "den": "go", "hall": "wait"},
        {"attic": {"go": 1}, "den": {"go": 1, "wait": 0}, "hall": {"wait": 1 + 1e-12}},
        lambda state: "wait" if state == "hall" else {"go": 1.0},
        lambda state: np.array([0, 1]) if state == "hall" else [1, 0],
        [0, 0, 1],
        [[1, 0], [1, 0], [0, 1]],
        torch.tensor([[1.0, 0], [1, 0], [0, 1]]),
    ],
)
def test_every_form_of_a_policy_is_read(rooms, policy):
    solution = tu.evaluate(rooms, policy, gamma=0.5)
    assert solution.policy.tolist() == [[1, 0], [1, 0], [0, 1]]
    assert_close(solution.v, [1, 3, 2], 1e-2)
    assert solution.policy_by_label() == {"attic": {"go": 1}, "den": {"go": 1}, "hall": {"wait": 1}}


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([[1, 0], [0.9, 0.9], [1, 0]], "state 'den' sum to 1.8"),
        ([[1, 0], [2, -1], [1, 0]], "negative"),
        ([[1, 0], [1, 0]], r"shape \(3, 2\)"),
        ([0, 2, 0], "from 0 to 1"),
        ([[1, 0], [1, 0], [float("nan"), 1]], "NaN"),
        ({"hall": "go", "cellar": "go"}, "Unknown state in the policy: 'cellar'"),
        ({"hall": "fly"}, "Unknown action in the policy: 'fly'"),
        ({"hall": "go"}, "leaves out states that it reaches: 'den'"),
        ({}, "leaves out states that it reaches: 'hall'"),
        ("policy.csv", "read_policy"),
    ],
)
def test_a_bad_policy_is_named(rooms, policy, message):
    with pytest.raises(tu.InputError, match=message):
        tu.evaluate(rooms, policy, gamma=0.5, start="hall")


def test_a_policy_may_leave_out_states_that_it_never_reaches(rooms):
    j = tu.evaluate(rooms, {"hall": "wait"}, gamma=0.5, start="hall").expected_return()
    assert_close(j.value, 2, 1e-2)


def test_every_form_of_a_start_is_read(rooms):
    solution = tu.evaluate(rooms, "logged", gamma=0.5)
    for start in ("den", {"den": 1}, [0, 1, 0], (0, 1, 0), torch.tensor([0.0, 1, 0])):
        assert_close(solution.expected_return(start).value, solution.v[1])
    assert_close(
        solution.expected_return().value, solution.v @ rooms.visits.sum(-1) / rooms.visits.sum()
    )
    assert_close(solution.occupancy().sum(), 2)
    for start, message in (
        ("cellar", "Unknown start state"),
        ([1, 1, 0], "sum to 2"),
        ([1], "shape"),
    ):
        with pytest.raises(tu.InputError, match=message):
            solution.expected_return(start)


@pytest.mark.parametrize("gamma", [-0.1, 1.01, float("nan"), [0.5, 0.6], "high"])
def test_gamma_must_lie_from_zero_to_one(rooms, gamma):
    with pytest.raises(tu.InputError, match="gamma"):
        tu.evaluate(rooms, "logged", gamma=gamma)


def test_at_gamma_zero_q_is_the_reward(rooms):
    assert_close(tu.evaluate(rooms, "logged", gamma=0).q, rooms.mean_reward)


@pytest.mark.parametrize("method", ["full", "duipi", "autodiff"])
@pytest.mark.parametrize("reward", [0.0, 3.0])
def test_equal_rewards_leave_nothing_uncertain_in_one_state(method, reward):
    solution = tu.evaluate(tu.estimate(log_of((0, 0, reward, 0))), [0], gamma=0.5, method=method)
    assert_close(solution.q, [[2 * reward]])
    assert solution.q_std.item() == solution.expected_return().std.item() == 0


def test_pairs_seen_less_are_more_uncertain():
    rows = [(0, 0, float(i % 2), 0) for i in range(100)] + [(0, 1, 1.0, 0)]
    often, once, never = tu.evaluate(tu.estimate(log_of(*rows, n_actions=3)), [0], gamma=0).q_std[0]
    assert 0 < often < once <= never < 1


def test_a_continuing_task_has_no_undiscounted_value(rooms):
    with pytest.raises(tu.InputError, match=r"never ends.*--dead-ends terminal"):
        tu.evaluate(rooms, "logged", gamma=1)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_a_policy_that_never_ends_is_refused_even_if_the_prior_would_end_it(estimator, storage):
    log = log_of(*[("s", "stay", 1, "s", False), ("s", "quit", 0, "s", True)] * 20)
    model = tu.estimate(log, ESTIMATORS[estimator], storage=storage)
    with pytest.raises(tu.InputError, match="gamma = 1 needs episodes that end"):
        tu.evaluate(model, {"s": "stay"}, gamma=1)
    assert_close(tu.evaluate(model, "logged", gamma=1).v, [1], 0.05)


def test_a_loop_seen_once_gets_a_warning():
    log = log_of(("s", "stay", 1, "s", False), ("s", "quit", 0, "s", True))
    with pytest.warns(tu.TorchupWarning, match="never seen to end from state 's'"):
        assert tu.evaluate(tu.estimate(log), {"s": "stay"}, gamma=1).v.isfinite().all()


def test_a_long_corridor_ends():
    model = tu.estimate(
        log_of(*[(i, 0, 1, i + 1, i == 499) for i in range(500)]),
        tu.Frequentist(0),
        dead_ends="terminal",
    )
    assert model.storage == "sparse"
    assert_close(tu.evaluate(model, "logged", gamma=1).v, torch.arange(500, -1, -1))


def test_results_are_immutable_and_mistakes_get_a_hint():
    model = tu.estimate(random_log(0))
    with pytest.raises(dataclasses.FrozenInstanceError):
        tu.evaluate(model, random_policy(0), gamma=0.5).q_std = 0
    with pytest.raises(tu.InputError, match="Did you mean 'duipi'"):
        tu.evaluate(model, "logged", gamma=0.5, method="dupi")
    with pytest.raises(tu.InputError, match="estimate"):
        tu.evaluate(random_log(0), "logged", gamma=0.5)


def test_a_list_of_actions_is_refused_where_labels_could_be_meant():
    model = tu.estimate(log_of((0, 1, 0.0, 0), (0, 2, 1.0, 0)))
    with pytest.raises(tu.InputError, match="ambiguous"):
        tu.evaluate(model, [1], gamma=0.5)


def test_labels_may_come_out_of_arrays():
    solution = tu.evaluate(tu.estimate(random_log(0)), "logged", gamma=0.5, start=np.array(1))
    value, std = solution.expected_return()
    assert_close(solution.value_at(torch.tensor(1)).std, [std])
    assert f"{solution.expected_return():.2f}" == f"{value:.2f} ± {std:.2f}"
