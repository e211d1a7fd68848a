"""Deep sea, the test of deep exploration from Osband et al.'s bsuite."""

import torch

from torchup.data.scalars import check_whole
from torchup.domains.domain import Domain
from torchup.domains.draws import RandomStream
from torchup.domains.limits import check_explorable, check_table
from torchup.domains.rules import equally_likely


def deep_sea(*, size: int = 10, seed: int = 0) -> Domain:
    """Sink through a size x size grid, one row a step, moving left or right.

    Moving right costs 0.01 / size, and pays 1 in the last column, which only `size` moves to
    the right in a row reach. `seed` decides which action is right in each cell. The state is
    row * size + column.
    """
    n_states = check_whole("size", size) ** 2
    check_table("This deep sea", 2 * n_states, 1, "Choose a smaller size.")
    check_explorable(n_states, 2)
    state = torch.arange(n_states, dtype=torch.int64, device="cpu").view(-1, 1, 1)
    row, column = state // size, state % size
    first_is_right = RandomStream(seed, "cpu")(n_states, 1, 1) < 0.5
    right = torch.cat([first_is_right, ~first_is_right], dim=1)
    next_column = (column + 2 * right - 1).clamp(0, size - 1)
    terminated = (row == size - 1).expand_as(right).contiguous()
    gain = (column == size - 1).double() - 0.01 / size
    return Domain(
        name="deep-sea",
        successor=((row + 1) * size + next_column).masked_fill(terminated, 0),
        probability=torch.ones_like(right, dtype=torch.float64),
        reward=torch.where(right, gain, 0.0),
        terminated=terminated,
        start=equally_likely([0], n_states),
        gamma=0.99,
        action_names=("0", "1"),
    )
