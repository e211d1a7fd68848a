"""σ from whole units. Rows of one patient or machine share what the state leaves out."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.assessment.order import Order
from torchup.data.estimate import Estimate
from torchup.data.influence import Influence
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.numerics.transforms import peek

# Fewer episodes than this are long runs, which are cut into blocks of at least so many rows.
_LEAST_CLUSTERS, _MOST_BLOCKS, _LEAST_BLOCK_ROWS = 5, 32, 20


@dataclass(frozen=True)
class Units:
    """What σ takes to be independent.

    Attributes:
        kind: "unit", "episode", "block" of a long run, or "step".
        count: how many there are; None for steps.
        remark: why it is not a coarser kind, if that needs saying.
    """

    kind: str
    count: int | None = None
    remark: str = ""

    @property
    def sentence(self) -> str:
        if self.count is None:
            return f"{self.remark} σ assumes that all steps are independent.".strip()
        what = "blocks of consecutive steps" if self.kind == "block" else f"{self.kind}s"
        return f"σ is clustered over {self.count:,} {what}. {self.remark}".strip()


NO_ROWS = Units("step", remark="A model or its statistics have no rows, so")
_NO_ORDER = Units("step", remark="The rows form no episodes and no long run, so")
_ONE_UNIT = "The log has only one unit, so the result holds for that one alone."


@dataclass(frozen=True)
class Clustering:
    """The rule that puts each of a log's `n_rows` rows into a cluster."""

    units: Units
    n_rows: int

    @staticmethod
    def of(log: StreamedLog) -> "Clustering":
        sample = log.sample()
        owners = _distinct(sample.unit)
        remark = _ONE_UNIT * (owners == 1)
        if owners > 1:
            units = Units("unit")
        elif sample.count is None and _distinct(sample.episode) >= _LEAST_CLUSTERS:
            units = Units("episode", remark=remark)
        elif len(log) >= _LEAST_CLUSTERS * _LEAST_BLOCK_ROWS and Order.of(sample):
            units = Units("block", remark=remark)
        else:
            units = _NO_ORDER
        return Clustering(units, len(log))

    def clusters(self, piece: Transitions, rows_before: int = 0) -> Tensor:
        """(N,) the cluster of each row."""
        owner = {"unit": piece.unit, "episode": piece.episode}.get(self.units.kind)
        if owner is not None:
            return owner
        row = torch.arange(rows_before, rows_before + len(piece), device="cpu")
        if self.units.kind == "step":
            return row
        return row * min(_MOST_BLOCKS, self.n_rows // _LEAST_BLOCK_ROWS) // self.n_rows


def _distinct(owner: Tensor | None) -> int:
    return 0 if owner is None else int(owner.bincount().count_nonzero())


class ClusterSums:
    """The sums that a clustered σ needs, gathered a piece of the log at a time."""

    def __init__(self) -> None:
        self._sums: list[Tensor] = []

    def add(self, cluster: Tensor, influence: Influence) -> "ClusterSums":
        count, rows = influence.count.to(influence.rows), influence.rows
        size = max([int(cluster.max()) + 1, *(each.shape[-1] for each in self._sums)])
        cluster = cluster.to(rows.device)
        totals = count * rows
        terms = count, totals, totals * rows, count * influence.weights**2
        before = self._sums or [each[..., :0] for each in terms]
        self._sums = [
            pad(total, (0, size - total.shape[-1])).index_add(-1, cluster, each)
            for total, each in zip(before, terms, strict=True)
        ]
        return self

    def __len__(self) -> int:
        return int(self._sums[0].count_nonzero())

    def estimate(
        self, independent: Estimate, *, floored: bool = True, trusted: bool = False
    ) -> Estimate:
        """The influences are summed within each cluster before they are squared.

        What `independent` allows beyond the rows' own terms is kept. If `floored`, its σ is
        also the least that is reported. If `trusted`, it is sound for independent rows however few
        carry the weight, so the interval widens only as far as the clusters add to it.
        """
        count, totals, squares, sizes = self._sums
        centred = (totals - totals.sum(-1, keepdim=True) / len(self)) * (count > 0)
        # A few clusters that carry most of the weight are few, however many there are.
        effective = safe_divide(sizes.sum(-1) ** 2, (sizes**2).sum(-1))
        effective = torch.where(effective > 0, effective, len(self)).clamp(min=2)
        between = (centred**2).sum(-1) * effective / (effective - 1)
        least = independent.std**2
        variance = between + (least - squares.sum(-1)).clamp(min=0)
        variance = torch.maximum(least, variance) if floored else variance
        # Satterthwaite's rule: only the part between the clusters rests on their number.
        unsure = (between - squares.sum(-1)).clamp(min=0) if trusted else between
        freedom = (effective - 1) * variance**2 / (between * unsure)
        freedom = peek(freedom).nan_to_num(torch.inf, posinf=torch.inf)
        return Estimate(independent.value, safe_sqrt(variance), freedom)


def clustered(
    log: StreamedLog,
    influences: Callable[[Transitions], list[Influence]],
    independent: list[Estimate],
) -> tuple[list[Estimate], Units]:
    """Several estimates with their clustered σ, from one pass over the log."""
    rule = Clustering.of(log)
    if rule.units.kind == "step":
        return independent, rule.units
    sums, done = [ClusterSums() for _ in independent], 0
    for piece in log.pieces():
        cluster, done = rule.clusters(piece, done), done + len(piece)
        for total, influence in zip(sums, influences(piece), strict=True):
            total.add(cluster, influence)
    estimates = [
        total.estimate(each, trusted=True) for total, each in zip(sums, independent, strict=True)
    ]
    return estimates, Units(rule.units.kind, len(sums[0]), rule.units.remark)
