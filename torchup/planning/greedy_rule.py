"""The papers' rule, argmax(Q − ξσQ): Hans and Udluft (2010), equation 17.

It often has no deterministic fixed point, and plain iteration then cycles.
"""

from dataclasses import replace

import torch
from torch import Tensor

from torchup.numerics.safe import safe_sqrt
from torchup.planning.policies import best_actions, greedy, uniform
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem
from torchup.planning.solution import Solution
from torchup.propagation.fixed_point import FixedPoint, sweep_work
from torchup.propagation.horizon import HorizonPoint
from torchup.propagation.probes import probed_variances

_SWEEPS = 100
# Past this size, a sparse model's exact σQ is renewed only in the sweeps 1, 2, 4, 8 and so on.
QUICK_STATES = 1000
# Where no exact σQ is to be had, each of so many sweeps draws probes, as many as this work allows.
_PROBED_SWEEPS, _PROBING_WORK = 24, 3e7
_LEAST_PROBES, _MOST_PROBES = 12, 256


def _scores(problem: Problem, policy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Q − ξσQ, Σ start·(V − ξσV), and σQ."""
    solution = Solution(problem.point(policy), problem.method, problem.start)
    point = solution.point
    score = point.centred_return(problem.start) - problem.xi * solution.mean_value_std()
    return point.centred_q - problem.xi * solution.q_std, score, solution.q_std


def follow_rule(problem: Problem, *, every_choice: bool) -> FixedPoint:
    """The rule's deterministic fixed point if one turns up, else the mean of its choices.

    Sweep t moves 1/t of the probability to the greedy actions. A choice is evaluated on its own if
    it may be a fixed point: the mean led to it twice running. With `every_choice` all are, and the
    one with the highest Σ start·(V − ξσV) takes the mean's place.
    """
    if length := problem.criterion.horizon:
        return _follow_backward(problem, length)
    model, limit = problem.model, problem.limit(_SWEEPS)
    first = policy_iteration(problem.as_subtask())
    if problem.method == "full" and problem.operator is None and not first.affordable():
        return _follow_probes(problem, first, every_choice=every_choice)
    neutral = first.policy
    slow = problem.method == "full" and model.storage == "sparse" and model.n_states > QUICK_STATES
    mean = best = choice = tested = neutral
    of_pairs, best_score, std = _scores(problem, mean)
    settled = _is_greedy(problem, neutral, of_pairs)
    for sweep in range(1, limit + 1):
        if settled.all():
            break
        if stale := slow and sweep.bit_count() > 1:
            of_pairs = problem.point(mean).centred_q - problem.xi * std
        elif sweep > 1:
            of_pairs, _, std = _scores(problem, mean)
        previous, choice = (choice, problem.with_values(greedy(model, of_pairs), neutral))
        worth_testing = (every_choice | _same(choice, previous)) & (not stale)
        if (due := ~settled & worth_testing & ~_same(choice, tested)).any():
            tested = torch.where(due[..., None, None], choice, tested)
            own_pairs, score, _ = _scores(problem, choice)
            fixed = due & _is_greedy(problem, choice, own_pairs)
            better = due & (fixed | (score > best_score))
            best = torch.where(better[..., None, None], choice, best)
            best_score, settled = torch.where(better, score, best_score), settled | fixed
        mean = mean + (choice - mean) / sweep
        problem.report(sweep, limit)
    return problem.point(
        best if every_choice else torch.where(settled[..., None, None], best, mean)
    )


def _follow_backward(problem: Problem, length: int) -> FixedPoint:
    """A step's values depend only on later steps, so one pass backward finds the fixed point."""
    model, open_step = problem.model, uniform(problem.model)[None]
    if problem.method == "full":
        whole = HorizonPoint(model, problem.at_every_step(open_step[0]), problem.criterion)
        whole.check_affordable(every_step=True)
    policy = open_step[:0]
    for steps in range(1, length + 1):
        criterion = replace(problem.criterion, horizon=steps)
        point = HorizonPoint(model, torch.cat([open_step, policy]), criterion)
        q = model.centred_backup(point.continuation[0])
        std = Solution(point, problem.method, problem.start).at_step(0).q_std
        policy = torch.cat([greedy(model, q - problem.xi * std)[None], policy])
        problem.report(steps, length)
    return problem.point(policy)


def _follow_probes(problem: Problem, neutral: FixedPoint, *, every_choice: bool) -> FixedPoint:
    """The same on estimates of σQ², which are averaged over the sweeps.

    Later sweeps weigh more, there and in the policy. The noise leaves no fixed point to find.
    """
    limit = problem.limit(_PROBED_SWEEPS)
    point = best = problem.point(problem.at_every_step(neutral.policy), neutral.centred_v)
    variance = torch.zeros_like(point.policy)
    best_score = _probed_score(problem, point) if every_choice else None
    for sweep in range(1, limit + 1):
        variance = variance.lerp(_probed(point, sweep)[0], 2 / (sweep + 1))
        choice = greedy(problem.model, point.centred_q - problem.xi * safe_sqrt(variance))
        choice = problem.with_values(choice, neutral.policy)
        if best_score is not None:
            score = _probed_score(problem, problem.point(choice))
            better, best_score = score > best_score, score.maximum(best_score)
            best = problem.point(torch.where(better[..., None, None], choice, best.policy))
        point = problem.point(point.policy.lerp(choice, 2 / (sweep + 1)), point.centred_v)
        problem.report(sweep, limit)
    return best if every_choice else point


def _probed(point: FixedPoint, seed: int) -> tuple[Tensor, Tensor]:
    probes = int(_PROBING_WORK / sweep_work(point.model))
    return probed_variances(point, min(max(probes, _LEAST_PROBES), _MOST_PROBES), seed)


def _probed_score(problem: Problem, point: FixedPoint) -> Tensor:
    """All policies get the same probes, so that most of the noise cancels between them."""
    if problem.criterion.average:
        std = Solution(point, problem.method, problem.start).mean_value_std()
    else:
        std = (problem.start * safe_sqrt(_probed(point, 0)[1])).sum(-1)
    return point.centred_return(problem.start) - problem.xi * std


def _same(first: Tensor, second: Tensor) -> Tensor:
    return (first == second).flatten(-2).all(-1)


def _is_greedy(problem: Problem, policy: Tensor, score: Tensor) -> Tensor:
    return (best_actions(score, problem.model.available) | (policy == 0)).flatten(-2).all(-1)
