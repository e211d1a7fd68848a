"""Under a horizon, a step's values depend only on later steps, so one pass backward chooses all."""

import torch
from torch import Tensor

from torchup.models.backup import backup
from torchup.numerics.safe import safe_sqrt
from torchup.planning import compiled_search
from torchup.planning.policies import greedy, uniform
from torchup.planning.problem import Problem
from torchup.propagation import stepwise
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.horizon import Horizon
from torchup.propagation.methods import Propagation


def highest_return(problem: Problem, length: int) -> FixedPoint:
    if compiled := problem.model.dynamics.compiled(steps=length):
        return compiled_search.backward(problem, compiled, length)
    model, v = problem.model, [torch.zeros_like(problem.model.centred_reward[..., 0])]
    policy: list[Tensor] = []
    for done in range(length):
        q = backup(model, problem.gamma * v[-1]).mean
        policy.append(greedy(model, q))
        v.append(state_values(q, policy[-1]))
        problem.report(done + 1, length)
    return problem.point(torch.stack(policy[::-1]), torch.stack(v[:0:-1]))


def highest_quantile(problem: Problem, length: int) -> FixedPoint:
    """The papers' rule, which here has a deterministic fixed point."""
    model, open_step = problem.model, uniform(problem.model)[None]
    if problem.method == "full":
        stepwise.check_affordable(
            problem.point(problem.at_every_step(open_step[0])), every_step=True
        )
    policy = open_step[:0]
    for steps in range(1, length + 1):
        point = FixedPoint(model, torch.cat([open_step, policy]), Horizon(problem.gamma, steps))
        std = safe_sqrt(Propagation(point, problem.method, problem.start).first_variances[0])
        policy = torch.cat([greedy(model, point.backup.mean - problem.xi * std)[None], policy])
        problem.report(steps, length)
    return problem.point(policy)
