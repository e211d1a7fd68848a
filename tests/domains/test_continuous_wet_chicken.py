import pytest
import torch

import torchup as tu
from torchup.domains import ContinuousWetChicken

RIVER = ContinuousWetChicken()


def cautious(states):
    return torch.nn.functional.one_hot((states[:, 0] > 13).long() + (states[:, 0] > 15), 3)


def test_the_rules():
    position = torch.tensor([10.0, 10.0, 10.0, 1.0, 19.0])
    action, noise = torch.tensor([0, 1, 2, 2, 0]), torch.tensor([0.5, 0.0, 0.9, 0.0, 0.5])
    assert RIVER.step(position, action, noise).tolist() == [11, 7.5, 11, 0, 0]


def test_a_log_is_one_seeded_run_from_the_start():
    log = RIVER.sample(200, policy=cautious, seed=3)
    assert log.state[log.first].tolist() == [[0.0]]
    assert torch.equal(log.state[1:], log.next_state[:-1])
    assert torch.equal(log.reward, log.next_state[:, 0])
    assert torch.equal(log.action, cautious(log.state).argmax(1))
    assert torch.equal(log.reward, RIVER.sample(200, policy=cautious, seed=3).reward)
    assert set(RIVER.sample(50).action.tolist()) == {0, 1, 2}


def test_quadrature_agrees_with_simulation():
    early, total = (RIVER.simulate(cautious, gamma=1, runs=1000, steps=n) for n in (100, 500))
    error = ((total.value - early.value) / 400 - RIVER.mean_reward(cautious)).abs()
    assert error < 4 * (total.std + early.std) / 400 < 0.15


def test_the_first_reward_has_its_closed_form():
    first = RIVER.simulate(cautious, gamma=0, steps=3)
    assert abs(first.value - 3.5**2 / 10) < 4 * first.std


def test_bad_input():
    with pytest.raises(tu.InputError, match="steps"):
        RIVER.sample(0)
    with pytest.raises(tu.InputError, match="shape"):
        RIVER.mean_reward(lambda states: states)
