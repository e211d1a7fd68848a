"""A number with its error bar."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.numerics import student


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


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value and its standard deviation, of one shape. It unpacks as (value, std).

    Attributes:
        degrees_of_freedom: where σ was estimated from few units, those of Student's t; else None.
    """

    value: Tensor
    std: Tensor
    degrees_of_freedom: Tensor | None = None

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The lower and upper end of the central interval: Gaussian, or Student's."""
        half_width = self.quantile(level) * self.std
        return self.value - half_width, self.value + half_width

    def quantile(self, level: float = 0.95) -> Tensor | float:
        """Half the width of that interval, in σ."""
        gaussian = normal_quantile(level)
        if self.degrees_of_freedom is None:
            return gaussian
        widths = student.half_width(level, self.degrees_of_freedom.cpu().numpy())
        return torch.as_tensor(widths, dtype=self.std.dtype, device=self.std.device)

    def member(self, index: Any) -> "Estimate":
        """A member of a batch."""
        freedom = None if self.degrees_of_freedom is None else self.degrees_of_freedom[index]
        return Estimate(self.value[index], self.std[index], freedom)

    @staticmethod
    def stack(parts: Sequence["Estimate"]) -> "Estimate":
        """Several estimates along a new first dimension."""

        def stacked(tensors: Iterable[Tensor]) -> Tensor:
            return torch.stack(torch.broadcast_tensors(*tensors))

        value, std = stacked(part.value for part in parts), stacked(part.std for part in parts)
        freedoms = [part.degrees_of_freedom for part in parts]
        if all(each is None for each in freedoms):
            return Estimate(value, std)
        endless = torch.full_like(std[0], math.inf).detach()
        return Estimate(value, std, stacked(endless if each is None else each for each in freedoms))

    def __str__(self) -> str:
        return repr(self) if self.value.ndim else plus_minus(self.value.item(), self.std.item())

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.std:{spec}}" if spec else str(self)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.value, self.std))
