"""A check's result, with what it asks of the correction."""

from dataclasses import dataclass
from enum import IntEnum

from torchup.assessment.auditing.result import Check
from torchup.assessment.auditing.steps import Array

# The share of Markov logs on which a check may fail by chance.
SIGNIFICANCE = 0.005
TOO_FEW = "The log is too small to test this."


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
        clarity: the share of such a cause's effect that those classes show.
        owners: (N,) further ways to cluster the rows, by columns that look like a unit's name.
        late: (N,) the late rows, if they differ from the early ones.
    """

    check: Check
    need: Need = Need.NOTHING
    known_causes: tuple[Array, ...] = ()
    possible_causes: tuple[Array, ...] = ()
    clarity: float = 1.0
    owners: tuple[Array, ...] = ()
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
