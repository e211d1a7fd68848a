"""Garnets: random MDPs of a chosen size and branching."""

import sys

import torch
from torch import Tensor

from torchup.data.scalars import check_between, check_whole
from torchup.domains.domain import Domain
from torchup.domains.draws import RandomStream
from torchup.domains.limits import check_table
from torchup.errors import InputError

_NUMBERS_AT_A_TIME = 1 << 22


def garnet(
    *,
    states: int = 10,
    actions: int = 3,
    successors: int | None = None,
    reward_noise: float = 0.0,
    seed: int = 0,
) -> Domain:
    """A random continuing MDP that may start in any state.

    Each pair has `successors` distinct next states (4 by default, or all if there are fewer),
    with probabilities uniform on the simplex and a reward uniform in [0, 1) for each.
    `reward_noise` is added to or taken from every reward, with equal chance.
    """
    check_whole("states", states)
    check_whole("actions", actions)
    width = min(4, states) if successors is None else check_whole("successors", successors)
    if width > states:
        raise InputError(f"successors must be at most states ({states}), not {width}.")
    check_between("reward_noise", reward_noise, 0, sys.float_info.max)
    branches = width * (2 if reward_noise else 1)
    check_table("This garnet", states * actions, branches, "Choose fewer states or successors.")

    noise = RandomStream(seed, "cpu")
    successor = _distinct(states * actions, width, states, noise).view(states, actions, width)
    probability = noise(states, actions, width).neg_().log1p_()
    probability /= probability.sum(-1, keepdim=True)
    reward = noise(states, actions, width)
    if reward_noise:
        successor, probability = successor.repeat(1, 1, 2), probability.repeat(1, 1, 2) / 2
        reward = torch.cat([reward - reward_noise, reward + reward_noise], dim=-1)
    return Domain(
        name="garnet",
        successor=successor,
        probability=probability,
        reward=reward,
        terminated=torch.zeros_like(successor, dtype=torch.bool),
        start=reward.new_full((states,), 1 / states),
        gamma=0.95,
        action_names=tuple(map(str, range(actions))),
    )


def _distinct(rows: int, width: int, states: int, noise: RandomStream) -> Tensor:
    """(rows, width) uniformly random sets of states."""
    if width * width > states:
        piece = max(_NUMBERS_AT_A_TIME // states, 1)
        sizes = (min(piece, rows - first) for first in range(0, rows, piece))
        return torch.cat([noise(size, states).topk(width).indices for size in sizes])
    # Floyd's algorithm, which never holds a number for every state.
    chosen = torch.empty(rows, width, dtype=torch.int64, device="cpu")
    for column, largest in enumerate(range(states - width, states)):
        draw = noise(rows).mul_(largest + 1).long()
        taken = (chosen[:, :column] == draw[:, None]).any(-1)
        chosen[:, column] = draw.masked_fill_(taken, largest)
    return chosen
