"""In a Markov log, the model agrees with the episodes, and the log shows what the policy does."""

import numpy as np
import torch

from torchup.data.estimate import Estimate, rounded
from torchup.inference.auditing.dependence import group_test, strongest
from torchup.inference.auditing.findings import Case, Finding, Need, failed, passed, skipped
from torchup.inference.auditing.ladder import LEAST_EFFECTIVE_ROWS, Chances, Ladder
from torchup.inference.auditing.result import ObservedReturns, memory_text
from torchup.inference.auditing.steps import Array, combined
from torchup.inference.auditing.subject import Subject

# A difference that is this small a share of σ cannot matter, however sure it is.
_HARMLESS = 0.25
# The previous action all but fixes the next if it mispredicts so few.
_FIXED = 0.01
_ADD = "Add to the state what it leaves out."


def ladder_agrees(case: Case) -> Finding:
    subject, steps, heights = case.subject, case.subject.steps, case.heights
    if not heights:
        return skipped("ladder", "The log has no steps to reweight.")
    lowest = subject.terms(heights[0].weights)
    deeper = {memory_text(each.memory): each for each in heights[1:] if each.supported}
    if not deeper:
        return skipped("ladder", "Too few rows resemble the policy to test this.")
    found = strongest(
        group_test(name, steps.group, subject.terms(each.weights) - lowest, _floor(subject))
        for name, each in deeper.items()
    )
    if not found.is_clear:
        return passed("ladder", "Estimates that rely less on the model agree with it.")
    other = subject.by_unit(deeper[found.name])
    sentence = (
        f"Allowing for {found.name}, the episodes give {other}, where the model gives "
        f"{rounded(float(subject.model.value), float(other.std))} ({found.z:.1f} standard errors "
        f"apart). {_ADD}"
    )
    return failed("ladder", sentence, Need.MEMORY)


def episodes_agree(case: Case) -> Finding:
    """The logged policy's return by the model, and in the episodes themselves."""
    if (logged := case.logged) is not None:
        steps, (values,), ones = logged.steps, logged.values, np.ones(len(logged.steps))
        ladder = Ladder(steps, [values], Chances(ones, ones, steps.cell))
    if logged is None or not ladder.has_whole_episodes:
        return skipped("return", "The episodes' own return could not be compared.")
    whole = ladder.at(None)
    observed, terms = logged.by_unit(whole), logged.terms(whole.weights)
    found = group_test("return", steps.group, terms - values.weight * values.error, _floor(logged))
    sentence = (
        f"The logged policy's return is {observed} in the episodes, and "
        f"{rounded(values.value, float(observed.std))} in the model"
    )
    start, first = values.v[steps.first], whole.weights[0][steps.first]
    returns = start - start @ first + np.bincount(steps.episode, terms) / first.clip(1e-300)
    model = Estimate(logged.model.value, logged.model.std)
    shown = ObservedReturns(torch.from_numpy(values.value + returns), observed, model)
    if not found.is_clear:
        return passed("return", f"{sentence}.", observed=shown)
    sentence += f" ({found.z:.1f} standard errors apart). {_ADD}"
    return failed("return", sentence, Need.MEMORY, observed=shown)


def keeps_to_the_pattern(case: Case) -> Finding:
    """Fails where the previous action all but fixes the next, and a policy departs from that."""
    steps, follows, action = case.steps, case.steps.follows, case.steps.action
    if not follows.any():
        return skipped("support", "No row is known to follow another.")
    usual = _most_frequent(steps.previous_action[follows], action[follows]) == action[follows]
    by_state = _most_frequent(steps.state[follows], action[follows]) != action[follows]
    exceptions = 1 - usual.mean()
    if exceptions <= _FIXED and by_state.sum() >= LEAST_EFFECTIVE_ROWS + 10 * (~usual).sum():
        for values in case.values:
            arriving = steps.before(values.weight)[follows] * usual * ~values.logged[follows]
            departs = arriving @ (1 - values.policy[follows]) / (arriving.sum() or 1)
            if departs > 3 * exceptions + 1e-6:
                sentence = (
                    f"In the log the previous action fixes the next in {1 - exceptions:.1%} of the "
                    f"steps, but the policy departs from that in {100 * departs:.2g}% of its own. "
                    "No data show what such a change does. Assess a policy that keeps to the "
                    "pattern, or log some changes."
                )
                return failed("support", sentence, Need.MORE_THAN_THE_LOG_HAS)
    return passed("support", "The log shows sequences of actions like the policy's.")


def _most_frequent(cell: Array, action: Array) -> Array:
    """For each row, the action that its cell takes most often."""
    pair = combined(cell, action)
    width = int(action.max()) + 1
    best = np.zeros(cell.max() + 1, np.int64)
    np.maximum.at(best, cell, np.bincount(pair)[pair] * width + action)
    return best[cell] % width


def _floor(subject: Subject) -> float:
    rounding = 1e-5 * max(abs(each.v).max() for each in subject.values)
    return _HARMLESS * float(subject.model.std) + rounding
