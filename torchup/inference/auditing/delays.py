"""Dead time: an action that moves a real-valued state only some steps later.

The TD error can hide it, since a push that helps on one side of a set point harms on the other. So
the change of each feature is tested itself, against the actions of the last few steps.
"""

import numpy as np

from torchup.data.evaluated import MISFIT
from torchup.data.features import features_of
from torchup.inference.auditing.dependence import Signal, group_test, indicators, strongest
from torchup.inference.auditing.steps import BINS, Array, Steps

_MOST_ROWS = 20_000


def delayed_effect(steps: Steps) -> Signal:
    """The strongest such effect, beyond all that the state and the row's own action explain."""
    rows, log = np.flatnonzero(~steps.ends)[:_MOST_ROWS], steps.log
    if steps.basis is None or not len(rows):
        return Signal()
    action = log.action.numpy()
    taken = list(action.T) if log.continuous_actions else indicators(action)
    shifted = [each - each.mean() for each in taken]
    numbers = {name: i for i, (name, labels) in enumerate(features_of(log).items()) if not labels}
    changes = (log.next_state[rows] - log.state[rows]).flatten(1).numpy()[:, [*numbers.values()]]
    outcomes = np.column_stack([np.nan_to_num(changes), log.reward.numpy()[rows]])
    names = [*(f"the change of {name}" for name in numbers), "the reward"]
    known = np.column_stack([steps.basis[rows], *(each[rows] for each in shifted)])
    if not taken or len(rows) < 2 * known.shape[1]:
        return Signal()
    fitting = np.linalg.pinv(known)

    def unexplained(values: Array) -> Array:
        return values - known @ (fitting @ values)

    left, misfits = unexplained(outcomes).T, MISFIT * outcomes.std(0)
    group, signals = steps.group[rows], []
    for lag in range(1, BINS + 1):
        shifted = [*map(steps.before, shifted)]
        when = f"the action {lag} step{'s' if lag > 1 else ''} before"
        for whole in (each[rows] for each in shifted):
            own, floors = unexplained(whole), misfits * whole.std() * len(rows)
            signals += [
                group_test(f"{when} predicts {name}", group, own * outcome, floor)
                for name, outcome, floor in zip(names, left, floors, strict=True)
                if floor
            ]
    return strongest(signals)
