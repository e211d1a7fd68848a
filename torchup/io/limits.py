"""The sizes past which input is refused."""

from torchup.errors import TooLargeError

MAX_COLUMNS = 10_000
MAX_STATE_COLUMNS = 1_000
MAX_TRANSITIONS = 10**15
MAX_LINE_BYTES = 2_000_000
MAX_JSON_BYTES = 2**24
MAX_OTHER_COLUMNS = 30
MAX_OTHER_LABELS = 10_000
MAX_LAGS = 100
MAX_BINS = 1_000


def check_limit(size: int, limit: int, what: str, remedy: str) -> None:
    """Refuse `size` of `what` if it is past `limit`."""
    if size > limit:
        raise TooLargeError(f"{size:,} {what} is past the limit of {limit:,}. {remedy}")
