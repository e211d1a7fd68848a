"""The archery task of Schneegass, Udluft and Martinetz, reconstructed from its description."""

from torchup.domains.compass import DIRECTIONS, move
from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_SIZE = 5
_MIDDLE = _SIZE // 2
_SHOOT = len(DIRECTIONS)
_SLIP = 0.25


def archery() -> Domain:
    """Aim at a 5 x 5 target and shoot. A hit pays 1, and is likeliest at the centre.

    Runs restart at the centre every 25 steps, so logs seldom visit the border.
    """
    return from_rule(
        _branches,
        name="archery",
        n_states=_SIZE * _SIZE,
        action_names=(*DIRECTIONS, "shoot"),
        start=[_MIDDLE * _SIZE + _MIDDLE],
        gamma=0.975,
        horizon=25,
    )


def _branches(state: int, action: int) -> list[Branch]:
    if action == _SHOOT:
        row, column = divmod(state, _SIZE)
        hit = 0.5 - 0.11 * (abs(row - _MIDDLE) + abs(column - _MIDDLE))
        return [Branch(hit, state, 1.0), Branch(1 - hit, state)]
    return [
        Branch(1 - _SLIP if direction == action else _SLIP / 3, move(state, direction, _SIZE))
        for direction in range(len(DIRECTIONS))
    ]
