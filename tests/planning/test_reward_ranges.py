"""Rewards of any range, and inputs at the limits."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from support.random_models import assert_close, log_of, random_log, side_by_side

import torchup as tu

PRECISIONS = {torch.float64: (12, 1e-9), torch.float32: (6, 1e-3)}


def exact_values(p, r, gamma):
    """Policy iteration in rational numbers."""
    p, r = (np.vectorize(Fraction, otypes=[object])(x.double().numpy()) for x in (p, r))
    states, action = np.arange(len(p)), np.zeros(len(p), int)
    while True:
        rows = np.c_[np.eye(len(p), dtype=int) - gamma * p[states, action], r[states, action]]
        for i in states:
            rows[i] /= rows[i, i]
            rows -= np.outer(rows[:, i] * (states != i), rows[i])
        q = r + gamma * p @ rows[:, -1]
        if (q.max(-1) == q[states, action]).all():
            return q.astype(float)
        action = q.argmax(-1)


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_solve_equals_exact_policy_iteration_in_every_state(dtype, storage, seed):
    """States mostly lead to those of smaller rewards, so values span the whole range too."""
    rng, (orders, tolerance), n = np.random.default_rng(seed), PRECISIONS[dtype], 10
    scale = np.logspace(-orders / 2, orders / 2, n)[:, None]
    r = scale * rng.uniform(0.1, 1, (n, 3)) * rng.choice([-1, 1])
    r[rng.integers(n), rng.integers(3)] = -scale.max()
    p, order = np.zeros((n, 3, n)), rng.permutation(n)
    for s, a in np.ndindex(n, 3):
        np.add.at(p[s, a], rng.integers(max(s - 3, 0), min(s + 1 + (a == 0), n), 4), 0.25)
    p, r = torch.tensor(p[order][..., order], dtype=dtype), torch.tensor(r[order], dtype=dtype)
    # So many copies side by side are too large to be factored.
    copies = 41 if storage == "sparse" else 1
    found = tu.solve(side_by_side(p, r, copies, storage=storage), gamma=0.875)
    v, policy = found.v[-n:], found.policy[-n:]
    q = exact_values(p, r, Fraction(7, 8))
    np.testing.assert_allclose(v, q.max(-1), rtol=tolerance)
    np.testing.assert_allclose((policy * torch.tensor(q)).sum(-1), q.max(-1), rtol=tolerance)


@pytest.mark.parametrize("penalty", [-1e13, -np.inf])
@pytest.mark.parametrize("options", [{"gamma": 0.9}, {"horizon": 3}, {"average": True}], ids=str)
def test_a_penalty_decides_no_tie(penalty, options):
    model = tu.Model.from_tensors(np.ones((1, 3, 1)), [[1, 2, penalty]])
    found = tu.solve(model, **options).at_step(0)
    assert found.policy.tolist() == [[0, 1, 0]]
    assert found.q[0, 2] < -1e12


def test_minus_infinity_forbids_an_action():
    model = tu.Model.from_tensors(np.ones((1, 2, 1)), [[-5, -np.inf]], counts=3)
    for each in (model, tu.stack([model, model])):
        assert_close(tu.solve(each, gamma=0.5, xi=-1).v.mean(), -10)
        with pytest.raises(tu.InputError, match="−inf"):
            tu.evaluate(each, [1], gamma=0.5)


def test_a_long_corridor_is_walked_to_its_goal():
    length = 1001
    state, action = np.divmod(np.arange(2 * length), 2)
    after = np.maximum(state + 2 * action - 1, 0)
    entries = state, action, after, np.ones(2 * length), after == length
    found = tu.solve(tu.Model.from_entries(*entries, n_states=length, n_actions=2), gamma=0.95)
    assert found.policy[:, 1].all()
    np.testing.assert_allclose(found.v, 0.95 ** np.arange(length)[::-1], rtol=1e-9)


@pytest.mark.parametrize(
    ("penalty", "dtype"), [(-1e2, torch.float64), (-1e6, torch.float32), (-1e15, torch.float64)]
)
def test_an_avoided_penalty_leaves_the_rest_nearly_alone(penalty, dtype):
    log = tu.domains.sample_pairs(tu.domains.garnet(states=30), 50, seed=0)
    plain = tu.estimate(log, dtype=dtype)
    worst = tu.solve(plain, gamma=0.95).q[0].argmin()
    hit = (log.state == 0) & (log.action == worst)
    model = tu.estimate(log.with_fields(reward=log.reward + penalty * hit), dtype=dtype)
    for options in ({}, {"xi": 2}, {"xi": 1, "scheme": "safe"}):
        without, found = (
            tu.solve(x, gamma=0.95, **options).expected_return() for x in (plain, model)
        )
        assert abs(found.value - without.value) < without.std / 2
        assert 0.8 < found.std / without.std < 1.2
    q = tu.evaluate(model, "logged", gamma=0.95)
    assert_close(tu.bellman(q.q, *model.tensors(), q.policy, 0.95), q.q, 1e-5)


def log_with_a_pit(value, per_pair=50):
    """The worst action of state 0 leads to a state that nothing leaves, at γ = 0.95."""
    log = tu.domains.sample_pairs(tu.domains.garnet(states=30), per_pair, seed=0)
    falls = (log.state == 0) & (log.action == tu.solve(tu.estimate(log), gamma=0.95).q[0].argmin())
    pit = torch.full((4 * per_pair,), 30)
    return tu.Transitions(
        torch.cat([log.state, pit]),
        torch.cat([log.action, torch.arange(len(pit)) % 4]),
        torch.cat([log.reward, 0 * pit + 0.05 * value]),
        torch.cat([log.next_state.masked_fill(falls, 30), pit]),
    )


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("criterion", [{"gamma": 0.95}, {"horizon": 20}], ids=str)
def test_an_avoided_state_of_a_huge_value_leaves_sigma_nearly_alone(criterion, storage):
    mild, deep = (
        tu.solve(tu.estimate(log_with_a_pit(value), storage=storage), start=1, **criterion)
        for value in (0, -1e6)
    )
    assert 0.9 < deep.expected_return().std / mild.expected_return().std < 1.1


def test_sigma_shows_what_a_thin_pair_borrows_of_that_state():
    mild, deep = (
        tu.solve(tu.estimate(log_with_a_pit(value, 3)), gamma=0.95, start=1) for value in (0, -1e6)
    )
    j = tu.evaluate(deep.model, mild.policy, gamma=0.95, start=1).expected_return()
    assert 10 < mild.expected_return().value - j.value < 2 * j.std


@pytest.mark.parametrize("criterion", [{"gamma": 0.5}, {"horizon": 3}], ids=str)
def test_that_state_gives_every_method_and_batch_the_same_sigma(criterion):
    log = random_log(0, states=6, rows=80, ending=0)
    plain, model = (
        tu.estimate(
            log.with_fields(reward=log.reward - cost * (log.state == 2)), dead_ends="unknown"
        )
        for cost in (0, 1e4)
    )
    policy = torch.eye(3)[[0] * 6]
    batch = tu.evaluate(tu.stack([plain, model]), policy, **criterion).q_std
    for member, each in zip(batch, (plain, model), strict=True):
        assert_close(member, tu.evaluate(each, policy, method="autodiff", **criterion).q_std)


@pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
def test_a_guess_among_equal_rewards_is_not_passed_off_as_exact():
    log = log_of(*[("alive", "wait", 0.1, "alive")] * 8, *[("alive", "wait", 0.1, "dead")] * 2)
    with pytest.raises(tu.InputError, match="--dead-ends terminal"):
        tu.evaluate(tu.estimate(log), "logged", gamma=0.999, start="alive")


def test_an_exact_input_may_have_an_infinite_slope():
    assert_close(tu.propagate(lambda x: x[0].sqrt() + x[1], [0, 2], [0, 0.01]).std, 0.1)


def test_each_member_of_a_batch_has_its_range_checked():
    with pytest.raises(tu.InputError, match="use float64"):
        tu.Model.from_tensors(torch.ones(2, 1, 1, 1), torch.tensor([1, 1e-25]).view(2, 1, 1))


def test_a_batch_of_larger_models_is_right_on_two_threads():
    p = torch.rand(2, 160, 1, 160, generator=torch.manual_seed(0), dtype=torch.float64).softmax(-1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = tu.evaluate(tu.Model.from_tensors(p, p[..., 0]), [0] * 160, gamma=0.5).v
    finally:
        torch.set_num_threads(threads)
    assert_close(found, p[..., 0, 0] + 0.5 * (p[:, :, 0] @ found[..., None])[..., 0])


def test_what_cannot_be_done_is_refused_at_once():
    with pytest.raises(tu.InputError, match="reward_max"):
        tu.Dirichlet(1, 1e200)
    with pytest.raises(tu.InputError, match="mps lacks"):
        tu.estimate(random_log(0), device="mps")
    with pytest.raises(tu.TooLargeError, match="probes"):
        tu.solve(tu.estimate(random_log(0)), gamma=0.5).probe_std(probes=10**12, seed=0)


FOREST = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
PAID = np.array([[0, 0], [0, 1], [4, 2]])
BY_STATE = FOREST.transpose(1, 0, 2)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("p", "r", "actions_first"),
    [
        (FOREST, PAID, True),
        ([*map(sparse.csr_array, FOREST)], PAID, True),
        (
            [*map(sparse.csr_matrix, FOREST)],
            [sparse.csr_array(np.outer(x, [1] * 3)) for x in PAID.T],
            True,
        ),
        (sparse.csr_array(BY_STATE.reshape(6, 3)), PAID, None),
        (torch.tensor(BY_STATE).to_sparse(), PAID, None),
    ],
)
def test_the_forest_of_pymdptoolbox_in_any_container(p, r, actions_first, storage):
    model = tu.Model.from_tensors(p, r, actions_first=actions_first, storage=storage)
    assert model.storage == storage
    assert_close(tu.solve(model, average=True).expected_return().value, 3.24)


def test_a_shape_that_could_be_either_order_is_named():
    with pytest.warns(tu.TorchupWarning, match="actions_first"):
        tu.Model.from_tensors(FOREST, PAID.T)


def test_entries_may_come_from_numpy_and_pandas():
    columns = [pd.Series(x, index=[7, 9]) for x in ([0, 1], [0, 0], [1, 0], [1.0, 1.0], [1, 3])]
    model = tu.Model.from_entries(*columns, n_states=np.int64(2), n_actions=np.int32(1))
    assert_close(tu.solve(model, average=True).expected_return().value, 2)
