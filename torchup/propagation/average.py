"""The long-run reward a step, and the relative values.

The gain g and the values V solve V = r − g + P V with Σ μV = 0. An episode that ends starts again
from μ, so its end is worth 0, as under a discount. A terminal state takes no time.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.models.chain import Chain
from torchup.models.model import Model
from torchup.numerics.caching import cached_property
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.criterion import Criterion, Values


@dataclass(frozen=True, eq=False)
class Average(Criterion):
    """`gamma` is 1, and `restart` is μ. The policy must have one recurrent class."""

    restart: Tensor

    @property
    def average(self) -> bool:
        return True

    def system(self, model: Model, policy: Tensor) -> "AverageSystem":
        chain, duration = Chain.of([model.dynamics], policy), (~model.terminal).to(model.dtype)
        # The chain's term of rank one also carries the gain, so a sparse solve stays sparse.
        used = chain.right.sum(-1, keepdim=True) > 0
        anchor = torch.where(used, chain.right, 1 / model.n_states)
        anchored = replace(chain, left=chain.left * used - duration, right=anchor)
        return AverageSystem(anchored, duration, self.restart)

    def level(self, offset: Tensor) -> Tensor:
        return torch.zeros_like(offset)

    def return_level(self, offset: Tensor) -> Tensor:
        return offset

    def written_out(
        self, p: Tensor, r: Tensor, shift: Tensor, policy: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        reward, duration = (p * r).sum(-1) + shift, (p.sum((1, 2)) > 0.5).to(p.dtype)[:, None]
        moves = (policy[..., None] * p[..., : len(p)]).sum(1)
        identity = torch.eye(len(p), dtype=p.dtype, device=p.device)
        equations = torch.cat(
            [torch.cat([identity - moves, duration], 1), pad(start, (0, 1))[None]]
        )
        solved = torch.linalg.inv(equations) @ pad(state_values(reward, policy), (0, 1))
        v, gain = solved[:-1, None].expand_as(policy), solved[-1]
        return bellman(v, p, r, policy, 1) + shift - duration * gain, gain

    def starting_at(self, start: Tensor) -> "Average":
        return self if start is self.restart else replace(self, restart=start)

    def broadcast(self, of_pairs: Tensor, start: Tensor) -> Tensor:
        shape = np.broadcast_shapes(of_pairs.shape, (*start.shape, 1))
        return of_pairs if shape == of_pairs.shape else of_pairs.expand(shape)


@dataclass(frozen=True, eq=False)
class AverageSystem:
    """`chain` solves with A = I − P + τνᵀ, for the steps' `duration` τ and its own `right`, ν.

    Then V = A⁻¹r − k A⁻¹τ and g = k + νᵀV, where k makes Σ μV = 0.
    """

    chain: Chain
    duration: Tensor
    restart: Tensor

    def values(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        solved = self.chain.solve(reward)
        k = _dot(self.restart, solved) / self._start_time
        v = solved - k * self._time
        return Values(v, v, (k + _dot(self.chain.right, v))[..., 0])

    def occupancy(self, start: Tensor) -> Tensor:
        """The stationary distribution."""
        return self._stationary

    def start_values(self, values: Values) -> Tensor:
        """The start matters as often as episodes end."""
        assert values.gain is not None
        restarts = (1 - _dot(self.chain.right, self._time)) / self._start_time
        return values.gain[..., None] + restarts * values.v

    def sensitivity(self, on_values: Tensor, on_gain: Tensor | float = 0) -> Tensor:
        """The (..., S) derivative of Σ on_values·V + on_gain·g by the rewards."""
        weights = on_values + on_gain * self.chain.right
        on_k = (on_gain - _dot(weights, self._time)) / self._start_time
        return self.chain.solve(weights + on_k * self.restart, adjoint=True)

    def response(self) -> tuple[Tensor, Tensor | None]:
        """The (*batch, S, S) derivative of V by the rewards, and that of the gain."""
        inverse = self.chain.inverse()
        k = (self.restart / self._start_time)[..., None, :] @ inverse
        return inverse - self._time[..., None] * k, self._stationary

    @cached_property
    def _stationary(self) -> Tensor:
        return self.sensitivity(torch.zeros_like(self._time), 1.0)

    @cached_property
    def _time(self) -> Tensor:
        """A⁻¹τ, which is 1 where no episode ends."""
        return self.chain.solve(self.duration.expand_as(self.chain.left), guess=self.duration)

    @property
    def _start_time(self) -> Tensor:
        return _dot(self.restart, self._time)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)
