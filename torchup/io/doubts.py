"""What to do where a file has two plausible readings.

If they would move the answer by more than its σ, the file is refused, with the column and the flag
that settle it. Readings that differ in k of n like things move a mean by about k/n of their spread,
and its σ is 1/√n of that. So up to √n may differ, and those get a warning.
"""

import warnings

from torchup.errors import InputError, TorchupWarning

# A pattern in fewer rows may be chance.
FEWEST = 5


def matters(n_differing: float, n: float) -> bool:
    return n_differing**2 > max(n, 1)


def weigh(source: str, doubt: str, n_differing: float, n: float) -> None:
    """Refuse or warn, as the readings differ in so many of `n` rows or episodes."""
    if matters(n_differing, n):
        raise refusal(source, doubt)
    if n_differing:
        note(source, doubt)


def refusal(source: str, doubt: str) -> InputError:
    return InputError(f"In {source}, {doubt}")


def note(source: str, remark: str) -> None:
    warnings.warn(f"In {source}, {remark}", TorchupWarning, stacklevel=3)
