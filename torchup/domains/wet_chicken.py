"""Tresp's wet game of chicken on a one-dimensional river, reconstructed from its description."""

from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_LENGTH = 20
_MOVES = {"drift": 1, "hold": 0, "paddle": -1}
_TURBULENCE = range(-2, 3)


def wet_chicken() -> Domain:
    """Stay close to a waterfall at position 20 without falling. The reward is the new position."""
    return from_rule(
        _branches,
        name="wet-chicken",
        n_states=_LENGTH,
        action_names=tuple(_MOVES),
        start=[0],
        gamma=0.975,
    )


def _branches(state: int, action: int) -> list[Branch]:
    aim = state + list(_MOVES.values())[action]
    landings = [aim + push if 0 <= aim + push < _LENGTH else 0 for push in _TURBULENCE]
    return [Branch(landings.count(x) / len(landings), x, x) for x in sorted(set(landings))]
