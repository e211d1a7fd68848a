"""A log that may be too long to hold. `Transitions` is one too."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions


@runtime_checkable
class StreamedLog(Protocol):
    """All that it gives has the same labels of states and actions, in the same order."""

    def __len__(self) -> int:
        """The number of rows."""

    def statistics(self) -> Statistics:
        """Those of all rows."""

    def pieces(self) -> Iterator[Transitions]:
        """All rows, a piece at a time, with each episode's in order of time.

        Episodes and units are numbered over the whole log, and may run on into the next piece.
        `first` marks true starts only. A piece may leave out `other_columns`.
        """

    def sample(self) -> Transitions:
        """As many whole units, or else episodes, as are worth holding, drawn by a fixed rule.

        They keep the log's order. Where few would fit, it has the beginnings of many.
        """
