"""Marks for policies that a tensor or a mapping alone would leave ambiguous."""

from dataclasses import dataclass
from typing import Any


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
