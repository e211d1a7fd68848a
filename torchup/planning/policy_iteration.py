"""The policy of the highest expected return."""

from functools import partial

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, InputError
from torchup.planning import compiled_search
from torchup.planning.policies import best_actions, deterministic, first_of, greedy, uniform
from torchup.planning.problem import Problem
from torchup.planning.recurrence import with_one_class
from torchup.planning.termination import ending_actions, endless_states
from torchup.propagation.bellman import state_values
from torchup.propagation.contraction import MAX_SWEEPS
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.operators import OperatorPoint

_DOUBT = 32
_PLAIN_ROUNDS, _MOST_SWEEPS = 5, 256
_HEAD_START, _STATES_A_SWEEP = 32, 8


def policy_iteration(problem: Problem) -> FixedPoint:
    """An action is replaced only by one that is better beyond rounding, so ties cannot cycle."""
    if length := problem.criterion.horizon:
        return _backward_induction(problem, length)
    if problem.operator is not None:
        point = problem.point(uniform(problem.model))
        assert isinstance(point, OperatorPoint)
        return point.improved(partial(greedy, problem.model), problem.limit(MAX_SWEEPS))
    model, criterion = problem.model, problem.criterion
    episodic, average = criterion.needs_ends, criterion.average
    limit = problem.limit(1000 + model.n_states)
    values, done = None, 0
    if episodic:
        policy = deterministic(model, ending_actions(model))
    elif average:
        myopic = problem.at_every_step(greedy(model, model.centred_reward))
        policy = with_one_class(model, myopic, problem.start)
    elif compiled := model.dynamics.compiled():
        point, done = compiled_search.discounted(problem, compiled, limit)
        if point.searched is not None:
            return point
        policy, values = point.policy, point.guess
    else:
        policy = _head_start(problem)
    doubt, improvable = model.centred_reward.new_ones(()), None
    for iteration in range(done, limit):
        point, before = problem.point(policy, values), values
        q, values = point.centred_q, point.centred_v
        if improvable is not None and before is not None and not average:
            # A change that gained nothing followed rounding error, which is larger there.
            doubt = torch.where(improvable & (values <= before)[..., None], _DOUBT * doubt, doubt)
        best = best_actions(q, model.available, doubt * _size(point))
        first = first_of(model, best)
        if torch.equal(first, policy):
            return point
        improvable = ~(best & (policy > 0)).any(-1, keepdim=True)
        if not improvable.any():
            # The first of tied actions, whatever the path here; without a discount it might
            # have no values.
            return point if episodic or average else problem.point(first, values)
        policy = torch.where(improvable, first, policy)
        if not (episodic or average) and iteration - done >= _PLAIN_ROUNDS:
            policy = _look_ahead(
                problem, values, policy, min(2 ** (iteration - done), _MOST_SWEEPS)
            )
        if average:
            policy = with_one_class(model, policy, problem.start, improvable[..., 0])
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


def _backward_induction(problem: Problem, length: int) -> FixedPoint:
    """A step's values depend only on later steps, so one pass backward chooses all."""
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


def _size(point: FixedPoint) -> Tensor:
    """(*batch, S, 1) what the rounding error of V is relative to."""
    values = point.centred_v.abs()[..., None]
    largest = values.amax(-2, keepdim=True)
    if point.criterion.average:
        return largest
    # Below this, a sparse solve resolves nothing.
    return values.add_(largest, alpha=torch.finfo(values.dtype).eps ** 3)


def _head_start(problem: Problem) -> Tensor:
    """Value iteration while its choices change, for at most the cost of a few evaluations."""
    if (policy := compiled_search.head_start(problem)) is not None:
        return policy
    model, q, before = problem.model, problem.model.centred_reward, None
    for _ in range(min(model.n_states // _STATES_A_SWEEP, _HEAD_START)):
        v, choice = torch.where(model.available, q, -torch.inf).max(-1)
        if before is not None and torch.equal(choice, before):
            break
        q, before = model.centred_backup(problem.gamma * v), choice
    return greedy(model, q)


def _look_ahead(problem: Problem, v: Tensor, policy: Tensor, sweeps: int) -> Tensor:
    """A round carries news of a reward one state further, and so does a far cheaper sweep."""
    model = problem.model
    for _ in range(sweeps):
        q = model.centred_backup(problem.gamma * v)
        v = torch.where(model.available, q, -torch.inf).amax(-1)
    best = best_actions(q, model.available)
    return torch.where((best & (policy > 0)).any(-1, keepdim=True), policy, first_of(model, best))
