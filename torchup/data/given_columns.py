"""How `Transitions` reads its arguments together: lengths, labels, episodes and owners."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from torchup.data import columns
from torchup.data.labels import Labels
from torchup.errors import InputError


def read_columns(
    required: dict[str, Any], vectors: Sequence[str], **optional: Any
) -> dict[str, np.ndarray]:
    given = required | {name: values for name, values in optional.items() if values is not None}
    if isinstance(chance := given.get("propensity"), Real):
        given["propensity"] = np.full(len(columns.as_array("reward", given["reward"])), chance)
    arrays = {name: columns.as_array(name, values) for name, values in given.items()}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns differ in length: {lengths}.")
    if not lengths["state"]:
        raise InputError("The log is empty: it has no transitions.")
    for name, array in arrays.items():
        if array.ndim > 1 and name not in vectors:
            if array.size != len(array):
                remedy = " Pass continuous_actions=True for vectors." if name == "action" else ""
                raise InputError(
                    f"{name} must have one value a row; its shape is {array.shape}.{remedy}"
                )
            arrays[name] = array.ravel()
    if arrays["state"].shape != arrays.get("next_state", arrays["state"]).shape:
        shapes = arrays["state"].shape, arrays["next_state"].shape
        raise InputError(f"state and next_state differ in shape: {shapes[0]} and {shapes[1]}.")
    return arrays


def read_values(given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that hold no labels, checked."""
    readers = {
        "count": columns.as_counts,
        "propensity": columns.as_propensities,
        "weight": columns.as_weights,
        "time": columns.as_numbers,
    } | dict.fromkeys(("terminated", "truncated", "unseen"), columns.as_flags)
    rows = {name: read(name, given[name]) for name, read in readers.items() if name in given}
    reward = np.where(rows["unseen"], 0, given["reward"]) if "unseen" in rows else given["reward"]
    return rows | {"reward": columns.as_numbers("reward", reward)}


def known_labels(kind: str, size: int | None, labels: Sequence[Hashable] | None) -> Labels | None:
    if labels is not None:
        if size not in (None, len(labels)):
            raise InputError(f"n_{kind} is {size}, but {len(labels)} {kind} are named.")
        return labels if isinstance(labels, Labels) else Labels(labels)
    if size is not None and not (isinstance(size, int | np.integer) and size > 0):
        raise InputError(f"n_{kind} must be a whole number from 1; got {size!r}.")
    return None if size is None else Labels(range(size))


def indexed(given: dict[str, np.ndarray], known: Labels | None) -> tuple[Labels, list[np.ndarray]]:
    if known is None:
        return columns.encode(given)
    expected = f"an index from 0 to {len(known) - 1}"
    return known, [columns.as_indices(k, v, len(known), expected) for k, v in given.items()]


def read_states(
    given: dict[str, np.ndarray], terminated: np.ndarray, known: Labels | None
) -> tuple[Labels, list[np.ndarray]]:
    state, next_state = given["state"], given.get("next_state", given["state"])
    if state.ndim > 1:
        here = columns.as_numbers("state", state, gaps=True)
        if "next_state" not in given:
            return Labels(()), [here, here]
        return Labels(()), [here, columns.as_numbers("next_state", next_state, gaps=True)]
    unnamed = terminated & columns.missing(next_state)
    if unnamed.any():
        next_state = np.where(unnamed, state.astype(next_state.dtype), next_state)
    return indexed({"state": state, "next_state": next_state}, known)


def read_continuous(given: dict[str, np.ndarray]) -> tuple[Labels, list[np.ndarray]]:
    if given["state"].ndim == 1:
        raise InputError("Continuous actions need vector states, of the shape (N, D).")
    action = given["action"]
    return Labels(()), [columns.as_numbers("action", action.reshape(len(action), -1))]


def number_episodes(episode: np.ndarray | None, rows: dict[str, np.ndarray]) -> np.ndarray | None:
    if episode is not None:
        if episode.dtype.kind in "iu":
            return np.unique(episode, return_inverse=True)[1]
        return columns.encode({"episode": episode})[1][0]
    ends = rows["terminated"] | rows["truncated"]
    if "count" in rows or not ends.any():
        return None
    goes_on = ~ends[:-1]
    reached, following = rows["next_state"][:-1][goes_on], rows["state"][1:][goes_on]
    if not np.array_equal(reached, following, equal_nan=True):
        return None
    return np.cumsum(ends) - ends


def check_one_owner(rows: dict[str, np.ndarray], given: np.ndarray) -> None:
    if "episode" in rows:
        owner = np.zeros(rows["episode"].max() + 1, np.int64)
        owner[rows["episode"][rows["first"]]] = rows["unit"][rows["first"]]
        expected = "the unit of its episode's first row: a unit owns whole episodes"
        columns.reject_rows("unit", given, owner[rows["episode"]] != rows["unit"], expected)
