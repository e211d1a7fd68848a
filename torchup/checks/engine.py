"""The engine's tuned paths against the plain ones."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from torchup.checks import peer
from torchup.checks.copies import copy_of
from torchup.checks.measures import Identity, random_solution, relative_error, variance_floor
from torchup.errors import InputError
from torchup.models.model import Model
from torchup.models.stacking import stack
from torchup.planning.evaluation import evaluate
from torchup.planning.solution import Solution
from torchup.propagation import autodiff, formulas
from torchup.propagation.parameters import each_member

_STEPS = 3


def engine_identities(solution: Solution, seed: int) -> list[Identity]:
    model, policy, gamma = solution.model, solution.policy, float(solution.gamma)
    floor = variance_floor(solution)

    def figures(model: Model, policy: Tensor) -> list[Tensor]:
        full, diagonal = (evaluate(model, policy, gamma=gamma, method=m) for m in ("full", "duipi"))
        of_return = full.expected_return().std ** 2
        return [full.q, full.covariance(), full.q_std**2, of_return, diagonal.q_std**2]

    def difference(values: list[Tensor], references: list[Tensor]) -> float:
        return max(map(relative_error, values, references, [0 * floor, *[floor] * 4]))

    reference = figures(model, policy)
    recursion = autodiff.covariances(solution.point, solution.start, from_zero=True)[0]
    other = random_solution(
        copy_of(model, model.n_states, gamma, reward_scale=-0.5), gamma, seed + 1
    )
    batch = figures(stack([model, other.model]), torch.stack([policy, other.policy]))
    loop = zip(reference, figures(other.model, other.policy), strict=True)
    of_duipi = relative_error(reference[-1], _duipi_limit(solution), floor)
    of_full = max(
        relative_error(reference[1], recursion, floor),
        relative_error(reference[2].flatten(), recursion.diagonal(), floor),
    )
    sparse = figures(copy_of(model, model.n_states, gamma, "sparse"), policy)
    looped = [torch.stack(pair) for pair in loop]
    identities = [
        Identity("duipi-limit", "The method duipi equals the limit of those sweeps", of_duipi),
        Identity("full", "autodiff equals full over the whole covariance matrix", of_full),
        Identity("sparse", "Sparse storage equals dense", difference(sparse, reference)),
        Identity("batch", "A batch equals a loop over its members", difference(batch, looped)),
    ]
    identities += _other_criteria(solution, floor)
    if peer.installed():
        tiny = random_solution(
            copy_of(model, min(model.n_states, peer.MAX_STATES), gamma), gamma, seed
        )
        theirs = peer.q_variance(next(each_member(tiny.point)), gamma)
        error = relative_error(tiny.q_std**2, theirs, variance_floor(tiny))
        identities.append(Identity("peer", "The uncertainties package gives the same σ", error))
    return identities


def _other_criteria(solution: Solution, floor: Tensor) -> list[Identity]:
    def error(**criterion: Any) -> float:
        figures = []
        for method in ("full", "autodiff"):
            found = evaluate(solution.model, solution.policy, method=method, **criterion)
            variances = found.q_std**2, found.expected_return().std ** 2
            figures.append(torch.cat([each.flatten() for each in variances]))
        return relative_error(figures[0], figures[1], floor)

    horizon = error(gamma=solution.gamma, horizon=_STEPS)
    identities = [Identity("horizon", f"autodiff equals full over {_STEPS} steps", horizon)]
    # With several recurrent classes there is no one average to check.
    with suppress(InputError):
        identities.append(
            Identity("average", "autodiff equals full for the average", error(average=True))
        )
    return identities


def _duipi_limit(solution: Solution) -> Tensor:
    given = next(each_member(solution.point))
    r, variance = given.r + solution.model.reward_offset, torch.zeros_like(given.q)
    for _ in range(autodiff.MAX_SWEEPS):
        previous = variance
        variance = given.shift_variance + formulas.duipi_sweep(
            solution.q,
            variance,
            given.p,
            given.p_variance,
            r,
            given.r_variance,
            given.policy,
            solution.gamma,
        )
        if torch.equal(variance, previous):
            break
    return variance
