"""A log of observed transitions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from torchup.data.features import columns_in, named_states, recoded, shared_features
from torchup.data.given_columns import known_labels, read_rows
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.data.reweighting import in_pairs, in_starts, with_unequal_weights
from torchup.data.statistics import Statistics
from torchup.errors import InputError

_MARKS = ("open_ended", "unseen")
_ABSENT = dict.fromkeys(
    ("episode", "count", "unit", "propensity", "weight", "time", "fold", *_MARKS)
)
_VECTOR_STATES = (
    "This log has vector states, which torchup.neural takes. A table needs one label a row; "
    "a label from several columns is a tuple."
)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Transitions:
    """Observed transitions, one a row, held on the CPU.

    Columns are arrays, lists or tensors. With `n_states` and `n_actions`, states and actions are
    indices from 0; with `states` and `actions`, they are indices into those labels; without
    either, they are labels. A two-dimensional `state` is a vector state, in which NaN is an empty
    cell. So is a DataFrame or {name: column}, whose columns may hold categories too. `count`
    repeats rows. The `next_state` of a terminated row may be missing. With `continuous_actions`,
    an action is one or more numbers instead of a label, and the states must be vectors.

    Without `next_state`, each row is one decision: an episode that ends at once. Otherwise,
    without `episode`, episodes are read off `terminated` and `truncated`, provided that every other
    row leads to the state of the row after it. An episode's rows are in order of time.

    `unit` labels the owner of several episodes, such as a customer with many visits. `propensity`
    is the chance with which the logging policy took the row's action, or one number for all.
    `weight` is a sampling weight, which adds no observations. `unseen` marks rows whose reward was
    not seen. `time` tells the early part of the log from the late one. `other_columns` is
    {name: column} of what else was recorded.

    Attributes:
        state, next_state: (N,) indices into `states`, or (N, D) floats.
        features: for each named column of a vector state, None if it holds numbers, or the
            `Labels` of its categories. The state then holds a category's index as a float.
        action: (N,) indices into `actions`, or (N, K) floats.
        reward: (N,) float64.
        terminated, truncated: (N,) booleans. A truncated transition is an ordinary one.
        episode: (N,) episode numbers from 0, or None where the log has no episodes.
        first: (N,) booleans, true on the first row of an episode.
        count: (N,) repetitions, or None.
        unit: (N,) indices into `units`, or None.
        propensity, weight, time: (N,) float64, or None.
        unseen: (N,) booleans, or None. Such a row has a reward of 0, and is in no statistics.
        open_ended: None, or (N,) booleans for the rows on which a study ends without a next state.
            They make no part of the statistics, but their rewards count in an audit.
        fold: None, or (N,) the folds in which a policy was learned. It is the engine's own.
        marks_termination: whether `terminated` was given.
    """

    state: Tensor
    action: Tensor
    reward: Tensor
    next_state: Tensor
    terminated: Tensor
    truncated: Tensor
    episode: Tensor | None
    first: Tensor
    count: Tensor | None
    unit: Tensor | None
    propensity: Tensor | None
    weight: Tensor | None
    time: Tensor | None
    open_ended: Tensor | None
    unseen: Tensor | None
    fold: Tensor | None
    features: Mapping[str, Labels | None]
    other_columns: Mapping[str, Column]
    states: Labels
    actions: Labels
    units: Labels
    marks_termination: bool

    def __init__(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any = None,
        *,
        terminated: Any = None,
        truncated: Any = None,
        episode: Any = None,
        count: Any = None,
        unit: Any = None,
        propensity: Any = None,
        weight: Any = None,
        unseen: Any = None,
        time: Any = None,
        other_columns: Mapping[str, Any] | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        states: Sequence[Hashable] | None = None,
        actions: Sequence[Hashable] | None = None,
        continuous_actions: bool = False,
    ) -> None:
        features, state, next_state = named_states(state, next_state)
        if next_state is None and not (
            terminated is None and truncated is None and episode is None
        ):
            raise InputError(
                "Steps of episodes need next_state. Without it each row is one decision, so leave "
                "out episode, terminated and truncated. Rows of one owner share a unit."
            )
        optional = {
            "next_state": next_state,
            "terminated": terminated,
            "truncated": truncated,
            "episode": episode,
            "count": count,
            "unit": unit,
            "propensity": propensity,
            "weight": weight,
            "unseen": unseen,
            "time": time,
        }
        given = {"state": state, "action": action, "reward": reward}
        given |= {name: values for name, values in optional.items() if values is not None}
        known = (
            known_labels("states", n_states, states),
            known_labels("actions", n_actions, actions),
        )
        rows, labels = read_rows(given, *known, continuous_actions)
        others, n_rows = other_columns or {}, len(rows["reward"])
        vars(self).update(
            _ABSENT | {name: torch.from_numpy(values) for name, values in rows.items()} | labels,
            other_columns={name: Column.of(name, x, n_rows) for name, x in others.items()},
            features=features,
            marks_termination=terminated is not None or next_state is None,
        )

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        states = "vector" if self.has_vector_states else f"{self.n_states:,}"
        actions = "continuous" if self.continuous_actions else f"{self.n_actions:,}"
        return f"Transitions({len(self):,} rows, {states} states, {actions} actions)"

    def __getitem__(self, rows: Any) -> "Transitions":
        """The rows of a slice, mask or list of indices. Labels keep their indices."""
        rows = [rows] if isinstance(rows, int) else rows
        return self.with_fields(
            **{name: column[rows] for name, column in self._columns().items()},
            other_columns={name: column[rows] for name, column in self.other_columns.items()},
        )

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def has_vector_states(self) -> bool:
        return self.state.ndim > 1

    @property
    def continuous_actions(self) -> bool:
        return self.action.ndim > 1

    @property
    def repeats(self) -> Tensor:
        """(N,) how many times each row was observed."""
        return torch.ones_like(self.first, dtype=torch.int64) if self.count is None else self.count

    @property
    def counted(self) -> Tensor:
        """(N,) how many observations each row adds to the statistics."""
        count = self.repeats if self.weight is None else self.repeats * (self.weight > 0)
        for left_out in (self.open_ended, self.unseen):
            count = count if left_out is None else count * ~left_out
        return count

    @property
    def outcome(self) -> Tensor:
        """(N,) the index of the next state, or S where the row ended its episode."""
        return torch.where(self.terminated, self.n_states, self.next_state)

    def pieces(self) -> Iterator["Transitions"]:
        """As in `PiecewiseLog`. A log in memory is one piece."""
        yield self

    def sample(self) -> "Transitions":
        """As in `PiecewiseLog`. A log in memory is its own sample."""
        return self

    def statistics(self) -> Statistics:
        """Counts and reward moments, with the rows weighed by `weight` and by 1 / `propensity`."""
        if self.has_vector_states:
            raise InputError(_VECTOR_STATES)
        count, relative = self.counted, in_pairs(self)
        begun = (self.repeats * in_starts(self))[self.first]
        found = Statistics.from_entries(
            state=self.state,
            action=self.action,
            outcome=self.outcome,
            count=count if relative is None else count * relative,
            reward_mean=self.reward,
            states=self.states,
            actions=self.actions,
            start_counts=begun.new_zeros(self.n_states).index_add_(
                0, self.state[self.first], begun
            ),
            marks_termination=self.marks_termination,
        )
        return found if relative is None else with_unequal_weights(found, self, relative)

    def state_columns(self, states: Tensor | None = None) -> dict[str, Column]:
        """{name: column} of the `features` in (N, D) states, by default those of the rows."""
        return columns_in(self.state if states is None else states, self.features)

    def ending_at_dead_ends(self) -> "Transitions":
        """The log with every move into a state never acted in marked as terminated."""
        ends = self.terminated | self.statistics().dead_ends[self.next_state]
        return self.with_fields(terminated=ends, marks_termination=True)

    @staticmethod
    def concatenate(logs: Sequence["Transitions"]) -> "Transitions":
        """One log from several. Labels are matched, and episodes stay apart."""
        if len({(log.state.shape[1:], log.action.shape[1:]) for log in logs}) != 1:
            raise InputError(
                "Concatenate one or more logs whose states, and actions, have the same shape."
            )
        states = Labels.union([log.states for log in logs])
        actions = Labels.union([log.actions for log in logs])
        units = Labels.union([log.units for log in logs])
        features = shared_features([log.features for log in logs])
        present = {name for log in logs for name in log._columns()}
        if "weight" in present and any(log.weight is None for log in logs):
            raise InputError("Only some of the logs have weights. Give them to all, or to none.")
        parts, episodes_before = [], 0
        for log in logs:
            part = log._columns()
            if not log.continuous_actions:
                part["action"] = actions.positions_of(log.actions)[log.action]
            if not log.has_vector_states:
                moved = states.positions_of(log.states)
                part["state"], part["next_state"] = moved[log.state], moved[log.next_state]
            for name in ("state", "next_state") if features else ():
                part[name] = recoded(part[name], log.features, features)
            if "count" in present:
                part["count"] = log.repeats
            for mark in present.intersection(_MARKS):
                part.setdefault(mark, torch.zeros_like(log.first))
            if log.unit is not None:
                part["unit"] = units.positions_of(log.units)[log.unit]
            if log.episode is not None and len(log):
                part["episode"] = log.episode + episodes_before
                episodes_before += int(log.episode.max()) + 1
            parts.append(part)
        shared = set(parts[0]).intersection(*parts)
        joined = {name: torch.cat([part[name] for part in parts]) for name in shared}
        return logs[0].with_fields(
            **(_ABSENT | joined),
            other_columns={
                name: Column.concatenate([log.other_columns[name] for log in logs])
                for name in logs[0].other_columns
                if all(name in log.other_columns for log in logs)
            },
            features=features,
            units=units,
            states=states,
            actions=actions,
            marks_termination=any(log.marks_termination for log in logs),
        )

    def _columns(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def with_fields(self, **changes: Any) -> "Transitions":
        """The log with some attributes replaced, unchecked. It is the engine's own."""
        changed = object.__new__(Transitions)
        vars(changed).update(vars(self) | changes)
        return changed
