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
from torchup.data.units import LEAST_UNITS
from torchup.errors import ConvergenceError, InputError, TorchupWarning, counted
from torchup.inference.auditing.result import Audit
from torchup.inference.evaluators import Evaluator
from torchup.inference.guards import VERDICTS, direction, judge, pick, reason_for, standing_guards
from torchup.inference.measuring import Standards, measure
from torchup.inference.ratios import ratio_of
from torchup.inference.subgroups import Subgroups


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


@dataclass(frozen=True)
class Further:
    """The columns or formulas of further outcomes, and the one that tells subgroups apart."""

    also: Sequence[str] = ()
    by: str | None = None

    @staticmethod
    def of(also: str | Iterable[str], by: str | None) -> "Further":
        texts = [*dict.fromkeys([also] if isinstance(also, str) else also)]
        if not all(isinstance(text, str) for text in (*texts, "" if by is None else by)):
            raise InputError("also and by take the names of the log's other_columns, or formulas.")
        return Further(texts, by)

    @property
    def outcomes(self) -> list[str]:
        """Those that are named. A ratio, such as "cost per conversion", names two."""
        return [*dict.fromkeys(part for text in self.also for part in _sides(text))]

    @property
    def columns(self) -> list[str]:
        """Those that the log must keep."""
        texts = [*self.outcomes, *filter(None, [self.by])]
        return [*dict.fromkeys(name for text in texts for name in columns_behind(text))]

    def check(self, log: StreamedLog | None) -> None:
        """Refuse, before any work, what cannot be answered."""
        if log is None and (self.also or self.by):
            raise InputError("--also and --by need the log's rows, not a model or statistics.")
        for piece in log.pieces() if log is not None and self.also else ():
            for text in self.outcomes:
                numbers_of(text, piece)

    def passing_over_outcomes(self, standards: Standards) -> Standards:
        """An outcome is a result of the action, so it is no sign of a state that lacks it."""
        outcomes = [name for text in self.outcomes for name in columns_behind(text)]
        return replace(standards, ignore=[*standards.ignore, *outcomes])

    def results(
        self,
        evaluator: Evaluator,
        policies: Sequence[Any],
        standards: Standards,
        searched: Sequence[bool] = (),
    ) -> tuple[dict[str, SideResult], dict[Any, SideResult]]:
        """By outcome and by subgroup, for one policy or for the new and the old one."""
        if (log := evaluator.given) is None:
            return {}, {}
        question = _Question(evaluator, policies, standards, searched)
        unbounded = replace(standards, reward_range=None)
        neutral = replace(question, standards=unbounded, words=("lower", "cannot tell", "higher"))
        also: dict[str, SideResult] = {}
        for text in self.also:
            if len(_sides(text)) > 1:
                also |= neutral.ratios(text, log)
            else:
                also[text] = neutral.put(text, _paid_in(log, text))
        return also, {} if self.by is None else question.in_each(self.by, Subgroups(log, self.by))


def _sides(text: str) -> list[str]:
    """The outcomes before and after the word "per", unless that stands in backticks."""
    found = re.fullmatch(r"((?:`[^`]*`|[^`])+?) per (.+)", text)
    return [text] if found is None else [found[1].strip(), found[2].strip()]


def _paid_in(log: StreamedLog, text: str) -> StreamedLog:
    return transformed(log, lambda x: x.with_fields(reward=numbers_of(text, x), unseen=None))


@dataclass(frozen=True, eq=False)
class _Question:
    """What is asked of each outcome or subgroup. `words` stand for the verdicts −1, 0 and 1."""

    evaluator: Evaluator
    policies: Sequence[Any]
    standards: Standards
    searched: Sequence[bool]
    words: tuple[str, ...] = VERDICTS

    def in_each(self, column: str, groups: Subgroups) -> dict[Any, SideResult]:
        """Each subgroup as a log of its own, at Bonferroni's level."""
        count = max(sum(size >= LEAST_UNITS for size in groups.sizes), 1)
        level, found = 1 - (1 - self.standards.level) / count, {}
        own = replace(self, standards=replace(self.standards, level=level))
        for index, (label, size) in enumerate(zip(groups.labels, groups.sizes, strict=True)):
            if size >= LEAST_UNITS:
                found[label] = replace(own.put(column, groups.log_of(index)), size=size)
            elif size:
                why = f"It has {counted(size, groups.unit)}, too few for an interval."
                found[label] = replace(own.unanswered(column, why), size=size)
        return found

    def ratios(self, text: str, log: StreamedLog) -> dict[str, SideResult]:
        """Each policy's ratio, and for two policies the ratio of the changes."""
        if len(rows := log.sample()) < len(log):
            return {text: self.unanswered(text, "A ratio needs a log that fits in memory.")}
        (top, bottom), level, each = _sides(text), self.standards.level, []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TorchupWarning)
            for side in (top, bottom):
                own = self.evaluator.anew(_paid_in(rows, side))
                used: Any = own.log
                evaluated = [*map(own.evaluate, self.policies)]
                each.append([policy.influence(used) for policy in evaluated])
                measured = measure(used, evaluated, self.standards)
                doubts = [x.sentence for x in standing_guards(measured, *evaluated) if x.applies]
                if measured.audit.failures or doubts:
                    return {text: self.unanswered(text, (*doubts, measured.audit.sentence)[0])}
        tops, bottoms = each
        returns = [ratio_of(*pair, used, level) for pair in zip(tops, bottoms, strict=True)]

        def result(name: str, found: Estimate | None, of: str, shown: Any = ()) -> SideResult:
            if found is None:
                return self.unanswered(name, f"{of} could be 0, so the ratio has no bound.")
            said = pick(self.words, direction(found, level) + 1)
            return SideResult(column=name, estimate=found, level=level, returns=shown, verdict=said)

        if len(returns) == 1:
            return {text: result(text, returns[0], bottom, tuple(returns))}
        change = None
        if None not in returns:
            change = estimate_of(tops[0] / bottoms[0] - tops[1] / bottoms[1], used, level=level)
        # A divisor that no action moves differs by rounding alone.
        moves = not bottoms[0].value.isclose(bottoms[1].value, rtol=1e-9, atol=0)
        extra = ratio_of(tops[0] - tops[1], bottoms[0] - bottoms[1], used, level) if moves else None
        name = f"extra {top} per extra {bottom}"
        return {
            text: result(text, change, f"A policy's {bottom}", tuple(returns)),
            name: result(name, extra, f"The change in {bottom}"),
        }

    def unanswered(self, column: str, why: str) -> SideResult:
        level = self.standards.level
        return SideResult(column=column, estimate=None, level=level, reason=why, remark=why)

    def put(self, column: str, log: StreamedLog) -> SideResult:
        try:
            with warnings.catch_warnings():
                # The whole log has given those that hold for it. A rule may well miss a subgroup.
                warnings.simplefilter("ignore", TorchupWarning)
                own = self.evaluator.anew(log)
                evaluated = [*map(own.evaluate, self.policies)]
        except (InputError, ConvergenceError) as error:
            return self.unanswered(column, str(error))
        measured, level = measure(own.log, evaluated, self.standards), self.standards.level
        audit, guards, said = measured.audit, tuple(standing_guards(measured, *evaluated)), {}
        if len(evaluated) > 1:
            claim, guards = judge(measured, evaluated, level, searched=self.searched)
            said["verdict"] = pick(self.words, claim + 1)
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
