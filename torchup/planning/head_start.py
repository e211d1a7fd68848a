"""A nearly optimal policy for a large sparse model, from rough evaluations.

Evaluating a policy exactly is wasted while its actions still change. So each round here takes one
exact backup, and removes only a part of the residual, in float32. `policy_iteration` then checks
the result, and mends what is left.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.models.backup import backup
from torchup.models.chain import Chain
from torchup.numerics import refinement
from torchup.numerics.transforms import largest
from torchup.planning.policies import deterministic, greedy, tie_tolerance
from torchup.planning.problem import Problem

# The rounds that the residual is given to halve.
_PATIENCE = 10
_STEPS = 24


class HeadStart(NamedTuple):
    """An (S, A) policy, its centred (S,) values if they are roughly known, and the rounds spent."""

    policy: Tensor
    values: Tensor | None = None
    rounds: int = 0


def head_start(problem: Problem, limit: int) -> HeadStart:
    """For γ < 1, in fewer than `limit` rounds. A model that is factored anyway needs none."""
    model = problem.model
    if model.storage == "dense" or model.n_states <= refinement.DIRECT_STATES:
        return HeadStart(greedy(model, model.centred_reward))
    barred = torch.zeros_like(model.centred_reward).masked_fill_(~model.available, -torch.inf)
    reward = model.centred_reward + barred
    v, q, action, rounds = torch.zeros_like(reward[:, 0]), reward, None, 0
    to_beat, deadline = math.inf, _PATIENCE
    while rounds < min(limit - 1, deadline):
        best, choice = q.max(-1)
        changing = 1.0
        if action is not None:
            gains = best - q.gather(-1, action[:, None])[:, 0]
            changing = int((gains > tie_tolerance(best.abs().max())).sum()) / len(v)
        if not changing:
            break
        action, residual, rounds = choice, best - v, rounds + 1
        if (size := largest(residual)) < to_beat:
            to_beat, deadline = size / 2, rounds + _PATIENCE
        chain = Chain.of([model.dynamics], problem.gamma * deterministic(model, action))
        v = v + chain.approach(residual, min(0.1, changing), _STEPS)
        q = backup(model, problem.gamma * v).mean.add_(barred)
        problem.report(rounds, limit)
    return HeadStart(greedy(model, q.nan_to_num(neginf=0)), v, rounds)
