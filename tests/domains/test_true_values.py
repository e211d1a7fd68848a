"""Each domain against values that were published for it, solved here in plain NumPy."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

from torchup import domains


def backup(domain, v, gamma):
    onward = np.where(domain.terminated.numpy(), 0, v[domain.successor.numpy()])
    return (domain.probability.numpy() * (domain.reward.numpy() + gamma * onward)).sum(-1)


def values(domain, policy, gamma):
    weight = policy[..., None] * domain.probability.numpy()
    moves = np.zeros((domain.n_states, domain.n_states))
    rows = np.broadcast_to(np.arange(domain.n_states)[:, None, None], weight.shape)
    np.add.at(moves, (rows, domain.successor.numpy()), weight * ~domain.terminated.numpy())
    rewards = (weight * domain.reward.numpy()).sum((1, 2))
    return np.linalg.solve(np.eye(domain.n_states) - gamma * moves, rewards)


def optimal_values(domain, gamma):
    v = values(domain, uniform(domain), gamma)
    for _ in range(100):
        before, v = v, values(domain, greedy(domain, v, gamma), gamma)
        if np.allclose(before, v, rtol=1e-10, atol=1e-10):
            return v
    raise AssertionError("policy iteration did not stop")


def greedy(domain, v, gamma):
    return np.eye(domain.n_actions)[backup(domain, v, gamma).argmax(-1)]


def uniform(domain):
    return np.full((domain.n_states, domain.n_actions), 1 / domain.n_actions)


def three_returns(domain):
    start, gamma = domain.start.numpy(), domain.gamma
    return [
        start @ values(domain, uniform(domain), gamma),
        start @ values(domain, domain.logging_policy.numpy(), gamma),
        start @ optimal_values(domain, gamma),
    ]


def test_river_swim():
    expected = [6137.931, 7214.762, 8839.453, 10931.797, 13547.105, 16795.559]
    assert optimal_values(domains.river_swim(), 0.95) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("name", "total"), [("river-swim", 3.33e6), ("trap", 711)])
def test_total_reward_of_the_optimal_policy_over_5000_steps(name, total):
    domain = domains.make(name)
    policy = greedy(domain, optimal_values(domain, 0.95), 0.95)
    v = np.zeros(domain.n_states)
    for _ in range(5000):
        v = (policy * backup(domain, v, 1.0)).sum(-1)
    assert domain.start.numpy() @ v == pytest.approx(total, rel=4e-3)


def test_wet_chicken_2d():
    expected = [20.660, 29.750, 43.080]
    assert three_returns(domains.wet_chicken_2d()) == pytest.approx(expected, abs=1e-3)


@pytest.mark.skipif(find_spec("icu_sepsis") is None, reason="icu-sepsis is not installed")
def test_icu_sepsis():
    expected = [0.7801, 0.7818, 0.8751]
    assert three_returns(domains.icu_sepsis()) == pytest.approx(expected, abs=1e-4)


def test_archery_is_best_played_by_shooting_at_the_centre():
    domain = domains.archery()
    assert optimal_values(domain, 0.975)[12] == pytest.approx(0.5 / 0.025)
    assert backup(domain, np.zeros(25), 0)[[0, 2, 7], 4] == pytest.approx([0.06, 0.28, 0.39])


def test_wet_chicken_falls_and_is_held_by_the_bank():
    reward = backup(domains.wet_chicken(), np.zeros(20), 0)
    assert reward[10] == pytest.approx([11, 10, 9])
    assert reward[19, 0] == pytest.approx((18 + 19) / 5)
    assert reward[0, 2] == pytest.approx(1 / 5)


def test_two_state_has_the_papers_values():
    always_stay = np.array([[1.0, 0], [1, 0]])
    assert values(domains.two_state(), always_stay, 0.9) == pytest.approx([10, -50])
    assert optimal_values(domains.two_state(), 0.9) == pytest.approx([10, 9])


def test_trap_slips_to_either_side():
    beside_the_trap, down = 4, 2
    reward = backup(domains.trap(slip=0.2), np.zeros(18), 0)
    assert reward[beside_the_trap, down] == pytest.approx(-1)


@pytest.mark.parametrize("size", [1, 4, 7])
def test_deep_sea_hides_one_treasure(size):
    domain = domains.deep_sea(size=size, seed=3)
    assert optimal_values(domain, 1.0)[0] == pytest.approx(0.99)
    assert values(domain, uniform(domain), 1.0)[0] == pytest.approx(2.0**-size - 0.005)


def test_deep_sea_mixes_up_its_actions():
    first_is_right = domains.deep_sea(size=20).reward[:, 0, 0] != 0
    assert 0.4 < first_is_right.double().mean() < 0.6


@pytest.mark.parametrize(("states", "successors"), [(30, 5), (30, 12), (6, 6)])
def test_garnet_successors_are_distinct_and_uniform(states, successors):
    domain = domains.garnet(states=states, actions=200, successors=successors)
    assert (domain.successor.sort().values.diff() > 0).all()
    share = successors / states
    seen = domain.successor.flatten().bincount() / (states * 200)
    assert (seen - share).abs().max() <= 4 * (share * (1 - share) / (states * 200)) ** 0.5 + 1e-7


def test_a_wide_garnet_is_drawn_in_pieces_that_differ():
    successor = domains.garnet(states=2100, actions=1, successors=50).successor[:, 0]
    assert len(successor.unique(dim=0)) == 2100


def test_garnet_follows_its_seed_and_noise_keeps_the_mean_reward():
    plain, noisy = domains.garnet(seed=1), domains.garnet(seed=1, reward_noise=2)
    assert not torch.equal(plain.reward, domains.garnet(seed=2).reward)
    assert optimal_values(noisy, 0.9) == pytest.approx(optimal_values(plain, 0.9))
    assert noisy.reward_bounds[0] < -1.9


def test_grid_moves_to_its_neighbours():
    domain = domains.grid(size=4)
    assert domain.successor[0, 1].tolist() == [12, 1, 4, 3, 0]
    assert domain.probability[0, 1].tolist() == pytest.approx([0.1, 0.6, 0.1, 0.1, 0.1])


def test_taxi_table_keeps_its_terminations():
    pytest.importorskip("gymnasium")
    taxi = domains.make("Taxi-v4")
    assert taxi.start.numpy() @ optimal_values(taxi, 0.99) == pytest.approx(6.33, abs=0.005)
    assert (taxi.horizon, taxi.reward_bounds) == (200, (-10, 20))


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("name", ["archery", "deep-sea", "garnet:reward_noise=3", "FrozenLake-v1"])
def test_the_exact_model_backs_up_like_the_tables(name, storage):
    if name.endswith("-v1"):
        pytest.importorskip("gymnasium")
    domain = domains.make(name)
    model = domain.model(storage=storage)
    v = np.random.default_rng(0).normal(size=domain.n_states)
    assert model.storage == storage
    assert torch.allclose(model.start, domain.start)
    assert model.backup(torch.from_numpy(v), 0.9).numpy() == pytest.approx(backup(domain, v, 0.9))


def test_a_large_model_is_sparse_and_whole():
    domain = domains.grid(size=130)
    model = domain.model(dtype=torch.float32)
    v = np.random.default_rng(0).normal(size=domain.n_states)
    assert (model.storage, model.dtype) == ("sparse", torch.float32)
    q = model.backup(torch.from_numpy(v).float(), 0.9)
    assert np.allclose(q.numpy(), backup(domain, v, 0.9), atol=1e-5)
