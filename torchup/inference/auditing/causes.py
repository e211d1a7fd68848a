"""What else the log shows of the causes of actions and outcomes."""

import difflib
import warnings
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from torchup.data.evaluated import RowValues
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import TorchupWarning, first_few
from torchup.inference.auditing.dependence import (
    TOO_FEW,
    indicators,
    predicts_action,
    shapes,
    strongest,
)
from torchup.inference.auditing.findings import Case, Finding, Need, failed, passed, skipped
from torchup.inference.auditing.steps import (
    BINS,
    LEAST_EPISODES,
    Array,
    Steps,
    combined,
    mean_by,
    quantile_bins,
)
from torchup.inference.propensities import left_out, misfit
from torchup.planning.reuse import SIGNIFICANCE
from torchup.planning.thin import NOTABLE_SHARE, WIDESPREAD

_KNOWN_CHANCES = "The chances of the actions are known, so no other cause of them matters."


def propensities_fit(log: Transitions, policies: Sequence[RowValues]) -> Finding:
    """Known chances must fit the actions, and give every policy's action some chance."""
    if log.propensity is None or log.continuous_actions:
        return skipped("propensity", "The log has no propensities, so they are estimated.")
    if sentence := misfit(log):
        return failed("propensity", sentence, Need.MORE_THAN_THE_LOG_HAS)
    share = max(left_out(log, each.policy, each.logged) for each in policies)
    if share < NOTABLE_SHARE:
        return passed(
            "propensity", "The propensities fit how often the actions occur.", guessed=share
        )
    sentence = (
        f"By the propensities, the policy's action had no chance in {share:.0%} of the cases. "
        "Either they are too high, or some cases always got another action: leave those out with "
        "--where, or leave them as they are logged."
    )
    need = Need.MORE_THAN_THE_LOG_HAS if share > WIDESPREAD else Need.NOTHING
    return failed("propensity", sentence, need, guessed=share)


def propensities(case: Case) -> Finding:
    return propensities_fit(case.subject.steps.log, case.subject.values)


def columns(case: Case) -> Finding:
    steps, unused = case.steps, _unused(case.steps, case.ignore)
    if not unused or not case.test.possible:
        return skipped("columns", TOO_FEW if unused else "The log has no unused columns.")
    tested = {name: shapes(*_classes(column, BINS)) for name, column in unused.items()}
    signals = (strongest(case.test.signals(name, each)) for name, each in tested.items())
    found = [each for each in signals if each.chance < SIGNIFICANCE / len(unused)]
    found.sort(key=lambda signal: -signal.z)
    of_action = [x for x in found if predicts_action(steps, steps.situation, tested[x.name])]
    causes = [] if steps.has_propensities else of_action
    # Where whole groups got one action, chances that are known for each row hide that.
    grouping = of_action if steps.has_propensities or steps.units.are_rows else found
    owners = {x.name: own for x in grouping if (own := _owner(steps, unused[x.name])) is not None}
    names, sentences = first_few([each.name for each in causes or found]), []
    if causes:
        sentences.append(
            f"Unused columns predict both the action and what happens next: {names}, the first "
            f"{causes[0].strength}. The interval also holds the result that allows for them. "
            "If the action was chosen by them, add them to the state. If they are results of "
            "the action, name them with --ignore; if it was drawn by lot, pass --randomised."
        )
    if owners:
        sentences.append(
            f"Units with the same {first_few(owners, 1)} err together, and the interval allows "
            "for that. If it owns several of them, pass it as --unit."
        )
    if not sentences:
        said = f"Unused columns predict what happens next, but bias nothing: {names}."
        return passed("columns", said if found else "No unused column predicts the outcome.")
    fine = max(BINS, round(len(steps) ** (1 / 3)))
    classes = [_classes(unused[each.name], fine)[0] for each in causes]
    explained = _explained_by(case, classes) if causes else None
    owner = next(iter(owners.values()), None)
    return failed("columns", " ".join(sentences), explained=explained, owner=owner)


def hidden_cause(case: Case) -> Finding:
    """Other rows' actions cannot cause a row's outcome, so a link shows a common cause."""
    steps, found = case.steps, {}
    if steps.has_propensities:
        return skipped("hidden cause", _KNOWN_CHANCES)
    for taken in indicators(steps.action)[:2] if case.test.possible else ():
        for name, others, tested, surplus in _habits(steps, taken):
            if (signal := strongest(case.test.signals(name, [tested]))).z:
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
    clarity = np.clip(others @ surplus / (others @ others), len(steps) ** -0.5, 1)
    explained = _explained_by(case, [quantile_bins(others, BINS)]) / clarity
    return failed("hidden cause", sentence, explained=explained)


def _explained_by(case: Case, classes: Sequence[Array]) -> Array:
    """(N,) what these classes add to the TD error beside the state and the action.

    It has the mean 0 in each state, so Σ w times it is the bias from leaving them out.
    """
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    steps, row = case.steps, np.arange(len(case.steps))
    blocks = [sparse.csr_array((np.ones(len(row)), (row, x))) for x in (*classes, steps.pair)]
    design = sparse.hstack(blocks if steps.basis is None else [*blocks, steps.basis], "csr")
    size = 1 / np.sqrt((design**2).sum(0)).clip(min=1)
    slopes = size * lsqr(design * size, case.values[0].surprise, atol=1e-8, btol=1e-8)[0]
    own = sparse.hstack(blocks[:-1], "csr")
    effect = steps.unexplained(own @ slopes[: own.shape[1]])
    return effect - mean_by(steps.cell, effect)[steps.cell]


def _habits(steps: Steps, taken: Array) -> Iterator[tuple[str, Array, Array, Array]]:
    """How much more often other rows take an action: all of them, and those fit for a test.

    Of a unit's rows only the later ones are fit, as the earlier actions may have an effect.
    They are summed, since a mean would depend on when the episode ends.
    """
    has_owners = steps.units.kind in ("unit", "episode") and not steps.units.are_rows
    if not has_owners and steps.log.time is None:
        return
    surplus = _surplus(steps, taken)
    if has_owners and steps.in_time:
        owner, order = steps.unit, np.argsort(steps.unit, kind="stable")
        later, sums = np.empty_like(surplus), surplus[order].cumsum()
        later[order] = sums[(np.bincount(owner).cumsum() - 1)[owner[order]]] - sums
        yield "later actions of the same unit", _of_others(owner, surplus), later, surplus
    if steps.log.time is not None:
        others = _of_others(np.unique(steps.log.time.numpy(), return_inverse=True)[1], surplus)
        yield "actions of other rows at the same time", others, others, surplus


def _surplus(steps: Steps, taken: Array) -> Array:
    """An action less its chance in the row's state, stage and previous action.

    A TD error depends on the next state, so the next row's surplus must not. A fit to all
    stages at once would leave a part that does.
    """
    surplus = taken - mean_by(steps.situation, taken)[steps.situation]
    if steps.basis is not None:
        stage = combined(quantile_bins(steps.cell, BINS), steps.previous_action)
        for rows in (stage == each for each in range(stage.max() + 1)):
            basis = steps.basis[rows].astype(np.float64)
            slopes = np.linalg.lstsq(basis.T @ basis, surplus[rows] @ basis, rcond=None)[0]
            surplus[rows] -= basis @ slopes
    return surplus


def _owner(steps: Steps, column: Column) -> Array | None:
    """A column's values as numbers from 0, if there are many and each has whole units.

    Among single rows, every column would pass for an owner.
    """
    values = np.nan_to_num(column.values.numpy(), nan=-1)
    if steps.units.are_rows and column.labels is None:
        return None
    names, owner = np.unique(values, return_inverse=True)
    units = steps.unit.max() + 1
    is_many = LEAST_EPISODES / 2 <= len(names) <= units / 2
    return owner if is_many and combined(steps.unit, owner).max() < units else None


def _of_others(group: Array, values: Array) -> Array:
    """The mean of the other rows of each row's group."""
    others = (np.bincount(group) - 1).clip(min=1)
    return (np.bincount(group, values)[group] - values) / others[group]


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


def _classes(column: Column, bins: int) -> tuple[Array, bool]:
    """A column as classes of rows, missing values apart, and whether they are ordered."""
    values = column.values.numpy()
    if column.labels is not None:
        return combined(values + 1), False
    classes, known = np.zeros(len(values), np.int64), ~np.isnan(values)
    if known.any():
        classes[known] = 1 + quantile_bins(values[known], bins)
    return classes, True
