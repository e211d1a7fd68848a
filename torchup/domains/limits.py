"""Checks of the sizes and options that domains and samplers take."""

from numbers import Integral, Real

from torchup.errors import InputError, TooLargeError

MAX_ENTRIES = 500_000_000
MAX_SEED = 2**63 - 1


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


def check_seed(seed: object) -> int:
    whole = check_whole("seed", seed, least=0)
    if whole > MAX_SEED:
        raise InputError(f"seed must be below 2**63, not {whole}.")
    return whole
