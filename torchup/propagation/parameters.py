"""A model's parameters and their covariance, written out for autodiff and sampling."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.propagation.fixed_point import FixedPoint


@dataclass(frozen=True, eq=False)
class ModelParameters:
    """One dense model, whose backup is `bellman` plus `shift`, with P and R uncertain.

    `shift` holds the rewards that an estimator borrows. Cov(P) is given as in `ParameterNoise`.
    """

    p: Tensor
    r: Tensor
    shift: Tensor
    frequencies: Tensor
    weight: Tensor
    concentration: Tensor
    scale: Tensor
    r_variance: Tensor

    @property
    def p_variance(self) -> Tensor:
        """(S, A, K) the diagonal of Cov(P)."""
        return self.scale[..., None] * self.frequencies * (1 - self.frequencies)

    def times_p_covariance(self, rows: Tensor) -> Tensor:
        """(..., S, A, K) rows times Cov(P), which has one block for each pair."""
        f = self.frequencies
        return self.scale[..., None] * f * (rows - (rows * f).sum(-1, keepdim=True))


@dataclass(frozen=True, eq=False)
class Parameters(ModelParameters):
    """With a policy, its centred Q and V, and two more errors.

    An estimator adds one to `shift`, and a logged policy adds one to V.
    """

    policy: Tensor
    shift_variance: Tensor
    v_shift_variance: Tensor
    q: Tensor
    v: Tensor


def model_parameters(model: Model, batch: Sequence[int]) -> Iterator[ModelParameters]:
    """Those of each member of the batch, without batch dimensions."""
    noise, p = model.noise, model.dynamics.to_dense()
    f, r, reward_noise = noise.to_dense()
    ranked = (
        (p, 3),
        (r, 3),
        (model.centred_reward - (p * r).sum(-1), 2),
        (f, 3),
        (noise.weight, 2),
        (noise.concentration, 2),
        (noise.scale, 2),
        (safe_divide(reward_noise, p**2), 3),
    )
    return (ModelParameters(*each) for each in _members(ranked, batch))


def each_member(point: FixedPoint) -> Iterator[Parameters]:
    """The same for a policy's discounted values."""
    ranked = (
        (point.policy, 2),
        (point.backup.added_covariance(point.backup), 2),
        (point.state_variance, 1),
        (point.centred_q, 2),
        (point.centred_v, 1),
    )
    batch = point.v.shape[:-1]
    for given, own in zip(
        model_parameters(point.model, batch), _members(ranked, batch), strict=True
    ):
        yield Parameters(*vars(given).values(), *own)


def _members(ranked: Sequence[tuple[Tensor, int]], batch: Sequence[int]) -> Iterator[list[Tensor]]:
    tensors = [tensor.expand(*batch, *tensor.shape[-rank:]) for tensor, rank in ranked]
    for index in itertools.product(*map(range, batch)):
        yield [tensor[index] for tensor in tensors]


def rebatch(point: FixedPoint, results: list[Tensor]) -> Tensor:
    """One result for each member, with the batch dimensions in front again."""
    return torch.stack(results).reshape(*point.v.shape[:-1], *results[0].shape)
