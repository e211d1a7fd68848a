"""Which states are alike: a distance that leaves out the directions that predict nothing."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from torchup.data.study_end import tells_the_end
from torchup.data.transitions import Transitions
from torchup.networks.probe import Probe, standardiser

# Of the most telling direction's slope: from here a direction counts in full, below here not.
_FULL, _IDLE = 0.2, 0.03
# So few entries leave neighbours close even if one is idle.
_FEW_ENTRIES, _MOST_DIRECTIONS = 3, 8
_ROWS_FOR_SLOPES = 1024


@dataclass(frozen=True, eq=False)
class Metric:
    """Maps (N, D) points to places whose Euclidean distances are meant, in standard deviations."""

    mean: Tensor
    axes: Tensor

    def __call__(self, points: Tensor) -> Tensor:
        return (points - self.mean) @ self.axes

    @staticmethod
    def learn(
        points: Tensor, beside: Tensor, outcomes: Tensor, log: Transitions, seed: int
    ) -> "Metric":
        """From how (N, T) outcomes depend on the points, given the (N, ·) inputs `beside` them.

        Each entry counts by how steeply a probe depends on it. Where many do, the principal axes
        of the probe's slopes take their place.
        """
        mean, factor = standardiser(points)
        centre, scale = standardiser(outcomes)
        if points.shape[1] <= _FEW_ENTRIES or not scale.any():
            return Metric(mean, _axes(factor)[:, :_MOST_DIRECTIONS])
        inputs = torch.cat([points, beside], 1)
        probe = Probe(
            inputs, ((outcomes - centre) * scale)[:, scale > 0], log.repeats, mse_loss, seed
        )
        slopes = probe.slopes(inputs[:: max(1, len(inputs) // _ROWS_FOR_SLOPES)])
        slopes = slopes[..., : points.shape[1]].flatten(0, 1) * (factor > 0)
        scales = _scales(slopes.norm(dim=0)).masked_fill(tells_the_end(points, log.terminated), 1)
        if scales.count_nonzero() <= _MOST_DIRECTIONS:
            return Metric(mean, _axes(factor * scales))
        _, steepness, axes = torch.linalg.svd(slopes, full_matrices=False)
        scales = _scales(steepness)[:_MOST_DIRECTIONS]
        return Metric(mean, factor[:, None] * axes[: len(scales)].T @ _axes(scales))


def _scales(steepness: Tensor) -> Tensor:
    share = (steepness / steepness.max()).nan_to_num(1)
    return (share / _FULL).clamp(max=1) * (share > _IDLE)


def _axes(scales: Tensor) -> Tensor:
    """The diagonal matrix without its columns of zeros, but for one if all are."""
    kept = scales.nonzero()[:, 0] if scales.any() else scales.new_zeros(1, dtype=torch.int64)
    return scales[:, None] * (torch.arange(len(scales), device="cpu")[:, None] == kept)
