"""Add the states and actions of the last few steps to the state."""

from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from torchup.data.labels import BEFORE_THE_START, Labels, check_size
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.numerics.memory import check_fits


def with_lags(log: Transitions, lags: int) -> Transitions:
    """The log whose state at step t is (s_t, s_t−1, a_t−1, …, s_t−lags, a_t−lags).

    Each episode's rows must follow one another. A step before its start, or before a missing row,
    is NaN in a vector state, and `NA` in a label.
    """
    width = log.state[0].numel() + log.action[0].numel()
    check_fits(64 * (lags + 1) * width * len(log), f"A state with {lags:,} lags", "Use fewer.")
    # Row j has the row j steps earlier, or −1. The next state's history starts one step later.
    earlier, previous = [torch.arange(len(log), device="cpu")], _previous_rows(log)
    for _ in range(lags):
        earlier.append(previous[earlier[-1]].where(earlier[-1] >= 0, -1))
    steps = torch.column_stack([log.state.reshape(len(log), -1), log.action.reshape(len(log), -1)])
    steps = torch.cat(
        [steps, torch.full_like(steps[:1], torch.nan if steps.is_floating_point() else -1)]
    )
    state = torch.column_stack([log.state, *(steps[rows] for rows in earlier[1:])])
    following = torch.column_stack([log.next_state, *(steps[rows] for rows in earlier[:-1])])
    unknown = log.terminated if log.open_ended is None else log.terminated | log.open_ended
    following = torch.where(unknown[:, None], state, following)
    if not log.has_vector_states:
        return _labelled(log, lags, torch.cat([state, following]))
    step = dict(log.features)
    if step:
        names = log.actions.columns if len(log.actions.columns) == 1 else ("action",)
        amounts = [f"action_{i}" for i in range(log.action[0].numel())]
        step |= dict.fromkeys(amounts) if log.continuous_actions else {names[0]: log.actions}
    kinds = zip(_lagged_names(log.features, step, lags), [*step.values()] * lags, strict=True)
    return log.with_fields(
        state=state, next_state=following, features={**log.features, **dict(kinds)}
    )


def _previous_rows(log: Transitions) -> Tensor:
    same = torch.isclose(log.state[1:], log.next_state[:-1], 0, 0, equal_nan=True)
    inside = ~(log.first[1:] | log.terminated[:-1] | log.truncated[:-1])
    follows = inside & same.reshape(len(same), log.state[0].numel()).all(1)
    if log.count is not None or 2 * follows.sum() <= inside.sum():
        raise InputError(
            "--lags needs the steps of episodes, in order and without counts. In this log, most "
            "rows do not start where the row before them ended."
        )
    rows = torch.arange(len(follows), device="cpu")
    return torch.cat([rows.new_full((1,), -1), rows.where(follows, -1)])


def _labelled(log: Transitions, lags: int, indices: Tensor) -> Transitions:
    """From (2N, 1 + 2·lags) indices of the states and of the next states."""
    codes = torch.zeros_like(indices[:, 0])
    for column in indices.T:
        codes = (codes * (column.max() + 2) + column + 1).unique(return_inverse=True)[1]
    check_size(n_states := int(codes.max()) + 1, log.n_actions)
    check_fits(200 * lags * n_states, f"{n_states:,} states", "Use fewer lags, or --features.")
    distinct = indices.new_empty(n_states, indices.shape[1]).index_copy_(0, codes, indices)
    (states, now), (actions, acts) = _parts(log.states, "state"), _parts(log.actions, "action")
    kinds = [states, *[states, actions] * lags]
    labels = [
        tuple(part for kind, index in zip(kinds, row, strict=True) for part in kind[index])
        for row in distinct.tolist()
    ]
    columns = [*now, *_lagged_names(now, [*now, *acts], lags)]
    state, following = codes.chunk(2)
    return log.with_fields(state=state, next_state=following, states=Labels(labels, columns))


def _parts(labels: Labels, kind: str) -> tuple[list[tuple[Hashable, ...]], tuple[str, ...]]:
    """Each label as a tuple, then the one that the index −1 finds; and the names of the parts."""
    parts: list[Any] = [label if isinstance(label, tuple) else (label,) for label in labels]
    return [*parts, (BEFORE_THE_START,) * len(parts[0])], labels.columns or (kind,)


def _lagged_names(current: Iterable[str], step: Iterable[str], lags: int) -> list[str]:
    names = [f"{name}_lag{lag}" for lag in range(1, lags + 1) for name in step]
    if taken := set(names).intersection(current):
        raise InputError(f"--lags would add {min(taken)!r}, which the state has. Leave that out.")
    return names
