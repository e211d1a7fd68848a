"""σQ by the `uncertainties` package, which shares no code with torchup or torch."""

import warnings
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from torchup.propagation.parameters import Parameters

MAX_STATES = 6


def installed() -> bool:
    return find_spec("uncertainties") is not None


def q_variance(given: Parameters, gamma: float) -> Tensor:
    """(S, A) σQ², from numbers with error bars put through a matrix inverse."""
    from uncertainties import unumpy

    def uncertain(mean: Tensor, variance: Tensor) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using UFloat objects with std_dev==0")
            return unumpy.uarray(mean.cpu().numpy(), variance.sqrt().cpu().numpy())

    # For independent z with the variances f, z − f Σz has the covariance diag f − f fᵀ.
    f, policy = given.frequencies, given.policy.cpu().numpy()
    z = uncertain(torch.zeros_like(f), given.scale * f)
    p = given.p.cpu().numpy() + z - f.cpu().numpy() * z.sum(-1, keepdims=True)
    reward = (p * uncertain(given.r, given.r_variance)).sum(-1)
    reward = reward + uncertain(given.shift, given.shift_variance)
    moves = gamma * p[..., : len(policy)]
    inverse = unumpy.ulinalg.inv(np.eye(len(policy)) - (policy[..., None] * moves).sum(1))
    v = inverse @ (policy * reward).sum(-1)
    return torch.from_numpy(unumpy.std_devs(reward + moves @ v) ** 2).to(f)
