"""Logs of equally long episodes, from (episodes, steps) arrays."""

import numpy as np

import torchup as tu


def episodic_log(state, action, reward, *, end="terminated", other_columns=None, **columns):
    """`state` has one more step than the rest."""
    episodes, steps = action.shape

    def flat(values):
        return np.broadcast_to(values, action.shape).ravel()

    return tu.Transitions(
        *map(flat, (state[:, :-1], action, reward, state[:, 1:])),
        episode=flat(np.arange(episodes)[:, None]),
        **{end: flat(np.arange(steps) == steps - 1)},
        **{name: flat(values) for name, values in columns.items()},
        other_columns={name: flat(values) for name, values in (other_columns or {}).items()},
    )


def trial(seed, *, effect=0.0, patients=300, weeks=12, reward=None, **columns):
    """Each patient keeps one drug, and has a chance of a good week that the state does not show."""
    random = np.random.default_rng(seed)
    drug = random.integers(2, size=(patients, 1))
    chance = (1 - effect) * random.beta(1, 1, (patients, 1)) + effect * drug
    good = (random.random((patients, weeks + 1)) < chance).astype(int)
    good[:, 0] = 0
    reward = good[:, 1:] if reward is None else reward
    return episodic_log(good, drug.repeat(weeks, 1), reward, **columns)


def always(action, states=2):
    return dict.fromkeys(range(states), action)
