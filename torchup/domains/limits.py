"""Checks of the sizes and options that domains and samplers take."""

from torchup.errors import TooLargeError

MAX_ENTRIES = 500_000_000


def check_entries(what: str, entries: int, remedy: str) -> None:
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"{what} would hold {entries:,} entries; the limit is {MAX_ENTRIES:,}. {remedy}"
        )
