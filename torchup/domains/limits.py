"""Checks of the sizes and options that domains and samplers take."""

from numbers import Integral, Real

from torchup.errors import InputError, TooLargeError

MAX_ENTRIES = 500_000_000


def check_whole(name: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_between(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def check_entries(what: str, entries: int, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"{what} would hold {entries:,} entries; the limit is {MAX_ENTRIES:,}. {remedy}"
        )


def check_int64(name: str, value: object, *, least: int = 1) -> int:
    """A whole number that a tensor, a generator or a compiled loop can hold."""
    if (whole := check_whole(name, value, least=least)) >= 2**63:
        raise InputError(f"{name} must be below 2**63, not {whole}.")
    return whole


def check_seed(seed: object) -> int:
    return check_int64("seed", seed, least=0)
