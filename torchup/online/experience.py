"""What a batch of agents has seen: a few outcomes for each state and action."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.data.labels import Labels
from torchup.data.statistics import Statistics
from torchup.models.model import check_dense_size
from torchup.numerics.memory import check_fits
from torchup.online import formats

TABLES = ("outcome", "count", "reward_mean", "reward_ss")
# An entry, its share of Q and σQ, and the copies that a way back and a checkpoint take.
_BYTES_AN_ENTRY = 36


class Slots(NamedTuple):
    """Sums over (N, S, A, K) entries, each of which belongs to the listed `outcome`."""

    outcome: Tensor

    def at_outcome(self, values: Tensor) -> Tensor:
        """The entries of (N, S) values of states. The end of an episode is worth 0."""
        return pad(values, (0, 1)).gather(-1, self.outcome.flatten(1)).view_as(self.outcome)

    def expect(self, weights: Tensor, values: Tensor) -> Tensor:
        """Σ weights · value of the outcome, for (N, S) values of states: (N, S, A)."""
        return (weights * self.at_outcome(values)).sum(-1)


class Experience:
    """Counts and reward moments of N trials, in K slots for each pair.

    A pair's slots fill in the order in which its outcomes first appear, and K grows as needed.

    Attributes:
        outcome: (N, S, A, K) int64: the next state, or S where the episode ended.
        count, reward_mean, reward_ss: (N, S, A, K) float64, all 0 in an empty slot. `reward_ss`
            is the centred sum of squares.
    """

    def __init__(self, trials: int, n_states: int, n_actions: int, device: torch.device) -> None:
        self._pairs, self._device = (trials, n_states, n_actions), device
        self._check_size(1)
        self.outcome = torch.zeros((*self._pairs, 1), dtype=torch.int64, device=device)
        self.count, self.reward_mean, self.reward_ss = (
            torch.zeros_like(self.outcome, dtype=torch.float64) for _ in range(3)
        )
        self._first_row = torch.arange(trials, dtype=torch.int64, device=device) * n_states
        self._has_room = False

    @property
    def visits(self) -> Tensor:
        """(N, S, A) observations of each pair."""
        return self.count.sum(-1)

    @property
    def layout(self) -> Slots:
        return Slots(self.outcome)

    def tables(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in TABLES}

    def load(self, saved: dict[str, Tensor]) -> None:
        """Replace the observations by the `tables()` of another time, which may be narrower."""
        width = saved["outcome"].shape[-1]
        self.widen(width)
        for name, table in self.tables().items():
            formats.fill(table.zero_()[..., :width], saved[name])

    def reserve(self, most_outcomes: int) -> None:
        """Promise that no pair has more outcomes, so that `add` never waits for the device."""
        self.widen(most_outcomes)
        self._has_room = True

    def state_row(self, state: Tensor) -> Tensor:
        """The (N,) rows of these states in a table flattened to (N·S, ...)."""
        return self._first_row + state

    def pair_row(self, state: Tensor, action: Tensor) -> Tensor:
        """The (N,) rows of these pairs in a table flattened to (N·S·A, ...)."""
        return action.add(self.state_row(state), alpha=self._pairs[2])

    def add(self, state: Tensor, action: Tensor, reward: Tensor, outcome: Tensor) -> None:
        """Count one transition of each trial. All four are (N,)."""
        row, width = self.pair_row(state, action), self.outcome.shape[-1]
        fits = self.outcome.view(-1, width).index_select(0, row) == outcome[:, None]
        fits |= self.count.view(-1, width).index_select(0, row) == 0
        found, slot = fits.max(-1)
        if not self._has_room and not found.all():
            slot = torch.where(found, slot, width)
            self.widen(min(2 * width, self._pairs[1] + 1))
        slot = slot.add(row, alpha=self.outcome.shape[-1])
        count, mean = self.count.take(slot) + 1, self.reward_mean.take(slot)
        new_mean = mean + (reward - mean) / count
        ss = self.reward_ss.take(slot) + (reward - mean) * (reward - new_mean)
        for name, values in zip(TABLES, (outcome, count, new_mean, ss), strict=True):
            getattr(self, name).view(-1).index_copy_(0, slot, values)

    def statistics(self, trial: int) -> Statistics:
        """One trial's observations, as `estimate` takes them."""
        outcome, count, mean, ss = (getattr(self, name)[trial].cpu() for name in TABLES)
        seen = count > 0
        state, action, _ = seen.nonzero(as_tuple=True)
        return Statistics.from_entries(
            state=state,
            action=action,
            outcome=outcome[seen],
            count=count[seen].long(),
            reward_mean=mean[seen],
            reward_ss=ss[seen],
            states=Labels(range(self._pairs[1])),
            actions=Labels(range(self._pairs[2])),
            marks_termination=True,
        )

    def widen(self, width: int) -> None:
        """Make K at least `width`."""
        if (missing := width - self.outcome.shape[-1]) > 0:
            self._check_size(width)
            for name in TABLES:
                setattr(self, name, pad(getattr(self, name), (0, missing)))

    def _check_size(self, width: int) -> None:
        trials, n_states, n_actions = self._pairs
        entries = len(TABLES) * trials * n_states * n_actions * width
        job = "The agents' counts", "Choose a smaller domain, or run fewer trials at a time."
        check_dense_size(entries, *job)
        check_fits(_BYTES_AN_ENTRY * entries, *job, self._device)
