"""Which rows a network can fit by themselves: its counterpart of pairs seen once."""

import torch
from torch import Tensor

from torchup.networks.covariance import DENSE_LIMIT
from torchup.networks.equation import Iterate
from torchup.networks.function import chunks

# A table's pair that is seen n times has the leverage 1/n.
_HIGH_LEVERAGE = 0.75
_RIDGE = 1e-7


def fitted_alone(last_layer: Iterate) -> Tensor:
    """(N,) true where the last layer's value for a row follows that row's own target.

    The leverage φᵀ(ΦᵀΦ)⁻¹φ is the share of a change in the target that the value follows.
    """
    equation, size = last_layer.equation, last_layer.function.size
    if size > DENSE_LIMIT:
        return torch.zeros_like(equation.weight, dtype=torch.bool)

    def features(rows: slice) -> Tensor:
        return last_layer.gradients(equation.state[rows], equation.taken[rows])

    gram = _RIDGE / equation.size * torch.eye(size, dtype=torch.float64, device=last_layer.q.device)
    for here in map(features, chunks(len(equation), size)):
        gram.addmm_(here.T, here)
    root = torch.linalg.cholesky(gram)
    leverage = [
        torch.linalg.solve_triangular(root, features(rows).T, upper=False).square().sum(0)
        for rows in chunks(len(equation), size)
    ]
    return torch.cat(leverage) > _HIGH_LEVERAGE * equation.weight.clamp(min=1) ** 2
