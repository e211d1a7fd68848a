"""Run every check on a return or a gain, and choose the interval to act on."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchup.data.estimate import Estimate
from torchup.data.evaluated import RowValues
from torchup.data.order import Order
from torchup.data.units import LEAST_UNITS, Units
from torchup.inference.auditing.agreement import episodes_agree, keeps_to_the_pattern, ladder_agrees
from torchup.inference.auditing.causes import Causes, propensities_fit
from torchup.inference.auditing.findings import Finding, Need, failed, skipped
from torchup.inference.auditing.ladder import LEAST_EFFECTIVE_ROWS, Chances, Height, Ladder
from torchup.inference.auditing.predictors import Predictors
from torchup.inference.auditing.result import Allowance, Audit, Rung, memory_text
from torchup.inference.auditing.steps import Steps
from torchup.inference.auditing.subject import Subject

# Unless a check fails, a memory is allowed for as far as a rung keeps this share of the rows.
KEPT_SHARE = 1 / 5
# The tests of a table run on about so many rows. The ladder takes all.
_TESTED_ROWS = 200_000
_PARTS = slice(None), slice(1), slice(1, None)


@dataclass(frozen=True, eq=False)
class Auditor:
    """The audit of one member of a batch.

    Attributes:
        subjects: a return, or a gain followed by the two returns.
        logged: the logged policy's return, where a model gives it cheaply.
        memory: "auto", a number of steps, or None for whole episodes.
    """

    order: Order
    subjects: Sequence[Subject]
    logged: Subject | None
    memory: int | str | None
    checking: bool
    ignore: Collection[str]

    def run(self) -> tuple[Audit, list[Estimate]]:
        subject, steps = self.subjects[0], self.subjects[0].steps
        tested = self._tested()
        ladder = None
        if steps.follows.any() and not steps.log.continuous_actions:
            ladder = Ladder(steps, subject.values, Chances.of(steps, subject.values[0], tested[0]))
        heights = [] if ladder is None else ladder.heights
        findings, observed = self._findings(heights, *tested) if self.checking else ([], None)
        need = max((each.need for each in findings), default=Need.NOTHING)
        chosen, guarding, lack = self._choose(ladder, need)
        if lack and need < Need.MORE_THAN_THE_LOG_HAS:
            findings = [*findings[:-1], Finding(failed("support", lack), Need.NOTHING)]
        rivals = [each for each in findings if each.has_rival]
        # The returns beside a gain decide nothing, so they do with the quicker σ.
        bases = [each.model for each in self.subjects]
        rung = None
        if chosen is not None:
            others = zip(self.subjects[1:], _PARTS[1:], strict=False)
            bases = [subject.at(chosen), *(each.by_unit(chosen.of(part)) for each, part in others)]
            rung = Rung(chosen.memory, bases[0], chosen.effective_rows, True)
        rows = (chosen or heights[0]).effective_rows if heights else 0.0
        found = [self._widened(*each, chosen, guarding, rivals, rows) for each in enumerate(bases)]
        estimates = [estimate for estimate, _ in found]
        rungs = [
            rung
            if rung and x.memory == rung.memory
            else Rung(x.memory, subject.by_unit(x), x.effective_rows, x.supported)
            for x in heights
        ]
        faults = [each for each in findings if not each.check.passed]
        gravest = max(faults, key=lambda each: (each.need, each.has_rival), default=None)
        audit = Audit(
            estimate=estimates[0],
            model_estimate=subject.model,
            units=steps.units,
            sentence="",
            checks=tuple(each.check for each in findings),
            advice="" if gravest is None else gravest.check.sentence,
            supported=not lack,
            ladder=tuple(rungs),
            rung=rung,
            allowances=found[0][1],
            assumes_markov=self.memory == "auto" and not (chosen or guarding or steps.ends.all()),
            observed=observed,
        )
        return replace(audit, sentence=self._sentence(audit, need, guarding)), estimates

    def _tested(self) -> tuple[Steps, Sequence[RowValues]]:
        """Some whole units of a large table's log."""
        steps, values = self.subjects[0].steps, self.subjects[0].values
        every = min(len(steps) // _TESTED_ROWS, (steps.unit.max() + 1) // LEAST_EFFECTIVE_ROWS)
        if every < 2 or steps.log.has_vector_states:
            return steps, values
        rows = (np.random.default_rng(0).integers(every, size=len(steps)) == 0)[steps.unit]
        order, some = self.order[torch.from_numpy(rows)], [_at(each, rows) for each in values]
        return Steps(order, some[0], Units.of(order.log), steps.horizon), some

    def _findings(
        self, heights: Sequence[Height], tested: Steps, values: Sequence[RowValues]
    ) -> tuple[list[Finding], Any]:
        subject, test = self.subjects[0], Predictors(tested, values)
        steps = subject.steps
        findings = [test.memory(), test.clock(), test.drift(self.ignore, steps)]
        causes = Causes(tested, test.all_rows, values[0].surprise)
        others = [causes.columns(self.ignore), causes.hidden_cause()]
        if tested is not steps and any(each.has_rival for each in others):
            # A rival needs every row.
            whole = Predictors(steps, subject.values).all_rows
            causes = Causes(steps, whole, subject.values[0].surprise)
            others = [causes.columns(self.ignore), causes.hidden_cause()]
        episodes, observed = episodes_agree(self.logged)
        agrees = skipped("ladder", "The log has no steps to reweight.")
        findings += [*others, propensities_fit(steps.log, subject.values), episodes]
        findings.append(ladder_agrees(subject, heights) if heights else agrees)
        return [*findings, keeps_to_the_pattern(tested, values)], observed

    def _choose(
        self, ladder: Ladder | None, need: Need
    ) -> tuple[Height | None, Height | None, str]:
        """The rung that gives the estimate, one that the interval must reach, or what lacks."""
        if need == Need.MORE_THAN_THE_LOG_HAS:
            return None, None, "No correction can make up for that."
        if self.memory == 0 or self.subjects[0].steps.ends.all():
            return None, None, ""
        if ladder is None:
            is_needed = need > Need.NOTHING or self.memory != "auto"
            return None, None, "The log has no discrete steps to reweight." if is_needed else ""
        deeper = ladder.heights[1:]
        if need == Need.WHOLE_EPISODES or self.memory is None:
            if not ladder.has_whole_episodes:
                return None, None, "The log has too few whole episodes from the start."
            wanted = deeper[-1]
        elif isinstance(self.memory, int):
            wanted = ladder.at(self.memory)
        elif not deeper:
            return None, None, "The log has too few steps to reweight." if need else ""
        else:
            return _by_the_log(ladder, is_refuted=need > Need.NOTHING)
        return (wanted, None, "") if wanted.supported else (None, None, _lack(wanted))

    def _widened(
        self,
        part: int,
        base: Estimate,
        chosen: Height | None,
        guarding: Height | None,
        rivals: Sequence[Finding],
        rows: float,
    ) -> tuple[Estimate, tuple[Allowance, ...]]:
        """With an interval that holds the guarding rung ± σ, and all rivals.

        `rows` are the effective ones of the `base`.
        """
        subject, policies = self.subjects[part], _PARTS[part]
        weights = [x.weight for x in subject.values] if chosen is None else chosen.weights[policies]
        ranges = []
        if guarding is not None and guarding is not chosen:
            other = subject.by_unit(guarding.of(policies))
            sentence = (
                f"The log cannot rule out {memory_text(guarding.memory)}, which gives {other}."
            )
            # Where even the first rung keeps too few rows, go as far towards it as does keep them.
            share = min(1.0, guarding.effective_rows / (KEPT_SHARE * rows)) ** 0.5
            centre, reach = base.value + share * (other.value - base.value), share * other.std
            ranges.append(("memory", sentence, centre - reach, centre + reach))
        elif chosen is not None:
            sentence = f"Allowing for {memory_text(chosen.memory)}, the interval includes zero."
            ranges.append(("memory", sentence, base.value, base.value))
        for finding in rivals:
            own = weights
            if finding.reweigh is not None:
                own = [*map(finding.reweigh, weights, (x.logged for x in subject.values))]
            guess = finding.guessed**2 * max(x.total**2 * x.noise for x in subject.values)
            guessing = replace(subject, rest=subject.rest + guess)
            others = [guessing.estimate(own, explained=finding.explained)]
            others += [] if finding.owner is None else [subject.estimate(own, unit=finding.owner)]
            low, high = Estimate.stack(others).interval(subject.level)
            ranges.append((finding.check.name, finding.check.sentence, low.min(), high.max()))
        estimate, allowances = base, []
        for name, sentence, low, high in ranges:
            estimate = estimate.holding(low, high, subject.level)
            allowances.append(Allowance(name, sentence, base.holding(low, high, subject.level)))
        return estimate, tuple(allowances)

    def _sentence(self, audit: Audit, need: Need, guarding: Height | None) -> str:
        if audit.failures:
            said = [f"Checks that failed: {', '.join(check.name for check in audit.failures)}."]
        elif audit.passed is None:
            said = [
                "No check applies to this log." if self.checking else "The audit is turned off."
            ]
        elif audit.is_thorough:
            said = ["All checks against the episodes passed."]
        else:
            names = ", ".join(each.name for each in audit.checks if each.result == "passed")
            said = [f"Most checks do not apply to this log. These passed: {names}."]
        model = audit.model_estimate
        if not audit.supported:
            said.append("The log cannot support a correction, so do not rely on the figures.")
        elif audit.rung is not None:
            said.append(f"The result allows for {audit.rung.name}; the model alone says {model}.")
        elif self.memory == 0 and need > Need.NOTHING:
            said.append("The result takes the state to be Markov all the same, as --memory 0 says.")
        elif guarding is not None and audit.allowances[0].estimate.std > model.std:
            said.append(f"The interval allows for {memory_text(guarding.memory)}.")
        return " ".join(said)


def _by_the_log(ladder: Ladder, *, is_refuted: bool) -> tuple[Height | None, Height | None, str]:
    """The model gives the estimate, unless a check has refuted it."""
    lowest, *deeper = ladder.heights
    if not is_refuted:
        guarding = _deepest(deeper, KEPT_SHARE * lowest.effective_rows)
        return None, guarding if guarding.supported else None, ""
    # Both the memory and the rows that count then grow with the log.
    rows = math.sqrt(LEAST_EFFECTIVE_ROWS * lowest.effective_rows)
    units = min(LEAST_UNITS, math.sqrt(ladder.effective_units(lowest)))
    shared = [each for each in deeper if ladder.effective_units(each) >= units]
    if not (chosen := _deepest(shared or deeper[:1], rows)).supported:
        return None, None, _lack(chosen)
    beyond = deeper[deeper.index(chosen) :]
    return chosen, _deepest(beyond, KEPT_SHARE * chosen.effective_rows), ""


def _deepest(heights: Sequence[Height], rows: float) -> Height:
    """The deepest supported rung that keeps so many rows; else the first."""
    keeping = [each for each in heights if each.supported and each.effective_rows >= rows]
    return keeping[-1] if keeping else heights[0]


def _lack(height: Height) -> str:
    allowing = f"Allowing for {memory_text(height.memory)}"
    if height.effective_rows >= LEAST_EFFECTIVE_ROWS:
        return f"{allowing}, the policy too often goes on where the log does not."
    return (
        f"{allowing}, the rows that resemble the policy are worth {height.effective_rows:,.0f}, "
        f"and an interval needs {LEAST_EFFECTIVE_ROWS}. Log more, or assess a policy that is "
        "closer to the logged one."
    )


def _at(values: RowValues, rows: np.ndarray) -> RowValues:
    arrays: dict[str, Any] = {
        k: x[rows] for k, x in vars(values).items() if isinstance(x, np.ndarray)
    }
    return replace(values, **arrays)
