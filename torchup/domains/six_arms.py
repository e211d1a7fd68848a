"""SixArms, after Strehl and Littman."""

from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_HUB = 0
_CHANCES = 1, 0.15, 0.1, 0.05, 0.03, 0.01
_PAYMENTS = 50, 133, 300, 800, 1660, 6000
_EXIT_OF_THE_FIRST_ROOM = 4


def six_arms() -> Domain:
    """A hub, state 0, and six rooms. The harder a room is to enter, the more it pays to stay.

    From the hub, action i enters room i + 1 by chance. There the same action stays and pays, and
    the others return to the hub. In the first room, all actions but the fifth stay.
    """
    arms = len(_CHANCES)
    return from_rule(_branches, name="six-arms", n_states=arms + 1, n_actions=arms)


def _branches(state: int, action: int) -> list[Branch]:
    if state == _HUB:
        return [Branch(_CHANCES[action], action + 1), Branch(1 - _CHANCES[action], _HUB)]
    stays = action != _EXIT_OF_THE_FIRST_ROOM if state == 1 else action == state - 1
    return [Branch(1.0, state, _PAYMENTS[state - 1]) if stays else Branch(1.0, _HUB)]
