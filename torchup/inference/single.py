"""The audit of one result."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from torchup.data.evaluated import Evaluated
from torchup.data.statistics import Statistics
from torchup.data.streamed import StreamedLog
from torchup.errors import InputError, TorchupError
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison, advise_horizon, warn_of_cautions
from torchup.inference.evaluators import Evaluator
from torchup.inference.fit import Fit
from torchup.inference.guards import standing_guards
from torchup.inference.learning import evaluated, learn
from torchup.inference.measuring import Standards, measure
from torchup.inference.scores import from_start
from torchup.inference.wishes import Wishes
from torchup.learners.table import Table
from torchup.models.model import Model


def audit(
    log: StreamedLog | Statistics | Model,
    result: Any,
    *,
    start: Any = None,
    ignore: Collection[str] = (),
    memory: int | str = "auto",
) -> Audit:
    """Check a result against the episodes of its log, and correct it where a check fails.

    Its `estimate` is the return to act on, with σ clustered by unit. `compare` and `rank` do this
    by themselves.

    Args:
        log: the Transitions that the model was estimated from, or that the `Fit` is of.
        result: a `Solution` or a `Fit`, for its return; or a `Comparison`, for its gain.
        start: another start than the result's own.
        ignore: unused columns to pass over, such as those that are results of the action.
        memory: as in `compare`.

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
    standards = Standards(ignore=ignore, memory=memory)
    if not isinstance(log, StreamedLog):
        return measure(None, policies, standards).audit
    if isinstance(policies[0], Fit):
        policies[0].influence(log.sample())
        return measure(policies[0].log, policies, standards).audit
    visits = getattr(getattr(policies[0], "model", None), "visits", None)
    if visits is not None and abs(visits.sum() / log.statistics().count.sum() - 1) > 1e-6:
        raise InputError(
            "The model was not estimated from this log: their numbers of transitions differ. A "
            'comparison with "learn" rests on its folds, and has its own audit.'
        )
    return measure(log, policies, standards).audit


def assess(evaluator: Evaluator, policy: Evaluated, standards: Standards) -> Audit:
    """The audit of an evaluated policy. A guard that would withhold a verdict withholds its return.

    A policy that the log chose keeps its return, which is shown as optimistic.
    """
    standards.check(evaluator.given)
    measured = measure(evaluator.log, [policy], standards)
    found = measured.audit
    for guard in standing_guards(measured):
        if guard.name == "one unit" and guard.applies:
            found = replace(found, supported=False, advice=guard.sentence)
    if any(caution.blocks for caution in policy.cautions):
        found = replace(found, supported=False)
    warn_of_cautions({"The policy": policy})
    advise_horizon(evaluator, found)
    return found


def held_out(
    table: Table, wishes: Wishes, seed: int, standards: Standards
) -> tuple[Evaluated, Audit] | None:
    """A search on four folds, judged on the fifth. That takes rows, and all in memory."""
    if table.log is None or len(rows := table.log.sample()) < len(table.log):
        return None
    table = replace(table, log=rows, problem=table.problem | {"method": "full"})
    try:
        learning, evaluator = learn(table, wishes, seed=seed, standards=standards)
        found = evaluated(evaluator, learning)
    except TorchupError:  # A part of the log may be too short to solve.
        return None
    return found, measure(evaluator.log, [found], standards).audit
