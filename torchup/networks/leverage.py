"""Which rows a network can fit by themselves: its counterpart of pairs seen once."""

import torch
from torch import Tensor

from torchup.networks.covariance import DENSE_LIMIT
from torchup.networks.equation import Iterate
from torchup.networks.function import chunks

# A table's pair that is seen n times has the leverage 1/n.
_HIGH_LEVERAGE = 0.75
_RIDGE = 1e-7
_HEAVIEST_ROWS = 8192


def fitted_alone(last_layer: Iterate, weights: Tensor) -> Tensor:
    """(N,) true where the last layer's value for a row follows that row's own target.

    The leverage φᵀ(ΦᵀΦ)⁻¹φ is the share of a change in the target that the value follows. It is
    taken among the rows with the highest (N,) weights, which can only raise it.
    """
    alone, equation = torch.zeros_like(weights, dtype=torch.bool), last_layer.equation
    if (size := last_layer.function.size) > DENSE_LIMIT:
        return alone
    heavy = weights.abs().argsort(descending=True, stable=True)[:_HEAVIEST_ROWS]
    part = equation[heavy.to(equation.weight.device)]
    features = torch.cat(
        [last_layer.gradients(part.state[at], part.taken[at]) for at in chunks(len(part), size)]
    )
    gram = features.T @ features
    gram.diagonal().add_(_RIDGE / equation.size)
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky(gram), features.T, upper=False)
    leverage = whitened.square().sum(0) / part.weight.clamp(min=1) ** 2
    alone[heavy] = (leverage > _HIGH_LEVERAGE).to(alone.device)
    return alone
