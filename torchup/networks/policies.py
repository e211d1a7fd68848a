"""Policies over vector states: functions from a batch of states to what is done in each."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupError
from torchup.models.arguments import as_tensor, normalised
from torchup.networks.choices import Choices
from torchup.networks.function import chunks
from torchup.networks.network import alike

Policy = Callable[[Tensor], Any]

# A distribution over continuous actions is drawn from so often in a state, and at least in all.
_DRAWS, _LEAST_DRAWS_IN_ALL = 6, 8192
# The log may have been simulated with the same seed, and its draws must not come again.
_OWN_STREAM = 0x9E3779B9


def greedy_probabilities(scores: Tensor) -> Tensor:
    """(N, A) one-hot rows at the first highest score."""
    return torch.zeros_like(scores).scatter_(1, scores.argmax(1, keepdim=True), 1)


class Chooser(Protocol):
    """A policy as the fit and the correction take it."""

    always_logged: bool

    def __call__(self, states: Tensor) -> Choices: ...

    def ask(self, states: Tensor) -> Any: ...


class CheckedPolicy:
    """A user's policy, whose answers are checked. A module is copied, in evaluation mode.

    With `gaps`, a row of probabilities may be all zeros.
    """

    always_logged = False

    def __init__(
        self, policy: Policy, states: Tensor, log: Transitions, seed: int, *, gaps: bool = False
    ) -> None:
        if not callable(policy):
            raise InputError(
                "The policy must be a function from a batch of states to (N, A) action "
                f'probabilities or to continuous actions, or "logged"; got {policy!r:.60}.'
            )
        self._continuous, self._seed, self._gaps = log.continuous_actions, seed, gaps
        self._width = log.action.shape[1] if self._continuous else log.n_actions
        self._like = states[:0]
        if isinstance(policy, nn.Module):
            self._like = next(policy.parameters(), self._like)
            policy = copy.deepcopy(policy).eval()
        self._policy = policy
        if not alike(*(self._answers(states[:64], 1) for _ in range(2))):
            raise InputError(
                "The policy gives another answer each time. Return the probabilities or the "
                "distribution, not a draw, and call eval() on a network with dropout."
            )

    def __call__(self, states: Tensor) -> Choices:
        """On the device of `states`. The draws from a distribution are the same at each call."""
        answers = self._answers(states, max(_DRAWS, _LEAST_DRAWS_IN_ALL // len(states)))
        if self._continuous:
            equal = answers.new_full(answers.shape[:2], 1 / answers.shape[1])
            return Choices(states, equal, answers.to(states.dtype))
        empty = (answers == 0).all(1, keepdim=True) & self._gaps
        chances = normalised(
            answers.masked_fill(empty, 1 / self._width),
            lambda row: f"The policy's probabilities for the state {states[row].tolist()}",
        )
        return Choices(states, chances * ~empty)

    @torch.no_grad()
    def _answers(self, states: Tensor, draws: int) -> Tensor:
        answers = [self.ask(states[rows]) for rows in chunks(len(states))]
        sizes = [len(states[rows]) for rows in chunks(len(states))]
        # A distribution takes no generator.
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() * states.is_cuda)):
            seeded = torch.manual_seed if states.is_cuda else torch.default_generator.manual_seed
            seeded(self._seed ^ _OWN_STREAM)
            read = [self._read(*each, draws) for each in zip(answers, sizes, strict=True)]
        return torch.cat(read).to(states.device, torch.float64)

    def ask(self, states: Tensor) -> Any:
        """The policy's own answer, unchecked."""
        given = states.to(self._like.device, self._like.dtype, copy=True)
        try:
            return self._policy(given)
        except TorchupError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"The policy fails on a batch of states, a tensor of shape {tuple(given.shape)} "
                f"and type {given.dtype}: {error}"
            ) from error

    def _read(self, answer: Any, n_states: int, draws: int) -> Tensor:
        """(N, A) probabilities, or (N, M, K) continuous actions."""
        expected = (n_states, self._width)
        if not self._continuous:
            answer = as_tensor("The policy's answer", getattr(answer, "probs", answer))
            if answer.shape != expected:
                raise InputError(
                    f"The policy must give probabilities of shape {expected} for {n_states} "
                    f"states; it gave {tuple(answer.shape)}. For chosen actions, use "
                    "torch.nn.functional.one_hot."
                )
            return answer
        if isinstance(answer, Distribution):
            drawn = as_tensor("The policy's actions", answer.sample((draws,)))
        else:
            drawn = as_tensor("The policy's actions", answer)[None]
        if drawn.ndim == 2 and self._width == 1:
            drawn = drawn[..., None]
        if drawn.shape[1:] != expected:
            raise InputError(
                f"The policy must give actions, or a torch distribution of them, of shape "
                f"{expected} for {n_states} states; it gave {tuple(drawn.shape[1:])}."
            )
        return drawn.transpose(0, 1)
