"""The names of states and actions, and their indices."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.errors import InputError, TooLargeError, first_few
from torchup.numerics.memory import check_fits
from torchup.numerics.transforms import peek

MAX_PAIRS = 200_000_000
# What estimating and solving take at their peak.
_BYTES_A_PAIR = 230
# What is trimmed from both ends of a cell.
SPACES = " \t\r\n\x00\xa0\u2009\u200b\u202f\u3000\ufeff"
# In a state with lags, what stands for a step that the episode has not had.
BEFORE_THE_START = "NA"
LAG = re.compile(r".+_lag[0-9]+")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,100}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})\.(0+|[0-9]+e\+0[0-9])")
_EDGE = r"(-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?))"
_BIN = re.compile(rf"\[{_EDGE}, ?{_EDGE}\)")


def label_text(label: object) -> str:
    """A label as it is shown and typed. A tuple reads `(a, b)`."""
    if isinstance(label, tuple):
        return f"({', '.join(map(label_text, label))})"
    return str(label)


def clean_text(text: str) -> str:
    """A cell without stray spaces, and with accents and spaces in one form."""
    return unicodedata.normalize("NFC", text.strip(SPACES)).replace("\xa0", " ")


def plain_label(label: Any) -> Hashable:
    """The Python value of a label that came out of an array; 3.0 is 3."""
    if isinstance(label, np.generic | np.ndarray | Tensor):
        label = label.item() if label.ndim == 0 else tuple(label.tolist())
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    return int(label) if isinstance(label, float) and label.is_integer() else label


def bin_label(low: float, high: float) -> str:
    """The label, such as `[0, 2.5)`, of the numbers from `low` and below `high`."""
    return "[{}, {})".format(*(repr(edge + 0.0).removesuffix(".0") for edge in (low, high)))


def bin_edges(label: object) -> tuple[float, float] | None:
    """The inverse of `bin_label`, or None for any other label."""
    match = _BIN.fullmatch(label) if isinstance(label, str) else None
    return (float(match[1]), float(match[2])) if match else None


def _identity(label: Hashable) -> Hashable:
    """Labels that read the same are the same: 7 from an array is "7" from a file."""
    return tuple(map(label_text, label)) if isinstance(label, tuple) else str(label)


def _as_whole(label: Hashable) -> Hashable:
    """The whole number that pandas writes as "3.0" and NumPy as "3.000e+00"; else the label."""
    if isinstance(label, tuple):
        return tuple(map(_as_whole, label))
    if isinstance(label, str) and _FLOAT.fullmatch(label) and float(label).is_integer():
        return int(float(label))
    return label


def _sort_keys(labels: Sequence[Any]) -> list[Any]:
    if all(isinstance(label, tuple) for label in labels) and len(set(map(len, labels))) == 1:
        return list(zip(*map(_sort_keys, zip(*labels, strict=True)), strict=True))
    texts = [label_text(label) for label in labels]
    whole = [str(_as_whole(text)) if "." in text else text for text in texts]
    if all(map(_WHOLE_NUMBER.fullmatch, whole)):
        return list(zip(map(int, whole), texts, strict=True))
    return texts


def check_size(n_states: int, n_actions: int) -> None:
    """Refuse a table of values that could not be held."""
    table = f"{n_states:,} states × {n_actions:,} actions"
    remedy = "Bin continuous columns, or pass ids as labels, without n_states."
    if n_states * n_actions > MAX_PAIRS:
        raise TooLargeError(f"{table} is past the limit of {MAX_PAIRS:,} pairs. {remedy}")
    check_fits(_BYTES_A_PAIR * n_states * n_actions, f"A table of {table}", remedy)


class Labels(Sequence[Any]):
    """Labels in index order. They are found by value or by their text.

    `columns` names the log's column that they came from, or one for each part of a tuple. It is
    empty where that is not known. `names` is empty, or has a name for each label, such as "left"
    for 0. A name finds its label, and is shown in its place.
    """

    def __init__(
        self, labels: Iterable[Hashable], columns: Iterable[str] = (), names: Iterable[str] = ()
    ) -> None:
        self.columns, self.names = tuple(columns), tuple(names)
        self._labels: Sequence[Any] = labels if isinstance(labels, range) else tuple(labels)

    @classmethod
    def ordered(cls, labels: Iterable[Hashable]) -> "Labels":
        """The distinct labels: in numerical order if all are whole numbers, else as text."""
        distinct = list({_identity(label): label for label in labels}.values())
        keys = _sort_keys(distinct)
        return cls(distinct[i] for i in sorted(range(len(keys)), key=keys.__getitem__))

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        return self._labels[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels)

    def __contains__(self, label: object) -> bool:
        return self.find(label) is not None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Labels) and (self is other or self._labels == other._labels):
            return True
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Labels({first_few(self)})"

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        positions = {_identity(label): i for i, label in enumerate(self)}
        by_text = {label_text(key): i for key, i in positions.items() if isinstance(key, tuple)}
        return by_text | positions if by_text else positions

    @cached_property
    def _positions_as_whole(self) -> dict[Hashable, int | None]:
        """None where several labels are the same number."""
        positions: dict[Hashable, int | None] = {}
        for i, label in enumerate(self):
            key = _identity(_as_whole(label))
            positions[key] = None if key in positions else i
        return positions

    def find(self, label: object) -> int | None:
        """The index of a label, or None. 3 and "3.0" find each other, unless both are there."""
        label = plain_label(label)
        if isinstance(self._labels, range) and type(label) is int:
            return self._labels.index(label) if label in self._labels else None
        found = self._positions.get(_identity(label))
        if found is None and label in self.names:
            return self.names.index(label)
        return self._positions_as_whole.get(_identity(_as_whole(label))) if found is None else found

    @cached_property
    def current(self) -> "Labels | None":
        """Each label without its last parts, if those are lags, such as `level_lag1`."""
        width = next((i for i, name in enumerate(self.columns) if LAG.fullmatch(name)), 0)
        if not width or not all(map(LAG.fullmatch, self.columns[width:])):
            return None
        return Labels((label[:width] if width > 1 else label[0] for label in self), self.columns)

    def at_the_start(self, label: Any) -> Any:
        """A label that was written without the lags, as an episode's first state has it."""
        if self.current is None or label in self or (index := self.current.find(label)) is None:
            return label
        now = self.current[index] if isinstance(self.current[index], tuple) else (label,)
        return now + (BEFORE_THE_START,) * (len(self.columns) - len(now))

    def with_any_lags(self, by_label: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """A key that was written without the lags stands for all labels that begin with it."""
        if self.current is None:
            return by_label
        distinct = Labels.ordered(self.current)
        short = {key: distinct.find(key) for key in by_label if key not in self}
        values = {index: by_label[key] for key, index in short.items() if index is not None}
        each = zip(self, distinct.positions_of(self.current).tolist(), strict=True)
        found = {label: values[index] for label, index in each if index in values}
        return found | {key: x for key, x in by_label.items() if short.get(key) is None}

    def text(self, index: int) -> str:
        """How a label is shown."""
        return self.names[index] if self.names else label_text(self[index])

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """The index of a label."""
        return self.indices([value], "label")[0]

    def indices(self, labels: Iterable[object], kind: str, remedy: str = "") -> list[int]:
        """The indices of labels. `kind` and `remedy` go into the message about unknown ones."""
        labels = list(labels)
        found = [self.find(label) for label in labels]
        if None in found:
            unknown = dict.fromkeys(
                plain_label(label) for label, i in zip(labels, found, strict=True) if i is None
            )
            raise InputError(
                f"Unknown {kind}: {first_few(unknown)}. The known ones are "
                f"{first_few(self.names or self)}." + (remedy and f" {remedy}")
            )
        return [i for i in found if i is not None]

    def first_few(self, mask: Tensor) -> str:
        """For messages: the first labels that a (..., n) mask marks in any member."""
        marked = mask.reshape(-1, len(self)).any(0)
        index = peek(torch.where(marked, torch.arange(len(self), device=mask.device), -1))
        return first_few([self[i] for i in index[index >= 0].unique().tolist()])

    def positions_of(self, other: "Labels") -> Tensor:
        """Where each of another list's labels stands in this one."""
        if self == other:
            return torch.arange(len(self), device="cpu")
        return torch.tensor(self.indices(other, "label"), dtype=torch.int64, device="cpu")

    @staticmethod
    def union(parts: Sequence["Labels"]) -> "Labels":
        """All labels of several lists. Equal lists keep their order, and the first names hold."""
        columns = next((part.columns for part in parts if part.columns), ())
        if all(part == parts[0] for part in parts[1:]):
            return parts[0] if parts[0].columns == columns else Labels(parts[0], columns)
        labels = [label for part in parts for label in part]
        if any(all(type(label) is int for label in part) for part in parts):
            whole = [[_as_whole(label) for label in part] for part in parts]
            # One file may write as floats what another writes as whole numbers.
            distinct = all(len(set(part)) == len(part) for part in whole)
            if distinct and all(type(label) is int for part in whole for label in part):
                labels = [label for part in whole for label in part]
        return Labels(Labels.ordered(labels), columns)
