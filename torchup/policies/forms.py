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


class PolicyTable(dict[Any, Any]):
    """{state: {action: probability}}, with the state's `columns` and the log that chose it."""

    columns: tuple[str, ...] = ()
    learned_on: str | None = None


@dataclass(frozen=True, eq=False)
class ByStep:
    """A policy that depends on the step, for use with `horizon`.

    Args:
        policies: one policy for each step from 0, in any form; or (*batch, H, S, A) probabilities.
        learned_on: the record of the log that chose it, which then cannot judge it.
    """

    policies: Any
    learned_on: str | None = None


@dataclass(frozen=True, eq=False)
class PartialPolicy:
    """A policy for some states, and what covers the others.

    Args:
        choices: a mapping by state, or a function that gives None for the states it leaves out.
        otherwise: "logged", an action, or {action: probability}.
    """

    choices: Any
    otherwise: Any = "logged"

    @property
    def learned_on(self) -> str | None:
        """That of its choices."""
        return getattr(self.choices, "learned_on", None)


def is_logged(choice: Any, actions: Container[Any] = ()) -> bool:
    """Whether it is the word "logged", in any letter case, and no action has that name."""
    return isinstance(choice, str) and choice.lower() == "logged" and choice not in actions
