"""The backup: the mean of g = R + γV over each pair's outcomes, and the variance of that mean.

Planners, agents and methods all get both from `backup`. `bellman` states the same mean on dense
tensors.
"""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from torchup.models.dynamics import Dynamics
from torchup.models.noise import ParameterNoise
from torchup.numerics.caching import cached_property


class Estimated(Protocol):
    """What a backup reads of a `Model`, or of an estimator's result."""

    @property
    def dynamics(self) -> Dynamics: ...

    @property
    def centred_reward(self) -> Tensor: ...

    @property
    def noise(self) -> ParameterNoise: ...


@dataclass(frozen=True, eq=False)
class Backup:
    """Each figure is (..., S, A), and is computed on first use."""

    source: Estimated | ParameterNoise
    continuation: Tensor

    @cached_property
    def mean(self) -> Tensor:
        """Σ P g, less the model's reward offset."""
        if isinstance(self.source, ParameterNoise):
            return self.source.mean_target(self.continuation)
        return self.source.centred_reward + self.onward

    @property
    def onward(self) -> Tensor:
        """Σ P γV: the part of `mean` that is no reward."""
        assert not isinstance(self.source, ParameterNoise)
        return self.source.dynamics.expect(self.continuation)

    @cached_property
    def variance(self) -> Tensor:
        """u: the variance that the errors of P and R give `mean`."""
        return self.covariance(self)

    def covariance(self, other: "Backup") -> Tensor:
        """With the backup of other values, in the same model."""
        return self._noise.covariance(self.continuation, other.continuation)

    def variance_of_sum(self, weights: Tensor) -> Tensor:
        """Of Σₜ weights·mean, where t is the first dimension of `weights` and of the values.

        One estimated row serves every t, so this is not the sum of the variances.
        """
        return self._noise.variance_of_sum(weights, self.continuation)

    def added_covariance(self, other: "Backup") -> Tensor:
        """The part of `covariance` that an estimator adds, and that comes from neither P nor R."""
        return self._noise.added(self.continuation, other.continuation)

    def diagonal_variance(self, level: Tensor) -> Tensor:
        """DUIPI's stand-in for `variance`. It needs the (*batch,) `level` that g leaves out."""
        return self._noise.uncentred(self.continuation, level) + self.added_covariance(self)

    @property
    def _noise(self) -> ParameterNoise:
        return self.source if isinstance(self.source, ParameterNoise) else self.source.noise


def backup(source: Estimated | ParameterNoise, continuation: Tensor) -> Backup:
    """The backup of the (..., S) discounted next values γV.

    `source` is a model. Bare noise also does, as the model whose P is its `frequencies`.
    """
    return Backup(source, continuation)
