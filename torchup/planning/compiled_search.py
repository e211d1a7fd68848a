"""The policy of the highest return on a large sparse model or dense batch, by the kernels."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchup.models.chain import Chain
from torchup.models.compiled import CompiledDynamics
from torchup.models.layout import DenseLayout, SparseLayout
from torchup.numerics.kernels import members, pairs
from torchup.numerics.kernels.dispatch import array, suits_members
from torchup.numerics.kernels.matrix import CompiledMatrix
from torchup.numerics.kernels.rows import Array, SparseRows
from torchup.numerics.kernels.threads import in_parts
from torchup.numerics.refinement import OWN_ROUNDING, ROUND_REDUCTION, Solver, rounding_error
from torchup.planning.policies import tie_tolerance
from torchup.planning.problem import Problem
from torchup.propagation.fixed_point import FixedPoint

# The rounds that the residual is given to halve.
_PATIENCE = 10
# The steps of BiCGSTAB in a round while actions change, at first, and after that.
_FEW_STEPS, _STEPS = 12, 200
# As many sweeps of a dense model cost about as much as a few rounds of policy iteration.
_MEMBER_SWEEPS = 100


class _Chooser:
    """Each state's best action, kept from one backup to the next; see `pairs.choose`."""

    def __init__(self, problem: Problem, dynamics: CompiledDynamics) -> None:
        model, self.dynamics, self.gamma = problem.model, dynamics, float(problem.gamma)
        self.reward, self._available = array(model.centred_reward), array(model.available)
        self.tolerance = float(tie_tolerance(problem.gamma.new_ones(())))
        self._action, self._changed = np.zeros((2, model.n_states), np.uint32)
        self._stands, self._moved = np.zeros(model.n_states), 0.0
        self._x = np.zeros(model.n_states, self.reward.dtype)

    def choose(self, v: Array | None, policy: Array, best: Array) -> tuple[Array, float]:
        """Backs up v, or 0. Gives the states that changed, and the least lead."""
        x = self._x[:0]
        if v is not None:
            x = self.gamma * v
            step = np.subtract(x, self._x, out=self._x)
            low, high = float(step.min()), float(step.max())
            if self.dynamics.n_outcomes > len(x):
                low, high = min(low, 0), max(high, 0)
            self._x, self._moved = x, self._moved + high - low
        given = *self.dynamics.backing_up(x), self.reward, self._available, self.tolerance
        out = self._action, self._stands, policy, best, self._changed

        def choose_part(first: int, last: int) -> tuple[Array, float]:
            end, lead = pairs.choose(*given, self._moved, out, first, last)
            return self._changed[first:end], lead

        changed, leads = zip(*in_parts(choose_part, len(best), len(given[0].values)), strict=True)
        return np.concatenate(changed), min(leads)


def head_start(problem: Problem) -> Tensor | None:
    """A near-best policy for each member of a dense batch; None if the kernels do not suit it.

    Most members are done after a few sweeps, and need not wait for the slowest.
    """
    model, dynamics = problem.model, problem.model.dynamics
    entries, shares, reward = dynamics.frequencies, dynamics.shares, model.centred_reward
    batch, (n_states, n_actions) = reward.shape[:-2], reward.shape[-2:]
    dense = isinstance(model.layout, DenseLayout) and entries.shape[:-3] == batch
    if not (dense and suits_members(entries, reward, dynamics.base_distribution, *shares)):
        return None

    def each(tensor: Tensor, rank: int = 2) -> Array:
        shape = tensor.shape[-rank:]
        return array(tensor.expand(*batch, *shape).reshape(batch.numel(), *shape))

    pairs_of_one, width = n_states * n_actions, entries.shape[-1]
    rows = SparseRows(
        np.arange(pairs_of_one + 1, dtype=np.uint32) * np.uint32(width),
        np.tile(np.arange(width, dtype=np.uint32), pairs_of_one),
        each(entries.flatten(-3), 1),
    )
    absent = reward.new_empty(0, 0)
    mixing = pairs.Shares(*(each(absent if share is None else share) for share in shares))
    given = rows, mixing, each(dynamics.base_distribution, 1), each(reward), each(model.available)
    policy = np.zeros_like(given[3])
    job = partial(members.iterate, *given, float(problem.gamma), _MEMBER_SWEEPS, policy)
    in_parts(job, len(policy), entries.numel())
    return torch.from_numpy(policy).view(reward.shape)


def backward(problem: Problem, dynamics: CompiledDynamics, length: int) -> FixedPoint:
    """The twin of `policy_iteration`'s backward induction."""
    chooser = _Chooser(problem, dynamics)
    policy = np.zeros((length, *chooser.reward.shape), chooser.reward.dtype)
    v = np.empty(policy.shape[:-1], policy.dtype)
    for step in reversed(range(length)):
        chooser.choose(v[step + 1] if step < length - 1 else None, policy[step], v[step])
        problem.report(length - step, length)
    return problem.point(torch.from_numpy(policy), torch.from_numpy(v))


def discounted(problem: Problem, dynamics: CompiledDynamics, limit: int) -> tuple[FixedPoint, int]:
    """For γ < 1: a point, and the rounds spent on it, which are fewer than `limit`.

    Evaluating a policy exactly is wasted while its actions still change. So a round takes one
    backup, and removes only as much of the residual as the share of changed actions warrants. A
    residual ρ leaves the values within ρ / (1 − γ) of the best.

    The point is `searched` if every value is right to its own size and no two actions are
    near a tie. If not, it is a head start for `policy_iteration`.
    """
    chooser, model, criterion = _Chooser(problem, dynamics), problem.model, problem.criterion
    rounding, leak = OWN_ROUNDING * rounding_error(model.dtype), 1 - chooser.gamma
    policy, weights = np.zeros_like(chooser.reward), np.empty_like(chooser.reward)
    v, best, left = np.zeros((3, len(policy)), policy.dtype)
    right = dynamics.base_distribution[: len(v)]
    moves = CompiledMatrix(dynamics.rows, dynamics.n_outcomes, weights, left, right)
    rounds, to_beat, deadline = 0, math.inf, _PATIENCE
    steps, before = _FEW_STEPS, math.inf
    while True:
        changed, lead = chooser.choose(v if rounds else None, policy, best)
        changed = changed if rounds else np.arange(len(v), dtype=np.uint32)
        if len(changed):
            dynamics.unmix_states(policy, chooser.gamma, changed, weights, left)
            moves.renew(changed)
        residual = best - v
        scale, size = (float(np.abs(each).max()) for each in (best, residual))
        # The error must be too small to undo the least lead.
        share = max(rounding, leak * min(criterion.tolerance, lead / (4 * scale or 1)))
        converged = size <= share * scale
        settled = converged and (np.abs(residual) <= share * np.abs(best)).all()
        if converged and not settled:
            share, converged = rounding, size <= rounding * scale
        if converged or rounds >= min(limit - 1, deadline) or not math.isfinite(size):
            break
        rounds += 1
        if size < to_beat:
            to_beat, deadline = size / 2, rounds + _PATIENCE
        if rounds > 3 and len(changed) > before:
            # The last evaluation was so rough that it misled the choice.
            steps = min(2 * steps, _STEPS)
        before, enough = len(changed), max(ROUND_REDUCTION, share * scale / size / 8)
        reduction = min(0.05, max(before / len(v) / 2, enough))
        moves.improve(v, residual, reduction, steps if before else _STEPS)
        problem.report(rounds, limit)
    point = problem.point(torch.from_numpy(policy), torch.from_numpy(best))
    if not (settled and lead > 2 * chooser.tolerance * scale):
        return point, rounds
    assert isinstance(model.layout, SparseLayout)
    own, lent, base = map(torch.from_numpy, (weights, left, right))
    solver = Solver(model.layout.pattern, criterion.tolerance, moves)
    return replace(
        point, searched=Chain(model.layout, model.dynamics.frequencies, own, lent, base, solver)
    ), rounds
