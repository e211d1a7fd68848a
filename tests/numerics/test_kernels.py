"""Each compiled twin against plain torch, on models that are small but treated as large."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, random_log, random_policy
from torch.func import grad, jacfwd

import torchup as tu
from torchup.models.backup import backup
from torchup.numerics import refinement
from torchup.numerics.kernels import dispatch, threads
from torchup.numerics.kernels.matrix import CompiledMatrix
from torchup.planning import compiled_search

STATES = 60


@pytest.fixture
def both(monkeypatch):
    """Runs a job plainly and on the kernels, and compares the tensors that it gives."""

    def compare(job, tolerance=1e-10):
        expected = job()
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "LARGE_ENTRIES", 0)
            patch.setattr(refinement, "DIRECT_STATES", 0)
            patch.setattr(threads, "LEAST_SHARE", 20)
            patch.setattr(torch, "get_num_threads", lambda: 3)
            patch.setattr(refinement, "_OCCUPANCY_ERROR", 1e-13)
            # No fallback may hide a kernel that fails.
            patch.delattr(refinement.Solver, "_plain")
            found = job()
        for ours, plain in zip(found, expected, strict=True):
            assert_close(ours, plain, tolerance)

    return compare


@pytest.fixture(params=[*ESTIMATORS, "given"])
def kind(request):
    return request.param


def model_of(kind, rows=1000, ending=0.02, **options):
    """So few rows leave pairs unseen, and pairs that only loop."""
    log = random_log(1, states=STATES, rows=rows, ending=ending)
    model = tu.estimate(log, ESTIMATORS.get(kind), storage="sparse", **options)
    if kind != "given":
        return model
    return tu.Model.from_tensors(*model.tensors(), counts=3, reward_std=0.1, storage="sparse")


def figures(solution):
    j = solution.expected_return()
    return solution.policy, solution.q, solution.occupancy(), j.value, j.std


@pytest.mark.parametrize("ending", [0, 0.02])
def test_backups(kind, ending, both):
    model = model_of(kind, 400, ending)
    x, y = torch.from_numpy(np.random.default_rng(0).normal(50, size=(2, STATES)))

    def job():
        first, second = backup(model, x), backup(model, y)
        return first.mean, first.variance, first.covariance(second)

    both(job, 1e-12)


@pytest.mark.parametrize("ending", [0, 0.02])
@pytest.mark.parametrize(
    "criterion", [{"gamma": 0.99}, {"horizon": 5, "gamma": 0.9}, {"average": True}], ids=str
)
def test_search_and_evaluation(kind, criterion, ending, both):
    model = model_of(kind, ending=ending)
    both(lambda: figures(tu.solve(model, **criterion)))
    both(lambda: figures(tu.evaluate(model, "logged", start=3, **criterion)))


def test_episodes_without_a_discount_and_duipi(kind, both):
    model = model_of(kind)
    both(lambda: figures(tu.evaluate(model, "logged", gamma=1)))
    both(lambda: [tu.evaluate(model, "logged", gamma=0.9, method="duipi").q_std])


@pytest.mark.parametrize("name", ["grid:size=12", "garnet:states=150", "deep-sea:size=10", "trap"])
def test_the_search_on_slow_chains_and_ties(name, both):
    model = tu.domains.make(name).model(storage="sparse")
    both(lambda: figures(tu.solve(model, gamma=0.99)))


def test_the_search_finishes_alone_where_nothing_ties(both, monkeypatch):
    monkeypatch.setattr(dispatch, "LARGE_ENTRIES", 0)
    monkeypatch.delattr(refinement.Solver, "solve")
    model = tu.domains.garnet(states=150).model(storage="sparse")
    found = tu.solve(model, gamma=0.99)
    assert_close(
        found.q, tu.solve(tu.domains.garnet(states=150).model(storage="dense"), gamma=0.99).q
    )


def test_the_search_keeps_to_what_is_available(both):
    allowed = torch.from_numpy(np.random.default_rng(0).random((STATES, 3)) < 0.5)
    allowed[:, 2] |= ~allowed.any(-1)
    model = model_of("empirical", available=allowed)
    for criterion in ({"gamma": 0.95}, {"horizon": 3}):
        both(lambda criterion=criterion: figures(tu.solve(model, min_count=3, **criterion)))


def test_the_search_keeps_to_the_limit_and_reports_progress(monkeypatch):
    monkeypatch.setattr(dispatch, "LARGE_ENTRIES", 0)
    model, reports = tu.domains.grid(size=12).model(storage="sparse"), []
    with pytest.raises(tu.ConvergenceError, match="after 2 iterations"):
        tu.solve(model, gamma=0.99, max_iterations=2, progress=lambda *each: reports.append(each))
    assert reports == [(1, 2), (2, 2)]


@pytest.mark.parametrize("seed", range(5))
def test_values_of_twelve_orders_of_magnitude_keep_their_own_digits(seed, monkeypatch):
    """States lead to those of smaller rewards, so the values span the whole range too."""
    rng, n = np.random.default_rng(seed), 40
    r = np.logspace(-6, 6, n)[:, None] * rng.uniform(0.1, 1, (n, 3))
    r[rng.integers(n), 1], r[rng.integers(n), 2] = -1e13, -np.inf
    p = np.zeros((n, 3, n))
    for s, a in np.ndindex(n, 3):
        np.add.at(p[s, a], rng.integers(max(s - 3, 0), s + 1, 4), 0.25)
    expected = tu.solve(tu.Model.from_tensors(p, r), gamma=0.9)
    monkeypatch.setattr(dispatch, "LARGE_ENTRIES", 0)
    monkeypatch.setattr(refinement, "DIRECT_STATES", 0)
    found = tu.solve(tu.Model.from_tensors(p, r, storage="sparse"), gamma=0.9)
    assert torch.equal(found.policy, expected.policy)
    np.testing.assert_allclose(found.v, expected.v, rtol=1e-9)


@pytest.mark.parametrize("how", ["backward", "twice", "grad", "jacfwd"])
def test_derivatives(kind, how, both):
    model, logits = model_of(kind, 400), random_policy(0, STATES).log()

    def bound(x):
        j = tu.evaluate(model, x.softmax(-1), gamma=0.9).expected_return()
        return j.value - 2 * j.std

    def job():
        leaf = logits.clone().requires_grad_()
        if how == "grad":
            return [grad(bound)(logits)]
        if how == "jacfwd":
            return [jacfwd(lambda t: bound(t * logits))(logits.new_ones(()))]
        (slope,) = torch.autograd.grad(bound(leaf), leaf, create_graph=how == "twice")
        return torch.autograd.grad(slope[0, 0], leaf) if how == "twice" else [slope]

    both(job)


@pytest.mark.parametrize("name", ["grid:size=30", "garnet:states=900"])
def test_every_entry_of_an_occupancy_keeps_to_its_stated_error(name, monkeypatch):
    model = tu.domains.make(name).model(storage="sparse")
    start = torch.from_numpy(np.random.default_rng(0).dirichlet([0.5] * 900))
    best = tu.solve(model, gamma=0.99)
    expected = best.occupancy(start)
    monkeypatch.setattr(dispatch, "LARGE_ENTRIES", 0)
    found = tu.evaluate(model, best.policy, gamma=0.99).occupancy(start)
    np.testing.assert_allclose(found, expected, rtol=5e-7)


def test_probes(kind, both, monkeypatch):
    monkeypatch.setattr("torchup.propagation.full.MAX_EXACT_STATES", 0)
    solution = tu.solve(model_of(kind), gamma=0.9)
    both(
        lambda: [
            tu.evaluate(solution.model, solution.policy, gamma=0.9)
            .probe_std(probes=6, seed=0)
            .q_std
        ],
        1e-2,
    )


@pytest.mark.parametrize("ending", [0, 0.02])
def test_the_head_start_of_a_dense_batch_is_nearly_the_best_policy(monkeypatch, kind, ending):
    logs = [random_log(seed, states=20, rows=400, ending=ending) for seed in range(5)]
    models = [tu.estimate(log, ESTIMATORS.get(kind), storage="dense") for log in logs]
    model = tu.stack(models)
    if kind == "given":
        model = tu.Model.from_tensors(*model.tensors(), counts=3)
    plain, starts, head_start = tu.solve(model, gamma=0.95), [], compiled_search.head_start
    monkeypatch.setattr(dispatch, "LARGE_BATCH", 0)
    monkeypatch.setattr(threads, "LEAST_SHARE", 20)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(
        compiled_search, "head_start", lambda job: starts.append(head_start(job)) or starts[-1]
    )
    assert torch.equal(tu.solve(model, gamma=0.95).policy, plain.policy)
    assert (starts[0] * plain.policy).sum(-1).mean() >= 0.98


def test_rows_that_no_longer_fit_are_gathered_anew():
    model = tu.domains.garnet(states=STATES, actions=1).model(storage="sparse")
    weights, nothing = np.full((STATES, 1), 0.5), np.zeros(STATES)
    moves = CompiledMatrix(model.dynamics._compiled.rows, STATES, weights, nothing, nothing)
    moves.renew(None)
    weights[:3] = 0.9
    moves.renew(np.arange(3, dtype=np.uint32))
    x = np.zeros(STATES)
    moves.improve(x, np.ones(STATES), 1e-6, 100)
    assert_close(1 + weights * model.tensors()[0][:, 0].numpy() @ x, x, 1e-5)


def test_rows_that_shrink_grow_or_loop_are_renewed_without_harm_to_the_others():
    model = tu.domains.garnet(states=STATES, actions=8).model(storage="sparse")
    p, nothing, random = model.tensors()[0].numpy(), np.zeros(STATES), np.random.default_rng(0)
    assert p[np.arange(STATES), :, np.arange(STATES)].any()
    weights = np.zeros((STATES, 8))
    weights[:, :2] = 0.45
    moves = CompiledMatrix(model.dynamics._compiled.rows, STATES, weights, nothing, nothing)
    moves.renew(None)
    for states in np.tile(random.permutation(STATES), 2).astype(np.uint32).reshape(20, -1):
        chosen = np.arange(8) <= random.integers(3, size=(len(states), 1))
        weights[states] = 0.9 * random.permuted(chosen, axis=1) / chosen.sum(1, keepdims=True)
        moves.renew(states)
        x, b = np.zeros(STATES), random.random(STATES)
        moves.improve(x, b, 1e-6, 100)
        assert_close(b + np.einsum("sa,sat,t->s", weights, p, x), x, 1e-5)


def test_a_model_of_middling_size_gets_the_kernels_only_after_much_use(monkeypatch):
    middling, small = (
        tu.domains.garnet(states=n).model(storage="sparse").dynamics for n in (500, 400)
    )
    monkeypatch.setattr(dispatch, "PATIENCE", 3)
    assert [bool(middling.compiled()) for _ in range(4)] == [False, False, True, True]
    assert not small.compiled()
    monkeypatch.setattr(dispatch, "has_numba", lambda: False)
    assert not middling.compiled()


def test_a_small_job_does_not_import_numba():
    program = (
        "import sys, torchup as tu\n"
        "log = tu.domains.sample_pairs(tu.domains.garnet(states=1000), 5, seed=0)\n"
        "tu.solve(tu.estimate(log), gamma=0.9, xi=1).expected_return()\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
