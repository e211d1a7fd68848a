"""A user's function from a batch of states to what is done there, with its answers checked."""

import copy
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupError
from torchup.models.arguments import as_tensor, normalised
from torchup.policies.choices import Choices, Policy

# How often a distribution over continuous actions is drawn from in each state.
DRAWS = 6
_BATCH_ROWS = 65_536


def from_function(
    function: Callable[[Tensor], Any],
    log: Transitions,
    like: Tensor,
    seed: int,
    *,
    gaps: bool = False,
) -> Policy:
    """A module is copied, in evaluation mode. With `gaps`, a row of zeros is left to the log."""
    if isinstance(function, nn.Module):
        like, function = next(function.parameters(), like), copy.deepcopy(function).eval()

    @torch.no_grad()
    def answers(states: Tensor) -> Tensor:
        batches = states.split(_BATCH_ROWS)
        asked = [(_ask(function, part.to(like, copy=True)), part) for part in batches]
        if not log.continuous_actions:
            return _joined(asked, log)
        # A distribution takes no generator. Other states must get other draws, or a simulated run
        # would meet the same noise at every step.
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() * like.is_cuda)):
            seeded = torch.manual_seed if like.is_cuda else torch.default_generator.manual_seed
            seeded(seed ^ zlib.crc32(states[:64].numpy().tobytes()))
            return _joined(asked, log)

    def choose(states: Tensor, step: Tensor) -> Choices:
        given = answers(states)
        left = (given.flatten(1) == 0).all(1) & gaps
        if log.continuous_actions:
            return Choices(given.new_full(given.shape[:2], 1 / given.shape[1]), left, given)
        chances = normalised(
            given.masked_fill(left[:, None], 1 / log.n_actions),
            lambda row: f"The policy's probabilities for the state {states[row].tolist()}",
        )
        return Choices(chances * ~left[:, None], left)

    if not torch.allclose(answers(log.state[:64]), answers(log.state[:64]), rtol=1e-4):
        raise InputError(
            "The policy gives another answer each time. Return the probabilities or the "
            "distribution, not a draw, and call eval() on a network with dropout."
        )
    return choose


def _joined(asked: list[tuple[Any, Tensor]], log: Transitions) -> Tensor:
    return torch.cat([_read(x, len(part), log) for x, part in asked]).to("cpu", torch.float64)


def _ask(function: Callable[[Tensor], Any], states: Tensor) -> Any:
    try:
        return function(states)
    except TorchupError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The policy fails on a batch of states, a tensor of shape {tuple(states.shape)} and "
            f"type {states.dtype}: {error}"
        ) from error


def _read(answer: Any, n_states: int, log: Transitions) -> Tensor:
    """(N, A) probabilities, or (N, draws, K) continuous actions."""
    if not log.continuous_actions:
        chances = as_tensor("The policy's probabilities", getattr(answer, "probs", answer))
        if chances.shape != (n_states, log.n_actions):
            raise InputError(
                f"The policy must give probabilities of shape {(n_states, log.n_actions)} for "
                f"{n_states} states; it gave {tuple(chances.shape)}."
            )
        return chances
    if isinstance(answer, Distribution):
        drawn = as_tensor("The policy's actions", answer.sample((DRAWS,)))
    else:
        drawn = as_tensor("The policy's actions", answer)[None]
    expected = n_states, log.action.shape[1]
    drawn = drawn[..., None] if drawn.ndim == 2 and expected[1] == 1 else drawn
    if drawn.shape[1:] != expected:
        raise InputError(
            f"The policy must give actions, or a torch distribution of them, of shape {expected} "
            f"for {n_states} states; it gave {tuple(drawn.shape[1:])}."
        )
    return drawn.transpose(0, 1)
