"""The steps that a run keeps, and the sums that it keeps of all trials."""

import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.domains.environment import Simulator, Step
from torchup.domains.limits import check_entries

# The columns of `Trajectory.moves`.
MOVE = ("state", "action", "next_state", "terminated", "truncated")


def check_record(recorded: int, steps: int, device: torch.device, vector_size: int = 0) -> None:
    entries = recorded * steps * (len(MOVE) + 1 + 2 * vector_size)
    remedy = "Run or record fewer trials, or take fewer steps."
    # Saving copies the record.
    check_entries("The record of this run", entries, remedy, bytes_each=10, device=device)


class Trajectory:
    """Every step of the first R trials, and tallies of all N.

    `state` is the trials' first: (N,) indices, or (N, D) vectors.

    Attributes:
        moves: (R, steps, 5) int32, with the columns of `MOVE`.
        rewards: (R, steps) float64.
        vectors: (R, steps, 2, D) states and next states that are no indices, or None.
        totals: (N,) float64 sums of rewards.
        episodes, episode_totals: (N,) float64 counts of finished episodes, and their rewards' sums.
    """

    def __init__(self, simulator: Simulator, state: Tensor, recorded: int, steps: int) -> None:
        self._simulator = simulator
        size, device, has_vectors = (recorded, steps), state.device, state.is_floating_point()
        check_record(recorded, steps, device, state[0].numel() if has_vectors else 0)
        self.moves = torch.zeros((*size, len(MOVE)), dtype=torch.int32, device=device)
        self.rewards = torch.zeros(size, dtype=torch.float64, device=device)
        self.vectors = state.new_zeros((*size, 2, *state.shape[1:])) if has_vectors else None
        self.totals, self.episodes, self.episode_totals = (
            self.rewards.new_zeros(len(state)) for _ in range(3)
        )

    def tallies(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("totals", "episodes", "episode_totals")}

    def until(self, steps: int) -> dict[str, Tensor]:
        """Views of the first steps."""
        tables = {"moves": self.moves, "rewards": self.rewards, "vectors": self.vectors}
        return {name: table[:, :steps] for name, table in tables.items() if table is not None}

    def add(self, index: int, state: Tensor, action: Tensor, step: Step) -> Tensor:
        """Note one step of each trial, and return which episodes it has ended."""
        ended = step.terminated | step.truncated
        self.totals += step.reward
        self.episodes += ended
        self.episode_totals = self.totals.where(ended, self.episode_totals)
        if recorded := len(self.moves):
            next_state = step.next_state
            if self.vectors is not None:
                self.vectors[:, index] = torch.stack([state, next_state], 1)[:recorded]
                state = next_state = torch.zeros_like(action)
            move = torch.stack([state, action, next_state, step.terminated, step.truncated], 1)
            self.moves[:, index], self.rewards[:, index] = move[:recorded], step.reward[:recorded]
        return ended

    def column(self, name: str, trials: int | slice, steps: int | slice) -> Tensor:
        """A part of one of the columns of `MOVE`."""
        if self.vectors is not None and name.endswith("state"):
            return self.vectors[trials, steps, int(name == "next_state")].clone()
        return self.moves[trials, steps, MOVE.index(name)].long()

    def transitions(self, trial: int, steps: int) -> Transitions:
        state, action, next_state, terminated, truncated = (
            self.column(name, trial, slice(steps)).cpu() for name in MOVE
        )
        ended = terminated | truncated
        return Transitions(
            *(state, action, self.rewards[trial, :steps].cpu().clone(), next_state),
            terminated=terminated.bool(),
            truncated=truncated.bool(),
            episode=ended.cumsum(0) - ended,
            states=self._simulator.states if self.vectors is None else None,
            actions=self._simulator.actions,
        )

    def episode_returns(self, trial: int, steps: int) -> Tensor:
        """The undiscounted return of each episode that the trial has finished."""
        ended = self.moves[trial, :steps, -2:].amax(-1).long()
        sums = self.rewards.new_zeros(int(ended.sum()) + 1)
        return sums.index_add_(0, ended.cumsum(0) - ended, self.rewards[trial, :steps])[:-1]
