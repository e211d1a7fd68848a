"""The policy of the highest expected return."""

import torch

from torchup.errors import ConvergenceError, InputError
from torchup.planning.policies import best_actions, deterministic, greedy
from torchup.planning.problem import Problem
from torchup.planning.termination import ending_actions, endless_states, undiscounted
from torchup.propagation.fixed_point import FixedPoint


def policy_iteration(problem: Problem) -> FixedPoint:
    """An action is replaced only by one that is better beyond rounding, so ties cannot cycle."""
    model, episodic = problem.model, undiscounted(problem.gamma)
    if episodic:
        policy = deterministic(model, ending_actions(model))
    else:
        policy = greedy(model, model.centred_reward)
    limit = problem.limit(1000 + model.n_states)
    for iteration in range(limit):
        point = problem.point(policy)
        q = point.centred_q
        improvable = ~(best_actions(q, model.available) & (policy > 0)).any(-1, keepdim=True)
        if not improvable.any():
            return point
        policy = torch.where(improvable, greedy(model, q), policy)
        if episodic and (endless := endless_states(model, policy)).any():
            raise InputError(
                "At gamma = 1 there is no best policy: a loop earns reward and never ends, from "
                f"state {model.states.first_few(endless)}. Use a gamma below 1."
            )
        problem.report(iteration + 1, limit)
    residual = ((policy - point.policy) * q).sum(-1).max()
    raise ConvergenceError(
        f"Policy iteration could still gain {float(residual):.1e} after {limit:,} iterations. "
        "Raise max_iterations."
    )
