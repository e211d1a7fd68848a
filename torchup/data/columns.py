"""Turn the columns that a user passes into checked arrays."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from torchup.data.labels import Labels, plain_label
from torchup.errors import InputError

# Squares of rewards, summed over a long horizon, must still fit a float64.
MAX_MAGNITUDE = 1e100


def as_array(name: str, values: Any) -> np.ndarray:
    """One element a row. In a list, a tuple stays one label and text stays text."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().numpy()
    elif isinstance(values, list | tuple) and not _holds_vectors(values):
        return np.fromiter(values, dtype=object, count=len(values))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.ndim == 0:
        raise InputError(f"{name} must have one value a row; got the single value {values!r}.")
    return array


def _holds_vectors(values: Sequence[Any]) -> bool:
    return len(values) > 0 and (isinstance(values[0], list) or getattr(values[0], "ndim", 0) > 0)


def reject_rows(name: str, values: np.ndarray, bad: np.ndarray, expected: str) -> None:
    """Raise, naming the first bad row, if there is one."""
    if bad.any():
        row = int(bad.reshape(len(bad), -1).any(axis=1).argmax())
        value = values[row : row + 1].tolist()[0]
        raise InputError(
            f"{name} is {value!r} in row {row} (counted from 0), but must be {expected}."
        )


def as_numbers(name: str, values: np.ndarray, *, gaps: bool = False) -> np.ndarray:
    """Finite float64 values, or with `gaps` also NaN."""
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    bad = np.abs(numbers) > MAX_MAGNITUDE if gaps else ~(np.abs(numbers) <= MAX_MAGNITUDE)
    reject_rows(name, values, bad, "a finite number below 1e100")
    return numbers


def as_indices(name: str, values: np.ndarray, size: int, expected: str) -> np.ndarray:
    """Whole numbers from 0 and below `size`."""
    if values.dtype.kind not in "iub":
        numbers = as_numbers(name, values)
        reject_rows(name, values, numbers != np.floor(numbers), expected)
        values = numbers
    reject_rows(name, values, (values < 0) | (values >= size), expected)
    return values.astype(np.int64)


def missing(values: np.ndarray) -> np.ndarray:
    """Where a column has None, NaN, or one of pandas' missing values."""
    if values.dtype == object:
        return np.fromiter(map(is_missing, values), bool, len(values))
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)


def is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating):
        return cell != cell
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def encode(columns: dict[str, np.ndarray]) -> tuple[Labels, list[np.ndarray]]:
    """The labels of columns that share them, and each column as indices."""
    for name, values in columns.items():
        reject_rows(name, values, missing(values), "a label")
    parts = [_factorize(name, values) for name, values in columns.items()]
    labels = Labels.ordered(label for distinct, _ in parts for label in distinct)
    return labels, [
        np.array(labels.indices(distinct, "label"), dtype=np.int64)[codes]
        for distinct, codes in parts
    ]


def _factorize(name: str, values: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    if values.dtype.kind in "iufb":
        distinct, codes = np.unique(values, return_inverse=True)
        return [plain_label(label) for label in distinct.tolist()], codes
    seen: dict[Hashable, int] = {}
    try:
        codes = np.array([seen.setdefault(label, len(seen)) for label in values.tolist()])
    except TypeError as error:
        raise InputError(f"{name} must hold numbers, text or tuples of them: {error}") from error
    return [plain_label(label) for label in seen], codes
