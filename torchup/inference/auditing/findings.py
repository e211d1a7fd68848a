"""A check's result, with what the interval must allow for after a failure."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from torchup.inference.auditing.result import Check
from torchup.inference.auditing.steps import Array

TOO_FEW = "The log is too small to test this."


class Need(IntEnum):
    """How far up the ladder an estimate must come from."""

    NOTHING = 0
    MEMORY = 1
    WHOLE_EPISODES = 2
    MORE_THAN_THE_LOG_HAS = 3


@dataclass(frozen=True, eq=False)
class Finding:
    """A failure may call for a rung, or give a rival estimate that the interval must hold too.

    Attributes:
        reweigh: from a policy's (N,) weights, and where it is the logged one, to the rival's.
        explained: (N,) the part of the errors that the rival puts down to something else.
        owner: (N,) the units of the rival.
        guessed: the share of a policy's steps whose outcome the rival takes for a guess.
    """

    check: Check
    need: Need = Need.NOTHING
    reweigh: Callable[[Array, Array], Array] | None = None
    explained: Array | None = None
    owner: Array | None = None
    guessed: float = 0.0

    @property
    def has_rival(self) -> bool:
        parts = self.reweigh, self.explained, self.owner
        return self.guessed > 0 or any(part is not None for part in parts)


def passed(name: str, sentence: str) -> Finding:
    return Finding(Check(name, "passed", sentence))


def skipped(name: str, sentence: str) -> Finding:
    return Finding(Check(name, "skipped", sentence))


def failed(name: str, sentence: str) -> Check:
    return Check(name, "failed", sentence)
