"""From the states that the neural agent is given to rows of numbers."""

from typing import Any

import numpy as np
import torch

from torchup.data.scalars import check_int64
from torchup.errors import InputError
from torchup.online.arguments import as_indices
from torchup.online.neural.cells import LARGEST_OBSERVATION


def check_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else [shape]
    return tuple(check_int64("shape", size) for size in sizes or [1])


def as_points(
    name: str, states: Any, shape: tuple[int, ...], one_hot: bool, count: int | None
) -> tuple[np.ndarray, bool]:
    """(count, D) points, and whether they were given as one state and not as a batch.

    `shape` is that of one observation. If `one_hot`, an index may stand for it.
    """
    try:
        given = states.detach().cpu().numpy() if isinstance(states, torch.Tensor) else states
        given = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, not {states!r}.") from error
    as_index = one_hot and given.ndim < 2
    single = given.ndim == 0 if as_index else given.shape == shape
    batch = given[None] if single else given
    fits = batch.shape[1:] == (() if as_index else shape) and batch.size
    if not fits or count not in (None, len(batch)):
        wanted = ", ".join(map(str, (count or "N", *(() if as_index else shape))))
        alone = ", or be one state" if count in (None, 1) else ""
        raise InputError(f"{name} must have the shape ({wanted}){alone}; got {given.shape}.")
    if as_index:
        indices = as_indices(name, batch, shape[0], len(batch), torch.device("cpu")).numpy()
        return (indices[:, None] == np.arange(shape[0])).astype(np.float64), single
    points = batch.reshape(len(batch), -1)
    if not (usable := np.abs(points) <= LARGEST_OBSERVATION).all():
        row, coordinate = np.argwhere(~usable)[0]
        raise InputError(
            f"Coordinate {coordinate} of the observation {name} is {points[row, coordinate]:g},"
            f" but it must be a number within ±{LARGEST_OBSERVATION:g}. Fill in missing values "
            "and clip infinite ones, as with gymnasium.wrappers.TransformObservation."
        )
    return points, single
