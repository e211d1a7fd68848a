"""P and R in other libraries' orders and sparse containers, as tensors by (s, a, s')."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_tensor
from torchup.numerics.memory import check_fits


def in_order(
    p: Any, r: Any, reward_std: Any, actions_first: bool | None, storage: str
) -> tuple[Tensor, Tensor, Tensor | None]:
    """P, R and σR. They are sparse tensors only if P came as one and `storage` is "sparse"."""
    p = _as_tensor("p", p, actions_first)
    if actions_first is None and p.ndim == 3 and p.shape[0] + 1 == p.shape[1] == p.shape[2]:
        warnings.warn(
            f"p has the shape {tuple(p.shape)}, and is read as (S, A, S + 1). If it is (A, S, S), "
            "as in pymdptoolbox, pass actions_first=True; if not, actions_first=False.",
            TorchupWarning,
            stacklevel=3,
        )
    stays_sparse = p.is_sparse and storage == "sparse"

    def ordered(values: Tensor) -> Tensor:
        if actions_first and values.ndim == 1:
            return values[:, None]
        if actions_first and values.ndim >= 3:
            values = values.transpose(-3, -2)
        if not values.is_sparse or stays_sparse:
            return values.coalesce() if values.is_sparse else values
        check_fits(8 * math.prod(values.shape), "Dense storage", 'Use storage="sparse".')
        return values.to_dense()

    if reward_std is not None:
        reward_std = ordered(_as_tensor("reward_std", reward_std, actions_first))
    return ordered(p), ordered(_as_tensor("r", r, actions_first)), reward_std


def at_entries(values: Tensor, p: Tensor) -> Tensor:
    """(E,) the numbers, one for each pair or entry, at the places that a sparse P stores."""
    if not values.is_sparse:
        return (values[..., None] if values.ndim == 2 else values).expand(p.shape)[
            tuple(p.indices())
        ]
    if values.shape != p.shape:
        raise InputError(f"Sparse rewards must have the shape of p, {tuple(p.shape)}.")
    return values.sparse_mask(p).values()


def _as_tensor(name: str, values: Any, actions_first: bool | None) -> Tensor:
    """A sparse matrix with a row for each pair comes back with three dimensions."""
    listed = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)
    if listed and len(values) and all(map(_is_sparse, values)):
        if not actions_first:
            raise InputError(
                f"{name} is a list of matrices, one an action. Pass actions_first=True."
            )
        return torch.stack([_as_coo(each) for each in values])
    if not _is_sparse(values):
        return as_tensor(name, values, bars=True)
    matrix = _as_coo(values)
    if matrix.ndim != 2:
        return matrix
    (row, outcome), (n_pairs, n_states) = matrix.indices(), matrix.shape
    if n_pairs % n_states or actions_first:
        raise InputError(
            f"As one sparse matrix, {name} must be (S·A, S), by state and then by action; got "
            f"{tuple(matrix.shape)}. With actions_first, give a list of A matrices."
        )
    n_actions = n_pairs // n_states
    places = torch.stack([row // n_actions, row % n_actions, outcome])
    return _coo(places, matrix.values(), (n_states, n_actions, n_states))


def _is_sparse(values: Any) -> bool:
    return (
        values.layout != torch.strided if isinstance(values, Tensor) else hasattr(values, "tocoo")
    )


def _as_coo(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.to_sparse_coo().coalesce()
    matrix = values.tocoo()
    places = torch.from_numpy(np.stack(matrix.coords).astype(np.int64))
    return _coo(places, torch.from_numpy(matrix.data.astype(np.float64)), matrix.shape)


def _coo(places: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.sparse_coo_tensor(
        places, values, shape, device=values.device, check_invariants=True
    ).coalesce()
