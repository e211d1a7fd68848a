"""A check's result, with what it asks of the correction."""

from dataclasses import dataclass
from enum import IntEnum

from torchup.assessment.auditing.result import Check
from torchup.assessment.auditing.steps import Array


class Need(IntEnum):
    """How far up the ladder an estimate must come from."""

    NOTHING = 0
    LOWEST_RUNG = 1
    MEMORY = 2
    WHOLE_EPISODES = 3
    MORE_THAN_THE_LOG_HAS = 4


@dataclass(frozen=True, eq=False)
class Finding:
    """A check, and what a correction must know of its failure.

    Attributes:
        known_causes: (N,) classes, known before the action, that the logging policy went by.
        possible_causes: the same, where the log does not show whether they came before the action.
        late: (N,) the late rows, if they differ from the early ones.
    """

    check: Check
    need: Need = Need.NOTHING
    known_causes: tuple[Array, ...] = ()
    possible_causes: tuple[Array, ...] = ()
    late: Array | None = None

    @property
    def gravity(self) -> tuple[int, bool, bool]:
        """Highest for the failure whose remedy comes first."""
        beyond_memory = max(self.need, Need.MEMORY)
        return beyond_memory, bool(self.possible_causes), self.late is not None


def passed(name: str, sentence: str) -> Finding:
    return Finding(Check(name, "passed", sentence))


def skipped(name: str, sentence: str) -> Finding:
    return Finding(Check(name, "skipped", sentence))


def failed(name: str, sentence: str) -> Check:
    return Check(name, "failed", sentence)
