"""The policy of the highest return on a large sparse model or dense batch, by the kernels."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchup.models.compiled import CompiledDynamics
from torchup.models.layout import DenseLayout
from torchup.numerics.kernels import members, pairs
from torchup.numerics.kernels.dispatch import array, suits_members
from torchup.numerics.kernels.matrix import CompiledMatrix
from torchup.numerics.kernels.rows import Array, Rows
from torchup.numerics.kernels.threads import in_parts
from torchup.numerics.refinement import OWN_ROUNDING, ROUND_REDUCTION, rounding_error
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
    def __init__(self, problem: Problem, dynamics: CompiledDynamics) -> None:
        model, self.dynamics, self.gamma = problem.model, dynamics, float(problem.gamma)
        self.reward, self._available = array(model.centred_reward), array(model.available)
        self.tolerance = float(tie_tolerance(problem.gamma.new_ones(())))
        self.q, self._changed = self.reward.copy(), np.empty(model.n_states, np.uint32)

    def back_up(self, v: Array) -> None:
        self.dynamics.expect(self.gamma * v, self.reward, self.q)

    def choose(self, policy: Array, best: Array) -> tuple[Array, float]:
        """The states that changed, and the least lead; see `pairs.choose`."""
        given = self.q, self._available, self.tolerance, policy, best, self._changed

        def choose_part(first: int, last: int) -> tuple[Array, float]:
            end, lead = pairs.choose(*given, first, last)
            return self._changed[first:end], lead

        changed, leads = zip(*in_parts(choose_part, len(best), policy.size), strict=True)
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
    rows = Rows(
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
    """The twin of `backward_induction.highest_return`."""
    chooser = _Chooser(problem, dynamics)
    policy = np.zeros((length, *chooser.q.shape), chooser.q.dtype)
    v = np.empty(policy.shape[:-1], policy.dtype)
    for step in reversed(range(length)):
        if step < length - 1:
            chooser.back_up(v[step + 1])
        chooser.choose(policy[step], v[step])
        problem.report(length - step, length)
    return problem.point(torch.from_numpy(policy), torch.from_numpy(v))


def discounted(problem: Problem, dynamics: CompiledDynamics, limit: int) -> tuple[FixedPoint, int]:
    """For γ < 1: a point, and the rounds spent on it, which are fewer than `limit`.

    Evaluating a policy exactly is wasted while its actions still change. So a round takes one exact
    backup, and removes only as much of the residual as the share of changed actions warrants.

    The point has a `settled_q` if every value is right to its own size and no two actions are
    near a tie. If not, it is a head start for `policy_iteration`.
    """
    chooser, rounding = (
        _Chooser(problem, dynamics),
        OWN_ROUNDING * rounding_error(problem.model.dtype),
    )
    policy, weights = np.zeros_like(chooser.q), np.empty_like(chooser.q)
    v, best, left = np.zeros((3, len(policy)), policy.dtype)
    right = dynamics.base_distribution[: len(v)]
    moves = CompiledMatrix(dynamics.rows, dynamics.n_outcomes, weights, left, right)
    rounds, to_beat, deadline = 0, math.inf, _PATIENCE
    steps, before = _FEW_STEPS, math.inf
    while True:
        changed, lead = chooser.choose(policy, best)
        residual = best - v
        scale, size = (float(max(each.max(), -each.min())) for each in (best, residual))
        converged = size <= rounding * scale
        if converged or rounds >= min(limit - 1, deadline) or not math.isfinite(size):
            break
        rounds += 1
        if size < to_beat:
            to_beat, deadline = size / 2, rounds + _PATIENCE
        if len(changed):
            dynamics.unmix_states(policy, chooser.gamma, changed, weights, left)
            moves.renew(changed)
        if rounds > 3 and len(changed) > before:
            # The last evaluation was so rough that it misled the choice.
            steps = min(2 * steps, _STEPS)
        before, enough = len(changed), max(ROUND_REDUCTION, rounding * scale / size / 8)
        reduction = min(0.2, max(2 * before / len(v), enough))
        moves.improve(v, residual, reduction, steps if before else _STEPS)
        chooser.back_up(v)
        problem.report(rounds, limit)
    point = problem.point(torch.from_numpy(policy), torch.from_numpy(best))
    clear = converged and lead > 2 * chooser.tolerance * scale
    if clear and (np.abs(residual) <= rounding * np.abs(best)).all():
        point = replace(point, settled_q=torch.from_numpy(chooser.q))
    return point, rounds
