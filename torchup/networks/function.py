"""A network as a function of one flat parameter vector, with its derivatives."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, jacrev, jvp, vjp, vmap

Map = Callable[[Tensor], Tensor]

_ROWS_AT_ONCE = 2048
_ENTRIES_AT_ONCE = 2**22
_ROWS_IN_REVERSE = 64


def chunks(rows: int, width: int = 1) -> Iterator[slice]:
    """Slices that cover `rows` rows of `width` numbers each, in bounded memory."""
    size = max(1, min(_ROWS_AT_ONCE, _ENTRIES_AT_ONCE // width))
    return (slice(start, start + size) for start in range(0, rows, size))


class QFunction:
    """Q(θ, states), where θ holds the named parameters of a module and the others stay fixed.

    Every derivative is that of a weighted sum over actions, Σₐ weights[i, a] · Q(states[i], a),
    with one sum for each row i.
    """

    def __init__(self, module: nn.Module, names: Sequence[str]) -> None:
        self.module = module
        known = dict(module.named_parameters())
        self.parameters = {name: known[name] for name in names}
        self.sizes = [parameter.numel() for parameter in self.parameters.values()]
        self.size = sum(self.sizes)

    def read(self) -> Tensor:
        """The module's current θ, (P,)."""
        return torch.cat([value.detach().flatten() for value in self.parameters.values()])

    def write(self, theta: Tensor) -> None:
        for name, value in self._named(theta).items():
            self.parameters[name].data.copy_(value)

    def __call__(self, theta: Tensor, states: Tensor) -> Tensor:
        """(N, A) values, in one pass."""
        values = functional_call(self.module, self._named(theta), (states,))
        return values.reshape(len(states), -1)

    def values(self, theta: Tensor, states: Tensor) -> Tensor:
        """(N, A) values, a chunk at a time."""
        return torch.cat([self(theta, states[rows]) for rows in chunks(len(states))])

    def jacobian(self, theta: Tensor, states: Tensor, weights: Tensor) -> Tensor:
        """(N, P) gradients, one a row."""

        def one_row(theta: Tensor, state: Tensor, weight: Tensor) -> Tensor:
            return (self(theta, state[None]) * weight).sum()

        return vmap(grad(one_row), in_dims=(None, 0, 0))(theta, states, weights)

    def push(self, theta: Tensor, states: Tensor, weights: Tensor, tangents: Tensor) -> Tensor:
        """The Jacobian times each of (K, P) tangents, as (K, N), without forming it."""
        parts = []
        for rows in chunks(len(states), 512 * len(tangents)):
            sums = self._sums(states[rows], weights[rows])
            parts.append(vmap(self._along(sums, theta))(tangents.to(theta.dtype)))
        return torch.cat(parts, 1).double()

    def pull(self, theta: Tensor, states: Tensor, weights: Tensor, cotangents: Tensor) -> Tensor:
        """Each of (K, N) cotangents times the Jacobian, as (K, P), without forming it."""
        total = theta.new_zeros(len(cotangents), self.size, dtype=torch.float64)
        for rows in chunks(len(states), 512 * len(cotangents)):
            back = vjp(self._sums(states[rows], weights[rows]), theta)[1]
            total += vmap(back)(cotangents[:, rows].to(theta.dtype))[0]
        return total

    def _along(self, sums: Map, theta: Tensor) -> Map:
        return lambda tangent: jvp(sums, (theta,), (tangent,))[1]

    def _sums(self, states: Tensor, weights: Tensor) -> Map:
        return lambda theta: (self(theta, states) * weights).sum(-1)

    def _named(self, theta: Tensor) -> dict[str, Tensor]:
        pieces = zip(self.parameters.items(), theta.split(self.sizes), strict=True)
        return {name: piece.view(parameter.shape) for (name, parameter), piece in pieces}


class ReverseOnly(QFunction):
    """The same from backward passes alone, which is slower.

    It is for a forward that `vmap` or `jvp` cannot trace, such as one with recurrent layers or
    branches on the data.
    """

    def jacobian(self, theta: Tensor, states: Tensor, weights: Tensor) -> Tensor:
        parts = zip(states.split(_ROWS_IN_REVERSE), weights.split(_ROWS_IN_REVERSE), strict=True)
        return torch.cat([jacrev(self._sums(*part))(theta) for part in parts])

    def _along(self, sums: Map, theta: Tensor) -> Map:
        # The backward pass is linear, so its own backward pass is the Jacobian.
        values, back = vjp(sums, theta)[:2]
        forward = vjp(back, torch.zeros_like(values))[1]
        return lambda tangent: forward((tangent,))[0]


def root_mean_square(values: Tensor) -> float:
    return float(values.double().norm()) / math.sqrt(values.numel())
