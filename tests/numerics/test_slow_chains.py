"""Chains that barely mix are factored along their path."""

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close

import torchup as tu
from torchup.numerics.banded import banded
from torchup.numerics.matrix import TransitionMatrix


def walk(states, *, restarts=False, ends=False):
    """A log of steps to the right, or by 2, on shuffled states. Some may restart at one state."""
    rng = np.random.default_rng(0)
    place, action = np.repeat(np.arange(states), 8), np.tile([0, 1], 4 * states)
    after = place + 1 + action
    if restarts:
        after = np.where(rng.random(len(place)) < 0.05, 0, after)
    name = rng.permutation(states)
    return tu.Transitions(
        name[place],
        action,
        rng.normal(size=len(place)),
        name[after % states],
        terminated=(after >= states) & ends,
        n_states=states,
        n_actions=2,
    )


def chain_of(model):
    chain = tu.evaluate(model, "logged", gamma=0.999).point.chain
    return TransitionMatrix(model.layout.pattern, chain.terms)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [{}, {"restarts": True}, {"ends": True}])
def test_the_factors_give_what_dense_ones_do(estimator, shape):
    moves = chain_of(tu.estimate(walk(300, **shape), ESTIMATORS[estimator], storage="sparse"))
    b = torch.from_numpy(np.random.default_rng(0).normal(size=(300, 2)))
    matrix = torch.eye(300) - moves.to_dense()
    for adjoint, system in ((False, matrix), (True, matrix.T)):
        assert_close(banded(moves)(b, adjoint=adjoint), torch.linalg.solve(system, b))


def test_a_chain_that_would_fill_in_is_not_factored():
    log = tu.domains.sample_pairs(tu.domains.garnet(states=9000, actions=1), 20, seed=0)
    assert banded(chain_of(tu.estimate(log))) is None


def test_a_chain_that_can_be_neither_iterated_nor_factored_raises():
    """A long cycle, with jumps too rare to mix it."""
    n, rng = 9000, np.random.default_rng(0)
    steps = np.c_[np.ones(n, int), rng.integers(2250, size=(n, 3)) + np.array([2, 2252, 4502])]
    state, p = np.repeat(np.arange(n), 4), np.tile([1, 1e-12, 1e-12, 1e-12], n)
    entries = state, 0 * state, (state + steps.ravel()) % n, p, state == 0
    model = tu.Model.from_entries(*entries, n_states=n, n_actions=1)
    with pytest.raises(tu.ConvergenceError, match="mixes too slowly"):
        tu.evaluate(model, [0] * n, gamma=1 - 1e-8)


def test_a_long_cycle_has_its_closed_form():
    n, gamma = 6000, 0.99999
    state = torch.arange(n)
    entries = state, 0 * state, (state + 1) % n, torch.ones(n).double(), (state == 0).double()
    model = tu.Model.from_entries(*entries, n_states=n, n_actions=1)
    expected = gamma ** (-state % n).double() / (1 - gamma**n)
    assert_close(tu.solve(model, gamma=gamma).v, expected)
