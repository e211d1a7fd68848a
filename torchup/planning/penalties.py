"""A huge penalty must not set the scale of a search that is free to avoid it."""

import torch
from torch import Tensor

from torchup.models.outliers import find_outliers
from torchup.numerics.safe import safe_divide
from torchup.planning.policy_iteration import policy_iteration
from torchup.planning.problem import Problem
from torchup.propagation.fixed_point import FixedPoint


def avoided_penalties(problem: Problem, neutral: FixedPoint | None = None) -> Tensor:
    """(*batch, S, A) the outlying penalties that the policy of the highest return never takes."""
    model, table = problem.model, problem.model.table
    given = model.noise if table is None else table
    scatter = (
        0 if table is None else safe_divide(model.layout.per_pair(table.reward_ss), table.visits)
    )
    seen = model.layout.per_pair(given.frequencies) > 0
    found = find_outliers(
        model.layout, given.frequencies, given.reward, seen, scatter, model.reward_offset
    )
    if not found.penalties.any():
        return torch.zeros_like(model.available)
    neutral = neutral or policy_iteration(problem.as_subtask())
    return found.penalties & (problem.criterion.total(neutral.policy) == 0)
