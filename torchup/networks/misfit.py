"""A search for what a network has missed, which its σ cannot show.

The error Q* − Q of a fit is itself a value function: that of the same policy, with the
temporal-difference errors as rewards. The network has no direction left in which to fit it, so
random features of the states try instead.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchup.networks.covariance import Sandwich
from torchup.networks.equation import Iterate
from torchup.networks.function import QFunction

_MOST_PARAMETERS = 400
_FEWEST_FEATURES, _MOST_FEATURES = 4, 64
_ROWS_A_PARAMETER = 20
_ROWS_FOR_SPREAD = 1000


class _RandomFeatures(nn.Module):
    """A layer of zeros on fixed, soft steps, each of which passes through a logged state."""

    def __init__(self, states: Tensor, n_features: int, n_actions: int) -> None:
        super().__init__()
        random = torch.Generator(device=states.device).manual_seed(0)
        like: dict[str, Any] = {"generator": random, "device": states.device}
        sample = states[torch.randint(len(states), (_ROWS_FOR_SPREAD,), **like)].flatten(1).double()
        spread = sample.std(0)[:, None]
        slopes = torch.randn(len(spread), n_features, dtype=torch.float64, **like)
        varies = spread > 1e-12 * sample.abs().amax(0)[:, None]
        self._slopes = torch.where(varies, slopes / spread / varies.sum().double().sqrt(), 0)
        self._offsets = (sample[:n_features] @ self._slopes).diagonal()
        self.weight = nn.Parameter(sample.new_zeros(n_features, n_actions))
        self.bias = nn.Parameter(sample.new_zeros(n_actions))

    def forward(self, states: Tensor) -> Tensor:
        features = torch.tanh(states.flatten(1).double() @ self._slopes - self._offsets)
        return features @ self.weight + self.bias


def error_model(fitted: Iterate) -> Sandwich:
    """A linear model of the fit's error, as yet 0, so that its Σ w δ is the error found."""
    equation, n_actions = fitted.equation, fitted.next_q.shape[1]
    affordable = int(min(_MOST_PARAMETERS, equation.size / _ROWS_A_PARAMETER)) // n_actions
    n_features = min(max(affordable, _FEWEST_FEATURES), _MOST_FEATURES)
    module = _RandomFeatures(equation.state, n_features, n_actions)
    function = QFunction(module, ["weight", "bias"])
    errors = replace(equation, reward=fitted.residual, next_policy=equation.policy(fitted.next_q))
    return Sandwich(Iterate(errors, function, function.read()), exact=False)
