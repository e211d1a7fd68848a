"""The Bernoulli bandit."""

from collections.abc import Iterable, Sequence

from torchup.data.scalars import check_between, check_whole
from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule
from torchup.errors import InputError


def bandit(*, chances: Sequence[float] | float = (0.5, 0.4), arms: int | None = None) -> Domain:
    """One state, in which each arm pays 1 with its own chance, and else 0.

    Where there are more `arms` than `chances`, the further arms have the last chance.
    """
    given = chances if isinstance(chances, Iterable) and not isinstance(chances, str) else [chances]
    listed = [check_between("Each of chances", chance, 0, 1) for chance in given]
    if not listed:
        raise InputError("chances must list at least one arm's chance.")

    def branches(state: int, arm: int) -> list[Branch]:
        chance = listed[min(arm, len(listed) - 1)]
        return [Branch(chance, 0, 1.0), Branch(1 - chance, 0)]

    arms = len(listed) if arms is None else check_whole("arms", arms, least=len(listed))
    return from_rule(branches, name="bandit", n_states=1, n_actions=arms)
