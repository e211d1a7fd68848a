"""Many steps with real-valued states, against closed forms and simulation."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestRegressor
from support.vector_logs import GAMMA, OneHotProblem, seeded

import torchup as tu
from experiments import neural_worlds as worlds
from torchup.data.lags import with_lags

pytestmark = pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")


def heating(episodes=60, steps=20, seed=0, continuous=False, keep=0.5, offset=0.0, **more):
    """t′ = keep · t + action + noise, and a step pays t′. Every value is linear."""
    random = np.random.default_rng(seed)
    shape = episodes, steps
    action = random.normal(0.5, 1, shape) if continuous else random.integers(2, size=shape)
    t = np.zeros((episodes, steps + 1))
    for step in range(steps):
        t[:, step + 1] = keep * t[:, step] + action[:, step] + random.normal(0, 0.5, episodes)
    here, there = ({"t": each.ravel()} for each in (t[:, :-1], t[:, 1:]))
    episode = np.arange(episodes).repeat(steps)
    return tu.Transitions(
        *(here, action.ravel(), there["t"] + offset, there),
        episode=episode,
        continuous_actions=continuous,
        **more,
    )


def worth(action, gamma, horizon=200):
    return sum(gamma**step * 2 * action * (1 - 0.5 ** (step + 1)) for step in range(horizon))


def near(estimate, truth, widest):
    return abs(estimate.value - truth) < 3 * estimate.std < 3 * widest


@pytest.mark.parametrize(
    "learner", ["auto", "linear", "network", RandomForestRegressor(5, min_samples_leaf=20)], ids=str
)
def test_each_kind_of_learner_finds_a_discounted_return(learner):
    ranking = tu.rank(heating(), ["always=1"], gamma=0.7, learner=learner)
    assert near(ranking.returns.member(0), worth(1, 0.7), 0.35)
    assert "learned dynamics" in ranking.solutions[0].method
    assert not ranking.audits[0].failures


def test_over_a_long_horizon_the_logged_return_is_the_episodes_mean_whatever_the_offset():
    log = heating(100, 8, offset=1e5)
    result = tu.compare(log, "always=1", "logged", horizon=8)
    returns = log.reward.view(100, 8).sum(1)
    assert result.old_return.value == pytest.approx(float(returns.mean()), abs=1e-6)
    assert result.old_return.std == pytest.approx(float(returns.std() / 10), rel=0.1)
    assert near(result.new_return, 8e5 + worth(1, 1, 8), 0.8)
    assert result.verdict == "better"


def test_rules_give_continuous_actions_by_formulas():
    steady = tu.Rules({"t > 50": "logged"}, otherwise="1 - 0.5 * t")
    result = tu.compare(heating(continuous=True), steady, "always=0.25", gamma=0.7)
    assert near(result.new_return, 1 / 0.3, 0.15)
    assert near(result.gain, 1 / 0.3 - worth(0.25, 0.7), 0.15)
    assert result.new.policy([[4.0]]).tolist() == [[[-1.0]]]


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ("1, 2", "for each of action_0"),
        ({1: 0.5, 2: 0.5}, "no probabilities"),
        ("1/t", "no number"),
    ],
)
def test_a_rule_that_gives_no_continuous_action_is_refused(choice, said):
    with pytest.raises(tu.InputError, match=said):
        tu.rank(heating(6, 5, continuous=True), [tu.Rules({}, otherwise=choice)], gamma=0.5)


def test_one_decision_with_a_confounded_dose():
    age, noise, chance = np.random.default_rng(0).normal(size=(3, 1500))
    dose = age + chance
    log = tu.Transitions({"age": age}, dose, 3 * age - dose**2 + noise, continuous_actions=True)
    result = tu.compare(log, "always=0.5 * age", "logged", horizon=1)
    assert near(result.gain, 2 - 0.25, 0.15)


def test_a_policy_that_leaves_the_log_is_named_with_the_feature_and_its_range():
    log = heating(continuous=True, keep=0.95, steps=10)
    result = tu.compare(log, "always=2", "logged", gamma=0.9)
    assert result.verdict == "cannot tell"
    low, high = log.next_state.aminmax()
    assert f"takes t above the logged range of {low:.4g} to {high:.4g}" in result.reason
    assert tu.rank(log, {"hot": "always=2", "mild": "always=0.3"}, gamma=0.9).best == "mild"


def test_an_action_far_from_the_logged_ones_gets_no_verdict():
    result = tu.compare(heating(continuous=True), "always=-6", "logged", horizon=1)
    assert result.verdict == "cannot tell" and "sets action_0 far from" in result.reason


def test_an_action_that_the_log_never_takes_there_gets_no_verdict():
    log = heating()
    log = log[(log.state[:, 0] < 1) | (log.action == 0)].with_fields(episode=None)
    result = tu.compare(log, "always=1", "always=0", gamma=0.7)
    assert result.verdict == "cannot tell" and "where t > " in result.reason


def test_without_a_discount_a_policy_must_end():
    random = np.random.default_rng(0)
    t, stop = random.normal(size=(2, 600, 1)), random.random(600) < 0.5
    log = tu.Transitions(t[0], 1 * stop, np.ones(600), t[1], terminated=stop)
    half = tu.Rules({}, otherwise={0: 0.75, 1: 0.25})
    result = tu.compare(log, half, "always=1", gamma=1)
    assert result.gain.value == pytest.approx(3, abs=0.05)
    assert "do not seem to end" in tu.compare(log, "always=0", half, gamma=1).reason


def test_known_propensities_undo_what_the_logging_policy_saw():
    random = np.random.default_rng(0)
    t, sick = random.normal(size=(2, 3000, 1)), random.random(3000) < 0.5
    chance = np.where(sick, 0.8, 0.2)
    treated = random.random(3000) < chance
    own = np.where(treated, chance, 1 - chance)
    log = tu.Transitions(t[0], 1 * treated, treated - 3.0 * sick, t[1], propensity=own)
    assert near(tu.compare(log, "always=1", "always=0", gamma=0.5).gain, 2, 0.25)


def test_categories_and_empty_cells_move_as_in_the_log():
    random, size = np.random.default_rng(0), (150, 7)
    action, mood = random.integers(2, size=size), np.zeros((150, 8), int)
    mood[:, 1:] = random.random(size) < 0.2 + 0.5 * action
    score = np.where(mood, random.normal(size=mood.shape), np.nan)
    here, there = (
        {"mood": np.array(["low", "high"])[mood[:, x]].ravel(), "score": score[:, x].ravel()}
        for x in (slice(-1), slice(1, None))
    )
    episode = np.arange(150).repeat(7)
    log = tu.Transitions(here, action.ravel(), mood[:, :-1].ravel(), there, episode=episode)
    lifting = tu.Rules({"mood == 'low'": 1}, otherwise=0)
    high = [0.0]
    for _ in range(6):
        high.append(0.2 * high[-1] + 0.7 * (1 - high[-1]))
    assert near(tu.rank(log, [lifting], horizon=7).returns.member(0), sum(high), 0.2)


def test_one_hot_states_give_the_tables_return():
    problem = OneHotProblem(rows=2000)
    value, terms = problem.tabular_return()
    found = tu.rank(problem.log(), [problem.policy], gamma=GAMMA, start=problem.eye).returns
    assert abs(found.value - value) < terms.norm() < 1.3 * found.std < 2.6 * terms.norm()


def test_the_audit_names_memory_but_not_the_misfit_of_a_task_without_noise():
    world, policy = worlds.PENDULUM, worlds.swinging(0.5)
    log = seeded(lambda: world.log(worlds.swinging(0.3), 60, 30, 0))
    assert not tu.rank(log, [policy], gamma=0.8).audits[0].failures
    angle = log.with_fields(state=log.state[:, :2], next_state=log.next_state[:, :2])
    failures = tu.rank(angle, [worlds.uniform(3)], gamma=0.8).audits[0].failures
    assert "memory" in [check.name for check in failures]


def test_sigma_q_holds_the_truth_and_grows_away_from_the_log():
    fit = tu.rank(heating(), ["always=1"], gamma=0.7, audit=False).solutions[0]
    t = torch.tensor([[0.0], [1.0], [2.0], [12.0]], dtype=torch.float64)
    first = 0.5 * t + torch.tensor([0, 1])
    truth = first / (1 - 0.35) + 0.7 * worth(1, 0.7)
    std = fit.q_std(t)
    assert ((fit.q(t) - truth).abs() < 3 * std).all()
    assert std[1].max() < 0.5 and (std[3] > 3 * std[1]).all()


def test_a_seed_fixes_the_result_and_the_global_generators_stay_as_they_were():
    log, before = heating(20, 10, continuous=True), torch.random.get_rng_state()

    def policy(states):
        return torch.distributions.Normal(states / 4, 0.5)

    first, second = (tu.compare(log, policy, "logged", gamma=0.5).gain.value for _ in range(2))
    assert first == second and torch.equal(before, torch.random.get_rng_state())


@pytest.mark.parametrize("rows", [4, 11])
@pytest.mark.parametrize("reward", [0.0, 1.0])
def test_a_tiny_log_in_which_nothing_varies(rows, reward):
    ones = np.ones((rows, 2))
    log = tu.Transitions(ones, np.arange(rows) % 2, np.full(rows, reward), ones)
    result = tu.compare(log, "always=1", "logged", gamma=0.5)
    assert result.new_return.value == pytest.approx(2 * reward, abs=1e-4)
    assert result.verdict == "cannot tell"


@pytest.mark.parametrize(("delay", "lags"), [(0, 0), (2, 0), (2, 2)])
def test_dead_time_fails_the_audit_until_the_lags_reach_it(delay, lags):
    """The heat acts `delay` steps late. It helps below the set point, and harms above."""
    random = np.random.default_rng(0)
    heat, temp = random.normal(size=(30, 42)), np.zeros((30, 41))
    for t in range(40):
        temp[:, t + 1] = 0.7 * temp[:, t] + heat[:, t + 2 - delay] + random.normal(size=30)
    here, there = (each.reshape(-1, 1) for each in (temp[:, :-1], temp[:, 1:]))
    given = here, heat[:, 2:].reshape(-1, 1), -(here[:, 0] ** 2), there
    log = tu.Transitions(*given, episode=np.arange(30).repeat(40), continuous_actions=True)
    ranking = tu.rank(with_lags(log, lags) if lags else log, ["always=0"], gamma=0.5)
    (check,) = (each for each in ranking.audits[0].checks if each.name == "memory")
    assert ("the action 2 steps before" in check.sentence) == (delay > lags) != check.passed
