"""In a Markov log, nothing but the state and the action predicts what happens next.

So nothing predicts the TD error within a pair: not the past, the clock or the date.
"""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from torchup.assessment.auditing.dependence import (
    Dependence,
    Dependences,
    indicators,
    shapes,
    strongest,
)
from torchup.assessment.auditing.findings import (
    SIGNIFICANCE,
    TOO_FEW,
    Finding,
    Need,
    failed,
    passed,
    skipped,
)
from torchup.assessment.auditing.ladder import Subject
from torchup.assessment.auditing.propensities import predicts_action
from torchup.assessment.auditing.steps import BINS, Array, Steps, combined, mean_by, quantile_bins
from torchup.data.study_end import tells_the_end

# Memory does the most harm, so its test is the keenest.
_MEMORY_SIGNIFICANCE = 0.01
_RECENT_STEPS, _FADING = 8, 0.8


class Predictors:
    def __init__(self, steps: Steps, subject: Subject) -> None:
        self._steps, self._subject, self._lead = steps, subject, subject.values[0]

    def memory(self) -> Finding:
        steps, lead = self._steps, self._lead
        if not steps.follows.any():
            return skipped("memory", "No episode has a second step.")
        if not (test := self._tests(steps.follows)).possible:
            return skipped("memory", TOO_FEW)
        candidates = {
            "previous TD error": [steps.before(lead.approximation.surprise)],
            "previous state": [steps.before(lead.v)],
            "previous action": indicators(steps.before(steps.action, steps.action[0])),
            "run of recent actions": [self._recent_liking()],
        }
        found = strongest(s for name, each in candidates.items() for s in test.signals(name, each))
        if found.chance >= _MEMORY_SIGNIFICANCE:
            return passed("memory", "The previous steps do not predict what happens next.")
        sentence = (
            f"The state is not all that matters: the {found.name} predicts what happens next, "
            f"{found.strength}. Add to the state what carries over between steps."
        )
        return Finding(failed("memory", sentence), Need.MEMORY)

    def clock(self) -> Finding:
        steps = self._steps
        if length := self._untold_length():
            sentence = (
                f"Every episode that lasts {length:,} steps ends there, which the state does not "
                "show, so the model takes the end for a risk of the last action. Pass "
                f"--horizon {length} (horizon={length} in Python), or mark these ends as truncated."
            )
            return Finding(failed("clock", sentence), Need.WHOLE_EPISODES, self._causes(steps.step))
        if not (steps.has_episodes and steps.follows.any() and self.all_rows.possible):
            return skipped("clock", "The log has too few episodes of several steps to test this.")
        found = strongest(self.all_rows.signals("", [steps.first, np.log1p(steps.step)]))
        if found.chance >= SIGNIFICANCE:
            return passed("clock", "The number of the step does not predict what happens next.")
        sentence = (
            f"The number of the step in its episode predicts what happens next, {found.strength}."
            " Add the step, or a bin of it, to the state."
        )
        return Finding(failed("clock", sentence), Need.MEMORY, self._causes(steps.step))

    def drift(self, ignore: Collection[str]) -> Finding:
        if "drift" in ignore:
            return skipped("drift", "The order of the episodes is not that of time.")
        if not self.all_rows.possible:
            return skipped("drift", TOO_FEW)
        if self._sorted_by_outcome():
            return skipped("drift", "The episodes are sorted by what happened, not by time.")
        period = quantile_bins(self._steps.age, 2 * BINS)
        found = strongest(self.all_rows.signals("", [period, period >= 0.75 * period.max()]))
        if found.chance >= SIGNIFICANCE:
            return passed("drift", "The early and the late part of the log agree.")
        sentence = (
            f"The late part of the log differs from the early part, {found.strength}. The result "
            "is an average over both, and its σ includes their difference. Keep the recent rows "
            "alone, with --where, to learn what holds now. If the episodes are not in order of "
            "time, pass --ignore drift."
        )
        late, causes = period > period.max() / 2, self._causes(self._steps.age)
        return Finding(failed("drift", sentence), Need.LOWEST_RUNG, causes, late=late)

    @cached_property
    def all_rows(self) -> Dependences:
        return self._tests(slice(None))

    def _tests(self, rows: Array | slice) -> Dependences:
        """The reward is tested by itself too, as the noise of the next value can drown it."""
        steps, tests = self._steps, Dependences([self._test(rows)])
        if not steps.log.has_vector_states:
            reward = steps.log.reward.numpy()
            tests.append(
                Dependence(reward, steps.pair, steps.group, rows=rows, scale=abs(reward).max())
            )
        return tests

    def _test(self, rows: Array | slice) -> Dependence:
        """Every test runs again with each row weighted as it is in the result."""
        steps, lead = self._steps, self._lead
        weight = self._subject.signed([each.weight for each in self._subject.values])
        return Dependence(
            *(lead.approximation.surprise, steps.pair, steps.group),
            rows=rows,
            scale=abs(lead.q).max() + abs(lead.td_error).max(),
            emphases=[weight],
            tolerance=lead.approximation.tolerance,
        )

    def _causes(self, values: Array) -> tuple[Array, ...]:
        """The bins of these values, if the logging policy went by them."""
        steps, bins = self._steps, quantile_bins(values, BINS)
        return (bins,) * predicts_action(steps, steps.cell, [*shapes(bins, True)])

    def _recent_liking(self) -> Array:
        """How much the last few actions were to the policy's liking, the later ones above all."""
        steps, total = self._steps, np.zeros(len(self._steps))
        liking = self._lead.policy - mean_by(steps.cell, self._lead.policy)[steps.cell]
        for _ in range(_RECENT_STEPS):
            total = steps.before(liking + _FADING * total)
        return total

    def _untold_length(self) -> int | None:
        """The length that no episode outlasts, unless the state shows that it has come."""
        steps = self._steps
        last = steps.step == steps.step.max()
        if not steps.step.max() or not steps.ends[last].all():
            return None
        log = steps.log
        if log.has_vector_states and tells_the_end(log.state.flatten(1), log.terminated).any():
            return None
        pair = combined(steps.cell, steps.action)
        by_chance = np.log(mean_by(pair, steps.ends)[pair[last]]).sum()
        return int(steps.step.max()) + 1 if by_chance < np.log(SIGNIFICANCE / 10) else None

    def _sorted_by_outcome(self) -> bool:
        """Whether episodes that went alike stand together, as in a table that was sorted."""
        steps = self._steps
        if steps.log.time is not None or not steps.has_episodes:
            return False
        totals, pair = np.bincount(steps.episode, steps.log.reward.numpy()), steps.pair[steps.first]
        turns = np.diff(totals)[np.diff(pair) == 0]
        kinds = combined(pair, np.unique(totals, return_inverse=True)[1])
        together = np.count_nonzero(np.diff(kinds)) <= kinds.max() < len(kinds) / 4
        in_order = len(turns) > len(kinds) / 2 and ((turns >= 0).all() or (turns <= 0).all())
        longer = np.diff(np.bincount(steps.episode))
        by_length = longer.any() and ((longer >= 0).all() or (longer <= 0).all())
        return bool(together or by_length or (in_order and turns.any()))
