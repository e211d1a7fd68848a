import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log, random_policy
from uncertainties import correlated_values, ufloat, unumpy

import torchup as tu

storages = pytest.mark.parametrize("storage", ["dense", "sparse"])


@storages
@pytest.mark.parametrize("estimator", ["empirical", "dirichlet"])
@pytest.mark.parametrize("policy", [random_policy(3), "logged"], ids=["given", "logged"])
def test_every_way_to_sigma_agrees_with_autodiff(storage, estimator, policy):
    model = tu.estimate(random_log(3), ESTIMATORS[estimator], storage=storage)
    closed, literal = (
        tu.evaluate(model, policy, gamma=0.8, method=m) for m in ("full", "autodiff")
    )
    start = [0.5, 0.2, 0.3, 0, 0]
    assert_close(closed.covariance(), literal.covariance())
    assert_close(closed.q_std, literal.q_std)
    assert_close(closed.v_std, literal.v_std)
    assert_close(closed.expected_return(start).std, literal.expected_return(start).std)
    assert_close(closed.value_at([3, 1]).std, literal.v_std[[3, 1]])
    assert_close(closed.q_at([2]).std, literal.q_std[[2]])


@storages
@pytest.mark.parametrize("method", ["full", "duipi", "autodiff"])
def test_a_batch_of_policies_equals_a_loop(storage, method):
    model = tu.estimate(random_log(4), storage=storage)
    policies = torch.stack([random_policy(seed) for seed in range(2)])
    batch = tu.evaluate(model, policies, gamma=0.6, method=method)
    for i, policy in enumerate(policies):
        alone = tu.evaluate(model, policy, gamma=0.6, method=method)
        assert_close(batch.covariance()[i], alone.covariance())
        assert_close(batch.v_std[i], alone.v_std)
        assert_close(batch.expected_return().std[i], alone.expected_return().std)


def test_sigma_of_all_states_in_chunks_equals_that_of_single_ones():
    solution = tu.evaluate(tu.estimate(random_log(0, states=1200, rows=9000)), "logged", gamma=0.9)
    assert_close(solution.q_std[[0, 1198]], solution.q_at([0, 1198]).std)


def test_the_uncertainties_package_agrees_from_raw_counts():
    rng = np.random.default_rng(0)
    counts, r, ss = rng.integers(2, 9, (3, 2, 4)), rng.normal(size=(3, 2, 4)), rng.random((3, 2, 4))
    policy = random_policy(0, 3, 2).numpy()
    p = np.empty(counts.shape, object)
    for pair in np.ndindex(3, 2):
        total = counts[pair].sum() + 4 * 0.5
        mean = (counts[pair][:3] + 0.5) / total
        free = correlated_values(mean, (np.diag(mean) - np.outer(mean, mean)) / (total + 1))
        p[pair] = [*free, 1 - sum(free)]
    reward = (p * np.vectorize(ufloat)(r, np.sqrt(ss / counts / (counts - 1)))).sum(-1)
    moves = 0.9 * (p[..., :3, None] * policy).reshape(6, 6)
    q = unumpy.ulinalg.inv(np.eye(6) - moves) @ reward.ravel()
    ours = tu.evaluate(tu.estimate_from_counts(counts, r, ss, tu.Dirichlet(0.5)), policy, gamma=0.9)
    assert_close(ours.q.flatten(), unumpy.nominal_values(q))
    assert_close(ours.q_std.flatten(), unumpy.std_devs(q))


def on_garnet(estimator, seed):
    garnet = tu.domains.garnet(states=10, actions=3, successors=3, seed=seed)
    model = tu.estimate(tu.domains.sample_pairs(garnet, 100, seed=seed), estimator)
    return tu.evaluate(model, random_policy(seed, 10, 3), gamma=0.9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "estimator", [tu.Dirichlet(0.01, 1.0, deterministic_rewards=True), tu.Empirical()], ids=type
)
def test_first_order_is_within_five_percent_of_posterior_samples(estimator, seed):
    solution = on_garnet(estimator, seed)
    drawn = solution.sample_q(samples=10_000, seed=0)
    assert (drawn.std(0) / solution.q_std - 1).abs().max() < 0.05
    assert ((drawn.mean(0) - solution.q) / solution.q_std).abs().max() < 0.2
    assert torch.equal(*(solution.sample_q(samples=2, seed=1) for _ in range(2)))


def test_a_reward_seen_once_widens_the_posterior_by_its_second_order_term():
    """Its σR is reward_max, so Σ σP² σR², which first order leaves out, shows."""
    solution = on_garnet(tu.Dirichlet(0.01, 1.0), 0)
    p, count = solution.model.tensors()[0], solution.model.table.count
    left_out = (p * (1 - p) / (100.1 + 1) * (count <= 1)).sum(-1).flatten()
    m = torch.linalg.inv(torch.eye(30) - 0.9 * (p[..., None] * solution.policy).reshape(30, 30))
    second_order = (solution.q_std.flatten() ** 2 + m**2 @ left_out).sqrt()
    spread = solution.sample_q(samples=20_000, seed=0).std(0).flatten()
    assert (spread / second_order - 1).abs().max() < 0.03


def test_samples_show_the_reward_variance_that_first_order_leaves_out():
    """First order weighs σR² by (E P)², the posterior by E P²."""
    model = tu.Model.from_tensors([[[0.5, 0.5]]], [[[0.0, 0.0]]], counts=1, reward_std=1)
    solution = tu.evaluate(model, [0], gamma=0)
    assert_close(solution.q_std**2, [[2 * 0.25]])
    assert_close(solution.sample_q(samples=50_000, seed=0).var(), 2 * (0.25 + 0.25 / 2), 0.03)


def test_samples_follow_the_beta_posterior_of_one_coin():
    model = tu.estimate_from_counts([[[3, 1]]], [[[0, 1]]], None, tu.Dirichlet(0.01, 0))
    drawn = tu.evaluate(model, [0], gamma=0).sample_q(samples=20_000, seed=0).flatten().numpy()
    reference = np.random.default_rng(1).beta(1.01, 3.01, 200_000)
    levels = [0.05, 0.5, 0.95]
    np.testing.assert_allclose(
        np.quantile(drawn, levels), np.quantile(reference, levels), atol=0.01
    )


@storages
@pytest.mark.parametrize("method", ["full", "autodiff"])
def test_a_reward_offset_leaves_sigma_unchanged(storage, method):
    plain, shifted = (
        tu.evaluate(
            tu.estimate(random_log(5, ending=0, offset=offset), storage=storage),
            "logged",
            gamma=0.95,
            method=method,
        )
        for offset in (0, 1e6)
    )
    assert (shifted.q_std / plain.q_std - 1).abs().max() < 1e-6
    assert_close(shifted.q - 2e7, plain.q, 1e-8)


@storages
@pytest.mark.parametrize("gamma", [0.9, 0.999])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_float32_keeps_three_digits_of_sigma(storage, gamma, offset):
    log = random_log(6, states=30, rows=1500, ending=0, offset=offset)
    single, double = (
        tu.evaluate(tu.estimate(log, storage=storage, dtype=dtype), "logged", gamma=gamma)
        for dtype in (torch.float32, torch.float64)
    )
    assert single.q_std.dtype == single.expected_return().std.dtype == torch.float32
    assert (single.q_std / double.q_std - 1).abs().max() < 1e-3
    assert abs(single.expected_return().std / double.expected_return().std - 1) < 1e-3


def test_the_logged_policy_has_the_mean_return_and_its_standard_error():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 2, (2, 20_000))
    reward = rng.normal(first + 2 * second)
    rows = [("start", a, 0, f"after {a}", False) for a in first]
    rows += [
        (f"after {a}", b, r, "end", True) for a, b, r in zip(first, second, reward, strict=True)
    ]
    j = tu.evaluate(tu.estimate(log_of(*rows)), "logged", gamma=1).expected_return("start")
    assert_close(j.value, reward.mean(), 1e-6)
    assert_close(j.std, reward.std(ddof=1) / len(reward) ** 0.5, 1e-3)


def test_probes_report_their_own_error():
    model = tu.estimate(random_log(7, states=60, rows=1500, ending=0.1))
    solution = tu.evaluate(model, "logged", gamma=0.9)
    probed = [solution.probe_std(probes=16, seed=seed) for seed in range(50)]
    for name in "qv":
        found = torch.stack([getattr(each, f"{name}_std") for each in probed])
        actual = (found / getattr(solution, f"{name}_std") - 1).square().mean().sqrt()
        reported = torch.stack([getattr(each, f"{name}_error") for each in probed]).mean()
        assert 0.5 < actual / reported < 1.5


def test_what_is_too_large_is_refused_with_the_alternative():
    model = tu.estimate(random_log(0, states=20_000, rows=40_000))
    with pytest.raises(tu.TooLargeError, match='method="full"'):
        tu.evaluate(model, "logged", gamma=0.9, method="autodiff")
    solution = tu.evaluate(model, "logged", gamma=0.9)
    with pytest.raises(tu.TooLargeError, match="probe_std"):
        solution.covariance()
    with pytest.raises(tu.TooLargeError, match="probe_std"):
        _ = solution.q_std
    assert solution.expected_return().std > 0
    with pytest.raises(tu.TooLargeError, match="sweeps"):
        tu.evaluate(
            tu.estimate(random_log(0, ending=0)), "logged", gamma=0.99999, method="autodiff"
        )
