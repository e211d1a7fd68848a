"""Checks of what a user's own loop passes to an agent."""

from typing import Any

import torch
from torch import Tensor

from torchup.data.scalars import check_finite
from torchup.errors import InputError


def check_beta(beta: Any) -> float:
    if (number := check_finite("beta", beta)) < 0:
        raise InputError(f"beta must be 0 or more, not {number:g}.")
    return number


def check_bounds(bounds: Any, dtype: torch.dtype) -> tuple[float, float]:
    try:
        low, high = bounds
    except (TypeError, ValueError) as error:
        raise InputError(f"reward_bounds must be (smallest, largest), not {bounds!r}.") from error
    low, high = check_finite("The smallest reward", low), check_finite("The largest reward", high)
    if low > high:
        raise InputError(f"The smallest reward, {low:g}, is above the largest, {high:g}.")
    # Variances hold squares of values, which are many rewards' worth.
    if max(-low, high) > (limit := torch.finfo(dtype).max ** 0.5 / 1e6):
        raise InputError(f"In {dtype}, rewards must be below {limit:.0e}. Scale the rewards down.")
    return low, high


def as_numbers(name: str, values: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Finite float64 numbers of a shape whose first size counts the trials, or one for all."""
    try:
        numbers = torch.as_tensor(values, dtype=torch.float64, device=device).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be numbers, not {values!r}.") from error
    if numbers.shape not in (shape, shape[1:]):
        raise InputError(
            f"{name} must have the shape {shape}, with one entry for each trial; "
            f"got {tuple(numbers.shape)}."
        )
    if not numbers.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity.")
    return numbers.expand(shape)


def as_indices(name: str, values: Any, size: int, trials: int, device: torch.device) -> Tensor:
    """(trials,) indices below `size`."""
    numbers = as_numbers(name, values, (trials,), device)
    indices = numbers.clamp(0, size - 1).long()
    if (wrong := indices != numbers).any():
        raise InputError(
            f"{name} must be an index from 0 to {size - 1}, not {float(numbers[wrong][0]):g}."
        )
    return indices
