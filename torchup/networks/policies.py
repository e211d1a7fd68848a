"""Policies over vector states: functions from a batch of states to action probabilities."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torchup.errors import InputError, TorchupError
from torchup.models.arguments import as_tensor, normalised
from torchup.networks.function import chunks
from torchup.networks.network import alike

Policy = Callable[[Tensor], Any]


def greedy_probabilities(scores: Tensor) -> Tensor:
    """(N, A) one-hot rows at the first highest score."""
    return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)


class CheckedPolicy:
    """A user's policy, whose answers are checked. A module is copied, in evaluation mode."""

    def __init__(self, policy: Policy, states: Tensor, n_actions: int) -> None:
        if not callable(policy):
            raise InputError(
                "The policy must be a function from a batch of states to (N, A) action "
                f"probabilities, not {type(policy).__name__}."
            )
        self._n_actions = n_actions
        self._like = states[:0]
        if isinstance(policy, nn.Module):
            self._like = next(policy.parameters(), self._like)
            policy = copy.deepcopy(policy).eval()
        self._policy = policy
        if not alike(self(states[:64]), self(states[:64])):
            raise InputError(
                "The policy gives other probabilities each time. Return the probabilities "
                "themselves, not a draw from them, and call eval() on a network with dropout."
            )

    def __call__(self, states: Tensor) -> Tensor:
        """(N, A) float64 probabilities on the device of `states`."""
        with torch.no_grad():
            answers = torch.cat([self._ask(states[rows]) for rows in chunks(len(states))])
        return normalised(
            answers.to(states.device),
            lambda row: f"The policy's probabilities for the state {states[row].tolist()}",
        )

    def _ask(self, states: Tensor) -> Tensor:
        given = states.to(self._like.device, self._like.dtype, copy=True)
        try:
            answer = self._policy(given)
        except TorchupError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"The policy fails on a batch of states, a tensor of shape {tuple(given.shape)} "
                f"and type {given.dtype}: {error}"
            ) from error
        answer = as_tensor("The policy's answer", answer)
        if answer.shape != (len(states), self._n_actions):
            raise InputError(
                f"The policy must give probabilities of shape {(len(states), self._n_actions)} "
                f"for {len(states)} states; it gave {tuple(answer.shape)}. For chosen actions, "
                "use torch.nn.functional.one_hot."
            )
        return answer.double()
