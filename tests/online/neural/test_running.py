"""The neural agent in the shared loop: explore, the commands, sweeps, files and TensorBoard."""

import io
import json
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import torchup as tu
from torchup import online
from torchup.errors import ConvergenceError, InputError, TorchupWarning

pytestmark = pytest.mark.filterwarnings("error:Coordinate")
CAR = "MountainCar-v0:max_episode_steps=30"


def own_network(inputs=2, outputs=3, width=8):
    torch.manual_seed(0)
    hidden = nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def same(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def seen_through(transform, space=None):
    return lambda: wrappers.TransformObservation(gymnasium.make("MountainCar-v0"), transform, space)


def test_it_is_the_default_for_vectors_and_a_seed_decides_the_whole_run():
    before = torch.get_rng_state()
    first, again, other = (tu.explore(CAR, steps=100, seed=seed) for seed in (1, 1, 2))
    assert first.agent_name == "neural"
    assert same(first.agent, again.agent)
    assert not torch.equal(first.transitions().action, other.transitions().action)
    assert torch.equal(before, torch.get_rng_state())
    batch = tu.explore(CAR, steps=100, seed=1, trials=2)
    assert torch.equal(batch.transitions(0).state, first.transitions().state)
    assert not torch.equal(batch.transitions(1).action, first.transitions().action)


@pytest.mark.parametrize(
    ("domain", "network"), [(CAR, None), (CAR, own_network()), ("deep-sea:size=6", None)]
)
def test_a_resumed_run_equals_one_that_never_stopped(tmp_path, domain, network):
    options = {"agent": "neural", "network": network, "cells": 8}
    whole = tu.explore(domain, steps=100, **options)
    tu.explore(domain, steps=70, **options).save(path := tmp_path / "run.safetensors")
    resumed = online.resume(path, steps=100, network=network)
    assert same(resumed.agent, whole.agent)
    assert torch.equal(resumed.transitions().state, whole.transitions().state)


def test_ctrl_c_within_a_step_leaves_a_run_that_resumes_exactly(tmp_path):
    @dataclass(kw_only=True, eq=False)
    class Pressed(online.Neural):
        def end_episode(self, ended):
            super().end_episode(ended)
            if self.steps == 60 and presses:
                raise presses.pop()

    presses = [KeyboardInterrupt()]
    with pytest.raises(online.Interrupted) as stop:
        tu.explore(CAR, Pressed, steps=90, logdir=tmp_path)
    resumed = online.resume(stop.value.run.logdir, agent=Pressed)
    assert same(resumed.agent, tu.explore(CAR, steps=90).agent)


def test_a_users_network_is_left_alone_and_asked_for_again(tmp_path):
    network = own_network()
    tu.explore(CAR, steps=60, network=network).agent.save(path := tmp_path / "agent.safetensors")
    assert network.training and same(network, own_network())
    with pytest.raises(InputError, match="as network="):
        online.load_agent(path)
    with pytest.raises(InputError, match="layers of the saved one"):
        online.load_agent(path, network=own_network(width=9))
    assert online.load_agent(path, network=network).steps == 60


def test_its_own_log_is_the_runs_and_goes_into_solve_and_compare():
    run = tu.explore(CAR, steps=130)
    log, own = run.transitions(), run.agent.transitions()
    for name in ("state", "action", "reward", "next_state", "terminated", "truncated", "episode"):
        assert torch.equal(getattr(log, name), getattr(own, name))
    network = nn.Linear(2, 3)
    # Every step costs 1, so every policy has the value −2.
    fit = tu.neural.solve(network, log, gamma=0.5)
    assert float(fit.expected_return().value) == pytest.approx(-2, abs=1e-3)
    gain = tu.neural.compare(network, log, run.agent.policy, fit.policy, gamma=0.5).gain
    assert float(gain.value) == pytest.approx(0, abs=1e-3)


def test_the_command_logs_the_agents_numbers_and_maps_and_resumes(cli, tmp_path):
    flags = "--logdir", tmp_path, "--json"
    first = cli("explore", CAR, "--steps", 60, "--cells", 20, "--learning-rate", 0.01, *flags)
    folder = json.loads(first.stdout)["logdir"]
    summary = json.loads(cli("explore", "--resume", folder, "--steps", 90, *flags).stdout)
    assert (summary["agent"], summary["episode_return"]["mean"]) == ("neural", -30)
    agent = online.load_agent(summary["logdir"])
    assert (agent.cells, agent.learning_rate, agent.steps) == (20, 0.01, 90)
    board, log = EventAccumulator(summary["logdir"]).Reload(), agent.transitions()
    for group, table in (("q", agent.q(log.state)), ("q_std", agent.q_std(log.state))):
        mean = float(table.gather(1, log.action[:, None]).mean())
        assert board.Scalars(f"{group}/mean")[-1].value == pytest.approx(mean, rel=1e-5)
        assert board.Scalars(f"{group}/start_a2")[-1].value == pytest.approx(
            float(table[0, 2]), rel=1e-5
        )
        picture = Image.open(io.BytesIO(board.Images(f"maps/{group}")[-1].encoded_image_string))
        assert len(set(np.asarray(picture)[10:160, 52:232].sum(-1).ravel())) > 3
    assert board.Scalars("episodes/return")[-1].value == -30
    written = tu.read_log(f"{summary['logdir']}/observations.csv", vector=True)
    assert torch.equal(written.state, log.state)


def test_a_sweep_tells_networks_apart_and_remembers_them(cli, tmp_path):
    networks = [own_network(), own_network(width=4)]
    first, again = (tu.sweep(CAR, steps=30, network=networks, logdir=tmp_path) for _ in range(2))
    assert len({row["network"] for row in first.rows}) == again.reused == 2
    assert {(row["agent"], row["total_reward"]) for row in first.rows} == {("neural", -30)}
    result = cli("sweep", CAR, "--steps", 5, "--cells", "4,8", "--logdir", tmp_path / "cells")
    assert result.exit_code == 0 and result.stdout.count("neural") == 2


@pytest.mark.parametrize(
    ("transform", "space", "shape"),
    [
        (lambda x: 1e30 * x.astype(float), spaces.Box(-np.inf, np.inf, (2,), float), (2,)),
        (lambda x: x[0], spaces.Box(-2, 2, ()), (1,)),
        (lambda x: np.outer(x, x), spaces.Box(-2, 2, (2, 2)), (2, 2)),
        (
            lambda x: {"x": x, "fast": int(x[1] > 0)},
            spaces.Dict(x=spaces.Box(-2, 2, (2,)), fast=spaces.Discrete(2)),
            (4,),
        ),
    ],
)
def test_observations_of_any_size_and_shape_are_taken(transform, space, shape):
    run = tu.explore(seen_through(transform, space), steps=40, replan_every=20)
    states = run.transitions().state
    assert states.shape == (40, *shape)
    assert run.agent.q(states).isfinite().all() and run.agent.q(states).min() < 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_observation_is_named_and_the_steps_before_it_are_kept(tmp_path, bad):
    seen = iter(range(100))
    make_env = seen_through(lambda x: x if next(seen) < 10 else np.array([x[0], bad]))
    with pytest.raises(InputError, match=f"Coordinate 1 of the observation next_state is {bad}"):
        tu.explore(make_env, logdir=tmp_path)
    assert len(tu.read_log(next(tmp_path.glob("*/observations.csv")), vector=True)) == 9


def test_an_outlier_that_squeezes_the_other_observations_together_gets_a_warning():
    seen = iter(range(100))
    make_env = seen_through(lambda x: x * [1, 1e6 if next(seen) == 10 else 1])
    with pytest.warns(TorchupWarning, match="Coordinate 1 of the observations has outliers"):
        tu.explore(make_env, steps=64)


def test_a_diverging_network_stops_the_run_and_names_the_setting():
    with pytest.raises(ConvergenceError, match=r"diverged by step 60.*Lower learning_rate"):
        tu.explore(CAR, steps=200, learning_rate=1e7)


@pytest.mark.parametrize(
    ("domain", "settings", "message"),
    [
        ("Pendulum-v1", {}, "action space is a Box.*DiscretizeAction"),
        (CAR, {"agent": "r-max"}, "a table needs.*the agent neural"),
        (CAR, {"network": own_network(outputs=2)}, "one value an action"),
        (CAR, {"network": own_network(inputs=5)}, r"fails on a batch.*\(2, 2\)"),
        (CAR, {"network": nn.Linear}, "must be a torch.nn.Module"),
        (CAR, {"network": nn.Linear(2, 3).requires_grad_(False)}, "no parameter that requires"),
        (CAR, {"learning_rate": -1}, "must not be negative"),
        (CAR, {"reward_bounds": (0, 1)}, "neural has no setting reward_bounds"),
        (CAR, {"shape": 3}, "comes from the domain"),
        ("river-swim", {"network": own_network()}, "choose an agent that has: neural"),
        (seen_through(lambda x: x, spaces.Box(0, 1, (3,))), {}, "does not fit its own space"),
        (seen_through(list, spaces.Sequence(spaces.Box(0, 1))), {}, "without a fixed size"),
    ],
)
def test_what_cannot_run_says_why(domain, settings, message):
    with pytest.raises(InputError, match=message):
        tu.explore(domain, steps=1, **settings)


def test_a_mistake_in_the_users_loop_teaches_the_agent_nothing():
    agent, fresh = (online.Neural(shape=2, n_actions=2, trials=2) for _ in range(2))
    good = np.zeros((2, 2))
    for row, message in (
        ((good, [0, 1], 0.0, [[0, 0], [0, np.nan]]), "is nan"),
        ((good[0], [0, 1], 0.0, good), r"shape \(2, 2\); got \(2,\)"),
        (((good, {}), [0, 1], 0.0, good), "array of numbers"),
        ((good, [0, 2], 0.0, good), "index from 0 to 1"),
        ((good, [0, 1], np.nan, good), "reward holds NaN"),
    ):
        with pytest.raises(InputError, match=message):
            agent.observe(*row)
    assert agent.steps == 0 and same(agent, fresh)
