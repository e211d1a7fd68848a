"""The long-run reward a step, and the relative values.

The gain g and the values V solve V = r − g + P V with Σ μV = 0. An episode that ends starts again
from μ, so its end is worth 0, as under a discount. A terminal state takes no time.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.models.chain import Chain
from torchup.numerics.caching import cached_property
from torchup.propagation.bellman import bellman, state_values
from torchup.propagation.fixed_point import FixedPoint, Values


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePoint(FixedPoint):
    """`restart` is μ. The policy must have one recurrent class.

    `chain` solves with A = I − P + τνᵀ, for the steps' duration τ and its own `right`, ν. Then
    V = A⁻¹r − k A⁻¹τ and g = k + νᵀV, where k makes Σ μV = 0.
    """

    restart: Tensor

    def starting_at(self, start: Tensor) -> FixedPoint:
        own = self if start is self.restart else replace(self, restart=start)
        return FixedPoint.starting_at(own, start)

    @cached_property
    def chain(self) -> Chain:
        chain = Chain.of([self.model.dynamics], self.policy)
        # The chain's term of rank one also carries the gain, so a sparse solve stays sparse.
        used = chain.right.sum(-1, keepdim=True) > 0
        anchor = torch.where(used, chain.right, 1 / self.model.n_states)
        return replace(chain, left=chain.left * used - self._duration, right=anchor)

    def values_of(self, reward: Tensor, guess: Tensor | None = None) -> Values:
        solved = self.chain.solve(reward)
        k = _dot(self.restart, solved) / self._start_time
        v = solved - k * self._time
        return Values(v, v, (k + _dot(self.chain.right, v))[..., 0])

    def less_gain(self, q: Tensor, values: Values) -> Tensor:
        assert values.gain is not None
        return q - (values.gain[..., None] * self._duration)[..., None]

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

    @cached_property
    def start_values(self) -> Tensor:
        """The start matters as often as episodes end."""
        assert self.values.gain is not None
        restarts = (1 - _dot(self.chain.right, self._time)) / self._start_time
        return self.values.gain[..., None] + restarts * self.centred_v

    @property
    def level(self) -> Tensor:
        return self.gamma.new_zeros(self.batch_shape)

    @property
    def return_level(self) -> Tensor:
        return self.model.reward_offset

    def state_occupancy(self, start: Tensor) -> Tensor:
        return self._stationary

    def sensitivity(self, on_values: Tensor, on_gain: Tensor | float = 0) -> Tensor:
        weights = on_values + on_gain * self.chain.right
        on_k = (on_gain - _dot(weights, self._time)) / self._start_time
        return self.chain.solve(weights + on_k * self.restart, adjoint=True)

    def _response(self) -> Tensor:
        inverse = self.chain.inverse()
        k = (self.restart / self._start_time)[..., None, :] @ inverse
        return inverse - self._time[..., None] * k

    def _reach(self, inverse: Tensor, states: slice) -> Tensor:
        """The gain's error is taken from every step."""
        of_gain = self._duration[..., None, None] * self._stationary[..., None, None, states]
        return super()._reach(inverse, states) - of_gain

    @cached_property
    def _stationary(self) -> Tensor:
        return self.sensitivity(torch.zeros_like(self._time), 1.0)

    @cached_property
    def _duration(self) -> Tensor:
        return (~self.model.terminal).to(self.model.dtype)

    @cached_property
    def _time(self) -> Tensor:
        """A⁻¹τ, which is 1 where no episode ends."""
        return self.chain.solve(self._duration.expand_as(self.chain.left), guess=self._duration)

    @property
    def _start_time(self) -> Tensor:
        return _dot(self.restart, self._time)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)
