"""Limits on the share of decisions that go to an action, kept by a price on that action."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from torchup.data.labels import Labels
from torchup.data.names import simplify
from torchup.errors import InputError

Array = np.ndarray
Found = TypeVar("Found")

_DOUBLINGS, _BISECTIONS, _ROUNDS = 8, 12, 4


class Attempt(NamedTuple, Generic[Found]):
    """A policy, each action's (A,) share of its decisions, and its worth before any price."""

    policy: Found
    shares: Array
    worth: float


def read_limits(limit: str | Iterable[str] | Mapping[Any, Any] | None, actions: Labels) -> Array:
    """(A,) the largest share of each action, from "ACTION<=SHARE", several, or {action: share}.

    Where the actions are 0 and 1, their column's name stands for 1.

    >>> read_limits("treat<=20%", Labels([0, 1], ["treat"])).tolist()
    [1.0, 0.2]
    """
    most = np.ones(len(actions))
    if isinstance(limit, Mapping):
        limit = [f"{action}<={share}" for action, share in limit.items()]
    for text in limit if isinstance(limit, list | tuple) else [] if limit is None else [limit]:
        name, _, amount = map(str.strip, str(text).replace("≤", "<=").rpartition("<="))
        try:
            share = float(amount.removesuffix("%")) / (100 if amount.endswith("%") else 1)
        except ValueError:
            share = np.nan
        if not (name and 0 <= share <= 1):
            raise InputError(f'A limit reads ACTION<=SHARE, as in "treat<=20%"; got {text!r}.')
        is_column = [simplify(name)] == [*map(simplify, actions.columns)] and name not in actions
        label = 1 if is_column and list(actions) == [0, 1] else name
        (action,) = actions.indices([label], "action in the limit")
        most[action] = min(most[action], share)
    if most.sum() < 1 - 1e-9:
        raise InputError(
            f"The limits cannot be kept: every decision takes some action, but they allow only "
            f"{most.sum():.0%} in all."
        )
    return most


def within_limits(
    most: Array, attempt: Callable[[Array], Attempt[Found]], scale: float
) -> Attempt[Found] | None:
    """The best policy that keeps the limits, among those that `attempt` finds for (A,) prices.

    The action that is furthest over its limit gets the lowest price that brings it under, by
    bisection from `scale`, the size of a large gain. None means that no price was enough.
    """
    kept: list[Attempt[Found]] = []

    def excess(prices: Array) -> Array:
        found = attempt(prices)
        if (over := found.shares - most - 1e-9).max() <= 0:
            kept.append(found)
        return over

    prices = np.zeros(len(most))
    over = excess(prices)
    for _ in range(_ROUNDS * np.count_nonzero(most < 1)):
        if over.max() <= 0:
            break
        action, low, high = int(over.argmax()), 0.0, scale or 1.0
        unit = np.eye(len(most))[action]
        for _ in range(_DOUBLINGS):
            if (over := excess(prices + high * unit))[action] <= 0:
                break
            low, high = high, 4 * high
        else:
            break
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if (there := excess(prices + middle * unit))[action] <= 0:
                high, over = middle, there
            else:
                low = middle
        prices = prices + high * unit
    return max(kept, key=lambda found: found.worth, default=None)
