"""Trials of a tabular domain, and the steps that a run keeps."""

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.transitions import Transitions
from torchup.domains.domain import Domain
from torchup.domains.environment import Step
from torchup.domains.limits import check_entries
from torchup.online.draws import OUTCOME, START, Draws

# The columns of `Trajectory.moves`.
MOVE = ("state", "action", "next_state", "terminated", "truncated")


class TabularTrials:
    """N trials of a `Domain` on the numbers of `Draws`. No step waits for the device.

    Attributes:
        state, age: (N,) the states to act in, and the steps since their episodes began.
    """

    def __init__(self, domain: Domain, draws: Draws) -> None:
        self.domain, self._draws = domain, draws
        self.steps = 0
        self.state = domain.reset(draws.at(0, START))
        self.age = torch.zeros_like(self.state)

    @property
    def available(self) -> Tensor | None:
        return None if self.domain.available is None else self.domain.available[self.state]

    @property
    def horizon(self) -> int:
        return self.domain.horizon or torch.iinfo(torch.int64).max

    def step(self, action: Tensor) -> Step:
        noise = self._draws.at(self.steps, OUTCOME)
        self.state, reward, terminated = self.domain.step(self.state, action, noise)
        self.steps, self.age = self.steps + 1, self.age + 1
        step = Step(self.state, reward, terminated, self.age >= self.horizon, self.available)
        if self.domain.episodic or self.domain.horizon:
            ended = terminated | step.truncated
            first = self.domain.reset(self._draws.at(self.steps, START))
            self.state, self.age = first.where(ended, self.state), self.age.masked_fill(ended, 0)
        return step


class Trajectory:
    """Every step of the first R trials, and the total reward of all N.

    Attributes:
        moves: (R, steps, 5) int32, with the columns of `MOVE`.
        rewards: (R, steps) float64.
        totals: (N,) float64.
    """

    def __init__(self, trials: int, recorded: int, steps: int, device: torch.device) -> None:
        entries = recorded * steps * (len(MOVE) + 1)
        check_entries(
            "The record of this run",
            entries,
            "Record fewer trials, or take fewer steps.",
            bytes_each=5,
        )
        self.moves = torch.zeros((recorded, steps, len(MOVE)), dtype=torch.int32, device=device)
        self.rewards = torch.zeros((recorded, steps), dtype=torch.float64, device=device)
        self.totals = torch.zeros(trials, dtype=torch.float64, device=device)

    def add(self, index: int, state: Tensor, action: Tensor, step: Step) -> None:
        self.totals += step.reward
        if recorded := len(self.moves):
            move = torch.stack([state, action, step.next_state, step.terminated, step.truncated], 1)
            self.moves[:, index], self.rewards[:, index] = move[:recorded], step.reward[:recorded]

    def transitions(self, trial: int, steps: int, states: Labels, actions: Labels) -> Transitions:
        columns = dict(zip(MOVE, self.moves[trial, :steps].cpu().long().unbind(-1), strict=True))
        ended = columns["terminated"] | columns["truncated"]
        return Transitions(
            columns.pop("state"),
            columns.pop("action"),
            self.rewards[trial, :steps].cpu().clone(),
            columns.pop("next_state"),
            terminated=columns["terminated"].bool(),
            truncated=columns["truncated"].bool(),
            episode=ended.cumsum(0) - ended,
            states=states,
            actions=actions,
        )
