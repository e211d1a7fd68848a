"""A network over a few stages, where the propensities give the weights."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from torchup.learners.dynamics import Rows
from torchup.learners.encoding import Array
from torchup.learners.rollouts import choices_at
from torchup.learners.sources import Source
from torchup.learners.stages import best_of, weighed
from torchup.learners.steps import ManySteps
from torchup.learners.task import HeldOut, Task
from torchup.policies.choices import Policy


@dataclass(frozen=True, eq=False)
class NetworkStages:
    """As `Stages`, with one Q-function for all stages in place of a regression for each."""

    source: Source

    def held_out(self, task: Task, policy: Policy | None) -> HeldOut:
        if task.start_rows is None:
            return ManySteps(self.source).held_out(task, policy)
        log, fold, rows = task.log, task.folds.fold, Rows.of(task)
        next_state = torch.from_numpy(rows.next_state).view_as(log.state)
        later = (task.step + 1).clamp(max=int(task.step.max()))
        has_next = bool(rows.goes_on.any())
        onward = task.choices(policy, next_state, later, fold) if policy and has_next else None

        def predict(seen: Array, held_out: Array) -> Array:
            values = self.source.fit(task, rows.at(seen), onward and choices_at(onward, seen))
            both = (log.state, task.step), (next_state, later)
            return np.stack([values(s[held_out], t[held_out], None) for s, t in both], 1)

        def fit() -> Array:
            return task.folds.held_out(predict)

        q, next_q = (fit() if has_next else task.shared(self, fit)).transpose(1, 0, 2)
        choices = task.choices(policy, log.state, task.step, fold) if policy else best_of(q)
        next_v = rows.goes_on * ((onward or best_of(next_q)).chances.numpy() * next_q).sum(1)
        values = partial(ManySteps(self.source).q_function, task, policy)
        return weighed(task, self.source.name, choices, q, next_v, values)
