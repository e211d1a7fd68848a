"""A domain's true model."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchup.errors import check_choice
from torchup.models.arguments import check_dtype
from torchup.models.model import Model, check_dense_size

if TYPE_CHECKING:
    from torchup.domains.domain import Domain

_LARGEST_DENSE = 100_000
_BRANCHES_AT_A_TIME = 1 << 18


def exact_model(domain: "Domain", storage: str, dtype: torch.dtype, device: torch.device) -> Model:
    check_choice("storage", storage, ("auto", "dense", "sparse"))
    check_dtype(dtype)
    shape = domain.n_states, domain.n_actions, domain.n_states + domain.episodic
    size = math.prod(shape)
    dense = storage == "dense" or (storage == "auto" and size <= _LARGEST_DENSE)
    if dense:
        check_dense_size(size, "Dense storage", 'Use storage="sparse".')

    state, action, outcome, p, r = _all_entries(domain, device)
    # Rewards stay float64 until the model has taken their offset out.
    p = p.to(dtype)
    known: dict[str, Any] = {"start": domain.start, "available": domain.available}
    if dense:
        p, r = (x.new_zeros(shape).index_put_((state, action, outcome), x) for x in (p, r))
        return Model.from_tensors(p, r, **known, actions_first=False)
    return Model.from_entries(
        state, action, outcome, p, r, n_states=shape[0], n_actions=shape[1], **known
    )


def _all_entries(domain: "Domain", device: torch.device) -> list[Tensor]:
    """`_entries` of all states, in pieces, so that a large domain's temporaries stay small."""
    most = int(domain.probability.count_nonzero())
    dtypes = (torch.int32,) * 3 + (torch.float64,) * 2
    columns = [torch.empty(most, dtype=dtype, device=device) for dtype in dtypes]
    piece, filled = max(_BRANCHES_AT_A_TIME // domain.successor[0].numel(), 1), 0
    for first in range(0, domain.n_states, piece):
        parts = _entries(domain, first, first + piece)
        for column, part in zip(columns, parts, strict=True):
            column[filled : filled + len(part)] = part
        filled += len(parts[0])
    return [column[:filled] for column in columns]


def _entries(domain: "Domain", first: int, stop: int) -> tuple[Tensor, ...]:
    """The distinct (state, action, outcome, p, mean reward) of some states, in order."""
    states = slice(first, stop)
    outcome = domain.successor[states].masked_fill(domain.terminated[states], domain.n_states)
    outcome, order = outcome.sort(-1)
    opens = outcome.diff(prepend=outcome[..., :1] - 1) != 0
    group = opens.cumsum(-1) - 1

    def total(values: Tensor) -> Tensor:
        sums = torch.zeros_like(values).scatter_add_(-1, group, values.gather(-1, order))
        return sums.gather(-1, group)

    p = total(domain.probability[states])
    paid = total(domain.probability[states] * domain.reward[states])
    kept = (opens & (p > 0)).nonzero(as_tuple=True)
    return kept[0] + first, kept[1], outcome[kept], p[kept], paid[kept] / p[kept]
