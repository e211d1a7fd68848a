"""From the states that the neural agent is given to rows of numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchup.data.scalars import check_int64
from torchup.errors import InputError
from torchup.online.arguments import as_indices
from torchup.online.neural.cells import LARGEST_OBSERVATION


@dataclass(frozen=True)
class StateReader:
    """`shape` is that of one observation. If `one_hot`, an index may stand for it."""

    shape: tuple[int, ...]
    one_hot: bool

    @classmethod
    def of(cls, shape: Any, n_states: Any) -> "StateReader":
        if (shape is None) == (n_states is None):
            raise InputError(
                "Give either shape, that of one observation, or n_states, if states are indices."
            )
        if shape is None:
            return cls((check_int64("n_states", n_states),), one_hot=True)
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        return cls(tuple(check_int64("shape", size) for size in sizes or [1]), one_hot=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, name: str, states: Any, count: int | None = None) -> tuple[np.ndarray, bool]:
        """(count, D) points, and whether they were given as one state and not as a batch."""
        try:
            given = states.detach().cpu().numpy() if isinstance(states, torch.Tensor) else states
            given = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers, not {states!r}.") from error
        as_index = self.one_hot and given.ndim < 2
        single = given.ndim == 0 if as_index else given.shape == self.shape
        batch = given[None] if single else given
        fits = batch.shape[1:] == (() if as_index else self.shape) and batch.size
        if not fits or count not in (None, len(batch)):
            wanted = ", ".join(map(str, (count or "N", *(() if as_index else self.shape))))
            alone = ", or be one state" if count in (None, 1) else ""
            raise InputError(f"{name} must have the shape ({wanted}){alone}; got {given.shape}.")
        if as_index:
            indices = as_indices(name, batch, self.size, len(batch), torch.device("cpu")).numpy()
            return (indices[:, None] == np.arange(self.size)).astype(np.float64), single
        points = batch.reshape(len(batch), -1)
        if not (usable := np.abs(points) <= LARGEST_OBSERVATION).all():
            row, coordinate = np.argwhere(~usable)[0]
            raise InputError(
                f"Coordinate {coordinate} of the observation {name} is {points[row, coordinate]:g},"
                f" but it must be a number within ±{LARGEST_OBSERVATION:g}. Fill in missing values "
                "and clip infinite ones, as with gymnasium.wrappers.TransformObservation."
            )
        return points, single
