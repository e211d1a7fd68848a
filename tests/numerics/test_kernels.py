"""The compiled twins on sparse models, against plain torch on the same models in dense storage."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, random_log, random_policy
from torch.func import grad, jacfwd

import torchup as tu
from torchup.numerics.kernels import dispatch
from torchup.numerics.kernels.matrix import CompiledMatrix

# Just too many to be factored.
STATES = 410


@pytest.fixture(scope="module")
def large():
    """Enough entries to get the kernels at once, and to share them among threads."""
    return tu.domains.garnet(states=21_000, successors=5).model()


@pytest.fixture
def loaded(large):
    """Once the kernels are loaded, models of middling size get them too."""
    assert large.dynamics.compiled()


@pytest.fixture
def both(loaded):
    def compare(job, make, tolerance=1e-10):
        sparse = make(storage="sparse")
        assert sparse.dynamics.compiled()
        for ours, plain in zip(job(sparse), job(make(storage="dense")), strict=True):
            assert_close(ours, plain, tolerance)

    return compare


@pytest.fixture(params=[*ESTIMATORS, "given"])
def kind(request):
    return request.param


def model_of(kind, rows=7000, ending=0.02, **options):
    """So few rows leave pairs unseen, and pairs that only loop."""
    log = random_log(1, states=STATES, actions=2, rows=rows, ending=ending)
    options["dead_ends"] = "unknown"
    if kind != "given":
        return lambda storage: tu.estimate(log, ESTIMATORS[kind], storage=storage, **options)
    p, r = tu.estimate(log, tu.Frequentist(), **options).tensors()
    return lambda storage: tu.Model.from_tensors(p, r, counts=3, reward_std=0.1, storage=storage)


def figures(solution):
    j = solution.expected_return()
    return solution.policy, solution.q, solution.occupancy(), j.value, j.std


@pytest.mark.parametrize("ending", [0, 0.02])
def test_backups(kind, ending, both):
    x, y = torch.from_numpy(np.random.default_rng(0).normal(50, size=(2, STATES)))

    def job(model):
        return model.backup(x, 1), model.noise.covariance(x), model.noise.covariance(x, y)

    both(job, model_of(kind, 2000, ending), 1e-12)


@pytest.mark.parametrize("ending", [0, 0.02])
@pytest.mark.parametrize(
    "criterion", [{"gamma": 0.99}, {"horizon": 5, "gamma": 0.9}, {"average": True}], ids=str
)
def test_search_and_evaluation(kind, criterion, ending, both):
    def job(model):
        best = tu.solve(model, tolerance=0, **criterion)
        return *figures(best), *figures(tu.evaluate(model, "logged", start=3, **criterion))

    both(job, model_of(kind, ending=ending))


def test_episodes_without_a_discount_and_duipi(kind, both):
    def job(model):
        diagonal = tu.evaluate(model, "logged", gamma=0.9, method="duipi")
        return *figures(tu.evaluate(model, "logged", gamma=1, tolerance=0)), diagonal.q_std

    both(job, model_of(kind))


@pytest.mark.parametrize("name", ["grid:size=21", "garnet:states=410", "deep-sea:size=29"])
@pytest.mark.parametrize("criterion", [{"gamma": 0.99}, {"horizon": 60}], ids=str)
def test_the_search_on_slow_chains_and_ties(name, criterion, both):
    def job(model):
        found = tu.solve(model, **criterion)
        return found.policy, found.v

    both(job, tu.domains.make(name).model, 1e-9)


def test_the_search_keeps_to_what_is_available(both):
    allowed = torch.from_numpy(np.random.default_rng(0).random((STATES, 2)) < 0.5)
    allowed[:, 1] |= ~allowed.any(-1)
    for criterion in ({"gamma": 0.95, "tolerance": 0}, {"horizon": 3}):
        both(
            lambda model, criterion=criterion: figures(tu.solve(model, min_count=3, **criterion)),
            model_of("empirical", available=allowed),
        )


def test_the_search_keeps_to_the_limit_and_reports_progress(large):
    reports = []
    with pytest.raises(tu.ConvergenceError, match="after 2 iterations"):
        tu.solve(large, gamma=0.99, max_iterations=2, progress=lambda *each: reports.append(each))
    assert reports == [(1, 2), (2, 2)]


@pytest.mark.parametrize("seed", range(3))
def test_values_of_twelve_orders_of_magnitude_keep_their_own_digits(seed, loaded):
    """States lead to those of smaller rewards, so the values span the whole range too."""
    rng, n = np.random.default_rng(seed), STATES
    r = np.logspace(-6, 6, n)[:, None] * rng.uniform(0.1, 1, (n, 3))
    r[rng.integers(n), 1], r[rng.integers(n), 2] = -1e13, -np.inf
    p = np.zeros((n, 3, n))
    for s, a in np.ndindex(n, 3):
        np.add.at(p[s, a], rng.integers(max(s - 30, 0), s + 1, 4), 0.25)
    found, expected = (
        tu.solve(tu.Model.from_tensors(p, r, storage=each), gamma=0.9)
        for each in ("sparse", "dense")
    )
    assert torch.equal(found.policy, expected.policy)
    np.testing.assert_allclose(found.v, expected.v, rtol=1e-9)


@pytest.mark.parametrize("how", ["backward", "twice", "grad", "jacfwd"])
def test_derivatives(kind, how, both):
    logits = random_policy(0, STATES, 2).log()

    def job(model):
        def bound(x):
            j = tu.evaluate(model, x.softmax(-1), gamma=0.9, tolerance=0).expected_return()
            return j.value - 2 * j.std

        leaf = logits.clone().requires_grad_()
        if how == "grad":
            return [grad(bound)(logits)]
        if how == "jacfwd":
            return [jacfwd(lambda t: bound(t * logits))(logits.new_ones(()))]
        (slope,) = torch.autograd.grad(bound(leaf), leaf, create_graph=how == "twice")
        return torch.autograd.grad(slope[0, 0], leaf) if how == "twice" else [slope]

    both(job, model_of(kind, 2000))


def test_plain_torch_gives_the_gradient_of_the_kernels_on_a_large_model():
    log = tu.domains.sample_pairs(tu.domains.garnet(states=15_000, successors=7), 40, seed=0)
    model, policy = tu.estimate(log), random_policy(0, 15_000, 3).requires_grad_()

    def std(policy):
        return tu.evaluate(model, policy, gamma=0.5, tolerance=0).expected_return().std

    assert_close(torch.autograd.grad(std(policy), policy)[0], grad(std)(policy.detach()))


@pytest.mark.parametrize("name", ["grid:size=25", "garnet:states=625"])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-9, 1e-12])
def test_values_and_every_occupancy_keep_to_the_tolerance(name, tolerance, loaded):
    log = tu.domains.sample_pairs(tu.domains.make(name), 20, seed=0)
    start = np.random.default_rng(0).dirichlet([0.5] * 625)
    found, exact = (
        tu.solve(tu.estimate(log, storage=each), gamma=0.99, start=start, tolerance=tolerance)
        for each in ("sparse", "dense")
    )
    assert_close(found.v, exact.v, max(tolerance, 1e-11))
    np.testing.assert_allclose(found.occupancy(), exact.occupancy(), rtol=tolerance ** (1 / 3))
    assert_close(found.expected_return().std, exact.expected_return().std, tolerance ** (1 / 3))


def test_no_bit_of_a_result_depends_on_the_number_of_threads(large):
    def results(threads):
        torch.set_num_threads(threads)
        best, short = tu.solve(large, gamma=0.99), tu.solve(large, horizon=4)
        return best.policy, best.q, best.occupancy(), short.q, short.breakdown().adjoints[0]

    before = torch.get_num_threads()
    try:
        assert all(map(torch.equal, results(1), results(2)))
    finally:
        torch.set_num_threads(before)


def test_probes(kind, both):
    def job(model):
        return [tu.evaluate(model, "logged", gamma=0.9).probe_std(probes=6, seed=0).q_std]

    both(job, model_of(kind))


@pytest.mark.parametrize("estimator", ["empirical", "dirichlet"])
def test_a_batch_large_enough_for_the_kernels_equals_its_members(estimator):
    logs = [random_log(seed, states=40, rows=900, ending=0.02) for seed in range(5)]
    models = [tu.estimate(log, ESTIMATORS[estimator], dead_ends="unknown") for log in logs]
    batch = tu.stack(models * 82)
    assert dispatch.suits_members(batch.dynamics.frequencies)
    expected = torch.stack([tu.solve(model, gamma=0.95).policy for model in models])
    assert torch.equal(tu.solve(batch, gamma=0.95).policy[-5:], expected)


def test_rows_that_no_longer_fit_are_gathered_anew():
    model = tu.domains.garnet(states=60, actions=1).model(storage="sparse")
    weights, nothing = np.full((60, 1), 0.5), np.zeros(60)
    moves = CompiledMatrix(model.dynamics._compiled.rows, 60, weights, nothing, nothing)
    moves.renew(None)
    weights[:3] = 0.9
    moves.renew(np.arange(3, dtype=np.uint32))
    x = np.zeros(60)
    moves.improve(x, np.ones(60), 1e-6, 100)
    assert_close(1 + weights * model.tensors()[0][:, 0].numpy() @ x, x, 1e-5)


def test_rows_that_shrink_grow_or_loop_are_renewed_without_harm_to_the_others():
    model = tu.domains.garnet(states=60, actions=8).model(storage="sparse")
    p, nothing, random = model.tensors()[0].numpy(), np.zeros(60), np.random.default_rng(0)
    assert p[np.arange(60), :, np.arange(60)].any()
    weights = np.zeros((60, 8))
    weights[:, :2] = 0.45
    moves = CompiledMatrix(model.dynamics._compiled.rows, 60, weights, nothing, nothing)
    moves.renew(None)
    for states in np.tile(random.permutation(60), 2).astype(np.uint32).reshape(20, -1):
        chosen = np.arange(8) <= random.integers(3, size=(len(states), 1))
        weights[states] = 0.9 * random.permuted(chosen, axis=1) / chosen.sum(1, keepdims=True)
        moves.renew(states)
        x, b = np.zeros(60), random.random(60)
        moves.improve(x, b, 1e-6, 100)
        assert_close(b + np.einsum("sa,sat,t->s", weights, p, x), x, 1e-5)


def test_a_model_of_middling_size_gets_the_kernels_only_after_much_use():
    middling, small = (
        tu.domains.garnet(states=n).model(storage="sparse").dynamics for n in (500, 400)
    )
    used = [bool(middling.compiled()) for _ in range(dispatch.PATIENCE + 1)]
    assert used.index(True) == dispatch.PATIENCE - 1
    assert not small.compiled()


def test_a_small_job_does_not_import_numba():
    program = (
        "import sys, torchup as tu\n"
        "log = tu.domains.sample_pairs(tu.domains.garnet(states=1000), 5, seed=0)\n"
        "tu.solve(tu.estimate(log), gamma=0.9, xi=1).expected_return()\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
