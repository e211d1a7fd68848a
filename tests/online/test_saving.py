import itertools
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torchup as tu
from torchup import domains, io, online

STORED = Path(__file__).with_name("stored")
FIXTURE = STORED / "exploration-v1.safetensors"


def assert_same(resumed, whole):
    assert resumed.steps == whole.steps
    assert torch.equal(resumed.totals, whole.totals)
    assert torch.equal(resumed.rewards, whole.rewards)
    assert torch.equal(resumed.transitions().state, whole.transitions().state)
    assert torch.equal(resumed.transitions().truncated, whole.transitions().truncated)
    assert torch.equal(resumed.agent.q, whole.agent.q)
    assert_close(resumed.agent.q_std, whole.agent.q_std, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("agent", "compiled"),
    [(name, False) for name in online.AGENTS]
    + [(name, True) for name in online.AGENTS if name not in ("psrl", "ube")],
)
def test_a_resumed_run_equals_an_uninterrupted_one(agent, compiled, tmp_path):
    options = {"trials": 3, "record": 2, "seed": 5, "replan_every": 3, "compiled": compiled}
    tu.explore("archery", agent, steps=17, sweeps=2, **options).save(tmp_path / "run")
    resumed = online.resume(tmp_path / "run", steps=30, compiled=compiled)
    assert_same(resumed, tu.explore("archery", agent, steps=30, sweeps=2, **options))


def test_a_gymnasium_run_resumes_by_replaying_its_actions(tmp_path):
    gymnasium = pytest.importorskip("gymnasium")
    whole = tu.explore("FrozenLake-v1", steps=60, trials=2)
    tu.explore("FrozenLake-v1", steps=25, trials=2).save(tmp_path / "named")
    assert_same(online.resume(tmp_path / "named", steps=60), whole)

    def lake(**options):
        return lambda: gymnasium.make("FrozenLake-v1", **options)

    tu.explore(lake(), steps=25, trials=2).save(tmp_path / "made")
    assert_same(online.resume(tmp_path / "made", steps=60, domain=lake()), whole)
    with pytest.raises(tu.InputError, match="Pass it again as domain="):
        online.resume(tmp_path / "made")
    with pytest.raises(tu.InputError, match="answered the saved actions differently"):
        online.resume(tmp_path / "made", domain=lake(is_slippery=False))


def test_an_agent_in_a_users_loop_goes_on_as_if_never_saved(tmp_path):
    def drive(agent, steps):
        for step in steps:
            state = step % 4
            action = agent.act(state, available=[1, 1, state > 1])
            agent.observe(state, action, step % 3, (step * step + action) % 4)
        return agent

    task = {"n_states": 4, "n_actions": 3, "reward_bounds": (0, 2), "gamma": 0.9, "seed": 2}
    drive(online.Auto(**task, dtype=torch.float32), range(15)).save(tmp_path / "agent")
    resumed = drive(online.load_agent(tmp_path / "agent"), range(15, 40))
    assert torch.equal(resumed.q, drive(online.Auto(**task, dtype=torch.float32), range(40)).q)
    with pytest.raises(tu.InputError, match="an agent without a run"):
        online.resume(tmp_path / "agent")


@dataclass(kw_only=True, eq=False)
class Forgetful(online.Agent):
    decay: float = 0.5

    def plan(self):
        self.trace = self.decay * getattr(self, "trace", 0) + self.experience.visits
        self.q = -self.trace


def test_a_users_agent_keeps_its_settings_and_tensors(tmp_path):
    tu.explore("trap", Forgetful, decay=0.9, steps=20).save(tmp_path / "run")
    resumed = online.resume(tmp_path / "run", steps=50, agent=Forgetful)
    assert_same(resumed, tu.explore("trap", Forgetful, decay=0.9, steps=50))
    with pytest.raises(tu.InputError, match="Pass agent=Forgetful"):
        online.resume(tmp_path / "run")
    with pytest.raises(tu.InputError, match="is Forgetful, not auto"):
        online.resume(tmp_path / "run", agent=online.Auto)


def test_a_users_setting_may_be_called_shape(tmp_path):
    @dataclass(kw_only=True, eq=False)
    class WithPrior(Forgetful):
        shape: float = 1.0

    tu.explore("trap", WithPrior, shape=2.0, steps=5).save(tmp_path / "run")
    resumed = online.resume(tmp_path / "run", steps=9, agent=WithPrior)
    assert (resumed.steps, resumed.agent.shape) == (9, 2.0)


def test_a_file_of_version_1_still_resumes():
    """The file holds explore("river-swim", "duipi-qm", alpha=0.3, steps=50, trials=2, seed=1)."""
    resumed = online.resume(FIXTURE, steps=120)
    whole = tu.explore(domains.river_swim(), "duipi-qm", alpha=0.3, steps=120, trials=2, seed=1)
    assert torch.equal(resumed.transitions().action, whole.transitions().action)
    assert_close(resumed.agent.q, whole.agent.q)
    assert online.load_agent(FIXTURE).visits.sum() == 100


def test_a_run_of_the_first_auto_keeps_its_observations_and_says_so(tmp_path):
    """Version 0.1 saved explore("deep-sea:size=3", steps=50, trials=2, seed=1)."""
    file = STORED / "auto-run-v1.safetensors"
    with pytest.warns(tu.TorchupWarning, match="all its 50 observations.*new rule"):
        resumed = online.resume(file, steps=80)
    saved, log = io.load_container(file, "exploration", 1).tensors, resumed.transitions()
    assert torch.equal(resumed.rewards[:, :50], saved["run.rewards"])
    assert torch.equal(log.action[:50], saved["run.moves"][0, :, 1].long())
    assert torch.equal(log.statistics().visits, resumed.agent.visits[0])
    assert (resumed.episodes, len(resumed.episode_returns())) == (None, 80 // 3)
    resumed.save(tmp_path / "again")
    with warnings.catch_warnings(action="error"):
        assert online.resume(tmp_path / "again", steps=90).episode_return is None


def test_a_first_auto_that_had_given_up_on_an_arm_tries_it_again():
    """Arm 0 paid nothing three times, and arm 1 paid 800 times in 2,000. Version 0.1 kept to it."""
    with pytest.warns(tu.TorchupWarning, match="new rule"):
        agent = online.load_agent(STORED / "auto-agent-v1.safetensors")
    assert agent.visits.tolist() == [[[3, 2000]]]
    agent.observe(0, 1, 1.0, 0)
    assert agent.act(0) == 0


@pytest.mark.parametrize("name", ["auto-run-v2", "neural-run-v2"])
def test_a_run_of_version_2_keeps_every_step_and_goes_on(name, tmp_path):
    """Version 0.2 saved 50 steps of deep-sea:size=3, and 100 of MountainCar cut off after 30."""
    file = STORED / f"{name}.safetensors"
    saved = io.load_container(file, "exploration", 2)
    steps, resumed = saved.metadata["steps"], online.resume(file, steps=150)
    log = resumed.transitions()
    assert torch.equal(resumed.rewards[:, :steps], saved.tensors["run.rewards"])
    assert torch.equal(log.action[:steps], saved.tensors["run.moves"][0, :, 1].long())
    assert resumed.episodes[0] == len(resumed.episode_returns()) == {50: 50, 100: 5}[steps]
    if name == "auto-run-v2":
        assert torch.equal(log.statistics().visits, resumed.agent.visits[0])
        assert resumed.episode_returns()[-10:].mean() > 0.7
    else:
        assert torch.equal(resumed.agent.transitions().state, log.state)
    resumed.save(tmp_path / "again")
    assert online.resume(tmp_path / "again", steps=160).steps == 160


def test_an_auto_of_version_2_still_swims_upstream():
    """Version 0.2 saved the agent of explore("river-swim", steps=300, seed=1)."""
    file = STORED / "auto-agent-v2.safetensors"
    agent, saved = online.load_agent(file), io.load_container(file, "exploration", 2).tensors
    assert torch.equal(agent.q, saved["agent.q"])
    assert torch.equal(agent.visits, saved["experience.count"].sum(-1).long())
    agent.observe(0, 1, 0.0, 1)
    assert agent.q[0].argmax(-1).tolist() == [1] * 6


def test_a_neural_agent_of_version_2_gives_the_values_that_it_gave():
    """The numbers are what version 0.2 printed, for the car and for deep-sea:size=4."""
    car = online.load_agent(STORED / "neural-run-v2.safetensors")
    first = car.transitions().state[:1]
    assert car.q(first)[0].tolist() == pytest.approx([-59.9946, -59.9875, -60.0314], abs=1e-3)
    assert car.q_std(first)[0].tolist() == pytest.approx([9.4890, 9.4083, 9.4083], abs=1e-3)
    layers = nn.Sequential(nn.Linear(16, 4), nn.Tanh(), nn.Linear(4, 2))
    diver = online.load_agent(STORED / "neural-agent-v2.safetensors", network=layers)
    assert diver.q(0, trial=1)[0].tolist() == pytest.approx([-0.0049, 0.9604], abs=1e-4)
    diver.observe([0, 0], [1, 1], 0.0, [5, 5])
    diver.end_episode()
    assert diver.q(0)[:, 1].item() == pytest.approx(0.9604, abs=0.01)
    assert len(diver.transitions()) == 81


def test_unusable_files_get_a_message(tmp_path):
    path, saved = tmp_path / "run", io.load_container(FIXTURE, "exploration", 1)
    with pytest.raises(tu.InputError, match="taken 50 steps already"):
        online.resume(FIXTURE, steps=49)
    path.write_bytes(FIXTURE.read_bytes()[:-9])
    with pytest.raises(tu.InputError, match="cut short"):
        online.resume(path)
    io.save_container(path, "exploration", 4, saved.tensors, saved.metadata)
    with pytest.raises(tu.InputError, match="newer torchup"):
        online.resume(path)
    names = "experience.outcome", "run.state", "domain.successor"
    for name, spoil in itertools.product(names, (lambda x: x + 6, lambda x: x[:1])):
        tensors = saved.tensors | {name: spoil(saved.tensors[name])}
        io.save_container(path, "exploration", 1, tensors, saved.metadata)
        with pytest.raises(tu.InputError):
            online.resume(path, steps=60)
