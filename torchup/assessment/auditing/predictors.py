"""In a Markov log, nothing but the state and the action predicts what happens next.

So nothing predicts the TD error within a pair: not the past, the clock, the date or a column.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from torchup.assessment.auditing.dependence import (
    Dependence,
    Dependences,
    Signal,
    indicators,
    strongest,
)
from torchup.assessment.auditing.findings import Finding, Need, failed, passed, skipped
from torchup.assessment.auditing.ladder import Subject
from torchup.assessment.auditing.propensities import frequencies, predicts_action
from torchup.assessment.auditing.steps import Array, Steps, combined, mean_by, quantile_bins
from torchup.data.other_columns import Column
from torchup.data.study_end import tells_the_end
from torchup.errors import first_few

# The share of Markov logs on which a check may fail by chance. Memory does the most harm.
SIGNIFICANCE, _MEMORY_SIGNIFICANCE = 0.005, 0.01
_RECENT_STEPS, _FADING = 8, 0.8
_BINS, _MOST_CAUSES, _LEAST_EQUAL_ENDS = 8, 3, 5
_TOO_FEW = "The log is too small to test this."


def _strength(signal: Signal) -> str:
    return f"by about {signal.size:.2g} a step ({signal.z:.1f} standard errors)"


class Predictors:
    def __init__(self, steps: Steps, subject: Subject) -> None:
        self._steps, self._subject, self._lead = steps, subject, subject.values[0]

    def memory(self) -> Finding:
        steps, lead = self._steps, self._lead
        if not steps.follows.any():
            return skipped("memory", "No episode has a second step.")
        if not (test := self._tests(steps.follows)).possible:
            return skipped("memory", _TOO_FEW)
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
            f"{_strength(found)}. Add to the state what carries over between steps."
        )
        return Finding(failed("memory", sentence), Need.MEMORY)

    def clock(self) -> Finding:
        steps = self._steps
        if length := self._untold_length():
            sentence = (
                f"Every episode that ends does so after {length:,} steps, which the state does not "
                "show, so the model takes the end for a risk of the last action. Pass "
                f"--horizon {length} (horizon={length} in Python), or mark these ends as truncated."
            )
            return Finding(failed("clock", sentence), Need.WHOLE_EPISODES, self._causes(steps.step))
        if not (steps.has_episodes and steps.follows.any() and self._all_rows.possible):
            return skipped("clock", "The log has too few episodes of several steps to test this.")
        found = strongest(self._all_rows.signals("", [steps.first, np.log1p(steps.step)]))
        if found.chance >= SIGNIFICANCE:
            return passed("clock", "The number of the step does not predict what happens next.")
        sentence = (
            f"The number of the step in its episode predicts what happens next, {_strength(found)}."
            " Add the step, or a bin of it, to the state."
        )
        return Finding(failed("clock", sentence), Need.MEMORY, self._causes(steps.step))

    def drift(self) -> Finding:
        if not self._all_rows.possible:
            return skipped("drift", _TOO_FEW)
        if self._sorted_by_outcome():
            return skipped("drift", "The episodes are sorted by what happened, not by time.")
        period = quantile_bins(self._steps.age, 2 * _BINS)
        found = strongest(self._all_rows.signals("", [period, period >= 0.75 * period.max()]))
        if found.chance >= SIGNIFICANCE:
            return passed("drift", "The early and the late part of the log agree.")
        sentence = (
            f"The late part of the log differs from the early part, {_strength(found)}. The result "
            "is an average over both, and its σ includes their difference. Keep the recent rows "
            "alone, with --where, to learn what holds now."
        )
        late, causes = period > period.max() / 2, self._causes(self._steps.age)
        return Finding(failed("drift", sentence), Need.LOWEST_RUNG, causes, late=late)

    def columns(self, ignore: Collection[str]) -> Finding:
        steps, passed_over = self._steps, {name.lower() for name in ignore}
        unused = {
            name: _classes(column)
            for name, column in steps.log.other_columns.items()
            if name.lower() not in passed_over and not name.lower().startswith("next")
        }
        if not unused or not self._all_rows.possible:
            return skipped("columns", _TOO_FEW if unused else "The log has no unused columns.")
        signals = [
            strongest(self._all_rows.signals(name, _shapes(*each))) for name, each in unused.items()
        ]
        found = sorted(
            (s for s in signals if s.chance < SIGNIFICANCE / len(unused)), key=lambda s: -s.z
        )
        if not found:
            return passed("columns", "No unused column predicts what happens next.")
        cell = combined(steps.cell, steps.previous_action)
        both = [s for s in found if predicts_action(steps, cell, [*_shapes(*unused[s.name])])]
        if not both or steps.propensity is not None:
            sentence = (
                f"Unused columns predict what happens next: {first_few([s.name for s in found])}, "
                f"the first {_strength(found[0])}. Those known before the action are candidates "
                "for the state."
            )
            return Finding(failed("columns", sentence), Need.LOWEST_RUNG)
        sentence = (
            "Unused columns predict both the action and what happens next: "
            f"{first_few([s.name for s in both])}, the first {_strength(both[0])}. If the action "
            "was chosen by them, the model mistakes their effect for the action's, so add them to "
            "the state. If they are results of the action, name them with --ignore."
        )
        causes = tuple(unused[each.name][0] for each in both[:_MOST_CAUSES])
        return Finding(failed("columns", sentence), Need.LOWEST_RUNG, possible_causes=causes)

    def propensity(self) -> Finding:
        steps = self._steps
        if steps.propensity is None:
            return skipped("propensity", "The log has no propensities, so they are estimated.")
        # Right propensities give any policy's weights a mean of at most 1.
        ratio = frequencies(steps.cell, steps.action) / steps.propensity
        by_group = mean_by(steps.group, ratio)[np.bincount(steps.group) > 0]
        if ratio.mean() - 3 * by_group.std() / np.sqrt(len(by_group)) > 1.1:
            sentence = (
                f"The propensities do not fit how often the actions occur: their weights average "
                f"{ratio.mean():.2f}, not 1. Each must be the chance of its own row's action."
            )
            return Finding(failed("propensity", sentence), Need.MORE_THAN_THE_LOG_HAS)
        found = strongest(self._all_rows.signals("", [steps.propensity]))
        if found.chance >= SIGNIFICANCE:
            return passed("propensity", "The propensities do not predict what happens next.")
        sentence = (
            f"The propensities predict what happens next, {_strength(found)}, so the logging "
            "policy saw more than the state. Add what it saw to the state, if you can."
        )
        return Finding(failed("propensity", sentence), Need.LOWEST_RUNG)

    @cached_property
    def _all_rows(self) -> Dependences:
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
        steps, bins = self._steps, quantile_bins(values, _BINS)
        return (bins,) * predicts_action(steps, steps.cell, [*_shapes(bins, True)])

    def _recent_liking(self) -> Array:
        """How much the last few actions were to the policy's liking, the later ones above all."""
        steps, total = self._steps, np.zeros(len(self._steps))
        liking = self._lead.policy - mean_by(steps.cell, self._lead.policy)[steps.cell]
        for _ in range(_RECENT_STEPS):
            total = steps.before(liking + _FADING * total)
        return total

    def _untold_length(self) -> int | None:
        """The one length at which episodes end, unless the state shows that it has come."""
        steps = self._steps
        last = steps.step[steps.ends]
        if len(last) < _LEAST_EQUAL_ENDS or not 0 < last.min() == steps.step.max():
            return None
        log = steps.log
        if log.has_vector_states and tells_the_end(log.state.flatten(1), log.terminated).any():
            return None
        ending = mean_by(combined(steps.cell, steps.action), steps.ends)
        return int(last[0]) + 1 if ((ending > 0) & (ending < 1)).any() else None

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
        return bool(together or (in_order and turns.any()))


def _classes(column: Column) -> tuple[Array, bool]:
    """A column as a few classes of rows, missing values apart, and whether they are ordered."""
    values = column.values.numpy()
    if column.labels is not None:
        place = np.argsort(-np.bincount(values + 1), kind="stable").argsort()
        return place[values + 1].clip(max=_BINS - 1), False
    classes, known = np.zeros(len(values), np.int64), ~np.isnan(values)
    if known.any():
        classes[known] = 1 + quantile_bins(values[known], _BINS)
    return classes, True


def _shapes(classes: Array, ordered: bool) -> Iterator[Array] | Sequence[Array]:
    """The predictors that stand for some classes: a slope and a bend, or an indicator each."""
    return [classes, (classes - classes.mean()) ** 2] if ordered else indicators(classes)
