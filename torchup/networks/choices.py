"""What a policy may do in some states, in one form for discrete and continuous actions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from torchup.data.transitions import Transitions

# From `Choices.inputs` to the (N, M) values of the options.
Values = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Choices:
    """M options in each of N states.

    Attributes:
        chances: (N, M) probabilities.
        actions: (N, M, K) continuous actions, or None where the options are the discrete actions.
        logged: (N,) on the CPU, true where the policy does whatever the log's own does. The
            options are then an estimate of that. None where it does so nowhere.
    """

    states: Tensor
    chances: Tensor
    actions: Tensor | None = None
    logged: Tensor | None = None

    @staticmethod
    def taken(log: Transitions, like: Tensor) -> "Choices":
        """The logged action of each row, with certainty."""
        states, action = log.state.to(like, copy=True), log.action.to(like.device)
        if log.continuous_actions:
            return Choices(states, states.new_ones(len(log), 1), action.to(like)[:, None])
        return Choices(states, nn.functional.one_hot(action, log.n_actions).to(like))

    def __getitem__(self, rows: slice) -> "Choices":
        return Choices(**{k: v[rows] for k, v in vars(self).items() if v is not None})

    @property
    def inputs(self) -> Tensor:
        """What a network takes: the states, or with `OfPairs` each state beside its actions."""
        if self.actions is None:
            return self.states
        return torch.cat([self.states.flatten(1), self.actions.flatten(1)], 1)

    def mean(self, values: Values) -> Tensor:
        """(N,) float64 on the CPU: the value of each state."""
        return (self.chances.double() * values(self.inputs).double()).sum(1).cpu()


def onward_states(log: Transitions, like: Tensor) -> Tensor:
    """The next states. A terminal one is worth 0 whatever it is, so nothing need see it."""
    states = log.next_state.to(like, copy=True)
    states[log.terminated] = log.state[log.terminated].to(like)
    return states


class OfPairs(nn.Module):
    """A function of (states, actions) that also takes `Choices.inputs`, for a value an option."""

    def __init__(self, critic: Callable[[Tensor, Tensor], Tensor], log: Transitions) -> None:
        super().__init__()
        self.critic = critic
        self._state_shape, self._action_size = log.state.shape[1:], log.action.shape[1]

    def forward(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        if actions is not None:
            return self.critic(inputs, actions)
        width = self._state_shape.numel()
        actions = inputs[:, width:].reshape(-1, self._action_size)
        options = len(actions) // len(inputs)
        states = inputs[:, None, :width].expand(-1, options, -1).reshape(-1, *self._state_shape)
        values = self.critic(states, actions)
        if not isinstance(values, Tensor) or values.numel() != len(actions):
            raise ValueError(f"it must give one value for each of {len(actions)} (state, action)")
        return values.reshape(len(inputs), options)
