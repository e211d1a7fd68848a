"""An error bar as a sum over observations."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.numerics.safe import safe_divide, safe_sqrt


@dataclass(frozen=True, eq=False, kw_only=True)
class Influence:
    """To first order, the error of `value` is the sum of one term for each observation.

    Influences on one log add, subtract, scale and divide like the figures that they belong to. The
    `rest` of a sum adds up, which is an upper bound where two policies share thin data.

    Attributes:
        value: (*batch,) a return or a gain.
        rows: (*batch, N) the term ψ = w δ of one observation of each row.
        weights: (*batch, N) w, by which the value moves with that observation's reward.
        errors: (*batch, N) δ, the row's TD error.
        starts: (*batch, N) the term of a row as a start, where the starts are counted from the log.
        count: (N,) how many times each row was observed.
        rest: (*batch,) the variance that belongs to no row, such as allowances for thin data.
        disagreement: (K,) how far other fits would move the value. Their squares join σ².
        cell: (N,) the rows whose errors were taken from one mean, which hides part of them. It is
            None where the errors are held out.

    >>> import torchup as tu
    >>> log = tu.Transitions(["s"] * 40, ["a", "b"] * 20, [1.0, 2.0, 3.0, 6.0] * 10)
    >>> a, b = (tu.evaluate(tu.estimate(log), {"s": x}, gamma=0).influence(log) for x in "ab")
    >>> round(float((b - a).value), 3), round(float((b / a).value), 3)
    (2.0, 2.0)
    """

    value: Tensor
    rows: Tensor
    weights: Tensor
    errors: Tensor
    count: Tensor
    rest: Tensor
    starts: Tensor | float = 0.0
    disagreement: Tensor | None = None
    cell: Tensor | None = None

    @property
    def row_variance(self) -> Tensor:
        """(*batch,) Σ ψ²."""
        return (self.count * self.rows**2).sum(-1)

    @property
    def std(self) -> Tensor:
        """(*batch,) σ, if the observations are independent and the start is known."""
        apart = 0 if self.disagreement is None else self.disagreement.square().sum()
        return safe_sqrt(self.row_variance + self.rest + apart)

    def filled_to(self, std: Tensor) -> "Influence":
        """With the `rest` that the rows lack for this σ."""
        return replace(self, rest=(std**2 - self.row_variance).clamp(min=0))

    def __mul__(self, factor: Tensor | float) -> "Influence":
        factor = torch.as_tensor(factor, dtype=self.value.dtype, device=self.value.device)
        each = factor[..., None]
        return replace(
            self,
            value=factor * self.value,
            rows=each * self.rows,
            weights=each * self.weights,
            starts=each * self.starts,
            rest=factor**2 * self.rest,
            disagreement=None if self.disagreement is None else factor * self.disagreement,
        )

    def __add__(self, other: "Influence") -> "Influence":
        if self.count.shape != other.count.shape:
            raise InputError("Only influences on the same log can be combined.")
        share = safe_divide(other.weights.abs(), self.weights.abs() + other.weights.abs())
        apart = [each for each in (self.disagreement, other.disagreement) if each is not None]
        return replace(
            self,
            value=self.value + other.value,
            rows=self.rows + other.rows,
            weights=self.weights + other.weights,
            errors=self.errors + share * (other.errors - self.errors),
            starts=self.starts + other.starts,
            rest=self.rest + other.rest,
            disagreement=sum(apart[1:], apart[0]) if apart else None,
        )

    def __sub__(self, other: "Influence") -> "Influence":
        return self + other * -1

    def __truediv__(self, other: "Influence") -> "Influence":
        """By the delta method. A ratio has no one reward, so its errors are left at 0."""
        ratio = self.value / other.value
        found = (self - other * ratio) * (1 / other.value)
        weights = (self.weights / other.value[..., None]).expand_as(found.weights)
        return replace(found, value=ratio, weights=weights, errors=0 * found.errors)
