from dataclasses import replace

import pytest
import torch

from torchup import domains
from torchup.domains.draws import CategoricalRows
from torchup.errors import InputError, TooLargeError, TorchupWarning


@pytest.fixture(scope="module")
def leaky():
    """Noisy rewards, repeated successors, and episodes that end on reaching state 0."""
    garnet = domains.garnet(states=5, actions=2, successors=3, reward_noise=1.0, seed=4)
    return replace(garnet, terminated=garnet.successor == 0)


def outcome_probabilities(domain):
    outcome = torch.where(domain.terminated, domain.n_states, domain.successor)
    shape = (domain.n_states, domain.n_actions, domain.n_states + 1)
    return torch.zeros(shape, dtype=torch.float64).scatter_add(-1, outcome, domain.probability)


def count(log):
    counts = torch.zeros(log.n_states, log.n_actions, log.n_states + 1, dtype=torch.float64)
    outcome = torch.where(log.terminated, log.n_states, log.next_state)
    one = torch.ones((), dtype=torch.float64)
    return counts.index_put((log.state, log.action, outcome), one, accumulate=True)


def assert_frequencies(counts, expected):
    """Bernstein's inequality, which also holds for small counts, at a chance of 1e-4 a cell."""
    total, exponent = counts.sum(-1, keepdim=True), 10
    bound = (2 * exponent * total * expected * (1 - expected).abs()).sqrt() + 2 * exponent / 3
    assert ((counts - total * expected).abs() <= bound).all()
    assert not (counts * (expected == 0)).any()


def test_the_ends_of_the_noise_never_pick_an_impossible_entry():
    rows = CategoricalRows(torch.tensor([[0, 0.1, 0.9, 0]] * 3, dtype=torch.float64))
    for dtype in (torch.float32, torch.float64):
        noise = torch.tensor([0, 1 - torch.finfo(dtype).eps / 2], dtype=dtype)
        assert rows.entry(torch.tensor([1, 1]), noise).tolist() == [5, 6]
    assert [rows.scalar()(1, noise) for noise in (0.0, 1 - 2**-53)] == [5, 6]


@pytest.mark.parametrize("size", [{"steps": 70_000}, {"episodes": 10_000}])
def test_a_log_follows_the_start_the_policy_and_the_dynamics(leaky, size):
    policy = torch.tensor([[0.2, 0.8]] * 4 + [[1, 0]], dtype=torch.float64)
    log = domains.sample(leaky, policy=policy, seed=0, **size)
    assert_frequencies(count(log), outcome_probabilities(leaky))
    assert_frequencies(count(log).sum(-1), policy)
    assert_frequencies(log.state[log.first].bincount(), leaky.start)
    assert size in ({"steps": len(log)}, {"episodes": int(log.terminated.sum())})
    goes_on = ~log.first[1:]
    assert torch.equal(log.state[1:][goes_on], log.next_state[:-1][goes_on])
    assert torch.equal(goes_on, ~log.terminated[:-1])


@pytest.mark.parametrize("size", [{"steps": 75}, {"episodes": 3}])
def test_a_horizon_truncates_and_restarts(size):
    log = domains.sample(domains.archery(), seed=0, **size)
    assert log.truncated.nonzero().flatten().tolist() == [24, 49, 74]
    assert log.state[::25].tolist() == [12, 12, 12]
    assert not log.terminated.any()


def test_the_seed_decides_the_log():
    first, again, other = (domains.sample(domains.trap(), steps=50, seed=s) for s in (1, 1, 2))
    assert torch.equal(first.next_state, again.next_state)
    assert not torch.equal(first.next_state, other.next_state)


def test_the_default_policy_is_the_logging_policy():
    domain = domains.wet_chicken_2d()
    log = domains.sample(domain, steps=20_000, seed=0)
    assert_frequencies(count(log).sum(-1), domain.logging_policy)


def test_a_policy_acts_at_random_where_it_says_nothing():
    with pytest.warns(TorchupWarning, match="leaves out the states 2, 3, 4, 5"):
        log = domains.sample(domains.river_swim(), steps=5000, policy={0: 1, 1: 1}, seed=0)
    assert_frequencies(count(log).sum(-1), torch.tensor([[0, 1]] * 2 + [[0.5, 0.5]] * 4))


def test_chosen_pairs_are_tried_as_often_as_asked(leaky):
    tries = torch.arange(10).view(5, 2) * 500
    counts = count(domains.sample_pairs(leaky, tries, seed=0))
    assert torch.equal(counts.sum(-1).long(), tries)
    assert_frequencies(counts, outcome_probabilities(leaky))


@pytest.mark.parametrize("size", [{"steps": 200}, {"per_pair": 20}])
def test_batched_counts_follow_the_dynamics(leaky, size):
    counts, mean, ss = domains.sample_counts(leaky, logs=500, seed=0, **size)
    assert counts.shape == (500, 5, 2, 6)
    assert (counts.sum((1, 2, 3)) == 200).all()
    assert_frequencies(counts.sum(0), outcome_probabilities(leaky))
    # Rewards are their mean plus or minus 1, so their variance is 1.
    assert ss.sum() / (counts - 1).clamp(min=0).sum() == pytest.approx(1, abs=0.02)
    expected = (leaky.probability * leaky.reward).sum(-1)
    assert torch.allclose((counts * mean).sum((0, 3)) / counts.sum((0, 3)), expected, atol=0.06)


def test_batched_runs_visit_states_like_single_runs():
    domain = domains.archery()
    visits = domains.sample_counts(domain, logs=2000, steps=50, seed=0).counts.sum((0, 2, 3))
    single = domains.sample(domain, steps=100_000, seed=1).state.bincount()
    assert torch.allclose(visits / 1e5, single / 1e5, atol=0.008)


def test_a_certain_reward_has_exactly_no_spread():
    counts, mean, ss = domains.sample_counts(domains.garnet(), logs=3, per_pair=7, seed=0)
    assert counts.shape[-1] == 10
    assert not ss.any()
    assert not mean[counts == 0].any()


def test_an_environment_reports_the_real_step_and_then_restarts():
    env = domains.deep_sea(size=2).environment(trials=3, seed=0)
    action = torch.zeros(3, dtype=torch.int64)
    assert not env.step(action).terminated.any()
    assert (env.state >= 2).all()
    assert env.step(action).terminated.all()
    assert env.state.tolist() == [0, 0, 0]

    env = replace(domains.two_state(), horizon=3).environment(trials=1, seed=0)
    steps = [env.step(torch.tensor([1])) for _ in range(6)]
    assert [int(step.next_state) for step in steps] == [1, 0, 1, 1, 0, 1]
    assert [bool(step.truncated) for step in steps] == [False, False, True] * 2


def test_an_environment_resumes():
    def run(env):
        return torch.stack([env.step(torch.arange(4)).next_state for _ in range(20)])

    env, resumed = (domains.archery().environment(trials=4, seed=seed) for seed in (0, 1))
    run(env)
    resumed.load_state_dict(env.state_dict())
    assert torch.equal(run(env), run(resumed))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either steps or episodes"),
        ({"steps": 5, "episodes": 5}, "either steps or episodes"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"episodes": 5}, "never ends"),
        ({"steps": 5, "horizon": 0}, "horizon must be"),
        ({"steps": 5, "policy": "greedy"}, "Unknown policy"),
        ({"steps": 5, "policy": [0, 1]}, "must have the shape"),
        ({"steps": 5, "policy": [2] * 6}, "from 0 to 1"),
        ({"steps": 5, "policy": [[0.9, 0.9]] * 6}, "sum to 1.8"),
        ({"steps": 5, "policy": [[float("nan"), 1]] * 6}, "NaN"),
        ({"steps": 5, "policy": {0: 1, 6: 1}}, "Unknown state"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        domains.sample(domains.river_swim(), seed=0, **options)


def test_a_policy_that_never_ends_an_episode_is_refused():
    domain = domains.two_state()
    ends_on_switching = replace(domain, terminated=domain.reward == 0)
    with pytest.raises(InputError, match="never ends an episode from state 0"):
        domains.sample(ends_on_switching, episodes=2, policy=[0, 0], seed=0)


def test_huge_requests_are_refused_at_once():
    with pytest.raises(TooLargeError):
        domains.sample(domains.trap(), steps=10**12, seed=0)
    with pytest.raises(TooLargeError):
        domains.sample_pairs(domains.trap(), 10**12, seed=0)
    with pytest.raises(TooLargeError):
        domains.sample_counts(domains.trap(), logs=10**9, steps=1, seed=0)


@pytest.mark.parametrize("size", [{"steps": 6}, {"episodes": 2}])
def test_a_given_horizon_replaces_the_domains(size):
    log = domains.sample(domains.archery(), horizon=3, seed=0, **size)
    assert log.episode.tolist() == [0, 0, 0, 1, 1, 1]
