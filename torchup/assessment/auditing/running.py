"""Run every check on a return or a gain, and correct it where one fails."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchup.assessment.auditing.agreement import episodes_agree, ladder_agrees
from torchup.assessment.auditing.causes import Causes
from torchup.assessment.auditing.correction import Correction, UnsupportedError
from torchup.assessment.auditing.findings import Finding, failed, passed
from torchup.assessment.auditing.ladder import Ladder, Subject
from torchup.assessment.auditing.predictors import Predictors
from torchup.assessment.auditing.propensities import Propensities
from torchup.assessment.auditing.result import Audit, Check, ObservedReturns, Rung
from torchup.assessment.auditing.steps import Steps, Values
from torchup.assessment.auditing.support import departure
from torchup.assessment.clusters import Units
from torchup.assessment.order import Order
from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated
from torchup.numerics.transforms import peek

_NOTICEABLE = 0.1


@dataclass(frozen=True, eq=False)
class Figures:
    """A return, or a gain followed by the two returns, as the model has them.

    Attributes:
        independent, clustered: with the σ of independent steps, and of independent `units`.
    """

    independent: Sequence[Estimate]
    clustered: Sequence[Estimate]
    units: Units

    def member(self, index: tuple[int, ...], batch: torch.Size) -> "Figures":
        def own(estimate: Estimate) -> Estimate:
            parts = estimate.value, estimate.std, estimate.degrees_of_freedom
            value, std, freedom = (None if x is None else x.expand(batch)[index] for x in parts)
            assert value is not None and std is not None
            return Estimate(value, std, freedom)

        return Figures([*map(own, self.independent)], [*map(own, self.clustered)], self.units)


def unchecked(figures: Figures, why: str) -> tuple[Audit, Sequence[Estimate]]:
    estimate, sentence = figures.clustered[0], f"Nothing was checked: {why}."
    found = Audit(
        estimate=estimate, model_estimate=estimate, units=figures.units, sentence=sentence
    )
    return found, figures.clustered


def run_audit(
    order: Order,
    share: float,
    policies: Sequence[Evaluated],
    figures: Figures,
    ignore: Collection[str],
) -> tuple[Audit, Sequence[Estimate]]:
    """The audit on rows that are this `share` of the log, and the figures to act on."""
    rows = [policy.along(order.log, order.step) for policy in policies]
    logging = Propensities(Steps(order, rows[0]))
    episodes = list(episodes_agree(policies[0], logging, share))
    auditor = _Auditor(logging, share, [each for each, _ in episodes], episodes[0][1], ignore)
    batch = figures.clustered[0].value.shape
    audits, estimates = zip(
        *(
            auditor.run([Values.of(each, index) for each in rows], figures.member(index, batch))
            for index in np.ndindex(*batch)
        ),
        strict=True,
    )
    if not batch:
        return audits[0], estimates[0]
    joined = [_reshaped(Estimate.stack(each), batch) for each in zip(*estimates, strict=True)]
    return _of_batch(audits, joined[0], figures), joined


@dataclass(frozen=True, eq=False)
class _Auditor:
    """What the members of a batch share."""

    logging: Propensities
    share: float
    of_episodes: Sequence[Finding]
    observed: ObservedReturns | None
    ignore: Collection[str]

    def run(self, values: Sequence[Values], figures: Figures) -> tuple[Audit, Sequence[Estimate]]:
        steps, model = self.logging.steps, figures.clustered[0]
        parts = [slice(None), slice(1), slice(1, None)][: len(figures.clustered)]
        subjects = [
            self._subject(values[part], *each)
            for part, *each in zip(parts, figures.independent, figures.clustered, strict=True)
        ]
        test = Predictors(steps, subjects[0])
        findings = [test.memory(), test.clock(), test.drift(self.ignore)]
        other = Causes(steps, test.all_rows)
        findings += [other.columns(self.ignore), other.hidden_cause(), other.propensity()]
        findings += self.of_episodes
        causes = [cause for each in findings for cause in each.known_causes]
        ladder = Ladder(subjects[0], Propensities(steps, causes) if causes else self.logging)
        findings.append(ladder_agrees(ladder))
        departs = departure(steps, subjects[0])
        audit = Audit(
            estimate=model,
            model_estimate=model,
            units=figures.units,
            sentence=f"All checks against the episodes passed{self._sampled}."
            if test.all_rows.possible
            else "No check failed, but the log is too small for most of them.",
            checks=(*(each.check for each in findings), (departs or _support(ladder)).check),
            ladder=tuple(each.rung for each in ladder.rungs),
            observed=self.observed,
        )
        if audit.passed:
            return audit, figures.clustered
        failures = (
            f"Checks that failed{self._sampled}: {', '.join(c.name for c in audit.failures)}."
        )
        faults = [each for each in (*findings, departs) if each and not each.check.passed]
        audit = replace(audit, advice=max(faults, key=lambda each: each.gravity).check.sentence)
        try:
            correction = Correction(ladder, faults)
        except UnsupportedError as error:
            checks = (
                audit.checks if departs else (*audit.checks[:-1], failed("support", str(error)))
            )
            sentence = (
                f"{failures} The log cannot support a correction, so do not rely on the figures."
            )
            return replace(
                audit, checks=checks, sentence=sentence, supported=False
            ), figures.clustered
        estimates = [
            moved(old, correction.estimate(subject, part))
            for old, subject, part in zip(figures.clustered, subjects, parts, strict=True)
        ]
        rung = correction.chosen.rung
        sentence = f"{failures} {_what_was_done(rung, estimates[0], model)}"
        return replace(audit, estimate=estimates[0], sentence=sentence, rung=rung), estimates

    @property
    def _sampled(self) -> str:
        return f" on a sample of {self.share:.0%} of the rows" * (self.share < 1)

    def _subject(self, values: Sequence[Values], independent: Estimate, own: Estimate) -> Subject:
        subject = Subject(tuple(values), _number(own.value), _number(own.std), 0.0)
        terms = subject.terms([each.weight for each in values])
        allowance = _number(independent.std) ** 2 - self.share * terms @ terms
        return replace(subject, allowance=max(allowance, 0.0))


def _what_was_done(rung: Rung, estimate: Estimate, model: Estimate) -> str:
    value, std, before = map(_number, (estimate.value, estimate.std, model.std))
    if rung.memory != 0:
        done = f"The result is corrected, allowing for {rung.name}"
    elif abs(value - _number(model.value)) > _NOTICEABLE * before:
        done = "The result is corrected, by reweighting the rows"
    elif std > (1 + _NOTICEABLE) * before:
        done = "The estimate is not corrected, but its σ is widened"
    else:
        return "That does not change the result."
    return f"{done}; the model alone says {model}."


def _support(ladder: Ladder) -> Finding:
    if not ladder.supported:
        return passed(
            "support", "Few rows resemble the policy, so a correction would not be possible."
        )
    rung = ladder.supported[-1].rung
    return passed(
        "support",
        f"Allowing for {rung.name}, the rows that resemble the policy are worth "
        f"{rung.effective_rows:,.0f}.",
    )


def _number(tensor: Tensor) -> float:
    return float(peek(tensor))


def moved(model: Estimate, corrected: Estimate) -> Estimate:
    """The corrected figures, in the model's type and place, and with the model's gradients."""
    value, std = (
        old + (new.to(old) - old).detach() for old, new in zip(model, corrected, strict=True)
    )
    return Estimate(value, std, corrected.degrees_of_freedom)


def _reshaped(estimate: Estimate, batch: torch.Size) -> Estimate:
    place = torch.arange(batch.numel(), device="cpu").reshape(batch)
    return estimate.member(place)


def _of_batch(members: Sequence[Audit], estimate: Estimate, figures: Figures) -> Audit:
    def gravest(checks: Sequence[Check]) -> Check:
        return next((check for check in checks if not check.passed), checks[0])

    failing = sum(not each.passed for each in members)
    return Audit(
        estimate=estimate,
        model_estimate=figures.clustered[0],
        units=figures.units,
        sentence=f"A check failed for {failing:,} of the {len(members):,} members of the batch.",
        checks=tuple(map(gravest, zip(*(each.checks for each in members), strict=True))),
        advice=next((each.advice for each in members if each.advice), ""),
        supported=all(each.supported for each in members),
        observed=members[0].observed,
        members=tuple(members),
    )
