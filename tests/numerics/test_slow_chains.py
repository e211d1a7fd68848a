"""Chains that barely mix are factored along their path."""

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close

import torchup as tu
from torchup.numerics import banded, krylov, refinement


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


@pytest.fixture
def only_banded(monkeypatch):
    monkeypatch.setattr(refinement, "DIRECT_STATES", 0)
    monkeypatch.setattr(refinement, "_QUICKLY_FACTORED_STATES", 0)
    monkeypatch.setattr(refinement, "_LAST_RESORT_STATES", 0)
    monkeypatch.setattr(refinement, "_ROUNDS", 0)
    monkeypatch.setattr(banded, "_MOST_ENTRIES", 300 * 10)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [{}, {"restarts": True}, {"ends": True}])
def test_the_factors_give_what_dense_ones_do(estimator, shape, only_banded):
    figures = []
    for storage in ("sparse", "dense"):
        model = tu.estimate(walk(300, **shape), ESTIMATORS[estimator], storage=storage)
        solution = tu.evaluate(model, "logged", gamma=0.999, start=3)
        figures.append([solution.q, solution.occupancy(), solution.expected_return().std])
    for found, expected in zip(*figures, strict=True):
        assert_close(found, expected)


def test_a_chain_that_would_fill_in_is_not_factored(only_banded):
    model = tu.domains.garnet(states=300).model(storage="sparse")
    with pytest.raises(tu.ConvergenceError):
        tu.evaluate(model, [0] * 300, gamma=0.9)


def test_a_long_cycle_has_its_closed_form(monkeypatch):
    monkeypatch.setattr(krylov, "MOST_STEPS", 50)
    n, gamma = 6000, 0.99999
    state = torch.arange(n)
    entries = state, 0 * state, (state + 1) % n, torch.ones(n).double(), (state == 0).double()
    model = tu.Model.from_entries(*entries, n_states=n, n_actions=1)
    expected = gamma ** (-state % n).double() / (1 - gamma**n)
    assert_close(tu.solve(model, gamma=gamma).v, expected)
