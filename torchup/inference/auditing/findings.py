"""A check is a function from a `Case` to a `Finding`. `running.CHECKS` lists them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

from torchup.data.evaluated import RowValues
from torchup.inference.auditing.dependence import Dependence
from torchup.inference.auditing.ladder import Height
from torchup.inference.auditing.result import Check, ObservedReturns
from torchup.inference.auditing.steps import Array, Steps, mean_by, signed
from torchup.inference.auditing.subject import Subject


@dataclass(frozen=True, eq=False)
class Case:
    """All that a check may look at.

    Attributes:
        subject: the return or the gain, on all rows.
        steps, values: the rows to test, which in a large log are only some whole units, and what
            each policy's values say of them.
        heights: the rungs of the ladder, if there is one.
        logged: the logged policy's return, where a model gives it cheaply.
        ignore: the names that the user asked to pass over.
    """

    subject: Subject
    steps: Steps
    values: Sequence[RowValues]
    heights: Sequence[Height]
    logged: Subject | None
    ignore: Collection[str]

    @cached_property
    def test(self) -> Dependence:
        """Whether something predicts what happens next, beside the state and the action."""
        return self.test_on(slice(None))

    def test_on(self, rows: Array | slice) -> Dependence:
        """Of the TD error, and of it as each pair weighs in the result. A table tests the reward
        by itself too, as the noise of the next value can drown it."""
        steps, lead = self.steps, self.values[0]
        weight = mean_by(steps.pair, signed([each.weight for each in self.values]))[steps.pair]
        outcomes, reward = [lead.surprise], steps.log.reward.numpy()
        outcomes += [] if steps.log.has_vector_states else [reward]
        outcomes += [each * weight / (abs(weight).max() or 1) for each in outcomes]
        scale = abs(lead.v).max() + abs(lead.surprise).max()
        return Dependence(steps, outcomes, steps.pair, rows=rows, scale=scale, misfit=lead.misfit)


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
        observed: the episodes' own returns, for `Audit.observed`.
    """

    check: Check
    need: Need = Need.NOTHING
    reweigh: Callable[[Array, Array], Array] | None = None
    explained: Array | None = None
    owner: Array | None = None
    guessed: float = 0.0
    observed: ObservedReturns | None = None

    @property
    def is_by_row(self) -> bool:
        """Whether its rival holds only for the rows that were tested."""
        return self.explained is not None or self.owner is not None

    @property
    def has_rival(self) -> bool:
        return self.is_by_row or self.reweigh is not None or self.guessed > 0


def passed(name: str, sentence: str, **fields: Any) -> Finding:
    return Finding(Check(name, "passed", sentence), **fields)


def skipped(name: str, sentence: str) -> Finding:
    return Finding(Check(name, "skipped", sentence))


def failed(name: str, sentence: str, need: Need = Need.NOTHING, **fields: Any) -> Finding:
    return Finding(Check(name, "failed", sentence), need, **fields)
