import numpy as np
import pytest
import torch

import torchup as tu
from torchup import domains
from torchup.errors import InputError

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces


class Counter(gymnasium.Env):
    """Adds the action, -1 to 1, to a position from -2 to 2, and reuses its mask's array."""

    observation_space = spaces.Tuple([spaces.Discrete(5, start=-2), spaces.MultiDiscrete([2])])
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self):
        self.mask = np.ones(3, dtype=np.int8)

    def observe(self):
        self.mask[2] = self.position < 2
        return self.position, np.array([1])

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return self.observe(), {"action_mask": self.mask}

    def step(self, action):
        self.position += action
        return self.observe(), action, self.position == 2, False, {"action_mask": self.mask}


def test_offsets_tuples_masks_and_resets():
    simulator = domains.simulator(Counter)
    assert (simulator.n_states, list(simulator.actions)) == (10, [-1, 0, 1])
    assert simulator.reward_bounds is None
    env = simulator.environment(trials=2, seed=0)
    env.step(torch.tensor([2, 0]))
    step = env.step(torch.tensor([2, 0]))
    assert [simulator.states[s] for s in step.next_state.tolist()] == [(2, (1,)), (-2, (1,))]
    assert [simulator.states[s][0] for s in env.state.tolist()] == [0, -2]
    assert step.reward.tolist() == [1, -1]
    assert step.terminated.tolist() == [True, False]
    assert step.next_available[0].tolist() == [True, True, False]
    assert env.available.all()


def test_blackjack_sticks_and_trials_differ():
    env = domains.simulator("Blackjack-v1").environment(trials=20, seed=0)
    before = env.state
    step = env.step(torch.zeros(20, dtype=torch.int64))
    assert step.terminated.all()
    assert torch.equal(step.next_state, before)
    assert len(before.unique()) > 10
    again = domains.simulator("Blackjack-v1").environment(trials=20, seed=0)
    assert torch.equal(again.state, before)


@pytest.mark.parametrize("name", ["Taxi-v4", "CliffWalking-v1", "FrozenLake-v1:is_slippery=false"])
def test_the_table_steps_like_the_running_environment(name):
    table, env = domains.make(name), domains.simulator(name).environment(trials=2, seed=0)
    generator = torch.Generator().manual_seed(0)
    cut_off = 0
    for _ in range(210):
        state, action = env.state, torch.randint(table.n_actions, (2,), generator=generator)
        if table.available is not None:
            assert torch.equal(env.available, table.available[state])
        step = env.step(action)
        assert all(map(torch.equal, step[:3], table.step(state, action, torch.zeros(2))))
        cut_off += int(step.truncated.sum())
    assert cut_off == (2 if name == "Taxi-v4" else 0)


def test_uniform_sampling_respects_the_action_mask():
    taxi = domains.make("Taxi-v4")
    for log in (domains.sample(taxi, steps=500, seed=0), domains.sample_pairs(taxi, 1, seed=0)):
        assert taxi.available[log.state, log.action].all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CartPole-v1", "DiscretizeObservation"),
        ("Blackjack-v1", "does not publish"),
        ("Taxi-v4:fickle_passenger=true", "fickle"),
        ("FrozenLak-v1", "Did you mean"),
        ("FrozenLake-v1:slippery=1", "slippery"),
    ],
)
def test_what_has_no_table_says_why(name, message):
    with pytest.raises(InputError, match=message):
        domains.make(name)


def test_a_wrapper_makes_the_table_untrustworthy():
    def doubled():
        return gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: 2 * r)

    assert domains.simulator(doubled).reward_bounds is None
    with pytest.raises(InputError, match="TransformReward"):
        domains.simulator(doubled).tabulate()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*sorted(set(domains.NAMES) - {"icu-sepsis"}), "Taxi-v4"])
def test_domains_pass_gymnasiums_check(name):
    from gymnasium.utils.env_checker import check_env

    check_env(domains.gymnasium_env(name))


def test_a_domain_as_an_environment_pays_and_truncates():
    env = domains.gymnasium_env("archery")
    assert env.reset(seed=0)[0] == 12
    steps = [env.step(4) for _ in range(25)]
    assert {step[:3] for step in steps} == {(12, 0.0, False), (12, 1.0, False)}
    assert [step[3] for step in steps] == [False] * 24 + [True]
    with pytest.raises(InputError, match="from 0 to 4"):
        env.step(5)


@pytest.mark.filterwarnings("always")
def test_an_outdated_id_is_named_without_colour_codes(cli, tmp_path):
    result = cli("sample", "Taxi-v3", "--steps", 5, "--out", tmp_path / "log.csv")
    assert "Warning: WARN: The environment Taxi-v3" in result.stderr
    assert "x1b" not in result.stderr


@pytest.mark.parametrize(("inner", "outer"), [(None, 7), (7, 50), (50, 7)])
def test_the_smallest_time_limit_counts(inner, outer):
    def lake():
        env = gymnasium.envs.toy_text.FrozenLakeEnv()
        if inner:
            env = gymnasium.make("FrozenLake-v1", max_episode_steps=inner)
        return gymnasium.wrappers.TimeLimit(env, outer)

    assert domains.simulator(lake).tabulate().horizon == 7


class Dials(gymnasium.Env):
    """Shows the last action, which must lie in its space."""

    def __init__(self, sizes, mask=None, dtype=np.int64):
        self.observation_space = self.action_space = spaces.MultiDiscrete(sizes, dtype=dtype)
        self.info = {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return self.action_space.start, self.info

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == self.action_space.dtype
        return action, 0.0, False, False, self.info


@pytest.mark.parametrize(
    ("sizes", "mask", "allowed"),
    [
        ([2, 3], (np.int8([0, 1]), np.int8([1, 0, 1])), [(1, 0), (1, 2)]),
        ([2, 3], np.int8([0, 1, 1, 0, 1]), [(1, 0), (1, 2)]),
        ([2, 2], [True, True, False, True], [(0, 1), (1, 1)]),
        ([2, 2], np.int8([[1, 1], [0, 1]]), [(0, 1), (1, 1)]),
        ([2, 3], np.int8([1, 0, 0, 0, 0, 1]), [(0, 0), (1, 2)]),
    ],
)
def test_a_mask_of_several_parts_is_obeyed(sizes, mask, allowed):
    run = tu.explore(lambda: Dials(sizes, mask), steps=20, reward_bounds=(0, 1), compiled=False)
    log = run.transitions()
    assert sorted({log.actions[action] for action in log.action.tolist()}) == allowed


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_a_space_of_small_integers_works(dtype):
    env = domains.simulator(lambda: Dials([20, 30], dtype=dtype)).environment(trials=1, seed=0)
    assert env.step(torch.tensor([599])).next_state == 599


class CountedFromOne(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(2, start=1), spaces.Discrete(2, start=5)

    def __init__(self, start=(0, 1), states=(1, 2)):
        self.initial_state_distrib = start
        self.P = {s: {5: [(1, s, 0, False)], 6: [(1, 3 - s, s, s == 2)]} for s in states}


@pytest.mark.parametrize("start", [(0, 1), (0, 0, 1)])
def test_a_table_goes_by_the_labels_of_its_spaces(start):
    table = domains.simulator(lambda: CountedFromOne(start)).tabulate()
    assert table.successor[..., 0].tolist() == [[0, 1], [1, 0]]
    assert table.reward[..., 0].tolist() == [[0, 1], [0, 2]]
    assert table.start.tolist() == [0, 1]


def test_a_table_that_does_not_fit_is_left_out():
    simulator = domains.simulator(lambda: CountedFromOne(states=(0, 1)))
    assert simulator.reward_bounds is None
    with pytest.raises(InputError, match="do not fit its spaces"):
        simulator.tabulate()


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gymnasium.make_vec("FrozenLake-v1", 2), "vector environment"),
        (lambda: None, "must make a gymnasium.Env"),
        (lambda env=Counter(): env, "same environment twice"),  # noqa: B008
        (lambda: Dials([2, 3], [1, 1]), r"has 2 entries.* needs 2 \+ 3"),
    ],
)
def test_an_environment_that_cannot_be_run_says_why(make_env, message):
    with pytest.raises(InputError, match=message):
        domains.simulator(make_env).environment(trials=2, seed=0)


def test_too_many_environments_are_refused_before_they_are_made(monkeypatch):
    taxi = domains.simulator("Taxi-v4")
    with pytest.raises(tu.TooLargeError, match="limit of 10,000"):
        taxi.environment(trials=100_000, seed=0)
    monkeypatch.setattr("torchup.numerics.memory.free_bytes", lambda device: 1e9)
    with pytest.raises(tu.TooLargeError, match="5,000 Gymnasium environments would take"):
        taxi.environment(trials=5000, seed=0)
