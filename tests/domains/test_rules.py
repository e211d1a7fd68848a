"""Domains from a rule, and Gaussian rewards."""

import pytest
import torch

import torchup as tu
from torchup import domains
from torchup.domains import Branch, from_rule


def noisy():
    """One outcome, whose reward mixes N(0, 1) and N(4, 3²): the mean is 2, the variance 9."""
    mixture = [Branch(0.5, 0, 0.0, reward_std=1), Branch(0.5, 0, 4.0, reward_std=3)]
    return from_rule(lambda state, action: mixture, n_states=1, n_actions=1)


def from_gymnasium(domain):
    pytest.importorskip("gymnasium")
    env = domains.gymnasium_env(domain)
    env.reset(seed=0)
    return torch.tensor([env.step(0)[1] for _ in range(5000)])


@pytest.mark.parametrize(
    "draw",
    [
        lambda domain: domains.sample(domain, steps=5000, seed=0).reward,
        lambda domain: domains.sample_pairs(domain, 5000, seed=0).reward,
        lambda domain: domain.environment(trials=5000, seed=0).step(torch.zeros(5000).long())[1],
        from_gymnasium,
    ],
)
def test_every_way_of_drawing_adds_the_gaussian_noise(draw):
    rewards = draw(noisy())
    assert float(rewards.mean()) == pytest.approx(2, abs=4 * 3 / 5000**0.5)
    assert float(rewards.var()) == pytest.approx(9, rel=0.08)


def test_counts_have_the_moments_of_gaussian_logs():
    _, mean, ss = domains.sample_counts(noisy(), logs=20_000, per_pair=4, seed=0)
    assert float(mean.mean()) == pytest.approx(2, abs=0.04)
    assert float(mean.var()) == pytest.approx(9 / 4, rel=0.04)
    assert float(ss.mean()) == pytest.approx(3 * 9, rel=0.03)
    assert noisy().reward_bounds == (-2, 10)
    with pytest.raises(tu.InputError, match="needs normal="):
        noisy().step(torch.tensor([0]), torch.tensor([0]), torch.tensor([0.5]))


def test_the_inventory_has_putermans_values_over_three_periods():
    store, values = domains.make("inventory"), torch.zeros(4, dtype=torch.float64)
    for _ in range(3):
        q = (store.probability * (store.reward + values[store.successor])).sum(-1)
        values = q.where(store.available, -torch.inf).amax(-1)
    assert (16 * values).tolist() == [67, 129, 194, 227]
    assert store.available.sum(-1).tolist() == [4, 3, 2, 1]


def test_the_best_of_six_arms_is_the_hardest_to_enter():
    v = tu.solve(domains.six_arms().model(), gamma=0.95).v
    assert v[[0, 6]].tolist() == pytest.approx([0.95 * 1200 / (1 - 0.95 * 0.99), 120_000])
    assert domains.six_arms().successor[1, :, 0].tolist() == [1, 1, 1, 1, 0, 1]


def test_a_bandits_last_chance_goes_for_its_further_arms():
    arms = domains.make("bandit:chances=0.9,0.2,arms=4")
    assert (arms.probability * arms.reward).sum(-1).tolist() == [[0.9, 0.2, 0.2, 0.2]]


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (lambda s, a: [(1, s + a)], {}, "state 2, action 1 leads to 3"),
        (lambda s, a: [(1, 0.5)], {}, "leads to 0.5"),
        (lambda s, a: [(1 - s * a / 4, 0)], {}, "That of state 1 and action 1"),
        (lambda s, a: Branch(1, 0), {}, "must give a list of Branch"),
        (lambda s, a: None, {}, "must give a list of Branch"),
        (lambda s, a: [], {}, "no branch"),
        (lambda s, a: [Branch(1, 0, reward_std=-1)], {}, "reward_std"),
        (lambda s, a: [(1, 0)], {"start": [3]}, "start must list states"),
        (lambda s, a: [(1, 0)], {"action_names": "ab"}, "either n_actions or"),
    ],
)
def test_a_mistake_in_a_rule_is_located(rule, options, message):
    with pytest.raises(tu.InputError, match=message):
        from_rule(rule, n_states=3, n_actions=2, **options)


def test_a_domain_that_would_not_fit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr("torchup.numerics.memory.free_bytes", lambda device: 4e9)
    with pytest.raises(tu.TooLargeError, match="deep sea would take about 22"):
        domains.make("deep-sea:size=10000")
