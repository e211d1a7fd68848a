"""Values of models drawn from the posterior: a check that does not linearise."""

import numpy as np
import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.chain import Chain
from torchup.models.layout import DenseLayout
from torchup.models.model import check_dense_size
from torchup.numerics.safe import safe_sqrt
from torchup.propagation.bellman import state_values, targets
from torchup.propagation.criterion import Discounted
from torchup.propagation.fixed_point import FixedPoint
from torchup.propagation.parameters import Parameters, each_member, rebatch

_CHUNK_ENTRIES = 2_000_000


def sample_q(point: FixedPoint, samples: int, seed: int) -> Tensor:
    """(samples, *batch, S, A): Q of the policy, solved exactly in each drawn model.

    Rows of P are Dirichlet, and rewards Gaussian. That is the posterior of `Dirichlet`; for the
    other estimators it has their mean and covariance.
    """
    if not isinstance(point.criterion, Discounted):
        raise InputError("sample_q needs the discounted return, without a horizon or the average.")
    if samples < 1:
        raise InputError(f"samples must be 1 or more; got {samples}.")
    entries = point.q.numel() * point.model.layout.n_outcomes
    check_dense_size(10 * entries, "Drawing dense models", "probe_std works at any size.")
    check_dense_size(samples * point.q.numel(), "The samples", "Draw fewer.")
    rng = np.random.default_rng(seed)
    drawn = []
    with torch.no_grad():
        for given in each_member(point):
            chunk = max(1, _CHUNK_ENTRIES // given.p.numel())
            sizes = [min(chunk, samples - done) for done in range(0, samples, chunk)]
            drawn.append(torch.cat([_draw(given, point.gamma, size, rng) for size in sizes]))
        return rebatch(point, drawn).movedim(-3, 0) + point.level[..., None, None]


def _draw(given: Parameters, gamma: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    def gaussian(variance: Tensor) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal((size, *variance.shape)))
        return safe_sqrt(variance) * noise.to(variance)

    f = given.frequencies
    concentration = f.double() * given.concentration.clamp(min=1e-12)[..., None]
    rows = _dirichlet(concentration.cpu().numpy(), size, rng).to(f)
    p = given.p + given.weight[..., None] * (rows - f)
    r = given.r + gaussian(given.r_variance)
    shift = given.shift + gaussian(given.shift_variance)
    nothing = torch.zeros_like(given.v)
    chain = Chain(DenseLayout(*f.shape), p, gamma * given.policy[None], nothing, nothing)
    reward = state_values((p * r).sum(-1) + shift, given.policy)
    v = chain.solve(reward + gaussian(given.v_shift_variance))
    return (p * targets(v, r, gamma)).sum(-1) + shift


def _dirichlet(concentration: np.ndarray, size: int, rng: np.random.Generator) -> Tensor:
    """Drawn in logarithms, since a gamma variate of tiny shape underflows. Empty rows stay so."""
    shape, possible = (size, *concentration.shape), concentration > 0
    logs = np.log(rng.standard_gamma(concentration + 1, shape))
    logs -= rng.standard_exponential(shape) / np.where(possible, concentration, 1)
    return torch.from_numpy(np.where(possible, logs, -np.inf)).softmax(-1).nan_to_num()
