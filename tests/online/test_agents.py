from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchup as tu
from torchup import domains, online
from torchup.domains.draws import ACTION, OUTCOME
from torchup.online.draws import Draws

TASK = {"n_states": 3, "n_actions": 2, "reward_bounds": (-1, 2), "gamma": 0.6}
PATHS = pytest.mark.parametrize("compiled", [False, None], ids=["plain", "default"])


def fed(kind, steps=60, **settings):
    """An agent that has seen random transitions, and the log of them."""
    rng = np.random.default_rng(0)
    state, next_state = rng.integers(3, size=(2, steps))
    action, reward = rng.integers(2, size=steps), rng.uniform(-1, 2, steps)
    terminated = rng.random(steps) < 0.2
    agent = kind(**TASK, **settings)
    for row in zip(state, action, reward, next_state, terminated, strict=True):
        agent.observe(*row)
    log = tu.Transitions(
        state, action, reward, next_state, terminated=terminated, n_states=3, n_actions=2
    )
    return agent, log


def frequencies(log):
    """Visits, P over the states, and the mean reward, by counting."""
    n, p, paid = np.zeros((3, 2)), np.zeros((3, 2, 3)), np.zeros((3, 2))
    rows = log.state, log.action, log.reward, log.next_state, log.terminated
    for s, a, r, following, ended in zip(*(column.tolist() for column in rows), strict=True):
        n[s, a] += 1
        paid[s, a] += r
        p[s, a, following] += not ended
    return n, p / n[..., None], paid / n


@PATHS
@pytest.mark.parametrize(("kind", "method"), [(online.Full, "full"), (online.Duipi, "duipi")])
@pytest.mark.parametrize("alpha", [None, 0.3, 0.0])
def test_q_and_sigma_are_those_of_the_offline_engine(kind, method, alpha, compiled):
    schedule = {"replan_every": 60, "sweeps": 8 if method == "full" else 80, "compiled": compiled}
    agent, log = fed(kind, xi=-0.1, alpha=alpha, **schedule)
    estimator = tu.Dirichlet(
        1 / 4 if alpha is None else alpha, 2, deterministic_rewards=alpha is not None
    )
    policy = agent.scores()[0].argmax(-1)
    solution = tu.evaluate(tu.estimate(log, estimator), policy, gamma=0.6, method=method)
    assert_close(agent.q[0], solution.q, rtol=1e-10, atol=0)
    assert_close(agent.q_std[0], solution.q_std, rtol=1e-10, atol=0)


@PATHS
def test_duipi_qm_reaches_the_offline_fixed_point(compiled):
    agent, log = fed(online.DuipiQM, alpha=0.3, replan_every=60, sweeps=150, compiled=compiled)
    model = tu.estimate(log, tu.Dirichlet(0.3, 2, deterministic_rewards=True))
    solution = tu.solve(model, gamma=0.6, xi=-0.392, scheme="duipi-qm")
    assert agent.xi == -0.392
    assert_close(agent.q[0], solution.q, rtol=1e-9, atol=0)
    assert_close(agent.q_std[0], solution.q_std, rtol=1e-9, atol=0)


@PATHS
def test_r_max_and_mbie_eb_solve_their_optimistic_equations(compiled):
    schedule = {"replan_every": 60, "sweeps": 80, "compiled": compiled}
    r_max, log = fed(online.RMax, known_after=10, **schedule)
    n, p, r = frequencies(log)
    assert (n < 10).any() and (n >= 10).any()
    q = r_max.q[0].numpy()
    assert q == pytest.approx(np.where(n < 10, 2 / 0.4, r + 0.6 * p @ q.max(1)))
    q = fed(online.MbieEb, beta=0.1, **schedule)[0].q[0].numpy()
    assert q == pytest.approx(r + 0.1 * 2 / 0.4 / np.sqrt(n) + 0.6 * p @ q.max(1))


@PATHS
def test_auto_keeps_q_a_return_and_bounds_its_true_spread(compiled):
    """Over many logs of one policy, Q centres on the truth and σQ is above its spread."""
    domain = domains.garnet(states=4, actions=1, successors=3, reward_noise=0.3)
    agent = tu.explore(domain, steps=300, trials=200, gamma=0.6, compiled=compiled).agent
    truth = tu.evaluate(domain.model(), torch.ones(4, 1), gamma=0.6).q
    spread = agent.q.std(0)
    assert ((agent.q.mean(0) - truth).abs() < 0.5 * spread).all()
    assert (agent.q_std.mean(0) > spread).all()
    assert (agent.q_std.median(0).values < 5 * spread).all()


def test_ube_solves_its_equation_and_draws_with_its_spread():
    agent, log = fed(online.Ube, beta=0.0, replan_every=60, sweeps=80)
    agent.plan()
    n, p, r = frequencies(log)
    p, r = (n[..., None] * p + 1 / 3) / (n[..., None] + 1), n * r / (n + 1)
    q, u = agent.q[0].numpy(), agent.q_std[0].numpy() ** 2
    assert q == pytest.approx(r + 0.6 * p @ q.max(1))
    assert u == pytest.approx(3**2 / (n + 1) + 0.6**2 * p @ u[range(3), q.argmax(1)])
    many, _ = fed(online.Ube, 4, beta=0.5, trials=4000)
    drawn = (many.scores() - many.q) / many.q_std
    assert_close(drawn.std(0), torch.full((3, 2), 0.5).double(), rtol=0.05, atol=0)


@pytest.mark.parametrize("gaussian", [False, True])
def test_auto_recovers_from_bad_luck_with_noisy_rewards(gaussian):
    """If some trials stayed on the worse arm, ten times the steps would cost tenfold."""
    pulls = [[domains.Branch(1, 0, mean, reward_std=0.5)] for mean in (0.5, 0.4)]
    arms = domains.bandit()
    if gaussian:
        arms = domains.from_rule(lambda state, arm: pulls[arm], n_states=1, n_actions=2)
    early, late = (
        tu.explore(arms, steps=steps, trials=100, record=0).agent.visits[:, 0, 1].double()
        for steps in (2000, 20_000)
    )
    assert late.mean() < 4 * early.mean()
    assert (late > 10_000).sum() <= 2


def test_autos_bonus_for_noise_grows_with_the_root_of_the_depth():
    def bonus(depth):
        def onward(state, action):
            return [domains.Branch(1, (state + 1) % depth, 0, state == depth - 1, reward_std=1)]

        path = domains.from_rule(onward, n_states=depth, n_actions=1, gamma=0.9999)
        return float(tu.explore(path, steps=2000 * depth).agent.q_std[0, 0, 0])

    assert bonus(16) / bonus(1) == pytest.approx(4, rel=0.15)


def test_auto_finds_the_way_out_where_every_step_costs_the_same():
    """The bounds are equal, so only the end of an episode is worth looking for."""

    def walk(state, action):
        onward = domains.Branch(0.7, (state + 1) % 8, -1, state == 7)
        return [onward, domains.Branch(0.3, state, -1)] if action else [(1, max(state - 1, 0), -1)]

    corridor = domains.from_rule(walk, n_states=8, n_actions=2, gamma=0.99)
    episodes = tu.explore(corridor, steps=2000, trials=20).episodes
    assert episodes.min() > 0.8 * 2000 / (8 / 0.7)


@PATHS
def test_auto_expects_nothing_of_a_state_in_which_episodes_only_end(compiled):
    def sigma(last_state):
        agent = online.Auto(**TASK, compiled=compiled)
        for action in (0, 1) * 5:
            agent.observe(0, action, 1.0, last_state + action * (last_state > 0), True)
        return agent.q_std[0, 0, 0]

    assert sigma(1) < sigma(0) / 2


def test_auto_acts_the_same_at_any_scale_of_rewards():
    domain = domains.garnet(reward_noise=0.5)
    small, large = (
        tu.explore(replace(domain, reward=scale * domain.reward), steps=500).transitions()
        for scale in (2.0**-20, 2.0**20)
    )
    assert torch.equal(small.action, large.action)


def test_psrl_draws_from_the_posterior():
    agent = online.Psrl(
        n_states=2, n_actions=1, reward_bounds=(0, 2), gamma=0, trials=20_000, replan_every=9
    )
    for _ in range(9):
        agent.observe(0, 0, 1.0, 1)
    # The moments of the normal-gamma posterior, from a prior of count 0.1, mean 0 and scale 0.06.
    variance = (0.06**2 + 0.1 * 9 / 9.1 / 2) / (5.5 - 1) / 9.1
    drawn = agent.q[:, 0, 0]
    assert float(drawn.mean()) == pytest.approx(9 / 9.1, abs=0.001)
    assert float(drawn.var()) == pytest.approx(variance, rel=0.05)
    outcome, p = agent._draw_transitions(torch.Generator().manual_seed(0))
    elsewhere = (p * (outcome != 1))[:, 0, 0].sum(-1)
    assert float(elsewhere.mean()) == pytest.approx(2 / 3 * 0.1 / 9.1, rel=0.1)


def test_statistics_equal_those_of_the_log():
    agent, log = fed(online.RMax, compiled=False, replan_every=100)
    ours, theirs = agent.statistics(), log.statistics()
    for name in ("pair", "outcome", "count", "reward_mean", "reward_ss"):
        assert_close(getattr(ours, name), getattr(theirs, name))
    assert torch.equal(agent.visits[0], theirs.visits)


@PATHS
def test_planning_waits_for_its_turn_and_leaves_earlier_tables_alone(compiled):
    agent = online.RMax(**TASK, known_after=1, replan_every=3, compiled=compiled)
    before, changed = agent.q, []
    for step in range(6):
        last = agent.q
        agent.observe(0, 0, step / 6, 0)
        changed.append(not torch.equal(agent.q, last))
    assert changed == [False, False, True, False, False, True]
    assert not before.any()


def test_ties_are_broken_evenly_among_the_available_actions():
    agent = online.Auto(**TASK | {"n_actions": 4}, trials=6000)
    shares = agent.act(0, available=[1, 0, 1, 1]).bincount() / 6000
    assert shares.tolist() == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.025)


def test_a_final_state_without_actions_keeps_values_finite():
    agent = online.Duipi(**TASK, compiled=False)
    agent.observe(0, 1, 1.0, 2, True, next_available=[0, 0])
    assert agent.q.isfinite().all()
    assert isinstance(agent.act(0), int)


def test_draws_are_uniform_and_independent():
    draws = Draws(0, 300, torch.device("cpu"))
    one, other = (torch.stack([draws.at(t, why) for t in range(300)]) for why in (ACTION, OUTCOME))
    next_seed = Draws(1, 300, torch.device("cpu"))
    reseeded = torch.stack([next_seed.at(t, ACTION) for t in range(300)])
    assert (one.histc(10, 0, 1) - 9000).abs().max() < 4 * 90
    assert len(torch.cat([one, other, reseeded]).unique()) == 3 * 90_000
    for partner in (other, reseeded, one.roll(1, 0), one.roll(1, 1)):
        assert abs(np.corrcoef(one.flatten(), partner.flatten())[0, 1]) < 4 / 300


@dataclass(kw_only=True, eq=False)
class Myopic(online.Agent):
    bonus: float = 1.0

    def plan(self):
        seen = self.experience
        self.q = ((seen.count * seen.reward_mean).sum(-1) + self.bonus) / (seen.visits + 1e-9)


def test_a_users_agent_runs_in_the_shared_loop():
    run = tu.explore("river-swim", Myopic, bonus=0.01, steps=100, trials=3)
    assert run.agent_name == "Myopic"
    assert (run.agent.visits[:, 0, 0] > 80).all()


def test_a_subclass_of_a_built_in_agent_is_not_replaced_by_the_compiled_loop():
    class Left(online.Auto):
        def act(self, state, available=None):
            return 0

    class Lost(online.Auto):
        def act(self, state, available=None):
            return -1

    assert not tu.explore("river-swim", Left, steps=20).transitions().action.any()
    with pytest.raises(tu.InputError, match="from 0 to 1, not -1"):
        tu.explore("river-swim", Lost, steps=1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((3, 0, 1.0, 0), "state must be an index from 0 to 2, not 3"),
        ((0, -1, 1.0, 0), "action must be an index from 0 to 1, not -1"),
        ((0, 0, 1.0, 0.5), "next_state must be an index"),
        ((0, 0, float("nan"), 0), "reward holds NaN"),
        ((0, "left", 1.0, 0), "action must be numbers"),
        (([0, 1], 0, 1.0, 0), "one entry for each trial"),
        ((0, 0, 1.0, 0, True), "episodic=False"),
    ],
)
def test_a_bad_observation_is_refused_and_not_counted(row, message):
    agent = online.Auto(**TASK, episodic=False)
    with pytest.raises(tu.InputError, match=message):
        agent.observe(*row)
    assert agent.steps == agent.visits.sum() == 0


def test_duipi_qm_stays_bounded_up_to_the_xi_that_is_refused():
    limit = 0.05 / 0.95 * (1 + 6 * 0.3) ** 0.5
    task = {"n_states": 6, "n_actions": 2, "reward_bounds": (0, 1), "gamma": 0.95, "alpha": 0.3}
    for sign in (-1, 1):
        with pytest.raises(tu.ConvergenceError, match=r"below 0.0881.*smaller \|xi\|"):
            online.DuipiQM(**task, episodic=False, xi=sign * 1.01 * limit)
    agent = online.DuipiQM(**task, episodic=False, xi=-0.97 * limit, sweeps=2000)
    agent.observe(0, 0, 0.0, 0)
    early = agent.q.max()
    agent.observe(0, 0, 0.0, 0)
    assert agent.q.max() < 1.1 * early
