"""A Markov decision process with uncertain parameters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.statistics import Statistics
from torchup.errors import TooLargeError
from torchup.models import containers, given
from torchup.models.dynamics import Dynamics
from torchup.models.layout import EntryLayout, SparseLayout
from torchup.models.noise import ParameterNoise
from torchup.models.table import CountTable, Estimator
from torchup.numerics.safe import safe_divide

MAX_DENSE_ENTRIES = 200_000_000


def check_dense_size(entries: int, what: str, alternative: str) -> None:
    """Refuse, before any allocation, a dense tensor past the limit."""
    if entries > MAX_DENSE_ENTRIES:
        raise TooLargeError(
            f"{what} would hold {entries:,} numbers; the limit is {MAX_DENSE_ENTRIES:,}. "
            f"{alternative}"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """Made by `estimate`, `estimate_from_counts`, `stack`, `from_tensors` or `from_entries`.

    Attributes:
        states, actions: the labels, in index order.
        available: (*batch, S, A), true for the actions that `solve` may choose.
        start: (*batch, S), the default start distribution.
        visits: (*batch, S, A) observations of each pair, or None for an exact model.
        terminal: (*batch, S), true for the states that `dead_ends="terminal"` made final.
        statistics, estimator, dead_ends: what the model was estimated from, where it was.

    The other fields are the engine's own. `centred_reward` leaves out `reward_offset`.
    `forbidden` marks the pairs that were given a reward of −inf; the engine holds 0 for them.
    """

    states: Labels
    actions: Labels
    available: Tensor
    start: Tensor
    visits: Tensor | None
    terminal: Tensor
    dynamics: Dynamics
    noise: ParameterNoise
    centred_reward: Tensor
    reward_offset: Tensor
    forbidden: Tensor | None = None
    table: CountTable | None = None
    statistics: Statistics | None = None
    estimator: Estimator | None = None
    dead_ends: str = "unknown"

    @staticmethod
    def from_tensors(
        p: Any,
        r: Any,
        *,
        counts: Any = None,
        reward_std: Any = None,
        available: Any = None,
        start: Any = None,
        states: Sequence[Hashable] | None = None,
        actions: Sequence[Hashable] | None = None,
        storage: str = "dense",
        actions_first: bool | None = None,
    ) -> "Model":
        """A model with given parameters, in the dtype and on the device of `p`.

        Args:
            p: (*batch, S, A, S) probabilities, or S + 1 with the last outcome terminal.
            r: rewards, for each entry of `p` or for each pair. −inf forbids the action.
            counts: (*batch, S, A), the total count α₀ of a Dirichlet around each row of `p`.
                Without it, `p` is exact.
            reward_std: the independent σ of each number in `r`. Without it, `r` is exact.
            storage: "sparse" keeps only the nonzero entries of an unbatched `p`.
            actions_first: `p` is (A, S, S), or a list of A matrices, as in pymdptoolbox. So is `r`,
                or else it is (S, A) or (S,).

        A sparse `p` or `r` of SciPy or torch also does. One matrix has the row s·A + a for (s, a).
        """
        p, r, reward_std = containers.in_order(p, r, reward_std, actions_first, storage)
        entries = given.from_tensors(p, r, reward_std, storage)
        return Model(**given.fields(entries, counts, available, start, states, actions))

    @staticmethod
    def from_entries(
        state: Any,
        action: Any,
        next_state: Any,
        p: Any,
        r: Any,
        *,
        n_states: int,
        n_actions: int,
        counts: Any = None,
        reward_std: Any = None,
        available: Any = None,
        start: Any = None,
        states: Sequence[Hashable] | None = None,
        actions: Sequence[Hashable] | None = None,
    ) -> "Model":
        """A sparse model from (E,) distinct entries; `next_state == n_states` ends the episode.

        The other arguments are those of `from_tensors`, with `reward_std` of shape (E,).
        """
        index = state, action, next_state
        entries = given.from_entries(index, n_states, n_actions, p, r, reward_std)
        return Model(**given.fields(entries, counts, available, start, states, actions))

    def __repr__(self) -> str:
        batch = f", batch {tuple(self.batch_shape)}" if self.batch_shape else ""
        return (
            f"Model({self.n_states:,} states, {self.n_actions:,} actions{batch}, {self.storage}, "
            f"{self.estimator or 'given'})"
        )

    @property
    def layout(self) -> EntryLayout:
        return self.dynamics.layout

    @property
    def n_states(self) -> int:
        return self.layout.n_states

    @property
    def n_actions(self) -> int:
        return self.layout.n_actions

    @property
    def episodic(self) -> bool:
        """Whether there is a terminal outcome, after the S states."""
        return self.layout.n_outcomes > self.n_states

    @property
    def storage(self) -> str:
        return "sparse" if isinstance(self.layout, SparseLayout) else "dense"

    @property
    def batch_shape(self) -> torch.Size:
        return self.centred_reward.shape[:-2]

    @property
    def dtype(self) -> torch.dtype:
        return self.centred_reward.dtype

    @property
    def device(self) -> torch.device:
        return self.centred_reward.device

    @property
    def mean_reward(self) -> Tensor:
        """(*batch, S, A) the expected reward of each pair."""
        return self.barred(self.centred_reward + self.reward_offset[..., None, None])

    def backup(self, v: Tensor, gamma: float | Tensor) -> Tensor:
        """The Bellman operator on state values: (..., S) → (..., S, A)."""
        return self.barred(self.centred_backup(gamma * v) + self.reward_offset[..., None, None])

    def centred_backup(self, continuation: Tensor) -> Tensor:
        """The engine's own: the same for (..., S) γV, without the offset or a bar."""
        return self.centred_reward + self.dynamics.expect(continuation)

    def barred(self, values: Tensor) -> Tensor:
        """The engine's own: (..., S, A) values, with −inf at the forbidden pairs."""
        return values if self.forbidden is None else values.masked_fill(self.forbidden, -torch.inf)

    def tensors(self) -> tuple[Tensor, Tensor]:
        """P and R written out, as `bellman` takes them: (*batch, S, A, S), or S + 1."""
        layout, dynamics, noise = self.layout, self.dynamics, self.noise
        entries = self.centred_reward.numel() * layout.n_outcomes
        check_dense_size(entries, "A dense P", "evaluate and solve do not need it.")
        p = dynamics.to_dense()
        unseen = -self.reward_offset[..., None, None].expand_as(self.centred_reward)
        r = layout.to_dense(noise.reward, unseen)
        if dynamics.pool_share is not None and self.table is not None:
            # A borrowed outcome brings its reward along.
            count = self.table.count
            log_total = layout.per_outcome(count).sum(-1, keepdim=True)
            log_paid = safe_divide(layout.per_outcome(count * noise.reward), log_total)
            paid = dynamics.mix(layout.to_dense(dynamics.frequencies) * r, log_paid)
            r = torch.where(p > 0, safe_divide(paid, p), r)
            # An outlier lends less than that.
            r = r + (self.centred_reward - (p * r).sum(-1))[..., None]
        if self.episodic:
            end = self.terminal[..., None, None].to(p.dtype)
            p = p + torch.nn.functional.pad(end, (self.n_states, 0))
        return p, r + self.reward_offset[..., None, None, None]
