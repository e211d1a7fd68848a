import pytest
import torch
from support.vector_logs import GAMMA, OneHotProblem, drifting_log, mlp, seeded, uniform
from torch import nn
from torch.testing import assert_close

import torchup as tu
from torchup import neural
from torchup.networks import covariance, newton, trainer
from torchup.networks.subspace import Subspace

pytestmark = pytest.mark.filterwarnings("error::torchup.TorchupWarning")


@pytest.fixture(params=["matrices", "products"])
def either_path(request, monkeypatch):
    if request.param == "products":
        for module in (covariance, newton, trainer):
            monkeypatch.setattr(module, "DENSE_LIMIT", 0)


def linear(problem, bias=True):
    return seeded(lambda: nn.Linear(problem.states, problem.actions, bias=bias))


def assert_tabular(fit, problem, rtol=1e-6, gamma=GAMMA):
    assert_close(fit.q(problem.eye).double(), problem.tabular(gamma=gamma)[0], rtol=rtol, atol=0)
    assert_close(fit.q_std(problem.eye).double(), problem.tabular_std(gamma), rtol=rtol, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bias", [False, True], ids=["regular A", "singular A"])
def test_a_linear_network_on_one_hot_states_is_the_table(either_path, dtype, bias):
    problem = OneHotProblem()
    fit = neural.evaluate(
        linear(problem, bias).to(dtype), problem.log(), problem.policy, gamma=GAMMA
    )
    assert_tabular(fit, problem)
    value, errors = problem.tabular_return()
    j = fit.expected_return(problem.eye)
    assert_close(tuple(fit.expected_return(problem.eye, corrected=False)), tuple(j))
    assert isinstance(j, tu.Estimate)
    assert j.value.dtype == j.std.dtype == fit.q_std(problem.eye).dtype == dtype
    assert_close((j.value.double(), j.std.double()), (value, errors.norm()), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("gamma", "offset"), [(0, 0), (0.999, 0), (1, 0), (0.9, 1e6), (0.9, -50)])
def test_any_discount_and_reward_level(gamma, offset):
    problem = OneHotProblem(offset=offset)
    fit = neural.evaluate(linear(problem), problem.log(), problem.policy, gamma=gamma)
    assert_tabular(fit, problem, gamma=gamma)


def test_a_hidden_layer_on_one_hot_states_is_close_to_the_table():
    problem = OneHotProblem()
    fit = neural.evaluate(mlp(5, 32, 2), problem.log(), problem.policy, gamma=GAMMA)
    assert_close(fit.q(problem.eye).double(), problem.tabular()[0], rtol=1e-3, atol=0)
    assert_close(fit.q_std(problem.eye).double(), problem.tabular_std(), rtol=0.03, atol=0)


def test_a_large_network_takes_adam_steps_and_is_close_to_the_table():
    problem = OneHotProblem()
    network = mlp(5, 48, 48, 2, activation=nn.ReLU)
    training = neural.Training(adam_steps=100)
    with pytest.warns(tu.TorchupWarning, match="parameters for"):
        fit = neural.evaluate(
            network, problem.log(), problem.policy, gamma=GAMMA, training=training
        )
    assert not torch.equal(fit.network.inner[0].weight, network[0].weight)
    assert ((fit.q(problem.eye) - problem.tabular()[0]).abs() < 0.2 * problem.tabular_std()).all()
    assert_close(fit.q_std(problem.eye).double(), problem.tabular_std(), rtol=0.05, atol=0)


def test_sigma_is_the_response_to_reweighting_each_row():
    """The infinitesimal jackknife, by autodiff through least-squares TD on dense features."""
    log = drifting_log(100)
    network = nn.Sequential(mlp(1, 3), nn.Tanh(), mlp(3, 2)).double()
    network[0].requires_grad_(False)

    def features(states, weights):
        hidden = torch.cat([network[:2](states), torch.ones_like(states)], 1)
        return (weights[:, :, None] * hidden[:, None]).flatten(1)

    start = torch.tensor([[0.5]], dtype=torch.float64)
    here = features(log.state, nn.functional.one_hot(log.action))
    difference = here - GAMMA * features(log.next_state, uniform(log.state))

    def value(weight):
        theta = torch.linalg.solve(here.T * weight @ difference, here.T * weight @ log.reward)
        return features(start, uniform(start))[0] @ theta

    ones = torch.ones(len(log), dtype=torch.float64)
    j = neural.evaluate(network, log, uniform, gamma=GAMMA).expected_return(start, corrected=False)
    assert_close(
        (j.value, j.std), (value(ones), torch.func.grad(value)(ones).norm()), rtol=1e-5, atol=0
    )


def test_products_agree_with_matrices_on_a_curved_network(monkeypatch):
    fit = neural.evaluate(mlp(1, 8, 8, 2), drifting_log(), uniform, gamma=GAMMA)
    states = torch.linspace(-1, 1, 9)[:, None]
    dense = fit.q_std(states), fit.expected_return(states, corrected=False).std
    monkeypatch.setattr(covariance, "DENSE_LIMIT", 0)
    assert_close(
        (fit.q_std(states), fit.expected_return(states, corrected=False).std),
        dense,
        rtol=0.03,
        atol=0,
    )


def test_sigma_grows_away_from_the_data():
    fit = neural.evaluate(mlp(1, 8, 2), drifting_log(), uniform, gamma=GAMMA)
    inside, outside = fit.q_std([[0.0], [5.0]])
    assert (outside > 3 * inside).all()


def test_a_count_is_the_same_as_repeating_the_row(either_path):
    problem = OneHotProblem(rows=200)
    count = torch.arange(200) % 3 + 1
    counted = problem.log(count=count)
    repeated = problem.log()[torch.arange(200).repeat_interleave(count)]
    first, second = (
        neural.evaluate(linear(problem).double(), log, problem.policy, gamma=GAMMA)
        for log in (counted, repeated)
    )
    assert_close(first.q_std(problem.eye), second.q_std(problem.eye))
    assert_close(first.expected_return().value, second.expected_return().value)
    assert first.td_error == pytest.approx(second.td_error)


@pytest.mark.parametrize("bias", [False, True])
def test_a_pair_never_logged_is_not_taken_for_certain(either_path, bias):
    problem = OneHotProblem()
    log = problem.log()[(problem.state != 2) | (problem.action != 1)]
    avoids = problem.table.clone()
    avoids[2] = torch.tensor([1.0, 0.0])
    network = linear(problem, bias)
    fit = neural.evaluate(network, log, lambda s: avoids[s.argmax(1)], gamma=GAMMA)
    std = fit.q_std(problem.eye)
    assert std[2, 1] > 0.5 * fit.q(problem.eye)[2, 0]
    seen = torch.arange(10) != 5
    expected = problem.tabular(avoids)[1].norm(dim=1)
    assert_close(std.flatten()[seen].double(), expected[seen], rtol=1e-5, atol=0)
    fit.expected_return()

    with pytest.warns(tu.TorchupWarning, match="does not determine"):
        neural.evaluate(network, log, problem.policy, gamma=GAMMA).expected_return()


def test_a_log_without_noise_has_no_error_bar():
    eye = torch.eye(2)
    log = tu.Transitions(eye, [0, 0], [1.0, 0.0], eye.flip(0))
    fit = neural.evaluate(mlp(2, 1), log, lambda s: torch.ones(len(s), 1), gamma=0.5)
    assert_close(fit.q(eye), torch.tensor([[4 / 3], [2 / 3]]))
    assert_close(fit.q_std(eye), torch.zeros(2, 1))


def test_the_subspace_solver_restarts_when_its_memory_is_full(monkeypatch):
    monkeypatch.setattr("torchup.networks.subspace._KEPT_ENTRIES", 0)
    random = torch.Generator().manual_seed(0)
    noise = torch.randn(203, 200, generator=random, dtype=torch.float64)
    matrix = torch.logspace(-2, 0, 200).diag() + 1e-3 * noise[3:]
    solution, _ = Subspace(lambda x: x @ matrix, 0.01, noise[0]).solve(noise[:3], 1e-10)
    assert_close(solution @ matrix + 0.01 * solution, noise[:3])


def test_the_subspace_solver_says_when_it_cannot_solve():
    sides = torch.ones(1, 4, dtype=torch.float64)
    with pytest.raises(tu.ConvergenceError, match="relative residual"):
        Subspace(lambda x: 0 * x, 0.0, sides[0]).solve(sides, 1e-6)
