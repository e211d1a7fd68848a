"""What the checks share: random inputs, and how a difference is measured."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.model import Model
from torchup.planning.evaluation import evaluate
from torchup.planning.solution import Solution

TOLERANCE = 1e-9


@dataclass(frozen=True)
class Identity:
    """`error` is the largest difference, relative to the largest reference value."""

    name: str
    description: str
    error: float

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE


def random_like(like: Tensor, seed: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.randn(like.shape, generator=generator, dtype=like.dtype, device="cpu").to(like)


def random_solution(model: Model, gamma: float, seed: int) -> Solution:
    return evaluate(model, random_like(model.centred_reward, seed).softmax(-1), gamma=gamma)


def relative_error(value: Tensor, reference: Tensor, floor: Tensor | float = 0) -> float:
    """`floor` keeps a reference of 0 from magnifying rounding errors. NaN is the worst error."""
    if not isinstance(value, Tensor) or value.shape != reference.shape:
        got = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"The formula must give the shape {tuple(reference.shape)}; got {got}.")
    scale = max(float(reference.abs().max()), float(floor), 1e-300)
    return min(float((value - reference).abs().nan_to_num(torch.inf).max()) / scale, 1e300)


def variance_floor(solution: Solution) -> Tensor:
    """Variances far below the square of the values are rounding errors."""
    values = solution.point.centred_q.abs().max() + solution.model.noise.reward.abs().max()
    return 1e-5 * values**2
