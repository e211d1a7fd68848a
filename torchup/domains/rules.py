"""Domains from a function that lists what an action may lead to."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.domains.domain import Domain
from torchup.domains.limits import check_table
from torchup.errors import InputError


class Branch(NamedTuple):
    """One outcome of an action. The first four fields are those of Gymnasium's tables.

    With `reward_std`, the reward is Gaussian around `reward`.
    """

    probability: float
    successor: int
    reward: float = 0.0
    terminated: bool = False
    reward_std: float = 0.0


def from_rule(
    branches: Callable[[int, int], Iterable[Branch | tuple[Any, ...]]],
    *,
    n_states: int,
    n_actions: int | None = None,
    action_names: Sequence[str] | None = None,
    start: Sequence[int] | Tensor = (0,),
    name: str = "custom",
    gamma: float = 0.95,
    **attributes: Any,
) -> Domain:
    """The domain in which an action has the outcomes `branches(state, action)`.

    An action without branches is not available in that state.

    Args:
        n_actions, action_names: Give one of them.
        start: The equally likely first states, or a float tensor of all states' probabilities.
        attributes: Further fields of `Domain`, such as `horizon`.

    >>> def walk(state, action):
    ...     return [Branch(0.9, min(state + action, 2), reward=state), Branch(0.1, 0)]
    >>> from_rule(walk, n_states=3, action_names=["stay", "climb"], name="hill")
    Domain('hill', states=3, actions=2)
    """
    if (n_actions is None) == (action_names is None):
        raise InputError("Give either n_actions or action_names.")
    if action_names is None:
        action_names = [str(action) for action in range(check_whole("n_actions", n_actions))]
    n_states, n_actions = check_whole("n_states", n_states), len(action_names)
    check_table(f"The domain {name}", n_states * n_actions, 1, "Use fewer states.")
    rows = [_listed(branches, s, a, n_states) for s in range(n_states) for a in range(n_actions)]
    available = torch.tensor(list(map(bool, rows)), device="cpu").view(n_states, n_actions)
    if not available.any():
        raise InputError("The rule gives no branch for any state and action.")
    table = _padded(rows).view(n_states, n_actions, -1, len(Branch._fields))
    probability, successor, reward, terminated, std = (x.contiguous() for x in table.unbind(-1))
    derived: dict[str, Any] = {
        "available": None if available.all() else available,
        "reward_std": std if std.any() else None,
    }
    return Domain(
        name=name,
        successor=successor.long(),
        probability=probability,
        reward=reward,
        terminated=terminated.bool(),
        start=_start(start, n_states),
        gamma=gamma,
        action_names=tuple(action_names),
        **derived | {key: value for key, value in attributes.items() if value is not None},
    )


def equally_likely(states: Sequence[int], n_states: int) -> Tensor:
    """The (S,) distribution that is uniform over `states`."""
    start = torch.zeros(n_states, dtype=torch.float64, device="cpu")
    for state in states:
        start[state] += 1 / len(states)
    return start


def _start(start: Any, n_states: int) -> Tensor:
    if isinstance(start, Tensor) and start.is_floating_point():
        return start.double()
    states = start if isinstance(start, Iterable) else [start]
    states = [check_whole("A start state", state, least=0) for state in states]
    if not states or max(states) >= n_states:
        raise InputError(f"start must list states from 0 to {n_states - 1}, not {start!r}.")
    return equally_likely(states, n_states)


def _listed(
    branches: Callable[[int, int], Any], state: int, action: int, n_states: int
) -> list[Branch]:
    given, where = branches(state, action), f"In state {state}, action {action}"
    try:
        row = [Branch._make(map(float, Branch(*branch))) for branch in given]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{where} must give a list of Branch(probability, successor, reward), not {given!r}."
        ) from error
    for branch in row:
        if branch.successor % 1 or not 0 <= branch.successor < n_states:
            raise InputError(
                f"{where} leads to {branch.successor:g}, but the states are 0 to {n_states - 1}."
            )
    return row


def _padded(rows: list[list[Branch]]) -> Tensor:
    """An action that is not available copies another's row, which leaves the reward bounds."""
    width, filler = max(map(len, rows)), next(filter(None, rows))
    padded = [
        row + [row[0]._replace(probability=0.0)] * (width - len(row))
        for row in (row or filler for row in rows)
    ]
    return torch.tensor(padded, dtype=torch.float64, device="cpu")
