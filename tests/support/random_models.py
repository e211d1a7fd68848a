"""Seeded random logs and policies."""

import numpy as np
import torch

import torchup as tu

ESTIMATORS = {
    "empirical": tu.Empirical(),
    "dirichlet": tu.Dirichlet(0.2, 1.5),
    "deterministic": tu.Dirichlet(0.05, deterministic_rewards=True),
    "frequentist": tu.Frequentist(2.0),
}


def random_log(seed, *, states=5, actions=3, rows=60, ending=0.15, offset=0.0):
    """Thin on purpose: some pairs are seen once or never, and the last state is never acted in."""
    rng = np.random.default_rng(seed)
    return tu.Transitions(
        state=rng.integers(0, max(states - 1, 1), rows),
        action=rng.choice(actions, rows, p=rng.dirichlet(np.ones(actions))),
        reward=rng.normal(1, 1, rows) + offset,
        next_state=rng.integers(0, states, rows),
        terminated=rng.random(rows) < ending,
        n_states=states,
        n_actions=actions,
    )


def random_policy(seed, states=5, actions=3):
    return torch.from_numpy(np.random.default_rng(seed).dirichlet(np.ones(actions), states))


def side_by_side(p, r, copies, **options):
    """A large model with a known answer: copies of (S, A, S) and (S, A) that never meet."""
    (state, action, after), (n, n_actions) = p.nonzero().T, r.shape
    shift = n * torch.arange(copies).repeat_interleave(len(state))
    places = [state.repeat(copies) + shift, action.repeat(copies), after.repeat(copies) + shift]
    shape = n * copies, n_actions, n * copies
    big = torch.sparse_coo_tensor(
        torch.stack(places), p[p != 0].repeat(copies), shape, check_invariants=True
    )
    return tu.Model.from_tensors(big, r.repeat(copies, 1), **{"storage": "sparse"} | options)


def log_of(*rows, **options):
    """A log from (state, action, reward, next state[, terminated]) rows."""
    state, action, reward, next_state, *ended = map(list, zip(*rows, strict=True))
    terminated = ended[0] if ended else None
    return tu.Transitions(state, action, reward, next_state, terminated=terminated, **options)


def assert_close(value, reference, tolerance=1e-9):
    """Relative to the largest reference value."""
    value, reference = (torch.as_tensor(x, dtype=torch.float64).cpu() for x in (value, reference))
    scale = float(reference.detach().abs().max())
    torch.testing.assert_close(value, reference, rtol=0, atol=tolerance * scale + 1e-14)
