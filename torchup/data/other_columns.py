"""The columns of a log that play no part in its transitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.data import columns
from torchup.data.labels import Labels
from torchup.errors import InputError


@dataclass(frozen=True, eq=False)
class Column:
    """(N,) float64 numbers with NaN for a missing one, or indices into `labels` with −1."""

    values: Tensor
    labels: Labels | None = None

    @staticmethod
    def of(name: str, given: Any, n_rows: int) -> "Column":
        if isinstance(given, Column):
            return given
        array = columns.as_array(name, given)
        if array.shape != (n_rows,):
            raise InputError(f"{name} must have {n_rows} values, one a row; got {array.shape}.")
        known = ~columns.missing(array)
        if array.dtype.kind in "iufb" or all(isinstance(x, Real) for x in array[known]):
            return Column(torch.from_numpy(np.where(known, array, np.nan).astype(np.float64)))
        indices = np.full(n_rows, -1)
        labels, (indices[known],) = columns.encode({name: array[known]})
        return Column(torch.from_numpy(indices), labels)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Column":
        return replace(self, values=self.values[rows])

    def as_labels(self) -> "Column":
        """Each distinct number as a label."""
        if self.labels is not None:
            return self
        known = ~self.values.isnan()
        labels, (found,) = columns.encode({"column": self.values[known].numpy()})
        indices = torch.full_like(self.values, -1, dtype=torch.int64)
        return Column(indices.masked_scatter(known, torch.from_numpy(found)), labels)

    @staticmethod
    def concatenate(parts: Sequence["Column"]) -> "Column":
        if all(part.labels is None for part in parts):
            return Column(torch.cat([part.values for part in parts]))
        parts = [part.as_labels() for part in parts]
        each = [part.labels or Labels(()) for part in parts]
        labels = Labels.union(each)
        # The −1 of a missing value finds the −1 that is appended.
        moves = [pad(labels.positions_of(own), (0, 1), value=-1) for own in each]
        moved = [move[part.values] for move, part in zip(moves, parts, strict=True)]
        return Column(torch.cat(moved), labels)
