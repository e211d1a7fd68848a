"""The neural agent's network, and its training."""

import copy
import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, skip_init, vector_to_parameters

from torchup.errors import InputError

_HIDDEN = (64, 64)
# Small outputs keep the optimiser's jitter below the differences between actions.
_OUTPUT_GAIN = 0.1
_MOMENTUM, _SQUARES_MOMENTUM, _EPSILON = 0.9, 0.999, 1e-7
# Keeps the moments of an unused weight out of the subnormal numbers, which are slow.
_LEAST_GRADIENT = 1e-12


def default_network(size: int, n_actions: int, rng: np.random.Generator) -> nn.Module:
    """Initialised as torch would, but without its global generator."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise((size, *_HIDDEN, n_actions)):
        layer = skip_init(nn.Linear, inputs, outputs, device="cpu", dtype=torch.float32)
        for parameter in layer.parameters():
            drawn = rng.uniform(-1, 1, tuple(parameter.shape)) / math.sqrt(inputs)
            parameter.data.copy_(torch.from_numpy(drawn))
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Regressor:
    """A private copy of a network that takes and gives arrays, and learns by Adam.

    The trainable parameters are views of one vector. That makes a step of Adam a few operations,
    where `torch.optim` would cost as much as a small network's gradient.
    """

    def __init__(
        self,
        network: nn.Module,
        shape: tuple[int, ...],
        n_actions: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        if not isinstance(network, nn.Module):
            raise InputError(f"network must be a torch.nn.Module, not a {type(network).__name__}.")
        self._module, self._shape = copy.deepcopy(network).eval().to(device, dtype), shape
        self._like = torch.zeros((), dtype=dtype, device=device)
        self._check(n_actions)
        self._parameters = [each for each in self._module.parameters() if each.requires_grad]
        if not self._parameters:
            raise InputError("The network has no parameter to train: all are frozen.")
        self._weights = parameters_to_vector(self._parameters).detach()
        vector_to_parameters(self._weights, self._parameters)
        self._moments = self._weights.new_zeros((2, len(self._weights)))
        self._updates = torch.zeros((), dtype=torch.int64, device="cpu")

    @torch.no_grad()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(N, A) values of (N, D) inputs."""
        return _OUTPUT_GAIN * self._forward(inputs).cpu().numpy().astype(np.float64)

    @torch.enable_grad()
    def fit(self, batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray, float]]) -> None:
        """A least-squares step for each of (inputs, actions, targets, learning rate)."""
        mean, squares = self._moments
        for inputs, actions, targets, rate in batches:
            taken = torch.from_numpy(actions).to(mean.device)[:, None]
            values = self._forward(inputs).gather(1, taken)[:, 0]
            errors = _OUTPUT_GAIN * values.detach() - torch.from_numpy(targets).to(mean)
            # This loss has the gradient of the squared errors, in fewer operations.
            parts = torch.autograd.grad(values @ errors, self._parameters, materialize_grads=True)
            gradient = torch.cat([part.flatten() for part in parts]).add_(_LEAST_GRADIENT)
            updates = int(self._updates.add_(1))
            mean.lerp_(gradient, 1 - _MOMENTUM)
            squares.lerp_(gradient.square_(), 1 - _SQUARES_MOMENTUM)
            unbiased = math.sqrt(1 - _SQUARES_MOMENTUM**updates) / (1 - _MOMENTUM**updates)
            self._weights.addcdiv_(mean, squares.sqrt().add_(_EPSILON), value=-rate * unbiased)

    def tensors(self) -> dict[str, Tensor]:
        """All of the state, to be read or overwritten in place."""
        own = {f"module.{name}": tensor for name, tensor in self._module.state_dict().items()}
        return own | {"moments": self._moments, "updates": self._updates}

    def _forward(self, inputs: np.ndarray) -> Tensor:
        return self._module(torch.from_numpy(inputs).to(self._like).view(-1, *self._shape))

    @torch.no_grad()
    def _check(self, n_actions: int) -> None:
        expected = (2, n_actions)
        given = f"observations of shape {(2, *self._shape)}"
        try:
            values = self._forward(np.zeros((2, math.prod(self._shape))))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"The network fails on {given}: {error}") from error
        found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        if found != expected:
            raise InputError(
                f"The network must give one value for each of the {n_actions} actions: the shape "
                f"{expected} for {given}. It gave {found}."
            )
