"""From an influence to its σ and its interval: the spread of the sum over independent units."""

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import pad

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.numerics.transforms import peek

# How far one reward could lie below and above a typical one.
Room = tuple[float, float]


class Spread:
    """The sums that σ needs, gathered a piece of the log at a time.

    With t a unit's sum of terms, σ² = Σ t², plus the variance that belongs to no row. Three things
    keep the interval honest where few units or few events carry the result:

    - Errors from a mean that a unit holds the share h of are too small by √(1 − h), and are scaled
      back (Bell and McCaffrey, 2002).
    - Student's t takes its degrees of freedom from the units that carry the weight.
    - With skewed terms, the variance grows by κ = Σ t³ / Σ t² for each unit that the truth lies
      further out. The interval reaches as far as that allows, which for counts is Wilson's.
    """

    def __init__(self, units: Units) -> None:
        self.units = units
        self._done = 0
        self._sums: dict[str, Tensor] = {}
        self._by_unit: list[Tensor] = []
        self._held_out = False

    def add(self, influence: Influence, piece: Transitions) -> "Spread":
        unit = self.units.number(piece, self._done)
        self._done += len(piece)
        return self.add_units(influence, None if self.units.are_rows else unit)

    def add_units(self, influence: Influence, unit: Tensor | None) -> "Spread":
        """`unit` numbers each row's unit; with None, each observation is one."""
        rows, weights = influence.rows, influence.weights
        count, self._held_out = influence.count.to(rows), influence.cell is None
        # The skew only shapes the interval, so no gradient passes through it.
        w, errors = weights.detach(), influence.errors.detach()
        size = count * w.abs()
        squared, noise = size * w.abs(), size * errors * errors
        signed, total = vecdot(count, w), size.sum(-1)
        starts = influence.starts + torch.zeros_like(count[:1])
        self._gather(
            squares=vecdot(count * rows, rows),
            start_squares=(count * starts * starts).sum(-1),
            w1=total,
            w2=squared.sum(-1),
            w3=vecdot(squared, w),
            up1=(total + signed) / 2,
            up2=(squared.sum(-1) + vecdot(size, w)) / 2,
            noise2=noise.sum(-1),
            noise3=vecdot(noise, errors),
        )
        if unit is None:
            self._gather(**_powers(rows + starts, w * w, count))
            return self
        unit = unit.to(rows.device)
        if influence.cell is not None:
            rows = rows * _leverage(unit, influence.cell.to(rows.device), count)
        terms = count, count * (rows + starts), squared
        length = max([int(unit.max()) + 1, *(each.shape[-1] for each in self._by_unit)])
        before = self._by_unit or [each[..., :0] for each in terms]
        self._by_unit = [
            pad(total, (0, length - total.shape[-1])).index_add(-1, unit, each)
            for total, each in zip(before, terms, strict=True)
        ]
        return self

    def __len__(self) -> int:
        """The number of units."""
        return round(float(self._totals["units"]))

    def estimate(
        self, independent: Estimate, *, level: float = 0.95, room: Room = (0.0, 0.0)
    ) -> Estimate:
        """`independent` has the σ of independent rows and a known start.

        A table's is sound however few rows carry the weight, so σ never falls below it. An outcome
        that the log does not show, but that `room` allows, counts like a skew of that size.
        """
        sums, n_units = self._totals, max(len(self), 2)
        between = sums["t2"] - sums["t1"] ** 2 / n_units
        between = between.clamp(min=0) * (n_units / (n_units - 1) if self._held_out else 1)
        own = sums["squares"] + sums["start_squares"]
        variance = between + (independent.std**2 - sums["squares"]).clamp(min=0)
        unsure = between
        if not self._held_out:
            variance = torch.maximum(variance, independent.std**2 + sums["start_squares"])
            if self.units.kind != "unit":
                unsure = (between - own).clamp(min=0) + sums["start_squares"]
        # A few units that carry most of the weight are few, however many there are.
        effective = safe_divide(sums["size1"] ** 2, sums["size2"])
        effective = torch.where(effective > 0, effective, n_units).clamp(min=2)
        # Satterthwaite's rule: only the part between the units rests on their number.
        freedom = peek((effective - 1) * variance**2 / (between * unsure))
        # Few events hide their own skew, so the errors of all weighted rows speak for it too.
        noise2, noise3 = (safe_divide(sums[name], sums["w1"]) for name in ("noise2", "noise3"))
        skew = safe_divide(sums["t3"] + sums["w3"] * noise3, sums["t2"] + sums["w2"] * noise2)
        up, down = self.weights_by_sign[0]
        below = torch.maximum(-skew, torch.maximum(up * room[0], down * room[1]))
        above = torch.maximum(skew, torch.maximum(up * room[1], down * room[0]))
        half = torch.stack([below, above], -1).detach() * normal_quantile(level) / 2
        # A table's allowance for thin data stands for the same unseen outcomes, so only one counts.
        shown = variance if self._held_out else torch.maximum(between, own)
        sides = half + safe_sqrt(shown[..., None] + half**2)
        sides = torch.maximum(sides, safe_sqrt(variance)[..., None])
        freedom = freedom.nan_to_num(torch.inf, posinf=torch.inf)
        return Estimate(independent.value, safe_sqrt(variance), freedom, sides)

    @property
    def weights_by_sign(self) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """A typical |w|, and Σ |w|: each in the rows that raise the value, and that lower it."""
        sums = self._sums
        up, down = sums["up1"], (sums["w1"] - sums["up1"]).clamp(min=0)
        typical = safe_divide(sums["up2"], up), safe_divide(sums["w2"] - sums["up2"], down).abs()
        return typical, (up, down)

    def _gather(self, **terms: Tensor) -> None:
        for name, each in terms.items():
            self._sums[name] = self._sums.get(name, 0) + each

    @property
    def _totals(self) -> dict[str, Tensor]:
        if not self._by_unit:
            return self._sums
        count, terms, sizes = self._by_unit
        return self._sums | _powers(terms, sizes, (count > 0).to(terms))


def estimate_of(influence: Influence, log: Transitions, *, level: float = 0.95) -> Estimate:
    """The value with its σ and interval, over the units of a log in memory."""
    spread = Spread(Units.of(log)).add(influence, log)
    return spread.estimate(Estimate(influence.value, influence.std), level=level)


def units_share(unit: Tensor, cell: Tensor, count: Tensor) -> Tensor:
    """(N,) the share of each row's cell that its unit holds."""
    key = unit * (int(cell.max()) + 1) + cell
    both = key if int(key.max()) < 4 * len(key) else key.unique(return_inverse=True)[1]
    return safe_divide(both.bincount(count)[both], cell.bincount(count)[cell])


def _leverage(unit: Tensor, cell: Tensor, count: Tensor) -> Tensor:
    """The estimator has allowed for the share of a single row already."""
    single = safe_divide(torch.ones_like(count), cell.bincount(count)[cell])
    return safe_divide(1 - single, 1 - units_share(unit, cell, count)).clamp(min=1).sqrt()


def _powers(terms: Tensor, sizes: Tensor, count: Tensor) -> dict[str, Tensor]:
    totals, sized = count * terms, count * sizes
    return {
        "units": count.sum(-1),
        "t1": totals.sum(-1),
        "t2": vecdot(totals, terms),
        "t3": vecdot(totals * terms, terms).detach(),
        "size1": sized.sum(-1),
        "size2": vecdot(sized, sizes),
    }
