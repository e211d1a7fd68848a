"""Gymnasium's spaces: discrete ones and their masks as indices from 0, the others as vectors."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from torchup.data.labels import Labels
from torchup.errors import InputError, import_extra


def is_countable(space: Any) -> bool:
    """Whether `Numbering` takes the space."""
    spaces = import_extra("gymnasium", "gymnasium").spaces
    if isinstance(space, spaces.Tuple):
        return all(map(is_countable, space))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)


class Numbering:
    """Numbers the elements of a Discrete, MultiDiscrete or Tuple space from 0, row-major."""

    def __init__(self, space: Any, role: str) -> None:
        spaces = import_extra("gymnasium", "gymnasium").spaces
        if not is_countable(space):
            raise InputError(_not_countable(space, role))
        self._parts: list[Numbering] | None = None
        self._join: Callable[[list[Any]], Any] = tuple
        if isinstance(space, spaces.Discrete):
            self.size, self._first = int(space.n), int(space.start)
            self.factors = [self.size]
            return
        if isinstance(space, spaces.MultiDiscrete):
            # Indexing the space fails for some integer types.
            self._join = partial(np.array, dtype=space.dtype)
            part = spaces.Discrete if space.nvec.ndim == 1 else spaces.MultiDiscrete
            sizes = zip(space.nvec.tolist(), space.start.tolist(), strict=True)
            space = spaces.Tuple(part(n, start=start) for n, start in sizes)
        self._parts = [Numbering(each, role) for each in space]
        self.factors = [size for each in self._parts for size in each.factors]
        self.size = math.prod(self.factors)

    def index(self, element: Any) -> int:
        if self._parts is None:
            index = int(element) - self._first
            if not 0 <= index < self.size:
                raise InputError(f"The environment returned {element}, outside its own space.")
            return index
        index = 0
        for part, value in zip(self._parts, element, strict=True):
            index = index * part.size + part.index(value)
        return index

    def labels(self) -> Labels:
        if self._parts is None:
            return Labels(range(self._first, self._first + self.size))
        return Labels(list(itertools.product(*(part.labels() for part in self._parts))))

    def element(self, index: int) -> Any:
        if self._parts is None:
            return index + self._first
        digits = np.unravel_index(index, [part.size for part in self._parts])
        return self._join([p.element(int(d)) for p, d in zip(self._parts, digits, strict=True)])

    def allowed(self, mask: Any) -> np.ndarray:
        """(size,) a new array of the elements that a mask allows.

        A mask has an entry for each value of each part, nested or in one row. Failing that, it
        has one for each element.
        """
        entries = _flattened(mask) != 0
        if len(entries) == sum(self.factors):
            parts = np.split(entries, np.cumsum(self.factors[:-1], dtype=int))
            return reduce(np.logical_and.outer, parts).ravel()
        if len(entries) != self.size:
            raise InputError(
                f"The environment's action_mask has {len(entries)} entries, but its action space "
                f"needs {' + '.join(map(str, self.factors))}."
            )
        return entries


def as_vector(space: Any, observation: Any) -> np.ndarray:
    """A new array. A Box keeps its shape, and any other space is flattened, one-hot if discrete."""
    spaces = import_extra("gymnasium", "gymnasium").spaces
    try:
        is_box = isinstance(space, spaces.Box)
        numbers = observation if is_box else spaces.flatten(space, observation)
        return np.array(numbers, dtype=np.float64).reshape(vector_shape(space))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The environment returned an observation that does not fit its own space: {error}"
        ) from error


def vector_shape(space: Any) -> tuple[int, ...]:
    spaces = import_extra("gymnasium", "gymnasium").spaces
    if not space.is_np_flattenable:
        raise InputError(
            f"The observations are a {type(space).__name__} space without a fixed size. Turn them "
            "into vectors with gymnasium.wrappers.TransformObservation."
        )
    return (isinstance(space, spaces.Box) and space.shape) or (int(spaces.flatdim(space)),)


def _not_countable(space: Any, role: str) -> str:
    """The message for a space of observations or actions that has no indices."""
    needs = "every agent needs" if role == "action" else "a table needs"
    other_way = "" if role == "action" else ", or explore it with the agent neural"
    return (
        f"The {role} space is a {type(space).__name__}, but {needs} a Discrete space or a Tuple "
        f"of them. Wrap the environment to bin it (see gymnasium.wrappers.Discretize{role.title()})"
        f"{other_way}."
    )


def _flattened(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and len(mask):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)
