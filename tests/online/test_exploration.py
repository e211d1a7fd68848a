from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import torchup as tu
from torchup import domains, online
from torchup.online.optimum import best_rate


@pytest.mark.parametrize("agent", online.AGENTS)
def test_the_seed_decides_the_run(agent):
    first, again, other = (tu.explore("trap", agent, steps=45, trials=2, seed=k) for k in (0, 0, 1))
    assert torch.equal(first.agent.q, again.agent.q)
    assert not torch.equal(first.agent.visits, other.agent.visits)
    assert not torch.equal(*first.agent.visits)


def test_autodiff_takes_the_steps_of_the_closed_form():
    closed, automatic = (
        tu.explore("river-swim", "full", method=method, alpha=0.3, gamma=0.8, steps=25)
        for method in ("full", "autodiff")
    )
    assert torch.equal(closed.transitions().action, automatic.transitions().action)
    assert_close(automatic.agent.q, closed.agent.q, rtol=1e-10, atol=1e-10)
    assert_close(automatic.agent.q_std, closed.agent.q_std, rtol=1e-10, atol=0)


def test_a_users_own_loop_equals_explore():
    run = tu.explore("deep-sea:size=3", steps=40, seed=4)
    agent, log = online.Auto(**run.agent.settings), run.transitions()
    columns = log.state, log.action, log.reward, log.next_state, log.terminated
    for state, action, *rest in zip(*(column.tolist() for column in columns), strict=True):
        assert agent.act(state) == action
        agent.observe(state, action, *rest)
    assert_close(agent.q, run.agent.q)


def test_trials_follow_the_domains_probabilities():
    run = tu.explore("river-swim", steps=400, trials=50, record=50)
    log = tu.Transitions.concatenate([run.transitions(k) for k in range(50)])
    moved = log.next_state - log.state
    midstream = moved[(log.action == 1) & (log.state > 0) & (log.state < 5)]
    shares = (midstream + 1).bincount() / len(midstream)
    assert shares.tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.02)
    assert set(log.state[log.first].tolist()) == {0, 1}


def test_the_result_adds_up():
    run = tu.explore("trap", steps=300, trials=5, record=5)
    assert torch.equal(run.totals, run.rewards.sum(1))
    assert_close(run.total_reward.std, run.totals.std() / 5**0.5)
    assert torch.equal(run.transitions(4).statistics().visits, run.agent.visits[4])
    assert tu.explore("trap", steps=5).total_reward.std.isnan()
    with pytest.raises(tu.InputError, match="larger record="):
        tu.explore("trap", steps=5, trials=2).transitions(1)


def test_explore_then_be_careful():
    run = tu.explore("river-swim", steps=1500)
    careful = tu.solve(tu.estimate(run.transitions()), gamma=0.95, xi=3)
    assert careful.policy.argmax(-1).tolist() == [1] * 6
    assert abs(careful.v[0] - 6137.931) < 4 * careful.v_std[0]


def test_auto_explores_deeply():
    run = tu.explore("deep-sea:size=8", steps=8 * 80, trials=5, record=5)
    assert (run.rewards.amax(1) > 0).all()


def test_a_reward_outside_the_bounds_gets_a_warning(recwarn):
    tu.explore("trap", steps=200, trials=5)
    assert not recwarn
    with pytest.warns(tu.TorchupWarning, match="paid -10, outside the reward bounds 0 to 1"):
        tu.explore("trap", steps=200, trials=5, reward_bounds=(0, 1))


def test_truncation_restarts_but_is_not_learned_as_an_end():
    run = tu.explore(replace(domains.trap(), horizon=7), steps=70)
    log = run.transitions()
    assert log.truncated.nonzero()[:, 0].tolist() == list(range(6, 70, 7))
    assert not log.state[::7].any()
    assert log.episode[-1] == 9
    assert run.agent.statistics().outcome.max() < 18


def test_the_best_rate_matches_closed_forms():
    # Swimming right is a birth-death chain whose occupancy is 7 : 21 : 63 : 189 : 567 : 243.
    assert best_rate(domains.river_swim()) == pytest.approx(3000 * 243 / 1090)
    sea = domains.deep_sea(size=6)
    assert best_rate(sea) == pytest.approx(0.99 / 6)
    assert best_rate(replace(sea, horizon=10)) == pytest.approx(0.99 / 6)
    assert best_rate(replace(sea, horizon=5)) == pytest.approx(0, abs=1e-12)
    run = tu.explore(sea, steps=60)
    assert float(run.regret.value) == pytest.approx(9.9 - float(run.totals))


class CountsWaits(TorchFunctionMode):
    """Counts the calls that make the host wait for a GPU."""

    WAITING = ("item", "tolist", "numpy", "cpu", "nonzero", "unique", "equal", "masked_select")
    CONVERSIONS = ("__bool__", "__int__", "__float__", "__index__")
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        masks = name in ("__getitem__", "__setitem__") and any(
            torch.is_tensor(index) and index.dtype == torch.bool
            for index in (args[1] if isinstance(args[1], tuple) else args[1:2])
        )
        self.count += masks or name in self.WAITING + self.CONVERSIONS
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("agent", online.AGENTS)
def test_no_step_waits_for_the_device(agent):
    domain = replace(domains.deep_sea(size=3), available=torch.ones(9, 2, dtype=torch.bool))
    options = {"steps": 10, "trials": 2, "replan_every": 1, "sweeps": 2, "compiled": False}
    session = tu.explore(domain, agent, **options)._session
    session.agent.steps = 0
    with CountsWaits() as waits:
        session.advance(10)
    assert waits.count == 1, "only the check for overflow after the last step"


@pytest.mark.parametrize("agent", online.AGENTS)
def test_float32_agrees_with_float64(agent):
    exact = tu.explore("river-swim", agent, steps=40, sweeps=3)
    log, rough = exact.transitions(), type(exact.agent)(**exact.agent.settings, dtype=torch.float32)
    # The draws of psrl depend on the number of slots.
    rough.experience.widen(exact.agent.experience.count.shape[-1])
    for row in zip(log.state, log.action, log.reward, log.next_state, strict=True):
        rough.observe(*row)
    assert rough.q.dtype == torch.float32
    assert_close(rough.q.double(), exact.agent.q, rtol=1e-3, atol=1e-3)
    if rough.q_std is not None:
        assert_close(rough.q_std.double(), exact.agent.q_std, rtol=1e-3, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("agent", [name for name in online.AGENTS if name not in ("psrl", "ube")])
def test_cuda_equals_the_cpu(agent):
    cpu, cuda = (tu.explore("trap", agent, steps=100, trials=8, device=d) for d in ("cpu", "cuda"))
    assert torch.equal(cuda.totals.cpu(), cpu.totals)
    assert_close(cuda.agent.q.cpu(), cpu.agent.q, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"agent": "duipi_qm"}, tu.InputError, "Did you mean 'duipi-qm'"),
        ({"xi": -1}, tu.InputError, "auto has no setting xi.*full, duipi, duipi-qm"),
        ({"agent": "duipi", "alhpa": 1}, tu.InputError, "Did you mean 'alpha'"),
        ({"agent": "full", "method": "duipi"}, tu.InputError, "full, autodiff"),
        ({"agent": "duipi", "xi": float("nan")}, tu.InputError, "xi must be a finite"),
        ({"agent": "duipi", "alpha": -1}, tu.InputError, "alpha"),
        ({"agent": "mbie-eb", "beta": -1}, tu.InputError, "beta"),
        ({"agent": "r-max", "known_after": 0}, tu.InputError, "known_after"),
        ({"agent": "psrl", "gamma": 1}, tu.InputError, "gamma below 1"),
        ({"agent": "r-max", "known_after": 2**63}, tu.InputError, "known_after must be below"),
        ({"replan_every": 2**63}, tu.InputError, "replan_every must be below"),
        ({"steps": 0}, tu.InputError, "steps"),
        ({"trials": 1.5}, tu.InputError, "trials"),
        ({"n_states": 3}, tu.InputError, "comes from the domain"),
        ({"reward_bounds": (1, 0)}, tu.InputError, "above the largest"),
        ({"reward_bounds": (0, 1e300)}, tu.InputError, "Scale the rewards down"),
        ({"trials": 10**9}, tu.TooLargeError, "fewer trials"),
        ({"steps": 10**12}, tu.TooLargeError, "fewer steps"),
        ({"device": "cuda:99"}, tu.InputError, "not available"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        tu.explore("trap", logdir=tmp_path, **options)
    assert not list(tmp_path.iterdir())


class TestGymnasium:
    @pytest.fixture(autouse=True)
    def gymnasium(self):
        return pytest.importorskip("gymnasium")

    def test_masks_and_the_time_limit_of_taxi(self, gymnasium):
        log, taxi = tu.explore("Taxi-v4", steps=210).transitions(), gymnasium.make("Taxi-v4")
        pairs = zip(log.state.tolist(), log.action.tolist(), strict=True)
        assert all(taxi.unwrapped.action_mask(state)[action] for state, action in pairs)
        assert (log.truncated | log.terminated).any()

    def test_blackjack_has_tuple_states_and_no_stated_bounds(self):
        with pytest.warns(tu.TorchupWarning, match="-1 to 1.*--reward-bounds"):
            run = tu.explore("Blackjack-v1", steps=60, replan_every=30)
        log = run.transitions()
        assert len(log.states[int(log.state[0])]) == 3
        assert log.terminated[log.action == 0].all()
        assert run.regret is None
