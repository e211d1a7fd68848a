"""In a Markov log, nothing but the state and the action predicts what happens next.

So nothing predicts the TD error within a pair: not the past, the clock or the date.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from torchup.data.evaluated import RowValues
from torchup.data.study_end import tells_the_end
from torchup.inference.auditing.dependence import Dependence, indicators, strongest
from torchup.inference.auditing.findings import TOO_FEW, Finding, Need, failed, passed, skipped
from torchup.inference.auditing.steps import BINS, Array, Steps, combined, mean_by, quantile_bins
from torchup.planning.reuse import SIGNIFICANCE

_NO_SECOND_STEP = "No row is known to follow another."


class Predictors:
    def __init__(self, steps: Steps, values: Sequence[RowValues]) -> None:
        self._steps, self._values, self._lead = steps, values, values[0]
        # Memory and drift do the most harm, and a small log shows them least. As in Schwarz's
        # criterion, the chance of a false alarm falls as 1/√n.
        self._keen = min(len(steps) ** -0.5, 0.05)

    def memory(self) -> Finding:
        steps, lead = self._steps, self._lead
        if not steps.follows.any():
            return skipped("memory", _NO_SECOND_STEP)
        if not (test := self._test(steps.follows)).possible:
            return skipped("memory", TOO_FEW)
        liking = steps.before(lead.policy - mean_by(steps.cell, lead.policy)[steps.cell])
        recent = liking
        for _ in range(BINS - 1):
            recent = liking + steps.before(recent)
        candidates = {
            "previous TD error": [steps.before(lead.surprise)],
            "previous state": [steps.before(lead.v)],
            "previous action": indicators(steps.before(steps.action, steps.action[0])),
            "run of recent actions": [recent],
        }
        found = strongest(s for name, each in candidates.items() for s in test.signals(name, each))
        if found.chance >= self._keen:
            return passed("memory", "The previous steps do not predict what happens next.")
        log = steps.log
        has_lags = any(name.endswith("_lag1") for name in (*log.features, *log.states.columns))
        remedy = (
            "its lags do not reach far enough" if has_lags else "--lags K adds the last K steps"
        )
        sentence = (
            f"The state is not all that matters: the {found.name} predicts what happens next, "
            f"{found.strength}. Add to the state what carries over; {remedy}."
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
            return Finding(failed("clock", sentence), Need.WHOLE_EPISODES)
        if not (steps.has_episodes and steps.follows.any() and self.all_rows.possible):
            return skipped("clock", "The log has too few episodes of several steps to test this.")
        found = strongest(self.all_rows.signals("", [steps.first, np.log1p(steps.step)]))
        if not found.is_clear:
            return passed("clock", "The number of the step does not predict what happens next.")
        sentence = (
            f"The number of the step in its episode predicts what happens next, {found.strength}."
            " Add the step, or a bin of it, to the state."
        )
        return Finding(failed("clock", sentence), Need.MEMORY)

    def drift(self, ignore: Collection[str], whole: Steps) -> Finding:
        """The rival is for the `whole` log, of which these rows may be a part."""
        if "drift" in ignore or self._steps.age is None or whole.age is None:
            return skipped("drift", "The order of the rows is not known to be that of time.")
        if not self.all_rows.possible:
            return skipped("drift", TOO_FEW)
        if self._sorted_by_outcome():
            return skipped("drift", "The episodes are sorted by what happened, not by time.")
        period = quantile_bins(self._steps.age, 2 * BINS)
        found = strongest(self.all_rows.signals("", [period, period >= 0.75 * period.max()]))
        if found.chance >= self._keen:
            return passed("drift", "The early and the late part of the log agree.")
        sentence = (
            f"The late part of the log differs from the early part, {found.strength}. The result "
            "is an average over both, and its interval also holds the trend's value at the end. "
            "Keep the recent rows alone, with --where, to learn what holds now. If the episodes "
            "are not in order of time, pass --ignore drift."
        )
        time = quantile_bins(whole.age, 2 * BINS)

        def at_the_end(weights: Array, logged: Array) -> Array:
            """A straight line through each pair's errors, read at the end of the last period."""
            alike = combined(whole.cell, np.where(logged, 0, 1 + whole.action))
            middle = mean_by(alike, time)[alike]
            spread = mean_by(alike, (time - middle) ** 2)[alike]
            ahead = (time.max() + 0.5 - middle) / np.where(spread > 0, spread, np.inf)
            return weights * (1 + ahead * (time - middle))

        return Finding(failed("drift", sentence), reweigh=at_the_end)

    @cached_property
    def all_rows(self) -> Dependence:
        return self._test(slice(None))

    def _test(self, rows: Array | slice) -> Dependence:
        """Of the TD error, and of it as each pair weighs in the result. A table tests the reward
        by itself too, as the noise of the next value can drown it."""
        steps, lead = self._steps, self._lead
        first, *others = (each.weight for each in self._values)
        weight = mean_by(steps.pair, first - others[0] if others else first)[steps.pair]
        outcomes, reward = [lead.surprise], steps.log.reward.numpy()
        outcomes += [] if steps.log.has_vector_states else [reward]
        outcomes += [each * weight / (abs(weight).max() or 1) for each in outcomes]
        scale = abs(lead.v).max() + abs(lead.surprise).max()
        return Dependence(steps, outcomes, steps.pair, rows=rows, scale=scale, misfit=lead.misfit)

    def _untold_length(self) -> int | None:
        """The length that no episode outlasts, unless the state shows that it has come."""
        steps, log = self._steps, self._steps.log
        last = steps.step == steps.step.max()
        if steps.horizon or not steps.step.max() or not steps.ends[last].all():
            return None
        if log.has_vector_states and tells_the_end(log.state.flatten(1), log.terminated).any():
            return None
        by_chance = np.log(mean_by(steps.pair, steps.ends)[steps.pair[last]]).sum()
        # The longest episode ends at its last step, whatever the chance of that.
        is_clear = by_chance * (1 - 1 / last.sum()) < np.log(SIGNIFICANCE)
        return int(steps.step.max()) + 1 if is_clear else None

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
