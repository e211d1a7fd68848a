"""The parts of a log that are independent of each other."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from torchup.data.order import Order
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions

# Fewer episodes than this are long runs, which are cut into blocks of at least so many rows.
LEAST_UNITS, _MOST_BLOCKS, _LEAST_BLOCK_ROWS = 5, 32, 20
_ONE_UNIT = "The log has only one unit, so the result holds for that one alone."


@dataclass(frozen=True)
class Units:
    """What σ takes to be independent. Folds keep each unit together too.

    Attributes:
        kind: "unit", "episode", "block" of a long run, or "step".
        count: how many there are; None for steps.
        remark: why it is not a coarser kind, if that needs saying.
        n_rows: the rows of the log.
    """

    kind: str
    count: int | None = None
    remark: str = ""
    n_rows: int = field(default=0, compare=False)

    @staticmethod
    def of(log: StreamedLog | None) -> "Units":
        """The coarsest kind that the log shows. Only a log in memory gives the `count` at once."""
        if log is None:
            return Units("step", remark="A model or its statistics have no rows, so")
        sample = log.sample()
        owners = _distinct(sample.unit)
        remark = _ONE_UNIT if owners == 1 else ""
        if owners > 1:
            return Units("unit", owners, "", len(log))
        if sample.count is None and (episodes := _distinct(sample.episode)) >= LEAST_UNITS:
            return Units("episode", episodes, remark, len(log))
        blocks = min(_MOST_BLOCKS, len(log) // _LEAST_BLOCK_ROWS)
        if blocks >= LEAST_UNITS and Order.of(sample).follows.any():
            return Units("block", blocks, remark, len(log))
        why = "" if sample.first.all() else "The rows form no episodes and no long run, so"
        return Units("step", None, why, len(log))

    def number(self, piece: Transitions, rows_before: int = 0) -> Tensor:
        """(N,) the unit of each row of a piece of the log."""
        owner = {"unit": piece.unit, "episode": piece.episode}.get(self.kind)
        if owner is not None:
            return owner
        row = torch.arange(rows_before, rows_before + len(piece), device="cpu")
        return row if self.count is None else row * self.count // self.n_rows

    def counting(self, count: int) -> "Units":
        """With the number found in all pieces of the log."""
        return self if self.count is None else replace(self, count=count)

    @property
    def are_rows(self) -> bool:
        """Whether no two rows share a unit."""
        return self.count in (None, self.n_rows)

    @property
    def sentence(self) -> str:
        if self.count is None:
            return f"{self.remark} σ assumes that all steps are independent.".strip()
        if self.are_rows:
            return f"σ takes the {self.count:,} rows to be independent. {self.remark}".strip()
        what = "blocks of consecutive steps" if self.kind == "block" else f"{self.kind}s"
        return f"σ is clustered over {self.count:,} {what}. {self.remark}".strip()


def _distinct(owner: Tensor | None) -> int:
    return 0 if owner is None else int(owner.bincount().count_nonzero())
