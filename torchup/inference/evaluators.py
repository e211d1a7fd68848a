"""A log, what counts in it and a learner: all that it takes to evaluate a policy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import torch

from torchup.data.evaluated import Evaluated
from torchup.data.fingerprint import chosen_on
from torchup.data.folds import Progress
from torchup.data.streamed import StreamedLog, transformed
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.inference.fit import Fit
from torchup.inference.propensities import with_stated_chances
from torchup.learners.table import Data, Table
from torchup.learners.task import Learner, Task
from torchup.learners.unseen import filled_by_features
from torchup.policies.rules import Rules, spelled_out
from torchup.policies.stated import as_policy, named_columns


class Evaluator(Protocol):
    """`Table` is one, and `CrossFit` the other."""

    @property
    def log(self) -> StreamedLog | None:
        """The rows that `evaluate`'s results speak of, if there are any."""

    @property
    def given(self) -> StreamedLog | None:
        """The rows as they were given."""

    def anew(self, log: StreamedLog) -> "Evaluator":
        """The same on other rows, such as a subgroup's. Unless a start was named, it is theirs."""

    def evaluate(self, policy: Any) -> Evaluated:
        """A policy in any form that a user may state."""


@dataclass(frozen=True, eq=False)
class CrossFit:
    """The `Evaluator` of real-valued states.

    `settings` are the arguments of `Task.of`, and `whole` is the log that `given` is a part of.
    """

    given: Transitions
    task: Task
    learner: Any
    settings: dict[str, Any]
    whole: Transitions | None = None

    @classmethod
    def of(cls, log: Transitions, learner: Any, **settings: Any) -> Self:
        return cls(log, filled_by_features(Task.of(log, **settings)), learner, settings)

    @property
    def log(self) -> Transitions:
        return self.task.log

    def anew(self, log: Any) -> Self:
        return replace(self.of(log, self.learner, **self.settings), whole=self.whole or self.given)

    def from_all_states(self) -> Self:
        """The same, with every row's state as an equally likely start."""
        if self.task.horizon not in (None, 1):
            raise InputError("On features, a horizon starts where the episodes do.")
        return self.anew(self.given.with_fields(first=torch.zeros_like(self.given.first)))

    def greedy(self) -> Fit:
        """The policy that takes the best action by each fold's own values."""
        return Fit.of(self.task, self.recipe, None)

    @cached_property
    def recipe(self) -> Learner:
        from torchup.learners.choosing import learner_for

        return learner_for(self.task, self.learner)

    def evaluate(self, policy: Any) -> Fit:
        task, like, learner = self.task, self.log.reward, self.recipe
        if hasattr(self.learner, "parameters"):
            like = next(self.learner.parameters(), like)
        stated = as_policy(policy, self.log, horizon=task.horizon, like=like, seed=task.seed)
        if isinstance(rules := spelled_out(policy), Rules):
            step = task.step if task.horizon else None
            rules.warn_of_unused(named_columns(self.log, self.log.state, step))
        return replace(
            Fit.of(task, learner, stated), learned_here=chosen_on(policy, self.whole or self.given)
        )


def evaluator_for(
    data: Data,
    *,
    gamma: Any = None,
    horizon: int | None = None,
    average: bool = False,
    start: Any = None,
    method: str = "full",
    learner: Any = "auto",
    randomised: bool = False,
    folds: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Table | CrossFit:
    """By the kind of the log's states. The arguments are those of `compare`."""
    if isinstance(data, StreamedLog):
        if next(data.pieces()).weight is not None:
            data = transformed(data, lambda piece: piece[piece.weight != 0])
        data = with_stated_chances(data, randomised=randomised)
    if isinstance(data, Transitions) and data.has_vector_states:
        for_tables = [*options, *["average"][:average], *["method"][: method != "full"]]
        if for_tables:
            raise InputError(f"{for_tables[0]} is for a table, not for real-valued states.")
        settings = {"gamma": gamma, "horizon": horizon, "start": start, "folds": folds}
        return CrossFit.of(data, learner, seed=seed, progress=progress, **settings)
    if not (isinstance(learner, str) and learner in ("auto", "table")):
        raise InputError(
            "A learner needs real-valued states, but this log's are labels. Use --features in "
            "place of --state (features=True in read_log)."
        )
    problem = {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    return Table.of(data, options, problem | {"method": method})
