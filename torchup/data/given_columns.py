"""How `Transitions` reads its arguments together: lengths, labels, episodes and owners."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from torchup.data import columns
from torchup.data.labels import Labels, check_size
from torchup.errors import InputError

Rows = dict[str, np.ndarray]


def read_rows(
    arguments: dict[str, Any], states: Labels | None, actions: Labels | None, continuous: bool
) -> tuple[Rows, dict[str, Labels]]:
    """The checked columns of a log, and the labels of its states, actions and units."""
    given = _as_arrays(arguments, ("state", "next_state", *["action"] * continuous))
    never = np.zeros(len(given["state"]), bool)
    if "next_state" not in given:
        given |= {"terminated": ~never, "episode": np.arange(len(never))}
    rows = _values({"terminated": never, "truncated": never} | given)
    labels = dict.fromkeys(("states", "actions", "units"), Labels(()))
    labels["states"], (rows["state"], rows["next_state"]) = _states(
        given, rows["terminated"], states
    )
    if not continuous:
        labels["actions"], (rows["action"],) = _indexed({"action": given["action"]}, actions)
    elif given["state"].ndim == 1:
        raise InputError("Continuous actions need vector states, of the shape (N, D).")
    else:
        rows["action"] = columns.as_numbers("action", given["action"].reshape(len(never), -1))
    check_size(len(labels["states"]), len(labels["actions"]))
    rows["first"] = never
    if (episodes := _episodes(given.get("episode"), rows)) is not None:
        rows["episode"] = episodes
        rows["first"][np.unique(episodes, return_index=True)[1]] = True
    if "unit" in given:
        labels["units"], (rows["unit"],) = columns.encode({"unit": given["unit"]})
        _check_one_owner(rows, given["unit"])
    return rows, labels


def _as_arrays(given: dict[str, Any], vectors: Sequence[str]) -> Rows:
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


def _values(given: Rows) -> Rows:
    """The columns that hold no labels."""
    rows = {}
    for name, values in given.items():
        if name in ("terminated", "truncated", "unseen"):
            rows[name] = np.asarray(values == 1)
            bad = ~rows[name] & (values != 0)
            columns.reject_rows(name, values, bad, "true or false, or 1 or 0")
        elif name == "count":
            rows[name] = columns.as_indices(name, values, 2**53, "a whole number, 0 or more")
        elif name == "propensity":
            rows[name] = chances = columns.as_numbers(name, values, gaps=True)
            expected = "the chance of the logged action, above 0 and at most 1"
            columns.reject_rows(name, values, ~((chances > 0) & (chances <= 1)), expected)
        elif name in ("weight", "time"):
            rows[name] = columns.as_numbers(name, values)
    if "weight" in rows:
        columns.reject_rows("weight", given["weight"], rows["weight"] < 0, "a number, 0 or more")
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


def _indexed(given: Rows, known: Labels | None) -> tuple[Labels, list[np.ndarray]]:
    if known is None:
        return columns.encode(given)
    expected = f"an index from 0 to {len(known) - 1}"
    return known, [columns.as_indices(k, v, len(known), expected) for k, v in given.items()]


def _states(
    given: Rows, terminated: np.ndarray, known: Labels | None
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
    return _indexed({"state": state, "next_state": next_state}, known)


def _episodes(episode: np.ndarray | None, rows: Rows) -> np.ndarray | None:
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


def _check_one_owner(rows: Rows, given: np.ndarray) -> None:
    if "episode" in rows:
        owner = np.zeros(rows["episode"].max() + 1, np.int64)
        owner[rows["episode"][rows["first"]]] = rows["unit"][rows["first"]]
        expected = "the unit of its episode's first row: a unit owns whole episodes"
        columns.reject_rows("unit", given, owner[rows["episode"]] != rows["unit"], expected)
