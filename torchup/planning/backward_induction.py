"""Under a horizon, a step's values depend only on later steps, so one pass backward chooses all."""

from dataclasses import replace

import torch
from torch import Tensor

from torchup.numerics.safe import safe_sqrt
from torchup.planning import compiled_search
from torchup.planning.policies import greedy, uniform
from torchup.planning.problem import Problem
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.horizon import HorizonPoint
from torchup.propagation.methods import Propagation


def highest_return(problem: Problem, length: int) -> FixedPoint:
    if compiled := problem.model.dynamics.compiled(steps=length):
        return compiled_search.backward(problem, compiled, length)
    model, v = problem.model, [torch.zeros_like(problem.model.centred_reward[..., 0])]
    policy: list[Tensor] = []
    for done in range(length):
        q = model.centred_backup(problem.gamma * v[-1])
        policy.append(greedy(model, q))
        v.append(state_values(q, policy[-1]))
        problem.report(done + 1, length)
    return problem.point(torch.stack(policy[::-1]), torch.stack(v[:0:-1]))


def highest_quantile(problem: Problem, length: int) -> FixedPoint:
    """The papers' rule, which here has a deterministic fixed point."""
    model, open_step = problem.model, uniform(problem.model)[None]
    if problem.method == "full":
        whole = HorizonPoint(model, problem.at_every_step(open_step[0]), problem.criterion)
        whole.check_affordable(every_step=True)
    policy = open_step[:0]
    for steps in range(1, length + 1):
        criterion = replace(problem.criterion, horizon=steps)
        point = HorizonPoint(model, torch.cat([open_step, policy]), criterion)
        q = model.centred_backup(point.continuation[0])
        std = safe_sqrt(Propagation(point, problem.method, problem.start).first_variances[0])
        policy = torch.cat([greedy(model, q - problem.xi * std)[None], policy])
        problem.report(steps, length)
    return problem.point(policy)
