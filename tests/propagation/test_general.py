import pytest
import torch
from support.random_models import assert_close, random_log, random_policy
from torch.func import hessian, jacfwd, jacrev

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
        (torch.sum, torch.neg, "no covariance"),
        (torch.sum, torch.sum, "must give"),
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


# Up to 128 values a Jacobian is written out, and past that there are only products.
both_sizes = pytest.mark.parametrize("n", [3, 150])


def ring(x, theta):
    """Each value leans on its neighbour's, so the Jacobian is not symmetric."""
    return 0.7 * (x.roll(1) * theta[0]).tanh() + theta[1] * torch.arange(len(x)).double().cos()


def unrolled(theta, n):
    x = theta.new_zeros(n)
    for _ in range(90):
        x = ring(x, theta)
    return x


@both_sizes
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jacrev,
        jacfwd,
        hessian,
        lambda f: jacrev(jacfwd(f)),
        lambda f: jacfwd(jacfwd(f)),
        lambda f: jacrev(jacrev(jacrev(f))),
        lambda f: lambda theta: torch.vmap(jacrev(f))(torch.stack([theta, theta / 2])),
        lambda f: lambda theta: torch.autograd.functional.hessian(f, theta),
        lambda f: torch.no_grad()(jacrev(f)),
    ],
)
def test_derivatives_equal_those_of_recorded_sweeps(n, transform):
    def implicit(theta):
        return tu.fixed_point(lambda x: ring(x, theta), theta.new_zeros(n))[:2].prod()

    assert_close(transform(implicit)(MEAN), transform(lambda x: unrolled(x, n)[:2].prod())(MEAN))


@both_sizes
@pytest.mark.parametrize("many", [False, True], ids=["two parameters", "many"])
def test_every_sigma_and_its_gradient_equal_those_of_recorded_sweeps(n, many):
    def figures(mean, implicit):
        cov = 0.01 * mean**2 if many else COV
        if not implicit:
            x = tu.propagate(lambda theta: unrolled(theta, n), mean, cov)
            return x.covariance, x.std, tu.propagate(torch.sum, x.value, x.covariance).std
        x = tu.propagate_fixed_point(ring, mean, cov, initial=torch.zeros(n))
        return x.covariance, x.std, x.of(torch.sum).std

    mean = (MEAN[:, None].repeat(1, n) if many else MEAN.clone()).requires_grad_()
    for found, expected in zip(figures(mean, True), figures(mean, False), strict=True):
        assert_close(found, expected)
        slopes = (
            torch.autograd.grad(x.sum(), mean, retain_graph=True)[0] for x in (found, expected)
        )
        assert_close(*slopes)


def test_blocks_and_a_product_stand_for_the_whole_covariance():
    blocks, mean = torch.stack([COV, 2 * COV, COV.flip(0, 1)]), torch.arange(6.0).double()
    whole = torch.block_diag(*blocks)
    expected = tu.propagate(lambda x: x.cumsum(0), mean, whole).covariance
    for cov in (blocks, lambda x: whole @ x):
        assert_close(tu.propagate(lambda x: x.cumsum(0), mean, cov).covariance, expected)
    in_rows = tu.propagate(lambda x: x.flatten().cumsum(0), mean.view(3, 2), blocks)
    assert_close(in_rows.covariance, expected)


def test_many_values_have_a_sigma_but_no_covariance():
    ones = torch.ones(100_000, dtype=torch.float64)
    x = tu.propagate_fixed_point(lambda x, r: r + x.roll(1) / 4, ones, 9 * ones, initial=ones)
    assert_close(x.of(torch.sum).std, 4 * len(ones) ** 0.5)
    for name in ("std", "covariance"):
        with pytest.raises(tu.TooLargeError, match="`of`"):
            getattr(x, name)
    shared = tu.propagate_fixed_point(lambda x, r: r + x / 4, [1.0], [9.0], initial=ones)
    assert_close(shared.std, 4 * ones)


@both_sizes
@pytest.mark.parametrize(
    ("operator", "error", "message"),
    [
        (lambda x: 1e3 * x + 1, tu.ConvergenceError, "diverged"),
        (lambda x: 1.001 * x + 1, tu.ConvergenceError, "contraction"),
        (lambda x: 1 - x, tu.ConvergenceError, "max_sweeps"),
        (lambda x: x + 1, tu.ConvergenceError, "contraction"),
        (lambda x: x, tu.ConvergenceError, "unique"),
        (lambda x: (x - 1).log(), tu.ConvergenceError, "NaN"),
        (lambda x: x[1:], tu.InputError, "keep the shape"),
        (lambda x: x.sqrt(), tu.InputError, "derivative is not finite"),
        (lambda x: 1 + x.detach() / 2, tu.InputError, "breaks the graph"),
    ],
)
def test_an_operator_that_cannot_work_is_reported(n, operator, error, message):
    with pytest.raises(error, match=message):
        tu.fixed_point(operator, torch.zeros(n))


def test_a_loss_of_bellman_and_its_variance_compiles_as_one_graph():
    p, r = tu.estimate(random_log(0), tu.Dirichlet(0.5)).tensors()
    policy, blocks = random_policy(0), (torch.diag_embed(p) - p[..., None] * p[..., None, :]) / 11

    def loss(q):
        target = tu.propagate(lambda p: tu.bellman(q, p, r, policy, 0.9), p, blocks)
        return ((q - target.value) ** 2 / target.std**2).mean()

    q, compiled = (
        random_policy(1).requires_grad_(),
        torch.compile(loss, fullgraph=True, backend="aot_eager"),
    )
    assert_close(compiled(q), loss(q))
    assert_close(*(torch.autograd.grad(f(q), q)[0] for f in (compiled, loss)))
    with pytest.raises(RuntimeError, match="not finite"):
        compiled((q / 0).detach().requires_grad_())


def test_a_broken_graph_does_not_pass_for_certainty():
    with pytest.warns(tu.TorchupWarning, match="breaks the graph"):
        tu.propagate(lambda x: 2 * x.detach(), [1.0, 2.0], [0.01, 0.01])
