"""What a user states of the chances with which the logged actions were taken."""

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from torchup.data.streamed import StreamedLog, transformed
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.planning.reuse import SIGNIFICANCE

# Chances are often rounded, or only planned, and a large log would show the least of that.
_ROUNDED = 0.1


def with_stated_chances(log: StreamedLog, *, randomised: bool) -> StreamedLog:
    """The log, once its propensities are checked; if `randomised`, with its actions' shares."""
    sample = log.sample()
    if sample.continuous_actions:
        return log
    if randomised and sample.propensity is not None:
        raise InputError("Give --randomised or the propensities, not both.")
    if randomised:
        counts = sum(x.action.bincount(_mass(x), x.n_actions) for x in log.pieces())
        shares = torch.as_tensor(counts, device="cpu")
        shares = shares / shares.sum()
        return transformed(log, lambda piece: piece.with_fields(propensity=shares[piece.action]))
    if sample.propensity is not None and sample.n_actions == 2 and misfit(sample):
        for action in range(2):
            own = sample.propensity.where(sample.action == action, 1 - sample.propensity)
            if (own > 0).all() and not misfit(sample.with_fields(propensity=own)):
                name, label = (*sample.actions.columns, "action")[0], sample.actions[action]
                raise InputError(
                    f"The propensities are the chance of {label!r} in every row, but each must be "
                    "the chance of its own row's action. For a column or a number p, pass "
                    f'--propensity "({name} == {label!r}) * p + ({name} != {label!r}) * (1 - p)".'
                )
    return log


def misfit(log: Transitions) -> str:
    """A sentence if the propensities clearly do not fit how often the actions occur."""
    assert log.propensity is not None
    chance, action, count = log.propensity.numpy(), log.action.numpy(), _mass(log).numpy()
    clear = -ndtri(SIGNIFICANCE / (log.n_actions + 2))
    remedy = "Each must be the chance of its own row's action."
    # The rows of one action, weighed by 1/b, stand for all rows in which it was possible.
    for each in range(log.n_actions):
        mean, std = _mean(log, (action == each) / chance)
        if mean > 1 + max(_ROUNDED, clear * std):
            return (
                f"The propensities do not fit: by them, the rows with {log.actions.text(each)} "
                f"stand for {mean:.2f} times the log. {remedy}"
            )
    if log.n_actions == 2:
        # Of two actions, the less likely one is taken as often as its chance says.
        lesser, tells = np.minimum(chance, 1 - chance), count * (chance != 0.5)
        due, seen = tells @ lesser, tells @ (chance < 0.5)
        variance = (tells * count / log.repeats.numpy()) @ (lesser * (1 - lesser))
        if abs(seen - due) > max(clear * np.sqrt(variance), _ROUNDED * due):
            return (
                f"The propensities do not fit: by them, {due:,.0f} rows should take the less "
                f"likely action, but {seen:,} do. {remedy}"
            )
    return ""


def left_out(log: Transitions, policy: np.ndarray, logged: np.ndarray) -> float:
    """The share of a policy's decisions for which the propensities leave its action no chance.

    `policy` is its chance of each row's action. With right propensities and full overlap, the
    ratios π/b have the mean 1. A row with the chance 1 shows a lack of overlap for certain.
    """
    assert log.propensity is not None
    chance = log.propensity.numpy()
    mean, std = _mean(log, np.where(logged, 1, policy / chance))
    certain = _mean(log, (chance == 1) * ~logged * (1 - policy))[0]
    return max(certain, 1 - mean if 1 - mean > -ndtri(SIGNIFICANCE) * std else 0.0)


def _mass(log: Transitions) -> Tensor:
    return log.repeats * (torch.ones_like(log.reward) if log.weight is None else log.weight)


def _mean(log: Transitions, values: np.ndarray) -> tuple[float, float]:
    """The weighted mean over the rows, and its standard error."""
    share = (_mass(log) / _mass(log).sum()).numpy()
    mean = share @ values
    return float(mean), float(np.sqrt((share**2 / log.repeats.numpy()) @ (values - mean) ** 2))
