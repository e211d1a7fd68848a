"""The policy of the highest expected return."""

import torch

from torchup.errors import ConvergenceError, InputError
from torchup.planning.head_start import HeadStart, head_start
from torchup.planning.policies import best_actions, deterministic, first_of
from torchup.planning.problem import Problem
from torchup.planning.termination import ending_actions, endless_states, undiscounted
from torchup.propagation.fixed_point import FixedPoint


def policy_iteration(problem: Problem) -> FixedPoint:
    """An action is replaced only by one that is better beyond rounding, so ties cannot cycle."""
    model, episodic = problem.model, undiscounted(problem.gamma)
    limit = problem.limit(1000 + model.n_states)
    if episodic:
        policy, values, done = HeadStart(deterministic(model, ending_actions(model)))
    else:
        policy, values, done = head_start(problem, limit)
    for iteration in range(done, limit):
        point = problem.point(policy, values)
        q, values = point.centred_q, point.centred_v
        best = best_actions(q, model.available)
        first = first_of(model, best)
        if torch.equal(first, policy):
            return point
        improvable = ~(best & (policy > 0)).any(-1, keepdim=True)
        if not improvable.any():
            # The first of tied actions, whatever the path here; at γ = 1 it might never end.
            return point if episodic else problem.point(first, values)
        policy = torch.where(improvable, first, policy)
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
