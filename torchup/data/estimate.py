"""A number with its error bar."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

from torchup.errors import InputError


def normal_quantile(level: float) -> float:
    """Half the width, in σ, of the central interval that holds `level` of a Gaussian."""
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95; got {level}.")
    return NormalDist().inv_cdf((1 + level) / 2)


def rounded(value: float, std: float) -> str:
    """A number to the digits that its σ supports: those of σ's first two."""
    # A σ this small is the rounding error of an exact value.
    if not std > 1e-13 * abs(value):
        return f"{value + 0.0:.7g}"
    decimals = 1 - math.floor(math.log10(std))
    if decimals > 8 or abs(value) >= 1e12:
        digits = math.floor(math.log10(abs(value))) + decimals if value else 0
        return f"{value:.{max(digits, 0)}e}"
    return f"{round(value, max(decimals, 0)) + 0.0:.{max(decimals, 0)}f}"


def plus_minus(value: float, std: float) -> str:
    """Such as `0.0545 ± 0.0027`."""
    shown = std if std > 1e-13 * abs(value) else 0.0
    return f"{rounded(value, shown)} ± {rounded(shown, shown)}"


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A value and its standard deviation, of one shape. It unpacks as (value, std).

    Attributes:
        degrees_of_freedom: where σ was estimated from few units, those of Student's t; else None.
        sides: (..., 2) the σ that counts below and above the value, where the two differ, as for
            rare events; else None.
        method: what it allows for, where two estimates of one return can differ.
    """

    value: Tensor
    std: Tensor
    degrees_of_freedom: Tensor | None = None
    sides: Tensor | None = None
    method: str = ""

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The lower and upper end of the interval: Gaussian, or Student's."""
        width, (below, above) = self.quantile(level), self._sides.unbind(-1)
        return self.value - width * below, self.value + width * above

    def quantile(self, level: float = 0.95) -> Tensor | float:
        """How far that interval reaches, in σ."""
        gaussian = normal_quantile(level)
        if self.degrees_of_freedom is None:
            return gaussian
        from scipy.special import stdtrit

        widths = stdtrit(self.degrees_of_freedom.cpu().numpy().clip(max=1e9), (1 + level) / 2)
        return torch.as_tensor(widths, dtype=self.std.dtype, device=self.std.device)

    def holding(self, low: Tensor, high: Tensor, level: float) -> "Estimate":
        """The same value, with its interval widened to hold these ends. σ grows with the width."""
        needed = torch.stack([self.value - low, high - self.value], -1) / self.quantile(level)
        growth = (needed - self._sides).clamp(min=0)
        return replace(self, std=self.std + growth.mean(-1), sides=self._sides + growth)

    def __neg__(self) -> "Estimate":
        return replace(self, value=-self.value, sides=self._sides.flip(-1))

    def member(self, index: Any) -> "Estimate":
        """A member of a batch."""
        value, std, freedom, sides = (part[index] for part in self._parts)
        return Estimate(value, std, freedom, sides, self.method)

    @staticmethod
    def stack(parts: Sequence["Estimate"]) -> "Estimate":
        """Several estimates along a new first dimension."""
        columns = zip(*(part._parts for part in parts), strict=True)
        value, std, freedom, sides = (torch.stack(torch.broadcast_tensors(*x)) for x in columns)
        return Estimate(value, std, freedom, sides)

    @property
    def _sides(self) -> Tensor:
        return torch.stack([self.std, self.std], -1) if self.sides is None else self.sides

    @property
    def _parts(self) -> tuple[Tensor, ...]:
        freedom = self.degrees_of_freedom
        freedom = torch.full_like(self.std, math.inf).detach() if freedom is None else freedom
        value, std, freedom = torch.broadcast_tensors(self.value, self.std, freedom)
        return value, std, freedom, self._sides.expand(*value.shape, 2)

    def __repr__(self) -> str:
        return f"Estimate({self}{self.method and ', '}{self.method})"

    def __str__(self) -> str:
        if self.value.ndim:
            return f"{self.value} ± {self.std}"
        return plus_minus(self.value.item(), self.std.item())

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.std:{spec}}" if spec else str(self)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.value, self.std))
