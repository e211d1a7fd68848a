"""Each pair's outcomes side by side, as a user's operator takes them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.models.layout import SparseLayout
from torchup.models.model import Model
from torchup.numerics.memory import check_fits
from torchup.numerics.safe import safe_divide

# An operator's temporaries and their gradients, in tables like P.
_TABLES = 24


class OutcomeTables(NamedTuple):
    """All tables are (*batch, S, A, K).

    Attributes:
        frequencies, own_reward: f and R of `ParameterNoise`. They differ from `p` and `r` by what
            an estimator borrows.
        reward_noise: P² σR².
        at_next: takes (S,) values of states to each entry's outcome.
    """

    p: Tensor
    r: Tensor
    frequencies: Tensor
    own_reward: Tensor
    reward_noise: Tensor
    at_next: Callable[[Tensor], Tensor]


def all_outcomes(model: Model) -> OutcomeTables:
    """One column for each of the model's outcomes."""
    layout, (p, r) = model.layout, model.tensors()
    f, reward, noise = model.noise.to_dense()
    own_reward = reward + model.reward_offset[..., None, None, None]
    return OutcomeTables(
        p, r, f, own_reward, noise, lambda v: layout.outcomes(v)[..., None, None, :]
    )


def stored_outcomes(model: Model) -> OutcomeTables:
    """Of a sparse model: a pair's stored entries, and then one that stands for all it borrows.

    That one has the mean reward and the mean value of what it stands for. A short row repeats its
    last entry with a chance too small to matter, so that min, max and log P stay right.
    """
    layout, dynamics, noise = model.layout, model.dynamics, model.noise
    assert isinstance(layout, SparseLayout)
    pattern, shape, info = layout.pattern, model.centred_reward.shape, torch.finfo(model.dtype)
    share = dynamics.base_share + (0 if dynamics.pool_share is None else dynamics.pool_share)
    sizes, first = pattern.starts.diff()[:, None], pattern.starts[:-1, None].long()
    borrows = (share.reshape(-1, 1) > 0) | (sizes == 0)
    width = int((sizes + borrows).max())
    n_bytes = _TABLES * width * share.numel() * model.dtype.itemsize
    check_fits(n_bytes, f"An operator on rows of up to {width:,} outcomes", device=model.device)
    column, pair = (torch.arange(n, device=model.device) for n in (width, share.numel()))
    last = torch.where(borrows, len(pattern.columns) + pair[:, None], first + sizes - 1)
    entry = torch.where(column < sizes, first + column, last).view(*shape, width)
    repeats = (column >= sizes + borrows).view(entry.shape)

    def table(stored: Tensor, borrowed: Tensor) -> Tensor:
        return torch.cat([stored, borrowed.flatten()])[entry]

    own, nothing = layout.at_pair(dynamics.own_share) * dynamics.frequencies, 0 * share
    rest = torch.where(sizes.view(shape) > 0, share, 1)
    p = table(own, rest).masked_fill(repeats, 0)
    seen = layout.per_pair(dynamics.frequencies * noise.reward)
    lent = seen + (model.centred_reward - seen) / rest.clamp(min=info.eps**0.8)
    r = table(noise.reward, lent) + model.reward_offset
    f = p if noise.unstored else table(noise.frequencies, nothing).masked_fill(repeats, 0)
    reward_noise = table(noise.reward_noise, nothing).masked_fill(repeats, 0)
    outcome = table(pattern.columns.long(), layout.n_outcomes + pair).flatten()
    lender = replace(
        dynamics,
        own_share=nothing,
        base_share=safe_divide(dynamics.base_share, share),
        pool_share=None if dynamics.pool_share is None else safe_divide(dynamics.pool_share, share),
    )
    lends = bool(borrows.any())

    def at_next(v: Tensor) -> Tensor:
        values = layout.outcomes(v)
        values = torch.cat([values, lender.expect(v).flatten()]) if lends else values
        return values.index_select(0, outcome).view(entry.shape)

    return OutcomeTables(p + repeats * p.new_tensor(info.tiny**0.4), r, f, r, reward_noise, at_next)
