"""A domain's true model."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchup.errors import check_choice
from torchup.models.arguments import check_dtype
from torchup.models.model import Model, check_dense_size

_LARGEST_DENSE = 100_000
_BRANCHES_AT_A_TIME = 1 << 18


class BranchTables(NamedTuple):
    """The (S, A, K) fields of a `Domain`."""

    successor: Tensor
    probability: Tensor
    reward: Tensor
    terminated: Tensor


def exact_model(
    tables: BranchTables,
    start: Tensor,
    available: Tensor | None,
    storage: str,
    dtype: torch.dtype,
    device: torch.device,
) -> Model:
    check_choice("storage", storage, ("auto", "dense", "sparse"))
    check_dtype(dtype)
    n_states, n_actions, _ = tables.successor.shape
    episodic = bool((tables.terminated & (tables.probability > 0)).any())
    shape = (n_states, n_actions, n_states + episodic)
    size = shape[0] * shape[1] * shape[2]
    dense = storage == "dense" or (storage == "auto" and size <= _LARGEST_DENSE)
    if dense:
        check_dense_size(size, "Dense storage", 'Use storage="sparse".')

    state, action, outcome, p, r = _all_entries(tables, device)
    # Rewards stay float64 until the model has taken their offset out.
    p = p.to(dtype)
    if not dense:
        return Model.from_entries(
            *(state, action, outcome, p, r),
            n_states=n_states,
            n_actions=n_actions,
            start=start,
            available=available,
        )
    p, r = (x.new_zeros(shape).index_put_((state, action, outcome), x) for x in (p, r))
    return Model.from_tensors(p, r, start=start, available=available, actions_first=False)


def _all_entries(tables: BranchTables, device: torch.device) -> list[Tensor]:
    """`_entries` of all states, in pieces, so that a large domain's temporaries stay small."""
    most = int(tables.probability.count_nonzero())
    dtypes = (torch.int32,) * 3 + (torch.float64,) * 2
    columns = [torch.empty(most, dtype=dtype, device=device) for dtype in dtypes]
    piece, filled = max(_BRANCHES_AT_A_TIME // tables.successor[0].numel(), 1), 0
    for first in range(0, len(tables.successor), piece):
        parts = _entries(tables, first, first + piece)
        for column, part in zip(columns, parts, strict=True):
            column[filled : filled + len(part)] = part
        filled += len(parts[0])
    return [column[:filled] for column in columns]


def _entries(tables: BranchTables, first: int, stop: int) -> tuple[Tensor, ...]:
    """The distinct (state, action, outcome, p, mean reward) of some states, in order."""
    states = slice(first, stop)
    outcome = tables.successor[states].masked_fill(tables.terminated[states], len(tables.successor))
    outcome, order = outcome.sort(-1)
    opens = outcome.diff(prepend=outcome[..., :1] - 1) != 0
    group = opens.cumsum(-1) - 1

    def total(values: Tensor) -> Tensor:
        sums = torch.zeros_like(values).scatter_add_(-1, group, values.gather(-1, order))
        return sums.gather(-1, group)

    p = total(tables.probability[states])
    paid = total(tables.probability[states] * tables.reward[states])
    kept = (opens & (p > 0)).nonzero(as_tuple=True)
    return kept[0] + first, kept[1], outcome[kept], p[kept], paid[kept] / p[kept]
