"""A model's parameters and their covariance, written out for autodiff and sampling."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.numerics.safe import safe_divide
from torchup.propagation.fixed_point import FixedPoint


@dataclass(frozen=True, eq=False)
class Parameters:
    """One dense model, whose backup is `bellman` plus `shift`, and a policy with its centred Q, V.

    `shift` holds the rewards that an estimator borrows. P and R are uncertain, with Cov(P) as in
    `ParameterNoise`. An estimator adds an error to `shift`, and a logged policy adds one to V.
    """

    p: Tensor
    r: Tensor
    shift: Tensor
    frequencies: Tensor
    weight: Tensor
    concentration: Tensor
    r_variance: Tensor
    shift_variance: Tensor
    v_shift_variance: Tensor
    policy: Tensor
    q: Tensor
    v: Tensor

    @property
    def scale(self) -> Tensor:
        """(S, A, 1) the factor of diag f − f fᵀ."""
        return (self.weight**2 / (self.concentration + 1))[..., None]

    @property
    def p_variance(self) -> Tensor:
        """(S, A, K) the diagonal of Cov(P)."""
        return self.scale * self.frequencies * (1 - self.frequencies)

    def times_p_covariance(self, rows: Tensor) -> Tensor:
        """(..., S, A, K) rows times Cov(P), which has one block for each pair."""
        f = self.frequencies
        return self.scale * f * (rows - (rows * f).sum(-1, keepdim=True))


def each_member(point: FixedPoint, batch: Sequence[int] | None = None) -> Iterator[Parameters]:
    """Of each member of the point's batch, or of a wider one; under a horizon, at step 0."""
    model, noise, first = point.model, point.model.noise, point.criterion.first
    p, (f, r, reward_noise) = model.dynamics.to_dense(), noise.to_dense()
    continuation, batch = first(point.continuation), point.batch_shape if batch is None else batch
    ranked = (
        (p, 3),
        (r, 3),
        (model.centred_reward - (p * r).sum(-1), 2),
        (f, 3),
        (noise.weight, 2),
        (noise.concentration, 2),
        (safe_divide(reward_noise, p**2), 3),
        (noise.added(continuation, continuation), 2),
        (first(point.state_variance), 1),
        (first(point.policy), 2),
        (first(point.centred_q), 2),
        (first(point.centred_v), 1),
    )
    tensors = [tensor.expand(*batch, *tensor.shape[-rank:]) for tensor, rank in ranked]
    for index in itertools.product(*map(range, batch)):
        yield Parameters(*(tensor[index] for tensor in tensors))


def rebatch(batch: Sequence[int], results: Sequence[Tensor]) -> Tensor:
    """One result for each member, with the batch dimensions in front again."""
    return torch.stack([*results]).reshape(*batch, *results[0].shape)
