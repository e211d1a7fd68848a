"""Refuses a domain, a log or a batch of counts before it is allocated."""

from typing import Any

from torchup.errors import TooLargeError
from torchup.numerics.memory import check_fits

MAX_ENTRIES = 500_000_000
# An agent sweeps its whole table between steps, which takes seconds at this size.
MAX_EXPLORED_PAIRS = 10_000_000
# What building a domain and drawing from it take at their peak.
_BYTES_A_BRANCH, _BYTES_A_PAIR = 48, 64


def check_entries(
    what: str, entries: int, remedy: str, *, bytes_each: float, device: Any = None
) -> None:
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"{what} would hold {entries:,} entries; the limit is {MAX_ENTRIES:,}. {remedy}"
        )
    check_fits(entries * bytes_each, what, remedy, device)


def check_explorable(n_states: int, n_actions: int) -> None:
    if n_states * n_actions > MAX_EXPLORED_PAIRS:
        raise TooLargeError(
            f"{n_states:,} states × {n_actions:,} actions is past the limit of "
            f"{MAX_EXPLORED_PAIRS:,} pairs that an agent's table may have. Choose a smaller domain."
        )


def check_table(what: str, pairs: int, branches: int, remedy: str) -> None:
    """For a domain with so many `branches` for each pair of a state and an action."""
    bytes_each = _BYTES_A_BRANCH + _BYTES_A_PAIR / branches
    check_entries(what, pairs * branches, remedy, bytes_each=bytes_each)
