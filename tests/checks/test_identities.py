import pytest
import torch
from support.random_models import ESTIMATORS, log_of, random_log

import torchup as tu
from torchup.propagation import formulas

ALL = ["jacobian", "duipi", "duipi-limit", "full", "sparse", "batch", "horizon", "average", "peer"]


@pytest.fixture
def model():
    return tu.estimate(random_log(0), tu.Dirichlet(0.3, 1.0))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("seed", "ending", "gamma"), [(8, 0, 0.5), (9, 0.3, 0.6), (10, 0.4, 1.0)])
def test_every_identity_holds(estimator, seed, ending, gamma):
    log = random_log(seed, ending=ending)
    result = tu.check(tu.estimate(log, ESTIMATORS[estimator]), gamma=gamma, seed=1)
    assert [identity.name for identity in result.identities] == ALL
    assert max(identity.error for identity in result.identities) <= 1e-9, result


def test_identities_hold_on_given_and_counted_models(model):
    p, r = model.tensors()
    given = tu.Model.from_tensors(p, r, counts=model.visits, reward_std=0.3)
    assert tu.check(given, gamma=0.7).passed
    assert tu.check(tu.estimate_from_counts((4 * p).round(), r), gamma=0.7).passed


@pytest.mark.parametrize("reward", [0.0, 2.5])
def test_identities_hold_where_nothing_is_uncertain(reward):
    assert tu.check(tu.estimate(log_of(*[(0, 0, reward, 0)] * 3)), gamma=0.5).passed


def test_a_large_model_is_cut_down():
    result = tu.check(tu.estimate(random_log(0, states=400, rows=6000)), gamma=0.5)
    assert result.passed
    assert 10 < result.n_states < 400


@pytest.mark.parametrize("given", [False, True])
def test_a_cut_down_model_without_rewards_still_catches_a_wrong_formula(given):
    busy = [(s, 0, 0.0, t) for s in range(100) for t in (s, 100)]
    model = tu.estimate(log_of(*busy, (100, 0, 1.0, 100)), tu.Frequentist(0))
    if given:
        model = tu.Model.from_tensors(*model.tensors(), counts=2)
    result = tu.check(model, gamma=0.5, duipi=lambda *x: 2 * formulas.duipi_sweep(*x))
    assert result.n_states < 100 and not result.passed


def test_a_duipi_with_the_misplaced_bracket_fails(model):
    def as_printed(q, q_var, p, p_var, r, r_var, policy, gamma):
        v, v_var = (
            torch.nn.functional.pad(x.sum(-1), (0, 1)) for x in (policy * q, policy**2 * q_var)
        )
        return (gamma**2 * p**2 * v_var + (r + gamma * v * p_var.sqrt()) ** 2 + p**2 * r_var).sum(
            -1
        )

    result = tu.check(model, gamma=0.9, duipi=as_printed)
    assert not result
    assert result["duipi"].error > 1e-2
    assert "FAILED" in str(result)


def test_a_jacobian_without_the_discount_fails(model):
    def undiscounted(q, p, r, policy, gamma):
        by_q, by_p, by_r = formulas.jacobian(q, p, r, policy, gamma)
        return by_q / gamma, by_p, by_r

    assert not tu.check(model, gamma=0.9, jacobian=undiscounted).passed


def test_nan_fails(model):
    assert not tu.check(model, gamma=0.9, duipi=lambda q, *_: q * torch.nan).passed


def test_another_operator_fails_the_standard_formulas(model):
    result = tu.check(model, gamma=0.9, operator=lambda *given: 0.99 * tu.bellman(*given))
    assert [identity.passed for identity in result.identities] == [False, False]


@pytest.mark.parametrize("with_rewards", [True, False])
def test_a_users_covariance(model, with_rewards):
    def closed_form(q, p, p_cov, r, r_var, policy, gamma):
        g = r + gamma * torch.nn.functional.pad((policy * q).sum(-1), (0, 1))
        u = torch.einsum("sai,saij,saj->sa", g, p_cov, g) + with_rewards * (p**2 * r_var).sum(-1)
        moves = (p[..., :-1, None] * policy).reshape(q.numel(), -1)
        m = torch.linalg.inv(torch.eye(q.numel()) - gamma * moves)
        return m * u.flatten() @ m.T

    assert tu.check(model, gamma=0.8, covariance=closed_form).passed == with_rewards


def test_a_fault_in_the_seventh_digit_is_caught(model):
    assert not tu.check(model, gamma=0.8, operator=lambda *given: tu.bellman(*given) * (1 + 1e-7))


def test_a_formula_of_the_wrong_shape_is_named(model):
    with pytest.raises(tu.InputError, match=r"shape \(5, 3\)"):
        tu.check(model, gamma=0.9, duipi=lambda q, *_: q.sum())


@pytest.mark.parametrize(
    ("factor", "claim", "holds"),
    [(1, "equal", True), (2, "upper", True), (0.5, "upper", False), (2, "lower", False)],
)
def test_a_variance_a_pair_is_held_to_its_claim(factor, claim, holds):
    """One state, so Q(a) = r(a) + γ π·r / (1 − γ), which is linear in the rewards."""

    def variance(q, p, p_cov, r, r_var, policy, gamma):
        exact = r_var[0, :, 0] @ (torch.eye(2) + gamma / (1 - gamma) * policy).T ** 2
        return exact[None] * torch.tensor([1, factor])

    model = tu.Model.from_tensors([[[1.0], [1.0]]], [[1, 2]], reward_std=[[1, 3]])
    result = tu.check(model, gamma=0.5, variance=variance, claim=claim)
    assert result.passed == result.bound.sampling.holds == holds
    assert result.bound.autodiff[:2] == pytest.approx(sorted([1, factor]))
    assert holds or (result.bound.autodiff.worst == (0, 1) and "FAILED" in str(result))
