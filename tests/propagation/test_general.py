import pytest
import torch
from support.random_models import assert_close, random_log, random_policy

import torchup as tu


def test_a_product_has_the_textbook_variance():
    value, covariance = tu.propagate(torch.prod, [2.0, 3.0], [[0.04, 0.01], [0.01, 0.09]])
    assert value == 6
    assert_close(covariance, [[9 * 0.04 + 4 * 0.09 + 2 * 6 * 0.01]])


def test_variances_stand_for_a_diagonal_covariance():
    mean = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=torch.float64)
    assert_close(tu.propagate(torch.square, mean, torch.full((2, 2), 0.25)).std, mean)


@pytest.mark.parametrize(
    ("f", "cov", "message"),
    [
        (torch.sum, [1.0], "must be"),
        (torch.sum, [1.0, -1.0], "no covariance"),
        (torch.sum, [[1.0, 2.0], [2.0, 1.0]], "no covariance"),
        (torch.sum, [[1.0, 0.5], [0.0, 1.0]], "no covariance"),
        (torch.sqrt, [1.0, 1.0], "not finite"),
        (lambda x: (x, x), [1.0, 1.0], "one tensor"),
    ],
)
def test_bad_input_is_named(f, cov, message):
    with pytest.raises(tu.InputError, match=message):
        tu.propagate(f, [0.0, 1.0], cov)


def test_the_tables_own_entries_as_parameters_give_the_full_method():
    p, r = tu.estimate(random_log(0), tu.Dirichlet(0.5)).tensors()
    policy = random_policy(0)
    blocks = [(torch.diag(row) - torch.outer(row, row)) / 11 for row in p.flatten(0, 1)]
    cov = torch.block_diag(*blocks, 0.09 * torch.eye(r.numel(), dtype=r.dtype))
    mean = torch.stack([p, r])
    full = tu.evaluate(tu.Model.from_tensors(p, r, counts=10, reward_std=0.3), policy, gamma=0.9)
    by_model = tu.propagate_model(tuple, mean, cov, policy=policy, gamma=0.9)
    by_operator = tu.propagate_fixed_point(
        lambda q, given: tu.bellman(q, *given, policy, 0.9), mean, cov, initial=torch.zeros(5, 3)
    )
    for result in (by_model, by_operator):
        assert_close(result.value, full.q)
        assert_close(result.covariance, full.covariance())


def machine(parameters):
    """Wear rises by 0 or 1 with one shared probability, which also sets the running cost."""
    wear, cost = parameters
    stay = torch.eye(4, dtype=parameters.dtype)
    keep = (1 - wear) * stay + wear * stay[[1, 2, 3, 3]]
    running = -cost * (1 + wear) * torch.arange(4)
    return torch.stack([keep, keep[[0] * 4]], 1), torch.stack([running, 0 * running - 3], 1)


def soft_bellman(q, parameters):
    p, r = machine(parameters)
    return r + 0.9 * p @ q.logsumexp(-1)


MEAN = torch.tensor([0.4, 1.0], dtype=torch.float64)
COV = 1e-4 * torch.tensor([[1.0, -1.5], [-1.5, 4.0]], dtype=torch.float64)


@pytest.mark.parametrize("soft", [False, True])
def test_shared_and_correlated_parameters_agree_with_sampling(soft):
    policy = torch.eye(2, dtype=torch.float64)[[0, 0, 1, 1]]

    def sweep(q, parameters):
        p, r = machine(parameters)
        return soft_bellman(q, parameters) if soft else r + 0.9 * p @ (policy * q).sum(-1)

    noise = torch.randn(8000, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    drawn, q = MEAN + noise @ torch.linalg.cholesky(COV).T, MEAN.new_zeros(8000, 4, 2)
    for _ in range(120):
        q = torch.vmap(sweep)(q, drawn)
    if soft:
        result = tu.propagate_fixed_point(soft_bellman, MEAN, COV, initial=torch.zeros(4, 2))
    else:
        result = tu.propagate_model(machine, MEAN, COV, policy=policy, gamma=0.9)
    assert (result.std / q.std(0) - 1).abs().max() < 0.05


def test_a_fixed_point_has_the_right_higher_derivatives():
    def root(a):
        return tu.fixed_point(lambda x: x + 0.1 * (a - x**2), MEAN.new_ones(()))

    a, derivative = torch.tensor(4.0, dtype=torch.float64), root
    for expected in (1 / 4, -1 / 32, 3 / 256):
        derivative = torch.func.grad(derivative)
        assert_close(derivative(a), expected)
    assert_close(torch.vmap(root)(torch.stack([a, 4 * a])), [2, 4])


@pytest.mark.parametrize(
    ("operator", "message"),
    [(lambda x: 1e3 * x + 1, "diverged"), (lambda x: 1 - x, "max_sweeps"), (lambda x: x, "unique")],
)
def test_an_operator_that_does_not_contract_is_reported(operator, message):
    with pytest.raises(tu.ConvergenceError, match=message):
        tu.fixed_point(operator, MEAN, max_sweeps=200)


def test_a_broken_graph_does_not_pass_for_certainty():
    with pytest.warns(tu.TorchupWarning, match="breaks the graph"):
        tu.propagate(lambda x: 2 * x.detach(), [1.0, 2.0], [0.01, 0.01])
