"""Learned values: a first guess at a policy's Q, and the bumps that mend its errors."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import solve_triangular
from torch import Tensor

from torchup.learners.dynamics import Rows
from torchup.learners.encoding import Array
from torchup.learners.halves import Half
from torchup.learners.rollouts import Pilot, Runs, choices_at, joined, shaped
from torchup.learners.task import Task
from torchup.policies.choices import Choices

# (N, A) values of states at their steps; or (N, 1), of the continuous actions that are given.
Values = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_FIT_ROWS, _BATCH_ROWS = 4000, 1024


def of_options(values: Values, states: Tensor, step: Tensor, options: Array | Choices) -> Tensor:
    """(N,) Q of one action for each state, or V of a policy's choices."""
    if isinstance(options, Choices):
        if options.actions is None:
            return (values(states, step, None) * options.chances).sum(1)
        return torch.cat([values(states, step, x) for x in options.actions.unbind(1)], 1).mean(1)
    actions = torch.from_numpy(options)
    if actions.ndim > 1:
        return values(states, step, actions)[:, 0].clone()
    return values(states, step, None).gather(1, actions[:, None])[:, 0]


def drawn(mass: Array, size: int, random: np.random.Generator) -> Array:
    """Evenly spaced draws in proportion to a mass, so that equal rows come equally often."""
    order = random.permutation(len(mass))
    places = (np.arange(size) + random.random()) / size * mass.sum()
    return order[np.searchsorted(mass[order].cumsum(), places).clip(max=len(mass) - 1)]


def lessons(half: Half, pilot: Pilot, runs: Runs) -> tuple[Rows, Choices]:
    """The steps to learn Q from: logged ones, and simulated ones from where the policy goes."""
    logged, simulated = (
        drawn(mass, min(len(mass), _FIT_ROWS), pilot.random)
        for mass in (half.mass[half.seen], runs.weight)
    )
    own = half.rows.at(half.seen[logged])
    onward = joined([pilot.onward(own), choices_at(runs.onward, simulated)])
    return Rows.joined([own, runs.rows.at(simulated)]), onward


class Valuation:
    """Q = guess + ψθ, where θ solves Σ ψ δ = penalty · θ: least-squares temporal differences."""

    def __init__(
        self, half: Half, pilot: Pilot, guess: Values, rows: Rows, onward: Choices
    ) -> None:
        self.half, self.pilot, self._guess = half, pilot, guess
        self._theta = np.zeros(len(half.bumps.penalty))
        errors = self.errors(rows, onward)
        gram, vector = half.bumps.penalty.copy(), self._theta.copy()
        flow = np.zeros_like(gram)
        for some in _batches(len(errors)):
            part = rows.at(some)
            here = half.bumps(half.space.code(part.state, part.step), part.action)
            there = half.bumps(
                half.space.code(part.next_state, part.step + 1), choices_at(onward, some)
            )
            there *= half.task.gamma * part.goes_on[:, None]
            gram += here.T @ here
            flow += here.T @ there
            vector += errors[some] @ here
        self._theta = _fixed_point(half.task, gram, flow, vector)

    def __call__(self, states: Array, step: Array, options: Array | Choices) -> Array:
        """As `of_options`."""
        given = shaped(self.half.task, states), torch.from_numpy(step)
        found = of_options(self._guess, *given, options).numpy()
        for rows in _batches(len(states)) if self._theta.any() else ():
            some = choices_at(options, rows) if isinstance(options, Choices) else options[rows]
            code = self.half.space.code(states[rows], step[rows])
            found[rows] += self.half.bumps.times(self._theta, code, some)
        return found

    def next_v(self, rows: Rows, onward: Choices | None = None) -> Array:
        return rows.goes_on * self(
            rows.next_state, rows.step + 1, onward or self.pilot.onward(rows)
        )

    def backup(self, rows: Rows, onward: Choices | None = None) -> Array:
        return rows.reward + self.half.task.gamma * self.next_v(rows, onward)

    def errors(self, rows: Rows, onward: Choices | None = None) -> Array:
        return self.backup(rows, onward) - self(rows.state, rows.step, rows.action)

    def missed(self, runs: Runs) -> Array:
        """For each run, what it earns beyond Q of its first step, times its share of all runs."""
        return np.bincount(runs.run, runs.weight * self.errors(runs.rows, runs.onward))


def _fixed_point(task: Task, gram: Array, flow: Array, vector: Array) -> Array:
    """θ with (gram − flow) θ = vector, but for directions that no true value function has.

    A true error carries over at most as many steps as count. Off the policy, the equation can have
    a direction that multiplies it far more, and that one is damped.
    """
    whiten = solve_triangular(np.linalg.cholesky(gram), np.eye(len(gram)), lower=True)
    left, sizes, right = np.linalg.svd(whiten @ (gram - flow) @ whiten.T)
    least = max(1 - task.gamma, 1 / (task.horizon or len(task.log))) / 2
    return (vector @ whiten.T @ left * sizes / sizes.clip(least) ** 2) @ right @ whiten


def _batches(size: int) -> list[slice]:
    return [slice(start, start + _BATCH_ROWS) for start in range(0, size, _BATCH_ROWS)]
