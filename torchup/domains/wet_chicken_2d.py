"""The two-dimensional wet chicken, as Scholl et al. use it for safe policy improvement."""

import torch

from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_SIZE = 5
_MOVES = {"drift": (0, 0), "hold": (-1, 0), "paddle": (-2, 0), "left": (0, -1), "right": (0, 1)}
_EXPLORATION = 0.1
_LOGGED_ACTION = (
    (4, 4, 0, 3, 3),
    (4, 4, 1, 3, 3),
    (4, 4, 2, 3, 3),
    (2, 2, 2, 2, 2),
    (2, 2, 2, 2, 2),
)


def wet_chicken_2d() -> Domain:
    """A 5 x 5 river, fast on one side and turbulent on the other. The state is 5x + y.

    The reward is the new x, and the waterfall is at x = 5. The logging policy makes for
    x = y = 2, and takes a random action one time in ten.
    """
    usual = torch.tensor(_LOGGED_ACTION, dtype=torch.int64, device="cpu").flatten()
    greedy = torch.nn.functional.one_hot(usual, len(_MOVES)).double()
    return from_rule(
        _branches,
        name="wet-chicken-2d",
        n_states=_SIZE * _SIZE,
        action_names=tuple(_MOVES),
        start=[0],
        gamma=0.95,
        logging_policy=(1 - _EXPLORATION) * greedy + _EXPLORATION / len(_MOVES),
    )


def _branches(state: int, action: int) -> list[Branch]:
    x, y = divmod(state, _SIZE)
    along, across = list(_MOVES.values())[action]
    velocity = 3 * y / _SIZE
    turbulence = 3.5 - velocity
    lowest = x + along + velocity - turbulence
    next_y = min(max(y + across, 0), _SIZE - 1)

    # The chance to be rounded to each x or below; rounding removes float dust at the edges.
    shares = [round((edge + 0.5 - lowest) / (2 * turbulence), 14) for edge in range(_SIZE)]
    at_most = [0.0, *(min(max(share, 0.0), 1.0) for share in shares)]
    afloat = [Branch(at_most[i + 1] - at_most[i], _SIZE * i + next_y, i) for i in range(_SIZE)]
    return [*afloat, Branch(1 - at_most[-1], 0)]
