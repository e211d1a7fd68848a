"""The audit of one result."""

from collections.abc import Collection
from typing import Any

from torchup.assessment.auditing.result import Audit
from torchup.assessment.comparison import Comparison
from torchup.assessment.measuring import AuditOptions, measure
from torchup.assessment.scores import from_start
from torchup.data.statistics import Statistics
from torchup.data.streamed import StreamedLog
from torchup.errors import InputError
from torchup.models.model import Model


def audit(
    log: StreamedLog | Statistics | Model,
    result: Any,
    *,
    start: Any = None,
    ignore: Collection[str] = (),
) -> Audit:
    """Check a result against the episodes of its log, and correct it where a check fails.

    Its `estimate` is the return to act on, with σ clustered by unit. `compare` and `rank` do this
    by themselves.

    Args:
        log: the Transitions that the model was estimated from, or that the network was fitted to.
        result: a `Solution` or a network's `Fit`, for its return; or a `Comparison`, for its gain.
        start: another start than the result's own.
        ignore: unused columns to pass over, such as those that are results of the action.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue"), episodes=2000, seed=0)
    >>> found = tu.audit(log, tu.evaluate(tu.estimate(log), [1, 1, 1], gamma=0.9))
    >>> found.passed, "memory" in [check.name for check in found.failures]
    (False, True)
    """
    if not isinstance(log, StreamedLog | Statistics | Model):
        raise InputError(f"audit takes the log first, as Transitions; got {type(log).__name__}.")
    both = (result.new, result.old) if isinstance(result, Comparison) else (result,)
    policies = [from_start(each, start) for each in both]
    if not isinstance(log, StreamedLog):
        return measure(None, policies, AuditOptions()).audit
    visits = getattr(getattr(policies[0], "model", None), "visits", None)
    if visits is not None and abs(visits.sum() / log.statistics().count.sum() - 1) > 1e-6:
        raise InputError(
            "The model was not estimated from this log: their numbers of transitions differ. A "
            'comparison with "learn" rests on half of the log, and has its own audit.'
        )
    return measure(log, policies, AuditOptions(ignore=ignore)).audit
