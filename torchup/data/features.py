"""Vector states whose columns have names, and hold numbers or categories."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data import columns
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.errors import InputError, first_few

# For each column in order: None for numbers, or the labels of its categories.
FeatureKinds = Mapping[str, Labels | None]


def named_states(state: Any, next_state: Any) -> tuple[FeatureKinds, Any, Any]:
    """Tables of states as (N, D) floats, with their features. Other states stay as they are."""
    if (here := _by_name(state)) is None:
        return {}, state, next_state
    if not here:
        raise InputError("The table of states has no columns.")
    tables = [list(here.values())]
    if next_state is not None:
        there = _by_name(next_state)
        if there is None:
            there = dict(enumerate(np.atleast_2d(columns.as_array("next_state", next_state).T)))
        if len(there) != len(here):
            raise InputError(f"state has {len(here)} columns, but next_state has {len(there)}.")
        tables.append([there[name] for name in (here if here.keys() == there.keys() else there)])
    n_rows = len(columns.as_array("state", tables[0][0]))
    states = np.empty((len(tables) * n_rows, len(here)))
    features = {}
    for i, (name, *given) in enumerate(zip(map(str, here), *tables, strict=True)):
        column = Column.concatenate([Column.of(name, each, n_rows) for each in given])
        if any(str(getattr(each, "dtype", "")) == "category" for each in given):
            column = column.as_labels()
        features[name], states[:, i] = column.labels, as_floats(column)
    return features, states[:n_rows], None if next_state is None else states[n_rows:]


def _by_name(table: Any) -> dict[Any, Any] | None:
    if isinstance(table, Mapping):
        return dict(table)
    names = getattr(table, "column_names", getattr(table, "columns", None))
    if names is not None and len(set(map(str, names))) < len(names):
        raise InputError(f"The state's columns must differ in name; got {first_few(list(names))}.")
    return None if names is None else {name: table[name] for name in names}


def features_of(log: Any) -> FeatureKinds:
    """Those of a log with vector states. Entries without a name are state_0, state_1 and so on."""
    width = log.state[0].numel()
    names = log.states.columns if len(log.states.columns) == width else ()
    return log.features or dict.fromkeys(names or (f"state_{i}" for i in range(width)))


def as_floats(column: Column) -> Tensor:
    """(N,) a column as a vector state holds it."""
    values = column.values
    return values if column.labels is None else values.double().where(values >= 0, torch.nan)


def columns_in(states: Tensor, features: FeatureKinds) -> dict[str, Column]:
    """The inverse of `as_floats`, for each column of (N, D) states."""
    return {
        name: Column(values if labels is None else values.nan_to_num(-1).long(), labels)
        for (name, labels), values in zip(features.items(), states.double().cpu().T, strict=False)
    }


def shared_features(each: Sequence[FeatureKinds]) -> FeatureKinds:
    """Those of several logs together, with the categories of all."""
    for other in each[1:]:
        if list(other) != list(each[0]):
            raise InputError(f"The logs differ in features: {list(each[0])} and {list(other)}.")
    shared: dict[str, Labels | None] = {}
    for name in each[0]:
        known = [labels for features in each if (labels := features[name]) is not None]
        if 0 < len(known) < len(each):
            raise InputError(f"{name!r} holds numbers in one log, and categories in another.")
        shared[name] = Labels.union(known) if known else None
    return shared


def recoded(states: Tensor, old: FeatureKinds, new: FeatureKinds) -> Tensor:
    """States whose categories are indices into the `new` labels, which hold the `old` ones."""
    if old == new:
        return states
    states = states.clone()
    for values, before, after in zip(states.T, old.values(), new.values(), strict=True):
        if before is not None and after is not None:
            known = ~values.isnan()
            values[known] = after.positions_of(before)[values[known].long()].to(values.dtype)
    return states
