"""What else the log shows of the causes of actions and outcomes."""

import difflib
import warnings
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from torchup.assessment.auditing.dependence import Dependences, indicators, shapes, strongest
from torchup.assessment.auditing.findings import (
    SIGNIFICANCE,
    TOO_FEW,
    Finding,
    Need,
    failed,
    passed,
    skipped,
)
from torchup.assessment.auditing.propensities import frequencies, predicts_action
from torchup.assessment.auditing.steps import BINS, Array, Steps, combined, mean_by, quantile_bins
from torchup.data.other_columns import Column
from torchup.errors import TorchupWarning, first_few

_LEAST_CLARITY = 0.2
_MOST_CAUSES, _LEAST_OWNERS, _LEAST_SHARED_ROWS = 3, 10, 5


class Causes:
    """`tests` are those of the TD error and the reward, on all rows."""

    def __init__(self, steps: Steps, tests: Dependences) -> None:
        self._steps, self._tests = steps, tests

    def columns(self, ignore: Collection[str]) -> Finding:
        steps, unused = self._steps, _unused(self._steps, ignore)
        if not unused or not self._tests.possible:
            return skipped("columns", TOO_FEW if unused else "The log has no unused columns.")
        classes = {name: _classes(column) for name, column in unused.items()}
        signals = (
            strongest(self._tests.signals(name, shapes(*each))) for name, each in classes.items()
        )
        found = sorted(
            (s for s in signals if s.chance < SIGNIFICANCE / len(unused)), key=lambda s: -s.z
        )
        if not found:
            return passed("columns", "No unused column predicts what happens next.")
        both = [
            each
            for each in found * (steps.propensity is None)
            if predicts_action(steps, self._cell, [*shapes(*classes[each.name])])
        ]
        if both:
            sentence = (
                "Unused columns predict both the action and what happens next: "
                f"{first_few([s.name for s in both])}, the first {both[0].strength}. If the action "
                "was chosen by them, the model mistakes their effect for the action's, so add them "
                "to the state. If they are results of the action, name them with --ignore."
            )
        else:
            sentence = (
                f"Unused columns predict what happens next: {first_few([s.name for s in found])}, "
                f"the first {found[0].strength}. Those known before the action are candidates "
                "for the state."
            )
        owners = {s.name: own for s in found if (own := self._owner(unused[s.name])) is not None}
        if owners:
            sentence += f" If {first_few(owners, 1)} owns several episodes, pass it as --unit."
        causes = tuple(classes[each.name][0] for each in both[:_MOST_CAUSES])
        check = failed("columns", sentence)
        return Finding(check, Need.LOWEST_RUNG, possible_causes=causes, owners=(*owners.values(),))

    def hidden_cause(self) -> Finding:
        """Other rows' actions cannot cause a row's outcome, so a link shows a common cause."""
        steps, found = self._steps, {}
        if steps.propensity is not None:
            return skipped("hidden cause", "The logged propensities allow for any such cause.")
        for taken in [*indicators(steps.action)][:2] * self._tests.possible:
            surplus = taken - mean_by(self._cell, taken)[self._cell]
            for name, (others, tested) in self._habits(surplus):
                if (signal := strongest(self._tests.signals(name, [tested]))).z:
                    found[signal] = others, surplus
        if not found:
            return skipped("hidden cause", "Too few rows share a unit or a time to test this.")
        gravest = min(found, key=lambda signal: signal.chance)
        if gravest.chance * len(found) >= SIGNIFICANCE:
            return passed("hidden cause", "Actions in other rows do not predict what happens next.")
        sentence = (
            f"The {gravest.name} predict what happens next, {gravest.strength}. They cannot cause "
            "it, so something outside the state drives both the actions and the outcomes. Add it "
            "to the state, or log the propensities."
        )
        # A few other rows show the cause only dimly, so allowing for them removes only this share.
        others, surplus = found[gravest]
        clarity = float(np.clip(others @ surplus / (others @ others), _LEAST_CLARITY, 1))
        causes = (quantile_bins(others, BINS // 2),)
        check = failed("hidden cause", sentence)
        return Finding(check, Need.LOWEST_RUNG, possible_causes=causes, clarity=clarity)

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
        found = strongest(self._tests.signals("", [steps.propensity]))
        if found.chance >= SIGNIFICANCE:
            return passed("propensity", "The propensities do not predict what happens next.")
        sentence = (
            f"The propensities predict what happens next, {found.strength}, so the logging "
            "policy saw more than the state. Add what it saw to the state, if you can."
        )
        return Finding(failed("propensity", sentence), Need.LOWEST_RUNG)

    @cached_property
    def _cell(self) -> Array:
        return combined(self._steps.cell, self._steps.previous_action)

    def _habits(self, surplus: Array) -> Iterator[tuple[str, tuple[Array, Array]]]:
        """How much more often other rows take an action: all of them, and those fit for a test.

        Of a unit's rows only the later ones are fit, as the earlier actions may have an effect.
        They are summed, since a mean would depend on when the episode ends.
        """
        steps = self._steps
        if steps.has_owners:
            owner, order = steps.cluster, np.argsort(steps.cluster, kind="stable")
            later, sums = np.empty_like(surplus), surplus[order].cumsum()
            later[order] = sums[(np.bincount(owner).cumsum() - 1)[owner[order]]] - sums
            yield "later actions of the same unit", (_of_others(owner, surplus), later)
        if steps.log.time is not None:
            times, moment = np.unique(steps.log.time.numpy(), return_inverse=True)
            if len(times) * _LEAST_SHARED_ROWS <= len(steps):
                others = _of_others(moment, surplus)
                yield "actions of other rows at the same time", (others, others)

    def _owner(self, column: Column) -> Array | None:
        """A column's values as numbers from 0, if there are many and each has whole units."""
        steps, values = self._steps, np.nan_to_num(column.values.numpy(), nan=-1)
        names, owner = np.unique(values, return_inverse=True)
        units = steps.cluster.max() + 1
        is_owner = (
            _LEAST_OWNERS <= len(names) <= units / 2
            and combined(steps.cluster, owner).max() < units
        )
        return owner if is_owner else None


def _of_others(group: Array, values: Array) -> Array:
    """The mean of the other rows of each row's group."""
    return (np.bincount(group, values)[group] - values) / (np.bincount(group) - 1).clip(min=1)[
        group
    ]


def _unused(steps: Steps, ignore: Collection[str]) -> dict[str, Column]:
    columns, passed_over = steps.log.other_columns, {name.lower() for name in ignore}
    known = [name.lower() for name in columns]
    for name in passed_over.difference(known):
        if close := difflib.get_close_matches(name, [*set(known) - passed_over], 1, 0.8):
            message = f"There is no unused column {name!r} to ignore. Did you mean {close[0]!r}?"
            warnings.warn(message, TorchupWarning, stacklevel=2)
    return {
        name: column
        for name, column in columns.items()
        if name.lower() not in passed_over and not name.lower().startswith("next")
    }


def _classes(column: Column) -> tuple[Array, bool]:
    """A column as a few classes of rows, missing values apart, and whether they are ordered."""
    values = column.values.numpy()
    if column.labels is not None:
        place = np.argsort(-np.bincount(values + 1), kind="stable").argsort()
        return place[values + 1].clip(max=BINS - 1), False
    classes, known = np.zeros(len(values), np.int64), ~np.isnan(values)
    if known.any():
        classes[known] = 1 + quantile_bins(values[known], BINS)
    return classes, True
