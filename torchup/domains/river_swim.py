"""RiverSwim, after Strehl and Littman."""

from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_LEFT = 0
_LAST = 5


def river_swim() -> Domain:
    """Six states in a river. The near bank pays 5; the far bank, against the current, 10,000."""
    return from_rule(
        _branches,
        name="river-swim",
        n_states=_LAST + 1,
        action_names=("left", "right"),
        start=[0, 1],
        gamma=0.95,
    )


def _branches(state: int, action: int) -> list[Branch]:
    if action == _LEFT:
        return [Branch(1.0, max(state - 1, 0), 5.0 if state == 0 else 0.0)]
    if state == 0:
        return [Branch(0.7, 0), Branch(0.3, 1)]
    if state == _LAST:
        return [Branch(0.7, state - 1), Branch(0.3, state, 10_000.0)]
    return [Branch(0.1, state - 1), Branch(0.6, state), Branch(0.3, state + 1)]
