"""How much each row of a table's log counts beside the others of its state and action.

A row that the logging policy took with the chance b stands for 1/b rows, whatever made the chance
what it was. Weighing by that undoes confounding. A sampling weight multiplies it. The weights are
scaled to the mean 1 in each pair, so they move means and add no observations.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchup.data.statistics import Statistics
from torchup.numerics.safe import safe_divide

if TYPE_CHECKING:
    from torchup.data.transitions import Transitions

# Multiples of this add up exactly.
_GRAIN = 2.0**-16


def in_pairs(log: "Transitions") -> Tensor | None:
    """(N,) each row's relative weight, or None where all rows of a pair count alike."""
    if log.propensity is None and log.weight is None:
        return None
    weight = _sampling(log) / (1 if log.propensity is None else log.propensity)
    found = _relative(weight, log.state * log.n_actions + log.action, log.counted)
    return None if ((found - 1).abs() * log.counted < _GRAIN).all() else found


def in_states(log: "Transitions") -> Tensor | int:
    """(N,) the sampling weights with the mean 1 in each state, as the logged policy has them."""
    return 1 if log.weight is None else _relative(log.weight, log.state, log.counted)


def in_starts(log: "Transitions") -> Tensor | int:
    """(N,) the sampling weights with the mean 1 among the episodes' first rows."""
    return 1 if log.weight is None else _relative(log.weight, log.first.long(), log.repeats)


def with_unequal_weights(found: Statistics, log: "Transitions", relative: Tensor) -> Statistics:
    """Unequal weights make a mean less sure, by their mean square. Visits stay whole numbers."""
    pair = log.state * log.n_actions + log.action
    squares = pair.bincount(log.counted * relative**2, found.visits.numel())
    spread = found.reward_ss * (squares / found.visits.flatten())[found.pair]
    totals = (found.count.cumsum(0) / _GRAIN).round() * _GRAIN
    count = totals.diff(prepend=totals.new_zeros(1))
    entries = vars(replace(found, count=count, reward_ss=spread))
    names = "pair", "outcome", "count", "reward_mean", "reward_ss"
    return replace(found, **{name: entries[name][count > 0] for name in names})


def _sampling(log: "Transitions") -> Tensor:
    return torch.ones_like(log.reward) if log.weight is None else log.weight


def _relative(weight: Tensor, group: Tensor, count: Tensor) -> Tensor:
    mean = safe_divide(group.bincount(weight * count), group.bincount(count.double()))
    return safe_divide(weight, mean[group])
