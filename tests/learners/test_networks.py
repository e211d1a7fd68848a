"""A torch module as the learner, and the names under tu.neural."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support.vector_logs import GAMMA, OneHotProblem, drifting_log, mlp, seeded, uniform
from torch import nn

import torchup as tu
from torchup import neural

pytestmark = pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
STORED = Path(__file__).parent / "stored"
BRIEF = neural.Training(adam_steps=100, learning_rate=0.02)


def linear(*sizes):
    return seeded(lambda: nn.Linear(*sizes, bias=False).double())


def test_a_linear_layer_on_one_hot_states_has_the_tables_q_and_sigma():
    problem = OneHotProblem(rows=2000)
    fit = neural.evaluate(linear(5, 2), problem.log(), problem.policy, gamma=GAMMA)
    torch.testing.assert_close(fit.q(problem.eye), problem.tabular()[0], rtol=1e-5, atol=0)
    assert ((ratio := fit.q_std(problem.eye) / problem.tabular_std()) > 0.999).all()
    assert ratio.max() < 1.2
    own = fit.expected_return(problem.eye, corrected=False)
    assert own.value == pytest.approx(float(problem.tabular_return()[0]), rel=1e-5)


def test_solve_finds_the_tables_best_values():
    problem = OneHotProblem()
    fit = neural.solve(linear(5, 2), problem.log(), gamma=GAMMA)
    q = problem.tabular(fit.policy(problem.eye))[0]
    torch.testing.assert_close(fit.q(problem.eye), q, rtol=1e-5, atol=0)
    assert fit.optimistic and torch.equal(q.argmax(1), fit.greedy()(problem.eye).argmax(1))


def test_sigma_q_includes_what_a_network_cannot_represent_and_what_was_never_logged():
    random = np.random.default_rng(0)
    x, action = random.uniform(-1, 1, (2, 1500, 1)), random.integers(2, size=1500)
    log = tu.Transitions(x[0], action, 3 * x[0, :, 0] ** 2, x[1], n_actions=3)
    fit = neural.evaluate(seeded(lambda: nn.Linear(1, 3)), log, "always=0", gamma=0.5)
    states = torch.linspace(-1, 1, 50)[:, None]
    error, std = (fit.q(states) - (3 * states**2 + 1))[:, 0], fit.q_std(states)
    assert std[:, 0].square().mean().sqrt() == pytest.approx(
        float(error.square().mean().sqrt()), rel=0.25
    )
    assert (std[:, 2] > 3 * std[:, 0]).all()
    assert abs(fit.expected_return().value - 2) < 3 * fit.expected_return().std < 0.3


def test_a_copy_is_trained_frozen_layers_stay_and_it_has_gradients(tmp_path):
    network = mlp(1, 8, 8, 2)
    network[0].requires_grad_(False)
    before = copy.deepcopy(network.state_dict())
    options = {"gamma": 0.5, "training": BRIEF, "logdir": tmp_path}
    trained = (fit := neural.evaluate(network, drifting_log(), uniform, **options)).network
    assert all(torch.equal(before[name], value) for name, value in network.state_dict().items())
    assert torch.equal(trained.inner[0].weight, before["0.weight"])
    assert not torch.equal(trained.inner[2].weight, before["2.weight"])
    states = torch.tensor([[-0.7], [0.7]], requires_grad=True)
    torch.testing.assert_close(trained(states).double(), fit.q(states.detach()), atol=1e-4, rtol=0)
    trained(states).sum().backward()
    assert states.grad[0] > 0 > states.grad[1]
    assert len([*tmp_path.glob("*/events*")]) == 1


def test_a_module_serves_one_decision_with_the_propensities_as_weights():
    random = np.random.default_rng(0)
    x, action = random.normal(size=(600, 1)), random.integers(2, size=600)
    log = tu.Transitions(x, action, x[:, 0] + 2 * action + random.normal(size=600))
    result = tu.compare(
        log, "always=1", "always=0", horizon=1, learner=linear(1, 2), randomised=True
    )
    assert abs(result.gain.value - 2) < 3 * result.gain.std < 0.5
    assert result.method == "Linear" and result.new.q_std(x[:3]).shape == (3, 2)


def test_a_module_serves_two_stages():
    random = np.random.default_rng(0)
    x, action = np.zeros((500, 3)), random.integers(2, size=(500, 2))
    x[:, 1:] = (action + random.normal(size=(500, 2))).cumsum(1)
    here, there, episode = x[:, :2].reshape(-1, 1), x[:, 1:].reshape(-1, 1), np.arange(1000) // 2
    log = tu.Transitions(here, action.ravel(), there[:, 0], there, episode=episode)
    options = {"horizon": 2, "learner": seeded(lambda: nn.Linear(1, 2)), "randomised": True}
    gain = tu.compare(log, "always=1", "always=0", **options).gain
    assert abs(gain.value - 3) < 3 * gain.std < 1.2


def test_continuous_actions_take_a_critic():
    class Critic(nn.Linear):
        def forward(self, states, actions):
            return super().forward(torch.cat([states, actions], 1))[:, 0]

    x, action, noise = np.random.default_rng(0).normal(size=(3, 800, 1))
    log = tu.Transitions(x, action, x[:, 0], action + noise / 10, continuous_actions=True)
    fit = neural.evaluate(seeded(lambda: Critic(2, 1)), log, lambda s: s / 2, gamma=0.5)
    assert fit.q([[1.0], [0.0]], [[0.0], [1.5]]).tolist() == pytest.approx([1, 1], abs=0.03)
    with pytest.raises(tu.InputError, match="discrete"):
        neural.solve(seeded(lambda: Critic(2, 1)), log, gamma=0.5)


def test_a_poor_finished_q_is_corrected_and_ranked():
    problem = OneHotProblem(rows=2000)
    log = problem.log()
    fit = neural.correct(lambda s: np.zeros((len(s), 2)), log, problem.policy, gamma=GAMMA)
    value, terms = problem.tabular_return()
    assert abs(neural.rank([fit], start_states=problem.eye).returns.value - value) < terms.norm()
    assert not fit.q(problem.eye).any()


class Moody(nn.Linear):
    def forward(self, states):
        return nn.functional.dropout(super().forward(states))


class Social(nn.Linear):
    def forward(self, states):
        return super().forward(states - states.mean(0))


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: "net", "must be a torch.nn.Module"),
        (nn.Tanh, "nothing to fit"),
        (lambda: nn.Linear(1, 2).half(), "float16"),
        (lambda: nn.Linear(3, 2), "fails on a batch"),
        (lambda: nn.Linear(1, 5), "one value an action"),
        (lambda: Moody(1, 2), "other values each time"),
        (lambda: Social(1, 2), "other states in the batch"),
    ],
)
def test_a_network_that_cannot_serve_gets_a_message(build, said):
    with pytest.raises(tu.InputError, match=said):
        seeded(lambda: neural.evaluate(build(), drifting_log(60), uniform, gamma=0.5))


def test_a_network_on_mps_gets_a_message():
    class OnMps(nn.Parameter):
        device = torch.device("mps")

    network = linear(1, 2)
    network.weight = OnMps(network.weight.data)
    with pytest.raises(tu.InputError, match=r"mps.*network.cpu\(\)"):
        tu.compare(drifting_log(60), uniform, "logged", gamma=0.5, learner=network)


def test_a_policy_file_of_version_1_opens_whole(tmp_path):
    then = json.loads((STORED / "policy-1.json").read_text())
    policy = neural.load_policy(STORED / "policy-1.safetensors")
    policy.save(tmp_path / "again.safetensors")
    for each in policy, neural.load_policy(tmp_path / "again.safetensors"):
        now = each.apply(then["rows"])
        assert now["action"] == then["action"]
        assert now["q"].tolist() == pytest.approx(then["q"], rel=1e-12)
        assert now["q_std"].tolist() == pytest.approx(then["q_std"], rel=1e-9)
        assert (each.xi, each.gamma, each.horizon) == (1, 1, 3)


@pytest.fixture(scope="module")
def dosing():
    random = np.random.default_rng(0)
    dose, up = random.uniform(0, 30, (2, 900)), random.random(900) < 0.5
    age = np.where(random.random((2, 900)) < 0.2, np.nan, 50.0 + random.normal(size=(2, 900)))
    drug = random.choice(["a", "b"], (2, 900))
    reward = (15 - dose[0]) * up * np.where(drug[0] == "a", 1, -1) + random.normal(size=900)
    here, there = ({"dose": dose[i], "drug": drug[i], "age": age[i]} for i in range(2))
    log = tu.Transitions(here, np.where(up, "up", "hold"), reward, there)
    return log, neural.Features(log).learn(gamma=0.3, xi=1)


def test_a_learned_policy_acts_alike_after_saving_and_knows_its_log(dosing, tmp_path):
    log, policy = dosing
    rows = {"Dose": [2, 28, 2], "drug": ["a", "a", "b"], "age": [50, None, 49]}
    policy.save(tmp_path / "policy.safetensors")
    loaded = neural.load_policy(tmp_path / "policy.safetensors")
    assert loaded.apply(rows)["action"] == ["up", "hold", "hold"]
    torch.testing.assert_close(loaded.values(rows), policy.values(rows))
    assert tu.compare(log, loaded, "logged", gamma=0.3).optimistic


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"drug": ["c"]}, "must be one of"),
        ({"dose": [None]}, "missing"),
        ({"dose": ["x"]}, "number"),
    ],
)
def test_a_learned_policy_refuses_rows_unlike_its_logs(dosing, change, said):
    with pytest.raises(tu.InputError, match=said):
        dosing[1].apply({"dose": [2], "drug": ["a"], "age": [50]} | change)


def test_features_cut_a_log_of_labels_to_a_horizon_and_add_the_step():
    state = [(0.5 * (i % 4), "ab"[i % 2]) for i in range(40)]
    episode = np.arange(40) // 4
    log = tu.Transitions(state, episode % 2, np.ones(40), state[1:] + state[:1], episode=episode)
    features = neural.Features(log, horizon=3)
    assert features.log.state[:3].tolist() == [[0, 0, 0], [0.5, 1, 1], [1, 0, 2]]
    rules = features.policy(tu.Rules({"step > 0": 1}, otherwise=0))
    fit = neural.evaluate(features.network(), features.log, rules, gamma=1, training=BRIEF)
    assert fit.expected_return().value == pytest.approx(3, abs=0.05)
