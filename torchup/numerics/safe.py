"""Arithmetic whose value and gradient stay finite at zero."""

import torch
from torch import Tensor


def safe_sqrt(variance: Tensor) -> Tensor:
    """The square root, with gradient 0 at 0. NaN stays NaN instead of passing for certainty."""
    zero = variance <= 0
    return torch.where(zero, 0, torch.where(zero, 1, variance).sqrt())


def safe_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, or 0 where the denominator is 0."""
    zero = denominator == 0
    return torch.where(zero, 0, numerator / torch.where(zero, 1, denominator))
