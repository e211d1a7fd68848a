"""The corrections on the parts of a log, read in the order of the whole."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.networks.correction import Correction


@dataclass(frozen=True, eq=False)
class Folds:
    """A log in one or two parts, each with the (n,) numbers of its `rows` and its correction."""

    log: Transitions
    rows: tuple[Tensor, ...]
    corrections: tuple[Correction, ...]

    def __len__(self) -> int:
        return len(self.rows)

    def by_row(self, column: Callable[[Correction], Tensor]) -> Tensor:
        """(N,) a column of the parts."""
        return self._joined(map(column, self.corrections))

    def summed(self, parts: Iterable[Tensor]) -> Tensor:
        """(N,) each row's share in the mean of the parts."""
        return self._joined(parts) / len(self)

    def _joined(self, parts: Iterable[Tensor]) -> Tensor:
        values = torch.cat(list(parts))
        return torch.empty_like(values).index_copy_(0, torch.cat(self.rows), values)
