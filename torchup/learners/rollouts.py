"""Runs of a policy in the dynamics that one half of the log has taught."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from torchup.learners.dynamics import LearnedDynamics, Rows
from torchup.learners.encoding import Array
from torchup.learners.habits import Habits
from torchup.learners.space import Space
from torchup.learners.task import Task
from torchup.policies.choices import Choices, Policy

# V stands in for the rest once this share of the runs' weight is left, unless more is asked for.
ROUGH = 0.03
_MOST_STEPS, _FEWEST_RUNS = 2000, 32


class Runs(NamedTuple):
    """Simulated steps, with what they add up to.

    Attributes:
        onward: the policy's choices at the next states.
        weight: (N,) the discounted share of all runs that a step stands for.
        run: (N,) the run of each step.
        visits: (2, F) the weighted sums of the dynamics' basis, where the policy chooses for itself
            and where it leaves that to the log.
        outside: (2, numbers) the weight of the steps below and above each feature's range.
        unseen: (leaves, A) that of the steps whose action is new to their leaf of the `Habits`.
        endless: whether the runs had to be stopped before their weight was spent.
    """

    rows: Rows
    onward: Choices
    weight: Array
    run: Array
    visits: Array
    outside: Array
    unseen: Array
    endless: bool


@dataclass(frozen=True, eq=False)
class Pilot:
    """A policy, as it acts on flat states."""

    task: Task
    space: Space
    habits: Habits
    policy: Policy
    random: np.random.Generator

    def choices(self, states: Array, step: Array, code: Array | None = None) -> Choices:
        step = step.clip(max=self.task.horizon - 1) if self.task.horizon else step
        own = self.policy(shaped(self.task, states), torch.from_numpy(step))
        if not own.logged.any():
            return own
        code = self.space.code(states, step) if code is None else code
        return self.habits.filled(own, code, self.random)

    def onward(self, rows: Rows) -> Choices:
        return self.choices(rows.next_state, rows.step + 1)

    def draw(self, choices: Choices) -> Array:
        edges = choices.chances.numpy().cumsum(1)
        option = (self.random.random((len(edges), 1)) * edges[:, -1:] >= edges[:, :-1]).sum(1)
        if choices.actions is None:
            return option
        return choices.actions.numpy()[np.arange(len(option)), option]

    def run(
        self,
        dynamics: LearnedDynamics,
        state: Array,
        step: Array,
        action: Array | None = None,
        last: float = ROUGH,
    ) -> Runs:
        """One run from each state, beginning with `action` if it is given.

        As the discount and endings take weight away, runs are dropped at random and the others take
        over their weight. So each simulated step counts about equally.
        """
        size, space = len(state), self.space
        steps: list[tuple[Rows, Choices, Array, Array]] = []
        run, weight = np.arange(size), np.full(size, 1 / size)
        code = space.code(state, step)
        choices = self.choices(state, step, code)
        action = self.draw(choices) if action is None else action
        logged = choices.logged.numpy()
        visits, outside, unseen = 0.0, 0.0, []
        usual = self.task.length
        longest = _MOST_STEPS if self.task.gamma < 1 else min(_MOST_STEPS, 50 * usual)
        while weight.sum() > last and len(steps) < longest:
            rows, basis, leaves = dynamics.step(state, step, code, action, self.random)
            if logged.any():
                no_action = 0 * space.action_code(action[logged])
                basis[logged] = dynamics.basis(np.hstack([code[logged], no_action]))
            visits += np.stack([weight * ~logged, weight * logged]) @ basis
            outside += weight @ leaves.reshape(len(leaves), -1)
            unseen.append((self.habits.leaves.of(code), weight * ~logged))
            state, step = rows.next_state, step + 1
            code = space.code(state, step)
            choices = self.choices(state, step, code)
            steps.append((rows, choices, weight, run))
            # Runs that far outlast the log's episodes are thinned as well, which bounds the work.
            wanted = size * min(1, (4 * usual / len(steps)) ** 2)
            kept, weight = self._thinned(weight * self.task.gamma * rows.goes_on, wanted)
            each = state, step, code, run, self.draw(choices), choices.logged.numpy()
            state, step, code, run, action, logged = (x[kept] for x in each)
        parts, onward, weights, runs = zip(*steps, strict=True)
        rows = Rows.joined(parts)
        leaf, own = map(np.concatenate, zip(*unseen, strict=True))
        new = self.habits.unseen(leaf, rows.action) * own[:, None]
        count = self.habits.leaves.own.max() + 1
        return Runs(
            rows=rows,
            onward=joined(onward),
            weight=np.concatenate(weights),
            run=np.concatenate(runs),
            visits=np.asarray(visits),
            outside=np.reshape(outside, (2, -1)),
            unseen=np.stack([np.bincount(leaf, column, count) for column in new.T], 1),
            endless=weight.sum() > last,
        )

    def _thinned(self, weight: Array, size: float) -> tuple[Array, Array]:
        """Russian roulette, on evenly spaced chances. It leaves each run's expected weight."""
        fair = weight.sum() / max(size * weight.sum(), _FEWEST_RUNS)
        chance = np.where(weight < 0.7 * fair, weight / (fair or 1), weight > 0)
        if chance.min() == 1:
            return np.arange(len(weight)), weight
        order = self.random.permutation(len(weight))
        passed = np.floor(chance[order].cumsum() + self.random.random())
        kept = np.sort(order[np.diff(passed, prepend=0) > 0])
        kept = kept[chance[kept] > 0]
        return kept, weight[kept] / chance[kept]


def shaped(task: Task, states: Array) -> torch.Tensor:
    """Flat states in the shape of the log's."""
    return torch.from_numpy(states).view(len(states), *task.log.state.shape[1:])


def choices_at(choices: Choices, rows: Array | slice) -> Choices:
    actions = None if choices.actions is None else choices.actions[rows]
    return Choices(choices.chances[rows], choices.logged[rows], actions)


def joined(parts: Sequence[Choices]) -> Choices:
    chances, logged, actions = zip(*(vars(part).values() for part in parts), strict=True)
    if actions[0] is None:
        return Choices(torch.cat(chances), torch.cat(logged))
    most = max(each.shape[1] for each in actions)
    drawn = torch.cat([each.expand(-1, most, -1) for each in actions])
    return Choices(drawn.new_full(drawn.shape[:2], 1 / most), torch.cat(logged), drawn)
