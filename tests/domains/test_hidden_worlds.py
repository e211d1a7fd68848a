import gymnasium
import numpy as np
import pytest
import torch

import torchup as tu
from torchup import domains

NAMES = ("fatigue", "units", "binned-pole", "fading-offer", "triage", "binned-room")


@pytest.mark.parametrize("name", NAMES)
def test_a_log_has_the_size_and_the_seed_asked_for(name):
    world = domains.make(name)
    log, again = (domains.sample(world, steps=777, seed=3) for _ in range(2))
    assert len(log) == 777 and torch.equal(log.reward, again.reward)
    assert torch.equal(log.first[1:], (log.terminated | log.truncated)[:-1])
    assert int(domains.sample(world, episodes=9, seed=0).first.sum()) == 9


def test_the_simulated_return_of_fatigue_is_its_closed_form():
    # Under action 1 alone, tiredness is 1 − 0.6ᵗ, and the level a chain of its own.
    chain = np.array([[0.65, 0.35, 0], [0.3, 0.35, 0.35], [0, 0.3, 0.7]])
    expected = sum(
        (0.9 * 0.92) ** t
        * (1.6 + 0.5 * np.linalg.matrix_power(chain, t)[1] @ [0, 1, 2] - 1.6 * (1 - 0.6**t) ** 2)
        for t in range(150)
    )
    low, high = domains.make("fatigue").simulate(1, episodes=50_000).interval(0.999)
    assert low < expected < high


def test_the_pole_moves_as_gymnasiums_does():
    world, env = domains.make("binned-pole"), gymnasium.make("CartPole-v1").unwrapped
    env.reset(seed=0)
    hidden, done = np.array(env.state)[:, None], False
    for action in [1, 0, 0, 1] + [0] * 50:
        push = int((hidden[3, 0] >= 0) == action)
        hidden, _, ends = world.advance(hidden, np.array([action]), None)
        done = env.step(push)[2]
        assert np.allclose(hidden[:, 0], env.state, atol=1e-12) and ends[0] == done
        if done:
            break
    assert done


def test_triage_logs_the_chances_that_it_used():
    log = domains.make("triage").sample(seed=0)
    for action in (0, 1):
        assert float(((log.action == action) / log.propensity).mean()) == pytest.approx(1, abs=0.04)


def test_a_world_without_a_model_cannot_be_explored():
    with pytest.raises(tu.InputError, match="only gives logs"):
        tu.explore("fatigue", steps=10, seed=0)
