"""An error bar as a sum over observations."""

from dataclasses import dataclass, replace

from torch import Tensor

from torchup.errors import InputError
from torchup.numerics.safe import safe_sqrt


@dataclass(frozen=True, eq=False, kw_only=True)
class Influence:
    """To first order, the error of `value` is the sum of one term for each observation.

    Two influences on one log subtract to that of the gain. Their `rest` then adds up, which is an
    upper bound where the two policies share thin data.

    Attributes:
        value: (*batch,) a return or a gain.
        rows: (*batch, N) the term ψ = w δ of one observation of each row, with δ its TD error.
        weights: (*batch, N) w, by which the value moves with that observation's reward.
        count: (N,) how many times each row was observed.
        rest: (*batch,) the variance that belongs to no row, such as allowances for thin data.
    """

    value: Tensor
    rows: Tensor
    weights: Tensor
    count: Tensor
    rest: Tensor

    @property
    def row_variance(self) -> Tensor:
        """(*batch,) Σ ψ²."""
        return (self.count * self.rows**2).sum(-1)

    @property
    def std(self) -> Tensor:
        """(*batch,) σ, if the observations are independent."""
        return safe_sqrt(self.row_variance + self.rest)

    def filled_to(self, std: Tensor) -> "Influence":
        """With the `rest` that the rows lack for this σ."""
        return replace(self, rest=(std**2 - self.row_variance).clamp(min=0))

    def __sub__(self, other: "Influence") -> "Influence":
        if self.count.shape != other.count.shape:
            raise InputError("Only influences on the same log can be subtracted.")
        return Influence(
            value=self.value - other.value,
            rows=self.rows - other.rows,
            weights=self.weights - other.weights,
            count=self.count,
            rest=self.rest + other.rest,
        )
