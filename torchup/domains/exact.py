"""A domain's true model."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchup.errors import check_choice
from torchup.models.arguments import as_device, check_dtype
from torchup.models.model import Model, check_dense_size

if TYPE_CHECKING:
    from torchup.domains.domain import Domain

_LARGEST_DENSE = 100_000
_BRANCHES_AT_A_TIME = 1 << 18


def exact_model(
    domain: "Domain", storage: str, dtype: torch.dtype, device: torch.device | str
) -> Model:
    check_choice("storage", storage, ("auto", "dense", "sparse"))
    check_dtype(dtype)
    device = as_device(device)
    n_states, n_actions, width = domain.successor.shape
    shape = (n_states, n_actions, n_states + domain.episodic)
    size = shape[0] * shape[1] * shape[2]
    dense = storage == "dense" or (storage == "auto" and size <= _LARGEST_DENSE)
    if dense:
        check_dense_size(size, "Dense storage", 'Use storage="sparse".')

    # In pieces, so that the temporaries of a large domain stay small.
    piece = max(_BRANCHES_AT_A_TIME // (n_actions * width), 1)
    pieces = [_entries(domain, first, first + piece) for first in range(0, n_states, piece)]
    state, action, outcome, p, r = (torch.cat(x).to(device) for x in zip(*pieces, strict=True))
    del pieces
    # Rewards stay float64 until the model has taken their offset out.
    p, start, available = p.to(dtype), domain.start, domain.available
    if not dense:
        return Model.from_entries(
            *(state, action, outcome, p, r),
            n_states=n_states,
            n_actions=n_actions,
            start=start,
            available=available,
        )
    p, r = (x.new_zeros(shape).index_put_((state, action, outcome), x) for x in (p, r))
    return Model.from_tensors(p, r, start=start, available=available)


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
    state, action = kept[0] + first, kept[1]
    return state.int(), action.int(), outcome[kept].int(), p[kept], paid[kept] / p[kept]
