"""From a sweep's arguments to the combinations of settings that each agent runs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from torchup.errors import InputError, TooLargeError, check_choice
from torchup.online.agents import SIZES, check_settings, settings_of
from torchup.online.base import BaseAgent, agent_name

MAX_CELLS = 100_000
_NOT_SETTINGS = (*SIZES, "record", "log_every")

Axes = dict[str, list[Any]]


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise TooLargeError(
            f"The grid has {count:,} cells or more; the limit is {MAX_CELLS:,}. Use fewer values, "
            "and trials in place of seeds: the trials of one cell run together."
        )


def values_of(name: str, given: Any) -> list[Any]:
    """A list of values as it is, and a single value as a list of one."""
    if isinstance(given, np.ndarray | np.generic | torch.Tensor):
        given = given.tolist()
    if isinstance(given, Iterator | Mapping | set | frozenset):
        raise InputError(f"{name} must be a value or a list, not a {type(given).__name__}.")
    if isinstance(given, str) or not isinstance(given, Collection):
        return [given]
    # len() of a huge range overflows.
    check_cells(len(given[: MAX_CELLS + 1] if isinstance(given, range) else given))
    if not len(given):
        raise InputError(f"The list for {name} is empty, so the grid has no cells.")
    return list(given)


def axes_by_agent(agents: Sequence[type[BaseAgent]], settings: Mapping[str, Any]) -> list[Axes]:
    """For each agent, the values of the settings that it takes."""
    axes: list[Axes] = [{} for _ in agents]
    for name, given in settings.items():
        if name in _NOT_SETTINGS:
            raise InputError(f"A sweep does not take {name}. Leave it out.")
        if isinstance(given, Mapping):
            names = list(map(agent_name, agents))
            for key in given:
                check_choice(f"agent for {name}", key, names)
            chosen = {i: given[key] for i, key in enumerate(names) if key in given}
        else:
            takers = [i for i, kind in enumerate(agents) if _takes(kind, name)]
            chosen = dict.fromkeys(takers or [0], given)
        for index, values in chosen.items():
            if not _takes(agents[index], name):
                check_settings(agents[index], {name: values})
            axes[index][name] = _setting_values(name, values)
    return axes


def size(axes: Axes) -> int:
    return math.prod(map(len, axes.values()))


def combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    """The last axis varies fastest. None stands for the default, and is left out."""
    for values in product(*axes.values()):
        yield {name: x for name, x in zip(axes, values, strict=True) if x is not None}


def is_plain(value: Any) -> bool:
    """Whether a value can be written down, and so be recognised in a later sweep."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _takes(kind: type[BaseAgent], name: str) -> bool:
    return name == "steps" or name in settings_of(kind)


def _setting_values(name: str, given: Any) -> list[Any]:
    values = [_unwrapped(value) for value in values_of(name, given)]
    if name == "reward_bounds" and all(isinstance(value, int | float) for value in values):
        return [tuple(values)]
    for value in values:
        if name == "dtype" and value is not None:
            check_choice("dtype", value, ("float64", "float32"))
        if not (is_plain(value) or (name == "network" and isinstance(value, torch.nn.Module))):
            raise InputError(f"A sweep takes numbers, text and tuples for {name}, not {value!r}.")
    return values


def _unwrapped(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return tuple(map(_unwrapped, value))
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value
