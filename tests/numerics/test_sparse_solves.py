"""The iterative solvers against dense ones. Small models are factored, so these are larger."""

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, random_log, random_policy
from torch.func import grad, jacfwd, vmap

import torchup as tu
from torchup.numerics import pattern

STATES = 410


def random_pattern(seed):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(40, 13)) * (rng.random((40, 13)) < 0.4) * (rng.random((40, 1)) < 0.7)
    dense = torch.from_numpy(dense)
    rows, columns = dense.nonzero().int().unbind(-1)
    return pattern.Pattern.of(rows.clone(), columns.clone(), (40, 13)), dense[dense != 0], dense


@pytest.mark.parametrize("seed", range(5))
def test_taken_rows_and_transposes_are_valid_csr(seed):
    whole, values, dense = random_pattern(seed)
    rows = torch.from_numpy(np.random.default_rng(seed).integers(0, 40, 25)).int()
    taken, index = whole.take(rows)
    for matrix, expected in (
        (taken.matrix(values[index]), dense[rows]),
        (taken.matrix(values[index], transposed=True), dense[rows].T),
    ):
        parts = matrix.crow_indices(), matrix.col_indices(), matrix.values()
        checked = torch.sparse_csr_tensor(*parts, matrix.shape, check_invariants=True)
        assert torch.equal(checked.to_dense(), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("k", [1, 3])
def test_products_equal_dense_ones(dtype, k):
    whole, values, dense = random_pattern(0)
    for transposed, matrix in ((False, dense), (True, dense.T)):
        x = torch.from_numpy(np.random.default_rng(1).normal(size=(matrix.shape[1], k)))
        found = pattern.multiply(whole.matrix(values.to(dtype), transposed), x.to(dtype))
        assert_close(found, matrix @ x, 10 * torch.finfo(dtype).eps)


def both_storages(log, estimator=None):
    return [tu.estimate(log, estimator, storage=each) for each in ("sparse", "dense")]


def figures(solution):
    j = solution.expected_return()
    return [solution.q, solution.occupancy(), j.value, j.std, solution.q_at([3]).std]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("rows", "ending", "gamma"), [(2000, 0, 0.99), (20_000, 0, 0.999), (9000, 0.02, 1.0)]
)
def test_iteration_equals_factoring(estimator, rows, ending, gamma):
    log = random_log(1, states=STATES, actions=2, rows=rows, ending=ending)
    for job in (
        lambda model: tu.solve(model, gamma=min(gamma, 0.999)),
        lambda model: tu.evaluate(model, "logged", gamma=gamma),
        lambda model: tu.evaluate(model, "logged", gamma=gamma, method="duipi"),
    ):
        sparse, dense = (figures(job(m)) for m in both_storages(log, ESTIMATORS[estimator]))
        for found, expected in zip(sparse, dense, strict=True):
            assert_close(found, expected, 1e-10)


@pytest.mark.parametrize("name", ["grid:size=21", "garnet:states=410", "deep-sea:size=29"])
def test_the_large_search_finds_the_policy_of_the_dense_one(name):
    domain = tu.domains.make(name)
    expected = tu.solve(domain.model(storage="dense"), gamma=0.99)
    model = domain.model(storage="sparse")
    found = tu.solve(model, gamma=0.99)
    assert torch.equal(found.policy, expected.policy)
    assert_close(found.q, expected.q, 1e-11)


def test_the_large_search_keeps_to_the_limit_and_reports_progress():
    model, reports = tu.domains.grid(size=21).model(storage="sparse"), []
    with pytest.raises(tu.ConvergenceError, match="after 2 iterations"):
        tu.solve(model, gamma=0.99, max_iterations=2, progress=lambda *each: reports.append(each))
    assert reports == [(1, 2), (2, 2)]


def ring(states, storage, dtype=torch.float64):
    """Step left or right; only state 0 pays, so the two actions tie opposite to it."""
    ahead = torch.eye(states, dtype=dtype).roll(1, 1)
    r = torch.zeros(states, 2, dtype=dtype)
    r[0] = 1
    return tu.Model.from_tensors(torch.stack([ahead, ahead.T], 1), r, storage=storage)


def test_ties_go_to_the_first_action_in_either_storage():
    sparse, dense = (
        tu.solve(ring(STATES, each), gamma=0.99).policy for each in ("sparse", "dense")
    )
    assert torch.equal(sparse, dense)
    assert sparse[[0, STATES // 2], 0].tolist() == [1, 1]


def test_unavailable_actions_stay_out_of_the_large_search():
    allowed = torch.from_numpy(np.random.default_rng(0).random((STATES, 3)) < 0.5)
    allowed[:, 2] |= ~allowed.any(-1)
    log = random_log(2, states=STATES, rows=9000)
    sparse, dense = (
        tu.solve(tu.estimate(log, available=allowed, storage=each), gamma=0.95)
        for each in ("sparse", "dense")
    )
    assert torch.equal(sparse.policy, dense.policy)
    assert not sparse.policy[~allowed].any()


def test_a_long_cycle_that_defeats_bicgstab_is_still_solved():
    v = tu.evaluate(ring(900, "sparse"), [0] * 900, gamma=0.99999).v
    steps_to_pay = (-torch.arange(900, dtype=torch.float64)) % 900
    assert_close(v, 0.99999**steps_to_pay / (1 - 0.99999**900))


def test_states_that_are_never_reached_have_no_occupancy_at_all():
    index = torch.arange(420)
    successor = index // 20 * 20 + (index + 1) % 20
    model = tu.Model.from_entries(
        index, 0 * index, successor, torch.ones(420).double(), index, n_states=420, n_actions=1
    )
    assert not tu.evaluate(model, [0] * 420, gamma=0.5).occupancy(3)[20:].any()


@pytest.mark.parametrize("transform", [grad, jacfwd, lambda f: lambda x: vmap(grad(f))(x)])
def test_transforms_pass_through_the_iteration(transform):
    logits = random_policy(0, STATES).log()

    def found(model):
        def f(x):
            j = tu.evaluate(model, (x.sum() * logits).softmax(-1), gamma=0.9).expected_return()
            return j.value - 2 * j.std

        return transform(f)(logits.new_tensor([0.5, 1]))

    assert_close(*map(found, both_storages(random_log(3, states=STATES, rows=9000))))


@pytest.mark.parametrize("storage", ["sparse", "dense"])
@pytest.mark.parametrize("name", ["garnet:states=410", "grid:size=21"])
def test_float32_keeps_sigma_with_offset_rewards_and_gamma_near_one(name, storage):
    statistics = tu.domains.sample_pairs(tu.domains.make(name), 20, seed=0).statistics()
    statistics = statistics.replace(reward_mean=statistics.reward_mean + 1e6)
    single = tu.solve(tu.estimate(statistics, storage=storage, dtype=torch.float32), gamma=0.999)
    double = tu.evaluate(tu.estimate(statistics, storage=storage), single.policy, gamma=0.999)
    assert_close(single.expected_return().std, double.expected_return().std, 1e-3)


@pytest.mark.parametrize("scale", [1e-11, 1e10])
def test_float32_iteration_takes_rewards_of_any_allowed_size(scale):
    statistics = random_log(4, states=STATES, rows=3000).statistics()
    scaled = statistics.replace(
        reward_mean=scale * statistics.reward_mean, reward_ss=scale**2 * statistics.reward_ss
    )
    found, expected = (
        tu.evaluate(model, "logged", gamma=0.9, method="duipi").q_std
        for model in (
            tu.estimate(scaled, storage="sparse", dtype=torch.float32),
            tu.estimate(statistics, storage="dense"),
        )
    )
    assert_close(found / scale, expected, 1e-4)


@pytest.mark.parametrize(("scale", "dtype"), [(1e-30, torch.float32), (1e160, torch.float64)])
def test_rewards_whose_variance_cannot_be_held_are_refused(scale, dtype):
    with pytest.raises(tu.InputError, match="Rescale"):
        tu.Model.from_tensors(torch.ones(1, 1, 1, dtype=dtype), scale)


def test_a_model_from_inference_mode_can_be_searched_by_gradient():
    log = random_log(5, states=8, rows=400)
    with torch.inference_mode():
        models = both_storages(log)
    assert_close(*(tu.solve(model, gamma=0.5, xi=1).v for model in models), 1e-6)
