"""Checks of the tensors and options that users pass to the engine."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.labels import Labels, plain_label
from torchup.errors import InputError
from torchup.numerics.transforms import anywhere, peek, refuse

# Wide enough for probabilities typed to three digits, and for finite differences.
_SUM_TOLERANCE = 2e-3
_NEGATIVE_TOLERANCE = 1e-5


def as_device(device: str | torch.device) -> torch.device:
    """The device, if this machine has it."""
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise InputError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.") from error
    if chosen.type == "mps":
        raise InputError("The device mps lacks float64 and sparse products. Use cpu or cuda.")
    if chosen.type != "cpu":
        present = torch.accelerator.current_accelerator(check_available=True)
        count = torch.accelerator.device_count() if present and present.type == chosen.type else 0
        if (chosen.index or 0) >= count:
            raise InputError(
                f"Device {str(device)!r} is not available: torch {torch.__version__} sees {count} "
                f"{chosen.type} devices here. Use the device cpu, or a torch built for your GPU."
            )
    return chosen


def check_dtype(dtype: torch.dtype) -> None:
    if dtype not in (torch.float32, torch.float64):
        raise InputError(f"dtype must be torch.float64 or torch.float32; got {dtype}.")


def as_tensor(name: str, values: Any, like: Tensor | None = None, *, bars: bool = False) -> Tensor:
    """Finite floats, like `like`. Without it, a float32 tensor stays so; all else is float64.

    With `bars`, −inf may stand for what is forbidden.
    """
    if values is None:
        raise InputError(f"{name} must be given; got None.")
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.array(values, dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from error
    if like is not None:
        values = values.to(like.device, like.dtype)
    elif values.dtype != torch.float32:
        values = values.double()
    refuse(~(values < torch.inf if bars else values.isfinite()), f"{name} holds NaN or infinity.")
    return values


def as_amounts(name: str, values: Any, like: Tensor) -> Tensor:
    """Numbers from 0, broadcast to the shape of `like`."""
    amounts = broadcast(name, as_tensor(name, values, like), like.shape)
    refuse(amounts < 0, f"{name} must not be negative.")
    return amounts


def as_number(name: str, value: Any) -> float:
    """One finite number, of any numeric type."""
    number = as_tensor(name, value)
    if number.ndim:
        raise InputError(f"{name} must be one number; got the shape {tuple(number.shape)}.")
    return float(peek(number))


def is_per_pair(name: str, values: Tensor, entries: Sequence[int]) -> bool:
    """Whether `values` has one number for each pair, not for each of (*batch, S, A, K) entries."""
    shape, rank = tuple(values.shape), values.ndim
    if rank in (0, 2) or rank >= len(entries):
        return rank < 3
    per_pair, per_entry = shape == tuple(entries[-rank - 1 : -1]), shape == tuple(entries[-rank:])
    if rank == 1 or (per_pair and per_entry):
        raise InputError(
            f"The shape {shape} of {name} is ambiguous. Give it (S, A), or all the dimensions of "
            f"{tuple(entries)}, with 1 where it does not vary."
        )
    return per_pair


def as_entries(name: str, values: Tensor, entries: Sequence[int]) -> Tensor:
    """(*batch, S, A, K), from one number for all, for each pair, or for each entry."""
    if is_per_pair(name, values, entries):
        values = broadcast(name, values, entries[:-1])[..., None]
    return broadcast(name, values, entries)


def broadcast(name: str, values: Tensor, shape: Sequence[int]) -> Tensor:
    try:
        return values.expand(*shape)
    except RuntimeError as error:
        raise InputError(
            f"{name} must have the shape {tuple(shape)}; got {tuple(values.shape)}."
        ) from error


def check_shape(name: str, values: Tensor, last: tuple[int, ...], batch: Sequence[int]) -> None:
    """The shape must end in `last`, and what comes before must broadcast with `batch`."""
    leading = values.shape[: -len(last)]
    fits = all(1 in (a, b) or a == b for a, b in zip(leading[::-1], batch[::-1], strict=False))
    if values.shape[-len(last) :] != last or not fits:
        raise InputError(
            f"{name} must have the shape {(*batch, *last)}; got {tuple(values.shape)}."
        )


def check_probabilities(values: Tensor, totals: Tensor, describe: Callable[[int], str]) -> None:
    """No value is negative, and all `totals` are 1. `describe` names a row by its flat index."""
    wrong = (totals - 1).abs() > _SUM_TOLERANCE
    if anywhere(wrong):
        row = int(peek(wrong.flatten().int().argmax()).max())
        total = float(peek(totals)[peek(wrong)][0])
        raise InputError(f"{describe(row)} sum to {total:.6g}, not to 1.")
    if anywhere(values < -_NEGATIVE_TOLERANCE):
        raise InputError(f"Probabilities must not be negative; got {float(peek(values).min()):g}.")


def normalised(values: Tensor, describe: Callable[[int], str]) -> Tensor:
    """Rows of probabilities, checked and then scaled to sum to exactly 1."""
    totals = values.sum(-1)
    check_probabilities(values, totals, describe)
    return values / totals[..., None]


def as_labels(kind: str, names: Sequence[Hashable] | None, size: int) -> Labels:
    labels = names if isinstance(names, Labels) else Labels(range(size) if names is None else names)
    if len(labels) != size:
        raise InputError(f"The model has {size} {kind}, but {len(labels)} are named.")
    return labels


def as_indices(names: Any, states: Labels) -> list[int]:
    """Of one state or of several, named by label."""
    one = isinstance(names, str) or getattr(names, "ndim", 1) == 0
    if one or not isinstance(names, Iterable):
        names = [names]
    if not (index := states.indices(names, "state")):
        raise InputError("Name at least one state.")
    return index


def as_start(start: Any, states: Labels, like: Tensor) -> Tensor:
    """(..., S) probabilities, from those, from one label, or from a mapping by label.

    `like` is (*batch, S). None is all states equally.
    """
    if start is None:
        return torch.full_like(like, 1 / len(states))
    if isinstance(start, tuple):
        is_label = states.at_the_start(start) in states or len(start) != len(states)
    else:
        is_label = not isinstance(start, list | Mapping) and np.ndim(start) == 0
    if is_label:
        start = {plain_label(start): 1.0}
    if isinstance(start, Mapping):
        weights = np.zeros(len(states))
        weights[states.indices(map(states.at_the_start, start), "start state")] = as_tensor(
            "start", [*start.values()]
        ).numpy()
        start = weights
    start = as_tensor("start", start, like)
    check_shape("start", start, (len(states),), like.shape[:-1])
    return normalised(start, lambda _: "The start probabilities")


def as_available(available: Any, states: Labels, like: Tensor) -> Tensor:
    """A boolean mask shaped like the (*batch, S, A) `like`. None allows everything."""
    if available is None:
        return torch.ones_like(like, dtype=torch.bool)
    mask = as_amounts("available", available, like) > 0
    if anywhere(stuck := ~mask.any(-1)):
        raise InputError(
            f"No action is available in state {states.first_few(stuck)}. Allow one; to make the "
            "state final, let that action end the episode."
        )
    return mask


def as_gamma(gamma: Any, like: Tensor) -> Tensor:
    """The discount as a 0-dimensional tensor."""
    discount = as_tensor("gamma", gamma, like)
    if discount.ndim or anywhere((discount < 0) | (discount > 1)):
        raise InputError(f"gamma must be one number from 0 to 1; got {peek(discount).tolist()}.")
    return discount
