"""What a user states of the chances with which the logged actions were taken."""

import numpy as np
import torch
from scipy.special import ndtri

from torchup.data.derived import transformed
from torchup.data.piecewise import total_by_key
from torchup.data.streamed import StreamedLog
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
        counts = total_by_key((x.action.numpy(), x.repeats.numpy()) for x in log.pieces())
        shares = torch.from_numpy(counts / counts.sum())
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
    chance, action, count = log.propensity.numpy(), log.action.numpy(), log.repeats.numpy()
    size, clear = count.sum(), -ndtri(SIGNIFICANCE / (log.n_actions + 2))
    remedy = "Each must be the chance of its own row's action."
    # The rows of one action, weighed by 1/b, stand for all rows in which it was possible.
    means, squares = (np.bincount(action, count / chance**power) / size for power in (1, 2))
    excess = means - np.maximum(1 + _ROUNDED, 1 + clear * np.sqrt(abs(squares - means**2) / size))
    if excess.max() > 0:
        worst = int(excess.argmax())
        return (
            f"The propensities do not fit: by them, the rows with {log.actions.text(worst)} stand "
            f"for {means[worst]:.2f} times the log. {remedy}"
        )
    if log.n_actions == 2:
        # Of two actions, the less likely one is taken as often as its chance says.
        lesser, tells = np.minimum(chance, 1 - chance), count * (chance != 0.5)
        due, seen = tells @ lesser, tells @ (chance < 0.5)
        if abs(seen - due) > max(clear * np.sqrt(tells @ (lesser * (1 - lesser))), _ROUNDED * due):
            return (
                f"The propensities do not fit: by them, {due:,.0f} rows should take the less "
                f"likely action, but {seen:,} do. {remedy}"
            )
    return ""
