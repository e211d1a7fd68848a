"""Marks for policies that a tensor or a mapping alone would leave ambiguous."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from torchup.data.scalars import check_whole
from torchup.errors import TooLargeError

MAX_HORIZON = 100_000
SHORTER_WAYS = "Use a discount or the long-run average."


def check_horizon(horizon: Any) -> int:
    if (length := check_whole("horizon", horizon)) > MAX_HORIZON:
        raise TooLargeError(
            f"A horizon of {length:,} is past the limit of {MAX_HORIZON:,}. {SHORTER_WAYS}"
        )
    return length


@dataclass(frozen=True, eq=False)
class ByStep:
    """A policy that depends on the step, for use with `horizon`.

    Args:
        policies: one policy for each step from 0, in any form; or (*batch, H, S, A) probabilities.
    """

    policies: Any


@dataclass(frozen=True, eq=False)
class PartialPolicy:
    """A policy for some states, and what covers the others.

    Args:
        choices: a mapping by state, or a function that gives None for the states it leaves out.
        otherwise: "logged", an action, or {action: probability}.
    """

    choices: Any
    otherwise: Any = "logged"


def is_logged(choice: Any, actions: Container[Any] = ()) -> bool:
    """Whether it is the word "logged", in any letter case, and no action has that name."""
    return isinstance(choice, str) and choice.lower() == "logged" and choice not in actions
