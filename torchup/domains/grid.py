"""A grid world that mixes slowly, which makes it hard for iterative solvers."""

import torch

from torchup.data.scalars import check_whole
from torchup.domains.compass import DIRECTIONS, OFFSETS
from torchup.domains.domain import Domain
from torchup.domains.draws import RandomStream
from torchup.domains.limits import check_table

_SLIP = 0.1


def grid(*, size: int = 10, seed: int = 0) -> Domain:
    """size x size cells whose edges wrap around, each paying a random reward in [0, 1) on arrival.

    A move succeeds with probability 0.6. Staying and each other neighbour have 0.1.
    """
    n_states = check_whole("size", size, least=3) ** 2
    shape = (n_states, len(OFFSETS), len(OFFSETS) + 1)
    check_table("This grid", shape[0] * shape[1], shape[2], "Choose a smaller size.")
    cell = torch.arange(n_states, dtype=torch.int64, device="cpu").view(size, size)
    neighbours = [cell.roll((-down, -right), (0, 1)) for down, right in OFFSETS]
    successor = torch.stack([*neighbours, cell], dim=-1).view(n_states, 1, -1)
    intended = torch.eye(*shape[1:], dtype=torch.float64, device="cpu")
    payment = RandomStream(seed, "cpu")(n_states)
    return Domain(
        name="grid",
        successor=successor.expand(shape).contiguous(),
        probability=(_SLIP + intended * (1 - shape[2] * _SLIP)).expand(shape).contiguous(),
        reward=payment[successor].expand(shape).contiguous(),
        terminated=torch.zeros(shape, dtype=torch.bool, device="cpu"),
        start=torch.full_like(payment, 1 / n_states),
        gamma=0.99,
        action_names=DIRECTIONS,
    )
