"""The example with which the self-assessment paper shows that a value alone can mislead."""

from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_SWITCH = 1


def two_state() -> Domain:
    """Staying in state 0 pays 1. Staying in state 1 pays 2 or -10, and -5 on average."""
    return from_rule(
        _branches,
        name="two-state",
        n_states=2,
        action_names=("stay", "switch"),
        start=[0],
        gamma=0.975,
    )


def _branches(state: int, action: int) -> list[Branch]:
    if action == _SWITCH:
        return [Branch(1.0, 1 - state)]
    if state == 0:
        return [Branch(1.0, 0, 1.0)]
    return [Branch(5 / 12, 1, 2.0), Branch(7 / 12, 1, -10.0)]
