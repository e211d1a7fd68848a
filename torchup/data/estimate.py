"""A number with its error bar."""

from dataclasses import dataclass
from statistics import NormalDist

from torch import Tensor

from torchup.errors import InputError


def normal_quantile(level: float) -> float:
    """Half the width, in σ, of the central interval that holds `level` of a Gaussian."""
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95; got {level}.")
    return NormalDist().inv_cdf((1 + level) / 2)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value and its standard deviation, of one shape."""

    value: Tensor
    std: Tensor

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The lower and upper end of the central Gaussian interval."""
        half_width = normal_quantile(level) * self.std
        return self.value - half_width, self.value + half_width
