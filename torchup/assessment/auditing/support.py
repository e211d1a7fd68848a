"""Does the log show what the policy would do?"""

import numpy as np

from torchup.assessment.auditing.findings import Finding, Need, failed
from torchup.assessment.auditing.ladder import Subject
from torchup.assessment.auditing.steps import Array, Steps, combined

# The previous action all but fixes the next if it mispredicts so few, and far fewer than the state.
_FIXED, _BEYOND_THE_STATE = 0.01, 0.1
_LEAST_SURPRISES = 20


def departure(steps: Steps, subject: Subject) -> Finding | None:
    """Fails where the previous action all but fixes the next, and a policy departs from that."""
    follows, action = steps.follows, steps.action
    if not follows.any():
        return None
    usual = _most_frequent(steps.previous_action[follows], action[follows]) == action[follows]
    by_state = _most_frequent(steps.state[follows], action[follows]) != action[follows]
    exceptions = 1 - usual.mean()
    if (
        by_state.sum() < _LEAST_SURPRISES
        or exceptions > _FIXED
        or exceptions > _BEYOND_THE_STATE * by_state.mean()
    ):
        return None
    for values in subject.values:
        arriving = steps.before(values.weight)[follows] * usual * ~values.logged[follows]
        if not arriving.any():
            continue
        departs = arriving @ (1 - values.policy[follows]) / arriving.sum()
        if departs > max(3 * exceptions, 1e-6):
            sentence = (
                f"In the log the previous action fixes the next in {1 - exceptions:.1%} of the "
                f"steps, but the policy departs from that in {100 * departs:.2g}% of its own. No "
                "data show what such a change does. Assess a policy that keeps to the pattern, or "
                "log some changes."
            )
            return Finding(failed("support", sentence), Need.MORE_THAN_THE_LOG_HAS)
    return None


def _most_frequent(cell: Array, action: Array) -> Array:
    """For each row, the action that its cell takes most often."""
    pair = combined(cell, action)
    width = int(action.max()) + 1
    best = np.zeros(cell.max() + 1, np.int64)
    np.maximum.at(best, cell, np.bincount(pair)[pair] * width + action)
    return best[cell] % width
