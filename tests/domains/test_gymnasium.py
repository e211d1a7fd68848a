import numpy as np
import pytest
import torch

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
