"""Each half of a log teaches dynamics, and the other half checks them."""

from functools import cached_property

import numpy as np

from torchup.data.folds import Folds
from torchup.learners.bumps import Bumps
from torchup.learners.dynamics import LearnedDynamics, Rows
from torchup.learners.encoding import Array
from torchup.learners.habits import Habits
from torchup.learners.rollouts import Pilot
from torchup.learners.space import Space
from torchup.learners.task import Task
from torchup.policies.choices import Policy

# Each replay of a held-out row adds its noise, so a small log gets more pairs of them.
_REPLAYED_ROWS, _PAIRS = 10_000, (2, 8)
# A function of the basis with a smaller variance counts as constant.
_FLAT = 1e-3


class Half:
    """All that one half of the log teaches, whatever the policy and the starts."""

    def __init__(self, task: Task, seen: Array, held_out: Array) -> None:
        self.task, self.seen, self.held_out = task, seen, held_out
        self.space, self.rows, self.habits = task.shared("space", lambda: _setting(task))
        self.mass = mass_of(task)
        self.dynamics = LearnedDynamics(task, self.space, self.rows, self.mass, seen, held_out)
        own, relevance = self.rows.at(seen), self.dynamics.relevance.copy()
        if (task.horizon or 1) > 1:
            relevance[-1] = 1
        code = self.space.code(own.state, own.step)
        self.bumps = Bumps(self.space, code, own.action, relevance, task.seed)
        self.random = np.random.default_rng([task.seed, held_out[0]])
        self.unseen = self.rows.at(held_out)
        self.code = self.space.code(self.unseen.state, self.unseen.step)

    @staticmethod
    def both(task: Task) -> list["Half"]:
        def fit() -> list[Half]:
            count, progress = min(task.folds.count, 2), task.folds.progress
            folds = Folds.of(task.log, count=count, seed=task.seed, progress=progress)
            return folds.cross_fit(lambda seen, held_out: Half(task, seen, held_out))

        return task.shared("halves", fit)

    def pilot(self, policy: Policy) -> Pilot:
        """Every policy meets the same random numbers, so that some of their chance cancels."""
        random = np.random.default_rng([self.task.seed, self.held_out[0], 1])
        return Pilot(self.task, self.space, self.habits, policy, random)

    @cached_property
    def replayed(self) -> list[Rows]:
        """The held-out rows as the dynamics would have them, several times."""
        pairs = np.clip(_REPLAYED_ROWS // len(self.held_out), *_PAIRS)
        return [self.replay(self.unseen.action, self.random) for _ in range(2 * pairs)]

    def replay(self, action: Array, random: np.random.Generator) -> Rows:
        return self.dynamics.step(self.unseen.state, self.unseen.step, self.code, action, random)[0]

    def weights(self, visits: Array, logged: Array) -> tuple[Array, Array]:
        """w at the held-out rows, and the signed weights that it comes from.

        Those are the adjoint of a ridge regression on the dynamics' basis, whose prior expects a
        misfit as large as the noise. True weights are never negative, so w is their positive part,
        scaled to the same sum. Where the log chooses, w depends on the state alone.
        """
        weight, signed = np.zeros((2, len(logged)))
        for wanted, rows, is_own in zip(visits, (~logged, logged), (True, False), strict=True):
            if not (wanted[-1] and rows.any()):
                continue
            actions = self.space.action_code(self.unseen.action[rows])
            basis = self.dynamics.basis(
                np.hstack([self.code[rows], actions if is_own else 0 * actions])
            )
            mass = (self.mass if is_own else self.task.mass)[self.held_out[rows]]
            centre = mass @ basis / mass.sum()
            unit = np.sqrt(basis.var(0, np.float64) + _FLAT)
            basis, lack = (basis - centre) / unit, (wanted - wanted[-1] * centre) / unit
            slopes = np.linalg.solve(basis.T * mass @ basis + len(lack) * np.eye(len(lack)), lack)
            signed[rows] = mass * (wanted[-1] / mass.sum() + basis @ slopes)
            weight[rows] = signed[rows].clip(0) * wanted[-1] / signed[rows].clip(0).sum()
        return weight, signed


def _setting(task: Task) -> tuple[Space, Rows, Habits]:
    space, rows = Space(task), Rows.of(task)
    return space, rows, Habits(task, space, rows)


def mass_of(task: Task) -> Array:
    """(N,) the sampling weights over the known propensities, which undoes what those knew."""
    if not task.logging.is_known:
        return task.mass
    action, mass = task.log.action.numpy(), task.mass / task.logging.taken
    return mass * np.bincount(action, task.mass)[action] / np.bincount(action, mass)[action]
