"""Run every check on a return or a gain, and choose the interval to act on."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchup.data.estimate import Estimate
from torchup.data.evaluated import RowValues
from torchup.data.units import LEAST_UNITS, Units
from torchup.inference.auditing import agreement, causes, predictors
from torchup.inference.auditing.findings import Case, Finding, Need, failed
from torchup.inference.auditing.ladder import LEAST_EFFECTIVE_ROWS, Chances, Height, Ladder
from torchup.inference.auditing.result import Allowance, Audit, Rung, memory_text
from torchup.inference.auditing.steps import Steps
from torchup.inference.auditing.subject import Subject

CHECKS = (
    predictors.memory,
    predictors.clock,
    predictors.drift,
    causes.columns,
    causes.hidden_cause,
    causes.propensities,
    agreement.episodes_agree,
    agreement.ladder_agrees,
    agreement.keeps_to_the_pattern,
)
# Unless a check fails, a memory is allowed for as far as a rung keeps this share of the rows.
KEPT_SHARE = 1 / 5
# The tests of a table run on about so many rows. The ladder takes all.
_TESTED_ROWS = 200_000
# The rung that gives the estimate, a deeper one that the interval must reach, and what lacks.
Choice = tuple[Height | None, Height | None, str]


def run_audit(
    subjects: Sequence[Subject],
    logged: Subject | None,
    memory: int | str | None,
    checking: bool,
    ignore: Collection[str],
) -> tuple[Audit, list[Estimate]]:
    """The audit of one member of a batch, and the estimate to act on for each subject.

    Args:
        subjects: a return, or a gain followed by the two returns.
        logged: the logged policy's return, where a model gives it cheaply.
        memory: "auto", a number of steps, or None for whole episodes.
    """
    subject, steps = subjects[0], subjects[0].steps
    tested, values = _rows_to_test(subject)
    ladder = None
    if steps.follows.any() and not steps.log.continuous_actions:
        ladder = Ladder(steps, subject.values, Chances.of(steps, subject.values[0], tested))
    heights = [] if ladder is None else ladder.heights
    findings = _findings(Case(subject, tested, values, heights, logged, ignore)) if checking else []
    need = max((each.need for each in findings), default=Need.NOTHING)
    chosen, guarding, lack = _choose(ladder, need, 0 if steps.ends.all() else memory)
    if lack and need < Need.MORE_THAN_THE_LOG_HAS:
        findings = [*(x for x in findings if x.check.name != "support"), failed("support", lack)]

    rows = (chosen or heights[0]).effective_rows if heights else 0.0
    base = subject.model if chosen is None else subject.at(chosen)
    rung = None if chosen is None else Rung(chosen.memory, base, chosen.effective_rows, True)
    estimate, allowances = _widened(subject, base, chosen, guarding, findings, rows)
    estimates = [estimate]
    for index, policy in enumerate(subjects[1:]):
        # The returns beside a gain decide nothing, so they do with the quicker σ.
        own, own_guarding = (height and height.of(index) for height in (chosen, guarding))
        base = policy.model if own is None else policy.by_unit(own)
        estimates.append(_widened(policy, base, own, own_guarding, findings, rows)[0])

    def as_rung(height: Height) -> Rung:
        if rung and height.memory == rung.memory:
            return rung
        return Rung(height.memory, subject.by_unit(height), height.effective_rows, height.supported)

    faults = [each for each in findings if not each.check.passed]
    gravest = max(faults, key=lambda each: (each.need, each.has_rival), default=None)
    audit = Audit(
        estimate=estimate,
        model_estimate=subject.model,
        units=steps.units,
        sentence="",
        checks=tuple(each.check for each in findings),
        advice="" if gravest is None else gravest.check.sentence,
        supported=not lack,
        ladder=tuple(map(as_rung, heights)),
        rung=rung,
        allowances=allowances,
        assumes_markov=memory == "auto" and not (chosen or guarding or steps.ends.all()),
        observed=next((each.observed for each in findings if each.observed), None),
    )
    said = [_of_the_checks(audit) if checking or faults else "The audit is turned off."]
    if lack:
        said.append("The log cannot support a correction, so do not rely on the figures.")
    elif rung is not None:
        said.append(f"The result allows for {rung.name}; the model alone says {subject.model}.")
    elif memory == 0 and need > Need.NOTHING:
        said.append("The result takes the state to be Markov all the same, as --memory 0 says.")
    elif guarding is not None and allowances[0].estimate.std > subject.model.std:
        said.append(f"The interval allows for {memory_text(guarding.memory)}.")
    return replace(audit, sentence=" ".join(said)), estimates


def _rows_to_test(subject: Subject) -> tuple[Steps, Sequence[RowValues]]:
    """Some whole units of a large table's log."""
    steps = subject.steps
    every = min(len(steps) // _TESTED_ROWS, (steps.unit.max() + 1) // LEAST_EFFECTIVE_ROWS)
    if every < 2 or steps.log.has_vector_states:
        return steps, subject.values
    rows = (np.random.default_rng(0).integers(every, size=len(steps)) == 0)[steps.unit]
    order, values = steps.order[torch.from_numpy(rows)], [_at(x, rows) for x in subject.values]
    return Steps(order, values[0], Units.of(order.log), steps.horizon), values


def _findings(case: Case) -> list[Finding]:
    found = {check: check(case) for check in CHECKS}
    by_row = {check for check, finding in found.items() if finding.is_by_row}
    if by_row and case.steps is not case.subject.steps:
        # A rival needs every row. Once the actions have one other cause, more are likely.
        whole = replace(case, steps=case.subject.steps, values=case.subject.values)
        found |= {check: check(whole) for check in by_row | {causes.columns, causes.hidden_cause}}
    return [*found.values()]


def _choose(ladder: Ladder | None, need: Need, memory: int | str | None) -> Choice:
    if need == Need.MORE_THAN_THE_LOG_HAS:
        return None, None, "No correction can make up for that."
    if memory == 0:
        return None, None, ""
    if ladder is None:
        is_needed = need > Need.NOTHING or memory != "auto"
        lack = "Allowing for a memory takes discrete actions, in rows that follow one another."
        return None, None, lack if is_needed else ""
    if need == Need.WHOLE_EPISODES or memory is None:
        if not ladder.has_whole_episodes:
            return None, None, "The log has too few whole episodes from the start."
        wanted = ladder.heights[-1]
    elif isinstance(memory, int):
        wanted = ladder.at(memory)
    elif len(ladder.heights) == 1:
        return None, None, "The log has too few steps to reweight." if need else ""
    else:
        return _by_the_log(ladder, is_refuted=need > Need.NOTHING)
    return (wanted, None, "") if wanted.supported else (None, None, _lack(wanted))


def _by_the_log(ladder: Ladder, *, is_refuted: bool) -> Choice:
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
    guarding = _deepest(deeper[deeper.index(chosen) :], KEPT_SHARE * chosen.effective_rows)
    return chosen, None if guarding is chosen else guarding, ""


def _deepest(heights: Sequence[Height], rows: float) -> Height:
    """The deepest supported rung that keeps so many rows; else the first."""
    keeping = [each for each in heights if each.supported and each.effective_rows >= rows]
    return keeping[-1] if keeping else heights[0]


def _lack(height: Height) -> str:
    allowing = f"Allowing for {memory_text(height.memory)}"
    if height.effective_rows >= LEAST_EFFECTIVE_ROWS:
        return f"{allowing}, the log lacks too many of the policy's sequences of actions."
    return (
        f"{allowing}, the rows that resemble the policy are worth {height.effective_rows:,.0f}, "
        f"and an interval needs {LEAST_EFFECTIVE_ROWS}. Log more, or assess a policy that is "
        "closer to the logged one."
    )


def _widened(
    subject: Subject,
    base: Estimate,
    chosen: Height | None,
    guarding: Height | None,
    findings: Sequence[Finding],
    rows: float,
) -> tuple[Estimate, tuple[Allowance, ...]]:
    """`base`, of so many effective `rows`, widened to hold the guarding rung ± σ and all rivals."""
    ranges = []
    if guarding is not None:
        other = subject.by_unit(guarding)
        sentence = f"The log cannot rule out {memory_text(guarding.memory)}, which gives {other}."
        # Where even the first rung keeps too few rows, go as far towards it as does keep them.
        share = min(1.0, guarding.effective_rows / (KEPT_SHARE * rows)) ** 0.5
        centre, reach = base.value + share * (other.value - base.value), share * other.std
        ranges.append(("memory", sentence, centre - reach, centre + reach))
    elif chosen is not None:
        sentence = f"Allowing for {memory_text(chosen.memory)}, the interval includes zero."
        ranges.append(("memory", sentence, base.value, base.value))
    for finding in (each for each in findings if each.has_rival):
        weights = [x.weight for x in subject.values] if chosen is None else chosen.weights
        if finding.reweigh is not None:
            weights = [*map(finding.reweigh, weights, (x.logged for x in subject.values))]
        guess = finding.guessed**2 * max(x.total**2 * x.noise for x in subject.values)
        guessing = replace(subject, rest=subject.rest + guess)
        rivals = [guessing.estimate(weights, explained=finding.explained)]
        rivals += [] if finding.owner is None else [subject.estimate(weights, unit=finding.owner)]
        low, high = Estimate.stack(rivals).interval(subject.level)
        ranges.append((finding.check.name, finding.check.sentence, low.min(), high.max()))
    estimate, allowances = base, []
    for name, sentence, low, high in ranges:
        estimate = estimate.holding(low, high, subject.level)
        allowances.append(Allowance(name, sentence, base.holding(low, high, subject.level)))
    return estimate, tuple(allowances)


def _of_the_checks(audit: Audit) -> str:
    if audit.failures:
        return f"Checks that failed: {', '.join(check.name for check in audit.failures)}."
    if audit.passed is None:
        return "No check applies to this log."
    if audit.is_thorough:
        return "All checks against the episodes passed."
    names = ", ".join(each.name for each in audit.checks if each.result == "passed")
    return f"Most checks do not apply to this log. These passed: {names}."


def _at(values: RowValues, rows: np.ndarray) -> RowValues:
    arrays: dict[str, Any] = {
        k: x[rows] for k, x in vars(values).items() if isinstance(x, np.ndarray)
    }
    return replace(values, **arrays)
