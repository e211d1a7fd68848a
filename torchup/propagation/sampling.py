"""Models drawn from the posterior, and their values: a check that does not linearise."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_seed, check_whole
from torchup.errors import InputError
from torchup.models.chain import Chain
from torchup.models.layout import DenseLayout
from torchup.models.model import Model, check_dense_size
from torchup.numerics.safe import safe_sqrt
from torchup.propagation.bellman import state_values, targets
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.operators import OperatorPoint
from torchup.propagation.parameters import Parameters, each_member, rebatch

_CHUNK_ENTRIES = 2_000_000


def sample_q(point: FixedPoint, samples: int, seed: int) -> Tensor:
    """(samples, *batch, S, A): Q of the policy, solved exactly in each drawn model.

    Rows of P are Dirichlet, and rewards Gaussian. That is the posterior of `Dirichlet`; for the
    other estimators it has their mean and covariance.
    """
    samples, rng = _start("sample_q", point, samples, seed)
    entries = point.q.numel() * point.model.layout.n_outcomes
    check_dense_size(10 * entries, "Drawing dense models", "probe_std works at any size.")
    check_dense_size(samples * point.q.numel(), "The samples", "Draw fewer.")
    with torch.no_grad():
        if isinstance(point, OperatorPoint):
            return _operator_q(point, samples, rng)
        drawn = [draw_q(given, point.gamma, samples, rng) for given in each_member(point)]
        return rebatch(point.batch_shape, drawn).movedim(-3, 0) + point.level[..., None, None]


def _operator_q(point: OperatorPoint, samples: int, rng: np.random.Generator) -> Tensor:
    models = sample_models(point, samples, int(rng.integers(2**31)))
    policy, visits = point.policy.expand(samples, *point.policy.shape), point.model.visits
    if point.logged is not None and visits is not None:
        n = visits.sum(-1, keepdim=True)
        counts = (point.policy * (n - 1).clamp(min=1e-12)).double().cpu().numpy()
        drawn = _dirichlet(counts, samples, rng).to(policy)
        policy = torch.where(point.logged[..., None] & (n > 0), drawn, policy)
    return replace(point, model=models, policy=policy, logged=None, initial=point.q).q


def draw_q(given: Parameters, gamma: Tensor, samples: int, rng: np.random.Generator) -> Tensor:
    """(samples, S, A) for one model."""
    chunk = max(1, _CHUNK_ENTRIES // given.p.numel())
    sizes = [min(chunk, samples - done) for done in range(0, samples, chunk)]
    return torch.cat([_draw_q(given, gamma, size, rng) for size in sizes])


@torch.no_grad()
def sample_models(point: FixedPoint, samples: int, seed: int) -> Model:
    """Models drawn as for `sample_q`, as one exact model of the batch (samples, *batch)."""
    (samples, rng), model = _start("sample_models", point, samples, seed), point.model
    entries = samples * point.q.numel() * model.layout.n_outcomes
    check_dense_size(10 * entries, "Drawing these dense models", "Draw fewer.")
    drawn = [_draw_model(given, samples, rng) for given in each_member(point)]
    p, r, shift = (
        rebatch(point.batch_shape, members).movedim(point.v.ndim - 1, 0)
        for members in zip(*drawn, strict=True)
    )
    # A final state has no outcomes, but a given model's rows must sum to 1.
    final = model.terminal[..., None]
    p[..., -1] += final
    shift = shift + model.reward_offset[..., None, None]
    return Model.from_tensors(
        p.clamp(min=0),
        r.masked_fill(final[..., None], 0) + shift[..., None],
        available=model.available,
        start=model.start,
        states=model.states,
        actions=model.actions,
        actions_first=False,
    )


def _start(job: str, point: FixedPoint, samples: int, seed: int) -> tuple[int, np.random.Generator]:
    if not point.criterion.discounted:
        raise InputError(f"{job} needs the discounted return, without a horizon or the average.")
    return check_whole("samples", samples), np.random.default_rng(check_seed(seed))


def _gaussian(variance: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    noise = torch.from_numpy(rng.standard_normal((size, *variance.shape)))
    return safe_sqrt(variance) * noise.to(variance)


def _draw_model(given: Parameters, size: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """P, R and the shift of each backup."""
    f = given.frequencies
    concentration = f.double() * given.concentration.clamp(min=1e-12)[..., None]
    rows = _dirichlet(concentration.cpu().numpy(), size, rng).to(f)
    return (
        given.p + given.weight[..., None] * (rows - f),
        given.r + _gaussian(given.r_variance, size, rng),
        given.shift + _gaussian(given.shift_variance, size, rng),
    )


def _draw_q(given: Parameters, gamma: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    p, r, shift = _draw_model(given, size, rng)
    nothing = torch.zeros_like(given.v)
    chain = Chain(DenseLayout(*given.p.shape), p, gamma * given.policy[None], nothing, nothing)
    reward = state_values((p * r).sum(-1) + shift, given.policy)
    v = chain.solve(reward + _gaussian(given.v_shift_variance, size, rng))
    return (p * targets(v, r, gamma)).sum(-1) + shift


def _dirichlet(concentration: np.ndarray, size: int, rng: np.random.Generator) -> Tensor:
    """Drawn in logarithms, since a gamma variate of tiny shape underflows. Empty rows stay so."""
    shape, possible = (size, *concentration.shape), concentration > 0
    logs = np.log(rng.standard_gamma(concentration + 1, shape))
    logs -= rng.standard_exponential(shape) / np.where(possible, concentration, 1)
    return torch.from_numpy(np.where(possible, logs, -np.inf)).softmax(-1).nan_to_num()
