from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.vector_logs import GAMMA, OneHotProblem, drifting_log, mlp, uniform
from torch import nn
from torch.distributions import Normal
from torch.testing import assert_close

import torchup as tu
from torchup import neural
from torchup.networks.corrected import Corrected

pytestmark = pytest.mark.filterwarnings("error::torchup.TorchupWarning")


def nothing(states, *actions):
    """A Q-function that knows nothing."""
    return states.new_zeros(len(states), 1 if actions else 2)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = mlp(2, 1)

    def forward(self, states, actions):
        return self.layer(torch.cat([states, actions], 1))[:, 0]


def close(estimate, truth, most_std):
    return abs(estimate.value - truth) < 3 * estimate.std < 3 * most_std


def shrinking_log(rows=1500, idle=0, seed=0):
    """s' = s/2 + a and r = s', with actions of any size. `idle` further entries are noise."""
    random = torch.Generator().manual_seed(seed)
    state, after, action = (4 * torch.rand(3, rows, 1 + idle, generator=random) - 2).unbind()
    action = action[:, :1] / 2
    after[:, :1] = state[:, :1] / 2 + action
    return tu.Transitions(state, action, after[:, 0], after, continuous_actions=True)


def steady(action, gamma=0.5):
    """The return of a constant mean action from s = 0 in that log."""
    return action / (1 - gamma) / (1 - gamma / 2)


def test_any_q_function_gives_the_tables_return_where_states_repeat():
    problem = OneHotProblem()
    wrong = torch.randn(5, 2, generator=torch.Generator().manual_seed(0)).numpy() * 30
    value, errors = problem.tabular_return()
    for q in (nothing, lambda states: wrong[states.argmax(1)]):
        found = neural.correct(q, problem.log(), problem.policy, gamma=GAMMA)
        j = found.expected_return(problem.eye)
        assert_close((j.value, j.std), (value.float(), errors.norm().float()))


@pytest.mark.parametrize("own_states", [[], [1, 2]], ids=["wholly", "partly"])
def test_the_logged_policy_is_the_tables_where_states_repeat(own_states):
    problem = OneHotProblem()
    labels = problem.log(state=problem.state, next_state=problem.next_state, n_states=5)
    model = tu.estimate(labels, estimator=tu.Frequentist())
    stated = tu.PartialPolicy(dict.fromkeys(own_states, 1)) if own_states else "logged"
    table = tu.evaluate(model, stated, gamma=GAMMA, start=[0.2] * 5).influence(labels)
    chances = torch.zeros(5, 2)
    chances[own_states, 1] = 1
    policy = tu.PartialPolicy(lambda s: chances[s.argmax(1)]) if own_states else "logged"
    fit = neural.evaluate(mlp(5, 2).double(), problem.log(), policy, gamma=GAMMA)
    network = fit.starting_at(problem.eye).influence(fit.log)
    assert_close((network.value, network.rows), (table.value, table.rows))
    assert fit.logged == (not own_states)


def test_the_correction_mends_a_network_that_cannot_represent_q():
    river = tu.domains.ContinuousWetChicken()

    def brakes(states):
        return nn.functional.one_hot(2 * (states[:, 0] > 14), 3)

    truth = river.simulate(brakes, gamma=GAMMA, runs=2000, steps=80).value
    fit = neural.evaluate(mlp(1, 3), river.sample(3000), brakes, gamma=GAMMA)
    corrected = fit.expected_return()
    with pytest.warns(tu.TorchupWarning, match="fits too poorly"):
        own = fit.expected_return(corrected=False)
    assert close(corrected, truth, 3)
    assert abs(own.value - truth) > 4 * own.std
    assert_close(own.value + fit.correction, corrected.value)


@pytest.mark.parametrize(
    "policy",
    [lambda s: torch.full((len(s), 1), 0.5), lambda s: Normal(0.5 + 0 * s[:, 0], 0.2)],
    ids=["actions", "distribution"],
)
def test_continuous_actions_have_their_closed_form(policy):
    before = torch.get_rng_state()
    fit = neural.evaluate(Critic(), shrinking_log(), policy, gamma=0.5)
    assert fit.expected_return([[0.0]]).value == pytest.approx(steady(0.5), abs=0.02)
    at = torch.zeros(1, 1), torch.full((1, 1), 0.5)
    assert fit.q(*at) == pytest.approx(steady(0.5), abs=0.02)
    assert_close(fit.network(*at), fit.q(*at))
    assert fit.q_std(*at) < 0.02
    assert torch.equal(torch.get_rng_state(), before)


def test_entries_that_predict_nothing_are_ignored():
    def policy(states):
        return torch.full((len(states),), 0.5)

    found = neural.correct(nothing, shrinking_log(idle=6), policy, gamma=0.5)
    starts = torch.linspace(-1, 1, 100)[:, None].expand(-1, 7)
    assert found.expected_return(starts).value == pytest.approx(steady(0.5), abs=0.05)


def test_a_continuous_policy_is_compared_with_the_logged_one():
    result = neural.compare(
        Critic(), shrinking_log(), lambda s: 0.5 + 0 * s, "logged", gamma=0.5, start_states=[[0.0]]
    )
    assert result.verdict == "better"
    assert close(result.gain, steady(0.5), 0.4)


def test_a_policy_that_leaves_the_log_gets_no_verdict():
    with pytest.warns(tu.TorchupWarning, match="does not determine"):
        result = neural.compare(
            Critic(), shrinking_log(), lambda s: 2 + 0 * s, lambda s: 0 * s, gamma=0.5
        )
    assert result.gain.interval()[0] > 0
    assert result.verdict == "cannot tell"
    assert [guard.name for guard in result.guards if guard.applies] == ["leaves the log"]


def test_logged_propensities_undo_what_the_logging_policy_saw():
    """Action 1 does nothing, but is taken more often by those who earn 1 more anyway."""
    random = np.random.default_rng(0)
    state, well = random.random((3000, 1)), random.random(3000) < 0.5
    chance = np.where(well, 0.75, 0.25)
    action = random.random(3000) < chance
    columns = state, action.astype(int), well + random.normal(0, 0.3, 3000), state
    naive, weighted = (
        neural.correct(
            nothing, tu.Transitions(*columns, propensity=p), lambda s: [[0, 1]] * len(s), gamma=0
        ).expected_return()
        for p in (None, np.where(action, chance, 1 - chance))
    )
    assert close(naive, 0.75, 0.03)
    assert close(weighted, 0.5, 0.03)


def test_cross_fitting_brings_back_the_noise_that_a_network_has_learned():
    random = torch.Generator().manual_seed(0)
    state, reward = torch.randn(80, 3, generator=random), torch.randn(80, generator=random)
    log = tu.Transitions(state, [0] * 80, reward, state)
    with pytest.warns(tu.TorchupWarning, match="parameters for"):
        learned, crossed = (
            neural.evaluate(
                mlp(3, 40, 14, 1),
                log,
                lambda s: torch.ones(len(s), 1),
                gamma=0,
                training=neural.Training(adam_steps=250, learning_rate=0.05, cross_fit=choice),
            )
            for choice in (False, None)
        )
    assert (learned.cross_fitted, crossed.cross_fitted) == (False, True)
    assert learned.expected_return().std < 0.5 / 80**0.5 < 0.5 * crossed.expected_return().std


def test_an_undiscounted_policy_that_never_ends_is_caught():
    eye = torch.eye(2)
    log = tu.Transitions(
        eye[[0, 0] * 9], [0, 1] * 9, [1.0] * 18, eye[[0, 1] * 9], terminated=[0, 1] * 9
    )
    found = neural.correct(nothing, log, lambda s: [[1, 0]] * len(s), gamma=1)
    assert found.cautions[0].blocks


def fatigue(cost, jitter=0.0, seed=0):
    log = tu.domains.make("fatigue", cost=cost).sample(episodes=1500, seed=seed)
    if not jitter:
        eye = torch.eye(3, dtype=torch.float64)
        return log.with_fields(state=eye[log.state], next_state=eye[log.next_state])
    noise = jitter * torch.rand(len(log), generator=torch.Generator().manual_seed(seed)).double()
    states = (log.state + noise)[:, None], (log.next_state + noise.roll(-1))[:, None]
    return log.with_fields(state=states[0], next_state=states[1])


@pytest.mark.parametrize("jitter", [0, 0.5], ids=["one-hot", "continuous"])
@pytest.mark.parametrize(("cost", "passes"), [(0, True), (1, False)], ids=["Markov", "tiring"])
def test_the_audit_tells_memory_from_approximation_error(cost, passes, jitter):
    new, old = (lambda s, p=p: torch.tensor([1 - p, p]).expand(len(s), 2) for p in (0.8, 0.3))
    network = mlp(1 if jitter else 3, 2)
    result = neural.compare(network, fatigue(cost, jitter), new, old, gamma=0.9)
    assert (result.audit.passed, result.verdict == "better") == (passes, passes)
    assert close(result.gain, 1.94 if passes else -0.84, 1)


def test_the_audit_passes_a_poor_network_in_a_world_without_noise():
    from experiments import neural_practice as practice

    with torch.random.fork_rng():
        log = practice.BEAM.log(practice.levelling(0.15), 100, 500, seed=0)
    fit = neural.evaluate(mlp(4, 2), log, practice.levelling(0.3), gamma=GAMMA)
    assert tu.audit(log, fit).passed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: neural.correct([1, 2], drifting_log(), uniform, gamma=0), "module or a function"),
        (lambda: neural.correct(lambda s: s, drifting_log(), uniform, gamma=0), "an action"),
        (lambda: neural.correct(nothing, shrinking_log(), uniform, gamma=0), r"shape \(64, 1\)"),
        (lambda: neural.correct(nothing, shrinking_log(), torch.randn_like, gamma=0), "each time"),
        (lambda: neural.evaluate(mlp(1, 1), shrinking_log(), "logged", gamma=0), "fails on"),
        (lambda: neural.solve(Critic(), shrinking_log(), gamma=0), "discrete"),
        (lambda: tu.Transitions([[0.0]], [[0.1, 0.2]], [0], [[0.0]]), "continuous_actions=True"),
        (lambda: tu.Transitions([0], [0.1], [0], [0], continuous_actions=True), "vector states"),
    ],
)
def test_wrong_arguments_get_a_clear_error(call, message):
    with pytest.raises(tu.InputError, match=message):
        call()


@pytest.mark.parametrize(("ratio", "share"), [(0.7, 0), (1.125, 0.5), (1.47, 0.96), (4, 1)])
def test_the_allowance_for_drift_has_no_jump(ratio, share):
    std, spread = 0.1, 2.0
    part = SimpleNamespace(drift=-((ratio * std * spread) ** 0.5), spread=spread)
    fit = SimpleNamespace(_mean=lambda of: of(part), _own=SimpleNamespace(std=std), _scale=1.0)
    assert Corrected._drift_variance.fget(fit) == pytest.approx((share * part.drift) ** 2)
