"""A small network of torchup's own, which finds out what the entries of a state predict."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]

_WIDTH, _STEPS, _BATCH, _RATE = 48, 250, 192, 0.02
# Each step shrinks the weights of an input by this many learning rates, so that idle ones reach 0.
_SHRINKING = 0.2
_FARTHEST = 6.0


def standardiser(sample: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each column, and the factor that gives it a spread of 1; 0 for a constant."""
    spread = sample.std(0, correction=0)
    return sample.mean(0), torch.where(spread > 1e-12 * sample.abs().amax(0), 1 / spread, 0)


class Probe:
    """Two hidden layers on standardised (N, D) inputs, fitted on the CPU to (N, T) targets."""

    def __init__(
        self, inputs: Tensor, targets: Tensor, count: Tensor, loss: Loss, seed: int
    ) -> None:
        self._mean, self._factor = standardiser(inputs)
        self._random = torch.Generator("cpu").manual_seed(seed)
        sizes = inputs.shape[1], _WIDTH, _WIDTH, targets.shape[1]
        self._weights = [self._normal(i, o) / math.sqrt(i) for i, o in pairwise(sizes)]
        self._biases = [0.3 * self._normal(size) for size in sizes[1:]]
        self._fit(self._standard(inputs), targets.float(), count, loss)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._forward(self._standard(inputs)).double()

    @torch.enable_grad()
    def slopes(self, inputs: Tensor) -> Tensor:
        """(T, N, D) derivatives of the outputs by the standardised inputs."""
        leaf = self._standard(inputs).requires_grad_()
        totals = self._forward(leaf).sum(0)
        each = [torch.autograd.grad(total, leaf, retain_graph=True)[0] for total in totals]
        return torch.stack(each).double()

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._random, dtype=torch.float32, device="cpu")

    def _standard(self, inputs: Tensor) -> Tensor:
        return ((inputs - self._mean) * self._factor).clamp(-_FARTHEST, _FARTHEST).float()

    def _forward(self, values: Tensor) -> Tensor:
        for depth, (weight, bias) in enumerate(zip(self._weights, self._biases, strict=True)):
            values = torch.addmm(bias, values.relu() if depth else values, weight)
        return values

    def _fit(self, inputs: Tensor, targets: Tensor, count: Tensor, loss: Loss) -> None:
        parameters = [each.requires_grad_() for each in (*self._weights, *self._biases)]
        optimiser, first = torch.optim.Adam(parameters, fused=True), self._weights[0].data
        drawn = torch.randint(
            int(count.sum()), (_STEPS, _BATCH), generator=self._random, device="cpu"
        )
        batches = torch.searchsorted(count.cumsum(0), drawn, right=True)
        for step, rows in enumerate(batches):
            rate = optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimiser.zero_grad()
            with torch.enable_grad():
                loss(self._forward(inputs[rows]), targets[rows]).backward()
            optimiser.step()
            length = first.norm(dim=1, keepdim=True).clamp(min=1e-12)
            first *= (1 - rate * _SHRINKING * math.sqrt(_WIDTH) / length).relu()
        for each in parameters:
            each.requires_grad_(False)
