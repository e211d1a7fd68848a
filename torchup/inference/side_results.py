"""More than one number: the same policies on further outcomes, and in subgroups."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from torchup.data.derived import columns_behind, numbers_of
from torchup.data.estimate import Estimate
from torchup.data.spread import estimate_of
from torchup.data.streamed import StreamedLog, transformed
from torchup.data.units import LEAST_UNITS, Units
from torchup.errors import ConvergenceError, InputError, TorchupWarning, counted
from torchup.inference.auditing.result import Audit
from torchup.inference.evaluators import Evaluator
from torchup.inference.guards import VERDICTS, direction, judge, pick, reason_for, standing_guards
from torchup.inference.learning import evaluated, may_be_searched
from torchup.inference.measuring import Standards, measure
from torchup.inference.ratios import ratio_of
from torchup.inference.subgroups import subgroups

# More of a further outcome need not be better.
_DIRECTIONS = ("lower", "cannot tell", "higher")


@dataclass(frozen=True, eq=False, kw_only=True)
class SideResult:
    """A gain, or one policy's return, in a further outcome or in a subgroup.

    Attributes:
        column: the outcome, or what tells the subgroups apart.
        estimate: clustered and audited like the main figure; None if `reason` rules it out.
        level: the probability of its `interval`. Among k subgroups it is 1 − (1 − level) / k, so
            that all their intervals hold together at the level that was asked for.
        returns: each policy's own, the new one first.
        verdict: of a subgroup's gain, `better`, `worse` or `cannot tell`. In a further outcome,
            where more need not be better, it is `higher`, `lower` or `cannot tell`.
        reason: why, in a sentence.
        remark: what a reader must know besides: a guard that applies, or a failed check.
        size: a subgroup's number of units, or of what else `audit.units` counts.
    """

    column: str
    estimate: Estimate | None
    level: float
    returns: tuple[Estimate, ...] = ()
    verdict: Any = "cannot tell"
    reason: Any = ""
    remark: str = ""
    audit: Audit | None = None
    size: int | None = None

    def __repr__(self) -> str:
        return f"SideResult({self.verdict}: {self.estimate or self.reason})"

    @property
    def interval(self) -> tuple[Tensor, Tensor] | None:
        """The ends of the interval at `level`."""
        return None if self.estimate is None else self.estimate.interval(self.level)


def outcome_columns(also: Iterable[str]) -> list[str]:
    """The columns behind further outcomes. As results of the action, the audit passes over them."""
    return [name for text in also for side in _sides(text) for name in columns_behind(side)]


def check_side_questions(log: StreamedLog | None, also: Sequence[str], by: str | None) -> None:
    """Refuse, before any work, what cannot be answered."""
    if log is None and (also or by):
        raise InputError("--also and --by need the log's rows, not a model or statistics.")
    for piece in log.pieces() if log is not None and also else ():
        for side in (side for text in also for side in _sides(text)):
            numbers_of(side, piece)


def by_outcome(
    evaluator: Evaluator, policies: Sequence[Any], standards: Standards, also: Sequence[str]
) -> dict[str, SideResult]:
    """Of one policy, or of the new and the old one."""
    found, standards = dict[str, SideResult](), replace(standards, reward_range=None)
    for text in dict.fromkeys(also):
        if len(_sides(text)) > 1:
            found |= _ratios(text, evaluator, policies, standards)
        else:
            log = _paid_in(evaluator.given, text)
            found[text] = _answer(text, evaluator, log, policies, standards, _DIRECTIONS)
    return found


def by_subgroup(
    evaluator: Evaluator, policies: Sequence[Any], standards: Standards, by: str | None
) -> dict[Any, SideResult]:
    """Each subgroup as a log of its own, at Bonferroni's level."""
    if by is None or evaluator.given is None:
        return {}
    groups, found = subgroups(evaluator.given, by), {}
    count = max(sum(size >= LEAST_UNITS for size, _ in groups.values()), 1)
    standards = replace(standards, level=1 - (1 - standards.level) / count)
    for label, (size, log) in groups.items():
        if size >= LEAST_UNITS:
            result = _answer(by, evaluator, log, policies, standards, VERDICTS)
        else:
            units = counted(size, Units.of(evaluator.given).kind)
            result = _unanswered(by, standards.level, f"It has {units}, too few for an interval.")
        found[label] = replace(result, size=size)
    return found


def _answer(
    column: str,
    evaluator: Evaluator,
    log: StreamedLog,
    policies: Sequence[Any],
    standards: Standards,
    words: Sequence[str],
) -> SideResult:
    """The main question, put to another `log`. `words` stand for the verdicts −1, 0 and 1."""
    try:
        used, found = _anew(evaluator, log, policies)
    except (InputError, ConvergenceError) as error:
        return _unanswered(column, standards.level, str(error))
    measured, level = measure(used, found, standards), standards.level
    audit, guards, said = measured.audit, tuple(standing_guards(measured, *found)), {}
    if len(found) > 1:
        claim, guards = judge(measured, found, level, searched=[*map(may_be_searched, policies)])
        said["verdict"] = pick(words, claim + 1)
        said["reason"] = reason_for(claim, guards, assumes_markov=audit.assumes_markov)
    # The audit's own sentence says more briefly that the log cannot support a correction.
    remarks = [x.sentence for x in guards if x.applies.any() and x.name != "support"]
    return SideResult(
        column=column,
        estimate=measured.estimate,
        level=level,
        returns=measured.returns,
        remark=" ".join([audit.sentence, *remarks] if audit.failures else remarks),
        audit=audit,
        **said,
    )


def _ratios(
    text: str, evaluator: Evaluator, policies: Sequence[Any], standards: Standards
) -> dict[str, SideResult]:
    """Each policy's ratio, and for two policies the ratio of the changes."""
    (top, bottom), level, each = _sides(text), standards.level, []
    assert evaluator.given is not None
    if len(rows := evaluator.given.sample()) < len(evaluator.given):
        return {text: _unanswered(text, level, "A ratio needs a log that fits in memory.")}
    for side in (top, bottom):
        used, found = _anew(evaluator, _paid_in(rows, side), policies)
        each.append([policy.influence(used) for policy in found])
        measured = measure(used, found, standards)
        doubts = [x.sentence for x in standing_guards(measured, *found) if x.applies]
        if measured.audit.failures or doubts:
            return {text: _unanswered(text, level, (*doubts, measured.audit.sentence)[0])}
    tops, bottoms = each
    returns = tuple(ratio_of(*pair, used, level) for pair in zip(tops, bottoms, strict=True))

    def result(name: str, found: Estimate | None, of: str, shown: Any = ()) -> SideResult:
        if found is None:
            return _unanswered(name, level, f"{of} could be 0, so the ratio has no bound.")
        said = pick(_DIRECTIONS, direction(found, level) + 1)
        return SideResult(column=name, estimate=found, level=level, returns=shown, verdict=said)

    if len(returns) == 1:
        return {text: result(text, returns[0], bottom, returns)}
    change = None
    if None not in returns:
        change = estimate_of(tops[0] / bottoms[0] - tops[1] / bottoms[1], used, level=level)
    # A divisor that no action moves differs by rounding alone.
    moves = not bottoms[0].value.isclose(bottoms[1].value, rtol=1e-9, atol=0)
    extra = ratio_of(tops[0] - tops[1], bottoms[0] - bottoms[1], used, level) if moves else None
    name = f"extra {top} per extra {bottom}"
    return {
        text: result(text, change, f"A policy's {bottom}", returns),
        name: result(name, extra, f"The change in {bottom}"),
    }


def _anew(evaluator: Evaluator, log: StreamedLog, policies: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The rows of another log that are used, and the policies as evaluated on them."""
    # The whole log has given the warnings that hold for it. A rule may well miss a subgroup.
    with warnings.catch_warnings(action="ignore", category=TorchupWarning):
        own = evaluator.anew(log)
        return own.log, [evaluated(own, policy) for policy in policies]


def _unanswered(column: str, level: float, why: str) -> SideResult:
    return SideResult(column=column, estimate=None, level=level, reason=why, remark=why)


def _sides(text: str) -> list[str]:
    """The outcomes before and after the word "per", unless that stands in backticks."""
    found = re.fullmatch(r"((?:`[^`]*`|[^`])+?) per (.+)", text)
    return [text] if found is None else [found[1].strip(), found[2].strip()]


def _paid_in(log: Any, text: str) -> StreamedLog:
    return transformed(log, lambda x: x.with_fields(reward=numbers_of(text, x), unseen=None))
