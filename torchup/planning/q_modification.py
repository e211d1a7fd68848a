"""DUIPI-QM, which folds −ξσQ into Q in every sweep: Hans and Udluft (2010), equations 18, 19."""

from typing import NoReturn

import torch
from torch import Tensor

from torchup.errors import ConvergenceError
from torchup.numerics.safe import safe_sqrt
from torchup.planning.policies import greedy, uniform
from torchup.planning.problem import Problem
from torchup.propagation.bellman import state_values
from torchup.propagation.duipi import carried

_MAX_SWEEPS = 50_000
_CHECK_EVERY = 20
# A policy that keeps changing is averaged over this many sweeps, and then held.
_AVERAGED_SWEEPS = 200
# Values this many times the largest that rewards could explain have left for good.
_RUNAWAY = 1e6


def q_modification(problem: Problem) -> tuple[Tensor, Tensor, Tensor]:
    """The policy, and the modified Q and σQ² that are the fixed point under it."""
    model, gamma, noise = problem.model, problem.gamma, problem.model.noise
    squared, limit = model.dynamics.squared(), problem.limit(_MAX_SWEEPS)
    horizon = min(1 / max(1 - float(gamma), 1e-9), 1e3)
    free_sweeps = int(20 * horizon) + 100
    reward_scale = model.mean_reward.abs().max() + noise.reward_term.max().sqrt()
    tolerance = torch.finfo(model.dtype).eps ** 0.85
    policy = uniform(model)
    q = variance = torch.zeros_like(policy)
    for sweep in range(1, limit + 1):
        continuation = gamma * state_values(q, policy)
        local = noise.diagonal_variance(continuation, model.reward_offset)
        variance = local + carried(squared, state_values(variance, policy**2), gamma)
        mean = model.centred_backup(continuation) + model.reward_offset[..., None, None]
        previous, q = q, mean - problem.xi * safe_sqrt(variance)
        if sweep <= free_sweeps + _AVERAGED_SWEEPS:
            policy = policy + (greedy(model, q) - policy) / max(sweep - free_sweeps, 1)
        if sweep % _CHECK_EVERY == 0 or sweep == limit:
            residual, size = (q - previous).abs().amax((-2, -1)), q.abs().amax((-2, -1))
            if not size.max() <= _RUNAWAY * horizon * reward_scale:
                _fail(problem, f"diverged: Q reached {float(size.max()):.1e}")
            if (residual <= tolerance * size).all():
                return policy, q, variance
            problem.report(sweep, limit)
    _fail(problem, f"still moved Q by {float(residual.max()):.1e} after {limit:,} sweeps")


def _fail(problem: Problem, what: str) -> NoReturn:
    gamma = float(problem.gamma)
    safe = f"It is safe for |ξ| < 1 − γ = {1 - gamma:.3g}" if gamma < 1 else "It needs γ < 1"
    raise ConvergenceError(
        f"DUIPI-QM at ξ = {problem.xi:g} {what}. {safe}; use a smaller |xi| or another scheme."
    )
