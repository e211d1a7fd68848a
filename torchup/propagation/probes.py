"""σ for all states of a model too large to invert, from random probes.

With random signs z, δQ = M √u z has the variance of Q in every entry, and costs one solve.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint


@dataclass(frozen=True, eq=False)
class ProbedStd:
    """Estimated σ, with its own error.

    Attributes:
        q_std: (*batch, S, A).
        v_std: (*batch, S).
        q_error, v_error: (*batch,) their root-mean-square relative error, from the scatter of the
            probes. It is at most about 1/√(2·probes).
    """

    q_std: Tensor
    v_std: Tensor
    q_error: Tensor
    v_error: Tensor
    probes: int


def probe_std(point: FixedPoint, probes: int, seed: int) -> ProbedStd:
    """Estimate σQ and σV with one solve a probe."""
    if probes < 2:
        raise InputError(f"probes must be 2 or more, so that they show their error; got {probes}.")
    generator = torch.Generator("cpu").manual_seed(seed)

    def signed(std: Tensor) -> Tensor:
        bits = torch.randint(2, std.shape, generator=generator, dtype=torch.int8, device="cpu")
        return std * (2 * bits.to(std.device) - 1)

    pair_std, state_std = safe_sqrt(point.pair_variance), safe_sqrt(point.state_variance)
    q, v = _Moments(pair_std), _Moments(state_std)
    for _ in range(probes):
        error = signed(pair_std)
        moved = point.chain.solve(state_values(error, point.policy) + signed(state_std))
        v.add(moved)
        q.add(error + point.model.dynamics.expect(point.gamma * moved))
    return ProbedStd(q.std(), v.std(), q.error((-2, -1)), v.error((-1,)), probes)


class _Moments:
    """Running sums of the squares and fourth powers of probes."""

    def __init__(self, like: Tensor) -> None:
        self.count = 0
        self.second = self.fourth = torch.zeros_like(like)

    def add(self, probe: Tensor) -> None:
        square = probe**2
        self.count += 1
        self.second, self.fourth = self.second + square, self.fourth + square**2

    def std(self) -> Tensor:
        return safe_sqrt(self.second / self.count)

    def error(self, dims: tuple[int, ...]) -> Tensor:
        """σ errs by half as much, relatively, as the mean of the squares."""
        uncertain = self.second > 0
        scatter = (safe_divide(self.count * self.fourth, self.second**2) - 1) * uncertain
        return safe_sqrt(safe_divide(scatter.sum(dims), uncertain.sum(dims)) / (self.count - 1)) / 2
