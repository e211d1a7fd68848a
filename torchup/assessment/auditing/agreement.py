"""In a Markov log, the model agrees with the episodes, and every rung with the model."""

from collections.abc import Iterator

import numpy as np
import torch

from torchup.assessment.auditing.dependence import group_test, strongest
from torchup.assessment.auditing.findings import (
    SIGNIFICANCE,
    Finding,
    Need,
    failed,
    passed,
    skipped,
)
from torchup.assessment.auditing.ladder import Ladder, Subject
from torchup.assessment.auditing.propensities import Propensities
from torchup.assessment.auditing.result import ObservedReturns
from torchup.assessment.auditing.steps import Array, Steps, Values
from torchup.assessment.auditing.weights import PolicyWeights
from torchup.data.estimate import Estimate, rounded
from torchup.data.evaluated import Evaluated
from torchup.numerics.transforms import peek

# A difference that is this small a share of σ cannot matter, however sure it is.
_HARMLESS = 0.25
_LADDER_SIGNIFICANCE = 0.02
_QUANTITIES = {"return": "return", "length": "discounted number of steps"}


def ladder_agrees(ladder: Ladder) -> Finding:
    subject, steps = ladder.subject, ladder.steps
    if any(each.approximation.tolerance for each in subject.values):
        return skipped("ladder", "The states do not repeat often enough to test this.")
    markov = subject.terms(ladder.markov)
    rungs = {each.rung.name: each for each in ladder.supported}
    if steps.propensity is None:
        rungs = {name: each for name, each in rungs.items() if each.rung.memory != 0}
    if not rungs:
        return skipped("ladder", "Too few rows resemble the policy to test this.")
    floor = _HARMLESS * subject.std + _rounding(subject)
    found = strongest(
        group_test(name, _by_group(steps, subject.terms(each.weights) - markov), floor)
        for name, each in rungs.items()
    )
    if found.chance >= _LADDER_SIGNIFICANCE:
        return passed("ladder", "Estimates that rely less on the model agree with it.")
    other = rungs[found.name].rung.estimate
    sentence = (
        f"Allowing for {found.name}, the episodes give {other}, where the model gives "
        f"{rounded(subject.value, float(other.std))} ({found.z:.1f} standard errors apart). Add to "
        "the state what it leaves out."
    )
    return Finding(failed("ladder", sentence), Need.MEMORY)


def episodes_agree(
    policy: Evaluated, logging: Propensities, share: float
) -> Iterator[tuple[Finding, ObservedReturns | None]]:
    """The logged policy's return and length. The rows are this `share` of the model's."""
    steps = logging.steps
    models = policy.logged_models() if steps.has_episodes else {}
    for name, quantity in _QUANTITIES.items():
        if name not in models:
            yield skipped(name, f"The {quantity} of the episodes could not be compared."), None
            continue
        logged, reward = models[name]
        log = steps.log
        if reward is not None:
            log = log.with_fields(reward=torch.full_like(log.reward, reward))
        influence = logged.influence(log)
        value, std = float(peek(influence.value)), float(peek(influence.std))
        values = Values.of(logged.along(log, torch.from_numpy(steps.step)))
        subject, weights = Subject((values,), value, std, 0.0), PolicyWeights(values, logging)
        if not weights.from_beginnings:
            yield skipped(name, "The episodes do not begin at the model's start."), None
            continue
        whole = weights.last_rung().weights
        observed, terms = subject.corrected(steps, [whole], None), subject.terms([whole])
        paired = _by_group(steps, terms - _numbers(influence.rows) / share)
        found = group_test(name, paired, _HARMLESS * float(observed.std) + _rounding(subject))
        sentence = (
            f"The logged policy's {quantity} is {observed} in the episodes, and "
            f"{rounded(value, float(observed.std))} in the model"
        )
        start, first = values.v[steps.first], whole[steps.first]
        returns = (
            value + start - start @ first + np.bincount(steps.episode, terms) / first.clip(1e-300)
        )
        model = Estimate(*torch.tensor([value, std], dtype=torch.float64, device="cpu"))
        shown = ObservedReturns(torch.from_numpy(returns), observed, model)
        if found.chance >= SIGNIFICANCE:
            yield passed(name, f"{sentence}."), shown
        else:
            remedy = "Add to the state what it leaves out."
            check = failed(name, f"{sentence} ({found.z:.1f} standard errors apart). {remedy}")
            yield Finding(check, Need.MEMORY), shown


def _by_group(steps: Steps, terms: Array) -> Array:
    return np.bincount(steps.group, terms)[np.bincount(steps.group) > 0]


def _rounding(subject: Subject) -> float:
    return 1e-5 * max(abs(each.q).max() for each in subject.values)


def _numbers(tensor: torch.Tensor) -> Array:
    return peek(tensor).cpu().double().numpy()
