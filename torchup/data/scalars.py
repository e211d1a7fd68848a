"""Checks of the arguments that are one number."""

import math
from numbers import Real

from torchup.errors import InputError


def _plain(value: object) -> object:
    """A 0-dimensional array or tensor as its Python number; a boolean is no number."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
    return None if isinstance(number, bool) else number


def check_whole(name: str, value: object, *, least: int = 1) -> int:
    number = _plain(value)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if not isinstance(number, int) or number < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return number


def check_between(name: str, value: object, low: float, high: float) -> float:
    number = _plain(value)
    if not isinstance(number, Real) or not low <= float(number) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(number)


def check_finite(name: str, value: object) -> float:
    number = _plain(value)
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(number)


def check_int64(name: str, value: object, *, least: int = 1) -> int:
    """A whole number that a tensor, a generator or a compiled loop can hold."""
    if (whole := check_whole(name, value, least=least)) >= 2**63:
        raise InputError(f"{name} must be below 2**63, not {whole}.")
    return whole


def check_seed(seed: object) -> int:
    return check_int64("seed", seed, least=0)
