"""What a learner is asked of a log with real-valued states, and what it answers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from torchup.data.evaluated import Caution
from torchup.data.features import features_of
from torchup.data.folds import FOLDS, Folds, Progress
from torchup.data.order import Order
from torchup.data.other_columns import Column
from torchup.data.scalars import check_seed
from torchup.data.study_end import study_length
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.learners.encoding import Array, Encoded, Encoding
from torchup.models.arguments import as_gamma, as_tensor
from torchup.numerics.memory import check_fits
from torchup.policies.choices import Choices, Policy
from torchup.policies.forms import check_horizon

if TYPE_CHECKING:
    from torchup.learners.logging_policy import LoggingPolicy
    from torchup.learners.stack import Stack

Shared = TypeVar("Shared")
_BYTES_A_CELL, _FEW_ROWS = 80, 2000
# Each stage costs a stack of its own, and multiplies the spread of the weights.
MOST_STAGES = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A log with vector states, what counts in it, and its folds.

    Attributes:
        order: the rows, one for each observation, with each episode's together. Under a horizon
            it has each episode's first steps alone, and the last of them is terminated.
        origin: (N,) each row's index in the log that was given.
        given_starts: (M, ...) equally likely start states that count as known, if there are any.
        never_seen: (N,) true where the log all but never shows the reward of such a row.
    """

    order: Order
    origin: Tensor
    gamma: float
    horizon: int | None
    folds: Folds
    seed: int = 0
    given_starts: Tensor | None = None
    never_seen: Array | bool = False
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @staticmethod
    def of(
        log: Transitions,
        *,
        gamma: Any = None,
        horizon: int | None = None,
        start: Any = None,
        folds: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> "Task":
        if not len(log):
            raise InputError("The log is empty: it has no transitions.")
        if gamma is None and horizon is None:
            raise InputError("Give a discount gamma or a horizon.")
        discount = float(as_gamma(1 if gamma is None else gamma, log.reward))
        if horizon is None and (discount == 0 or log.terminated.all()):
            horizon = 1
        horizon = None if horizon is None else check_horizon(horizon)
        # The rows are reordered, repeated and dropped, and their numbers go along.
        numbers = {"": Column(torch.arange(len(log), device="cpu"))}
        log = log.with_fields(other_columns={**log.other_columns, **numbers})
        order = _within(_one_row_each(log), horizon)
        others = dict(order.log.other_columns)
        origin = others.pop("").values
        order = replace(order, log=order.log.with_fields(other_columns=others))
        if folds is None:
            # More folds leave less to the luck of the deal, and cost little on a small log.
            folds = 2 * FOLDS if horizon == 1 and len(origin) < _FEW_ROWS else FOLDS
        dealt = Folds.of(order.log, count=folds, seed=check_seed(seed), progress=progress)
        task = Task(
            order=order, origin=origin, gamma=discount, horizon=horizon, folds=dealt, seed=seed
        )
        return task.starting_at(start)

    @property
    def log(self) -> Transitions:
        return self.order.log

    @property
    def step(self) -> Tensor:
        return self.order.step

    def starting_at(self, start: Any) -> "Task":
        """With other start states. It shares this task's fits."""
        return self if start is None else replace(self, given_starts=self.read_states(start))

    def read_states(self, states: Any) -> Tensor:
        """(N, ...) float64 states on the CPU, from an array whose rows are like the log's."""
        given = states if isinstance(states, Tensor) else np.asarray(states, np.float64)
        gaps = torch.as_tensor(given, device="cpu").isnan()
        batch = as_tensor("states", torch.as_tensor(given).cpu().masked_fill(gaps, 0)).double()
        batch, shape = batch.masked_fill(gaps, torch.nan), self.log.state.shape[1:]
        batch = batch[None] if batch.shape == shape else batch
        if batch.shape[1:] != shape or not len(batch):
            raise InputError(
                f"States must have the shape (N, {', '.join(map(str, shape))}) with N from 1, like "
                f"the log's; got {tuple(batch.shape)}."
            )
        return batch

    @cached_property
    def start_rows(self) -> Array | None:
        """The rows whose states are the starts: episodes' first ones, or all where none shows."""
        if self.given_starts is not None:
            return None
        first = self.log.first.numpy()
        return np.flatnonzero(first if first.any() else ~first)

    @property
    def starts(self) -> Tensor:
        """(M, ...) the start states."""
        return self.log.state[self.start_rows] if self.given_starts is None else self.given_starts

    @property
    def start_shares(self) -> Array:
        """(M,) their probabilities."""
        mass = np.ones(len(self.starts)) if self.start_rows is None else self.mass[self.start_rows]
        return mass / mass.sum()

    @cached_property
    def mass(self) -> Array:
        """(N,) the sampling weights, with the mean 1."""
        weight = np.ones(len(self.log)) if self.log.weight is None else self.log.weight.numpy()
        return weight / weight.mean()

    @cached_property
    def length(self) -> float:
        """The discounted number of steps in a logged episode, if it ended at a constant rate."""
        going_on = self.gamma * (1 - float(self.log.terminated.double().mean()))
        return 1 / max(1 - going_on, 1 / len(self.log))

    def shared(self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        """What no policy and no start changes is made once, and serves all of them."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    @property
    def encoding(self) -> Encoding:
        states = self.log.state.flatten(1).numpy()
        return self.shared("encoding", lambda: Encoding(states, features_of(self.log)))

    def encode(self, states: Tensor, step: Tensor | None = None) -> Encoded:
        """Under a horizon of several steps, a `step` that is given becomes one more column."""
        encoded = self.encoding(states.detach().flatten(1).numpy())
        if step is None or (self.horizon or 1) == 1:
            return encoded
        steps = np.arange(self.horizon or 1)
        return encoded.beside((step.numpy()[:, None] - steps.mean()) / steps.std())

    @property
    def inputs(self) -> Encoded:
        """The rows' own states and steps."""
        return self.shared("inputs", lambda: self.encode(self.log.state, self.step))

    @property
    def logging(self) -> "LoggingPolicy":
        # It brings scikit-learn, which a table does without.
        from torchup.learners.logging_policy import LoggingPolicy

        parts = self.log, lambda: self.inputs, self.folds, self.seed
        return self.shared("logging", lambda: LoggingPolicy(*parts))

    def choices(
        self, policy: Policy, states: Tensor, step: Tensor, fold: Array | None = None
    ) -> Choices:
        """What a policy does, with the logging policy's estimate where it leaves it to the log."""
        own = policy(states, step)
        if not own.logged.any():
            return own
        if states is self.log.state and not self.log.continuous_actions:
            usual = Choices(torch.from_numpy(self.logging.chances), own.logged)
        else:
            usual = self.logging.choices(self.encode(states, step), fold)
        if own.logged.all():
            return usual
        return Choices(torch.where(own.logged[:, None], usual.chances, own.chances), own.logged)


class QFunction(Protocol):
    """A policy's values at any states. Continuous actions are given as (N, K), and A is then 1."""

    def q(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        """(N, A)"""

    def q_std(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        """(N, A)"""


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOut:
    """A policy's values and weights at the rows of a task, from fits that never saw their unit.

    The estimate is J = Σ start_shares · start_v + Σ w δ, with δ = r + γ next_v − q. In a row whose
    action the policy leaves to the log, v stands in place of q.

    Attributes:
        method: what was fitted, in words.
        choices: the policy at the rows' states.
        q, v, next_v: (N,) Q(s,a), V(s) and V(s′), which is 0 after a terminated row.
        start_v: (M,) V at the task's starts.
        weight: (N,) w, the policy's discounted visits to rows like this over the log's visits.
        disagreement: (K,) how far other fits would move J. It subtracts in a gain, and its squares
            join σ². Every policy of a task gives the same fits in the same order.
        unsupported: the share of the policy's steps that no logged row resembles.
        guess: the variance of the guess at what those steps earn.
        cautions: what a reader must know. One that blocks withholds a verdict.
        chance: gives the logging policy's chance of each row's action, if the learner has its own.
        stacks: over a few stages, each one's regression.
        q_function: makes the values at new states, when they are first asked for.
    """

    method: str
    choices: Choices
    q: Array
    v: Array
    next_v: Array
    start_v: Array
    weight: Array
    q_function: Callable[[], QFunction]
    disagreement: Array = field(default_factory=lambda: np.zeros(0))
    unsupported: float = 0.0
    guess: float = 0.0
    cautions: tuple[Caution, ...] = ()
    stacks: Sequence["Stack"] = ()
    chance: Callable[[], Array] | None = None


@runtime_checkable
class Learner(Protocol):
    """A recipe for Q and the weights. It keeps what serves all policies in `task.shared`."""

    def held_out(self, task: Task, policy: Policy | None) -> HeldOut:
        """For a policy; or with None, for the one that is greedy in each fold's own values."""


def _one_row_each(log: Transitions) -> Transitions:
    size = int(log.repeats.sum())
    check_fits(_BYTES_A_CELL * size * log.state[0].numel(), "Fitting these rows", "Use fewer.")
    log = log.with_fields(state=log.state.double(), next_state=log.next_state.double())
    if log.count is None:
        return log
    rows = log[torch.arange(len(log), device="cpu").repeat_interleave(log.count)]
    own = torch.arange(size, device="cpu") if log.first.all() else None
    return rows.with_fields(count=None, episode=own)


def _within(log: Transitions, horizon: int | None) -> Order:
    """The rows that count. Where the log has no episodes, a horizon of 1 starts at every row."""
    if horizon == 1 and log.first.sum() < 2:
        everywhere = torch.ones_like(log.first)
        owner = torch.arange(len(log), device="cpu")
        log = log.with_fields(first=everywhere, terminated=everywhere, episode=owner)
    elif horizon == 1:
        log = log[log.first]
        log = log.with_fields(terminated=torch.ones_like(log.first))
    order = Order.of(log)
    if horizon is not None and horizon > 1:
        if log.episode is None or not order.in_time:
            raise InputError("A horizon on features needs episodes, with rows in order of time.")
        longest = int(order.step.max()) + 1
        ends = order.log.terminated[order.step == longest - 1].all()
        if horizon > longest and (study_length(log) or not ends):
            raise InputError(
                f"The longest episode stops after {longest:,} steps, so features cannot tell what "
                f"happens up to the horizon of {horizon:,}. Lower it, or use --state for a table."
            )
        ended = order.log.terminated | (order.step == horizon - 1)
        order = replace(order, log=order.log.with_fields(terminated=ended))[order.step < horizon]
    if order.log.open_ended is None:
        return order
    # Such a row has no next state, which matters unless nothing after it counts.
    order = order[order.log.terminated | ~order.log.open_ended]
    return replace(order, log=order.log.with_fields(open_ended=None))
