from types import SimpleNamespace

import numpy as np
import pytest

import torchup as tu
from torchup.data.fingerprint import chosen_on, fingerprint

REWARDS = {
    "real": lambda random, n: random.normal(size=n) + 1e3,
    "cents": lambda random, n: random.lognormal(size=n).round(2) * (random.random(n) < 0.3),
    "coin": lambda random, n: (random.random(n) < 0.3) * 1.0,
}


def columns(kind, seed, n=600):
    random = np.random.default_rng(seed)
    return random.integers(4, size=n), random.integers(2, size=n), REWARDS[kind](random, n)


def learned(data):
    return SimpleNamespace(learned_on=fingerprint(data))


@pytest.mark.parametrize("kind", REWARDS)
def test_the_same_rows_are_known_in_any_form(kind):
    state, action, reward = columns(kind, 0)
    log, more = tu.Transitions(state, action, reward), tu.Transitions(*columns(kind, 1))
    forms = [
        log[np.random.default_rng(0).permutation(len(log))],
        tu.Transitions(state, np.array(["b", "a"])[action], reward.round(3)),
        tu.Transitions(np.random.default_rng(0).random((len(log), 2)), action, reward),
        log.statistics(),
        tu.Transitions.concatenate([log, more]),
        tu.Transitions.concatenate([more, log]),
    ]
    for source in (log, log.statistics()):
        assert [chosen_on(learned(source), form) for form in forms] == [True] * len(forms)


@pytest.mark.parametrize("kind", REWARDS)
def test_fresh_logs_are_not(kind):
    policy = learned(tu.Transitions(*columns(kind, 0)))
    sizes = [600] * 50 + [50, 60_000]
    fresh = (tu.Transitions(*columns(kind, seed, n)) for seed, n in enumerate(sizes, 1))
    assert not any(chosen_on(policy, log) for log in fresh)


def test_rows_are_found_among_others_but_the_same_people_may_come_again():
    random = np.random.default_rng(0)
    people = random.random((600, 2))
    old, new = (tu.Transitions(people, *columns("coin", seed)[1:]) for seed in (0, 1))
    mixed = tu.Transitions.concatenate([old, new])[random.permutation(1200)]
    assert chosen_on(learned(old), mixed)
    assert not chosen_on(learned(old), new)


def test_a_part_of_the_log_is_known_by_its_rewards():
    log = tu.Transitions(*columns("real", 0))
    assert chosen_on(learned(log), log[log.state < 2])


def test_no_record_is_no_match_and_a_damaged_one_is_refused():
    log = tu.Transitions(*columns("real", 0))
    assert not chosen_on("logged", log) and not chosen_on(learned(log), None)
    with pytest.raises(tu.InputError, match="damaged"):
        chosen_on(SimpleNamespace(learned_on="log:abc"), log)
