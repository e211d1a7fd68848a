"""What the neural agent learns, against exact values and closed forms."""

import math

import numpy as np
import pytest
import torch

import torchup as tu
from experiments import neural_exploration
from torchup.online import Neural
from torchup.online.neural.cells import NO_CELL, Cells


def taught(rows, **settings):
    """An agent that has planned on (state, action, reward, next state, terminated) rows."""
    agent = Neural(**{"n_actions": 1, "replan_every": 10**6} | settings)
    for row in rows:
        agent.observe(*row)
    agent.end_episode()
    return agent


def test_it_finds_the_treasure_that_random_actions_miss_and_knows_its_value():
    size = 8
    run = tu.explore(f"deep-sea:size={size}", "neural", steps=30 * size)
    assert (run.episode_returns()[-5:] > 0.9).all()
    value = 0.99 ** (size - 1) - sum(0.99**t for t in range(size)) * 0.01 / size
    assert float(run.agent.q(0).max()) == pytest.approx(value, abs=1e-4)


def test_sigma_flows_back_from_an_untried_action_and_shrinks_by_the_discount():
    chain = [(s, a, 4.0 * (s == 0), s + 1 if a else s) for s in (2, 1, 0) for a in (0, 1)]
    agent = taught(chain * 500, n_states=4, n_actions=2, gamma=0.5, xi=-100.0)
    unknown = float(agent.q_std(3)[0, 0])
    assert unknown > 4 / (1 - 0.5)
    expected = [unknown / 2, unknown / 4, unknown / 8]
    assert agent.q_std([2, 1, 0])[:, 1].tolist() == pytest.approx(expected, rel=1e-3)


def test_with_noisy_rewards_q_is_their_mean_and_sigma_shrinks_like_its_standard_error():
    def learned(count):
        rewards = np.random.default_rng(0).normal(3, 2, count)
        agent = taught([([0.0], 0, reward, [1.0]) for reward in rewards], shape=1, gamma=0.0)
        assert float(agent.q([0.0])) == pytest.approx(rewards.mean(), rel=1e-5)
        return float(agent.q_std([0.0]))

    assert learned(400) / learned(1600) == pytest.approx(2, rel=0.1)


def test_it_keeps_a_policy_that_cannot_be_bettered_and_learns_again_after_a_fall():
    agent = Neural(shape=1, n_actions=1, replan_every=10)
    agent.observe([0.0], 0, 1.0, [1.0], True)
    before = agent.q([0.0])
    for _ in range(30):
        agent.observe([0.0], 0, 1.0, [0.0])
    agent.end_episode()
    assert torch.equal(agent.q([0.0]), before)
    agent.observe([0.0], 0, 1.0, [1.0], True)
    assert agent.q([0.0]) > 10 * before


def test_an_arm_that_has_always_paid_nothing_borrows_the_noise_of_the_other():
    rows = [(0, 0, 0.0, 0)] * 3 + [(0, 1, float(k % 5 < 2), 0) for k in range(200)]
    agent = taught(rows, n_states=1, n_actions=2, gamma=0.0)
    assert agent.act(0) == 0
    assert agent.policy(0).tolist() == [[0, 1]]


def test_the_network_tells_apart_what_one_cell_cannot():
    def error(learning_rate):
        x = np.random.default_rng(0).uniform(0, 1, 400)
        rows = [([each], 0, 10 * each, [each]) for each in x]
        options = {"shape": 1, "gamma": 0.0, "cells": 1, "replan_every": 25}
        agent = taught(rows, **options, learning_rate=learning_rate)
        return np.abs(agent.q(x[:, None]).numpy()[:, 0] - 10 * x).mean()

    assert error(Neural.learning_rate) < error(0.0) / 5


def test_a_cut_is_no_termination():
    cut = taught([([0.0], 0, 1.0, [0.0])], shape=1, gamma=0.5)
    ended = taught([([0.0], 0, 1.0, [0.0], True)], shape=1, gamma=0.5)
    assert [float(each.q([0.0])) for each in (cut, ended)] == pytest.approx([2, 1])
    assert [each.transitions().truncated.item() for each in (cut, ended)] == [True, False]


def test_masked_actions_are_neither_taken_nor_planned_for():
    agent = Neural(n_states=2, n_actions=2, gamma=0.5)
    agent.observe(1, 0, 1.0, 1, True)
    agent.observe(0, 0, 0.0, 1, next_available=[1, 0])
    agent.end_episode()
    assert float(agent.q(0)[0, 0]) == pytest.approx(0.5)
    assert (agent.act(1), agent.act(1, [1, 0])) == (1, 0)


def test_the_units_of_observations_and_rewards_change_no_action():
    def actions(stretch, shift, pay):
        agent, x, taken = Neural(shape=2, n_actions=2, replan_every=16), np.array([0.5, 0.25]), []
        for _ in range(100):
            taken.append(agent.act(stretch * x + shift))
            after = np.array([x[1], (x[0] + (taken[-1] + 1) / 8) % 1])
            agent.observe(stretch * x + shift, taken[-1], pay * x[0], stretch * after + shift)
            x = after
        return taken

    assert actions(1, 0, 1) == actions(
        np.array([2.0**40, 2.0**-20]), np.array([2.0**50, 0]), 2**-30
    )


def test_cells_cover_all_observations_and_stay_few_as_the_range_grows_without_bound():
    walk = np.random.default_rng(0).normal(1, 5, (401, 3)).cumsum(0) ** 3
    rows = [(walk[t], 0, 1.0, walk[t + 1]) for t in range(400)]
    trial = taught(rows, shape=3, cells=10, replan_every=25).trial(0)
    assert len(trial.cells) <= 20
    assert (trial.cells.find(walk) != NO_CELL).all()
    assert trial.visits.sum() == 400


def test_one_hot_states_keep_their_own_cells_however_many_are_wanted():
    cells = Cells.empty(30)
    placed = [cells.place(point) for point in np.eye(30)]
    assert not cells.widen(wanted=2)
    assert cells.find(np.eye(30)).tolist() == placed == list(range(30))


def test_the_experiment_runs_every_agent_and_the_long_runs():
    agents = ["neural", "untrained", "dqn", "bootstrapped"]
    results = neural_exploration.main(["--quick", "--agents", *agents])
    assert [name for _, name in results] == agents
    assert neural_exploration.solve("refitting", neural_exploration.sea(2, 7), 0).successes
    assert results["deep-sea", "neural"][0].successes >= 9
    means = neural_exploration.main(["--quick", "--quarters"])["CartPole-v1", 0]
    assert all(8 <= mean <= 150 or math.isnan(mean) for mean in means)
