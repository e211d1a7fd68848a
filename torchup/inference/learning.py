"""Learn a policy, so that every row both teaches and judges.

Each kind of policy is learned on four folds and judged on the fifth, in turn. The kind is chosen by
that held-out return, and then learned from all rows.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import Evaluated
from torchup.data.fingerprint import stamped
from torchup.data.folds import FOLDS, Folds
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError, TorchupError, TorchupWarning
from torchup.inference.crossing import Crossing, spread_of
from torchup.inference.evaluators import CrossFit, Evaluator
from torchup.inference.fit import Fit
from torchup.inference.measuring import Standards, measure
from torchup.inference.table_search import TableSearch
from torchup.inference.wishes import CANNOT_KEEP, LOGGED, SINGLE, Wishes
from torchup.learners.table import Table
from torchup.policies.rules import Rules, spelled_out

if TYPE_CHECKING:
    from torchup.inference.feature_search import FeatureSearch


@dataclass(frozen=True)
class Split:
    """How a log was dealt to folds.

    Attributes:
        by: "unit" or "episode"; "block" for long runs; "transition" for rows in no order of time.
        learning: the number of transitions that a fold's policy is learned from, on average.
        assessing: the number that judge one, which is all.
    """

    by: str
    learning: int
    assessing: int
    folds: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Learning:
    """What "learn" found.

    Attributes:
        policy: the one to use, learned from all rows.
        kind: "logged", "one action", "tree of depth D", "flexible" or "flexible, by chance".
        candidates: each kind's held-out gain over the logged policy.

    `by_fold` and `luck` are the engine's own, and make a `Crossing`.
    """

    policy: Any
    kind: str
    candidates: Mapping[str, Estimate]
    split: Split
    by_fold: Sequence[Any]
    luck: float


def is_learn(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "learn"


def may_be_searched(policy: Any) -> bool:
    """A few rules cannot follow the noise of each state, and "learn" is assessed on other rows."""
    return not isinstance(spelled_out(policy), Rules | Learning)


def learn(
    evaluator: Evaluator, wishes: Wishes, *, seed: int, standards: Standards
) -> tuple[Learning, Evaluator]:
    """A policy, and the evaluator whose rows know the folds that chose it."""
    if not isinstance(given := evaluator.given, Transitions):
        raise InputError(
            '"learn" splits the log, so it needs the log itself with its transitions, not '
            "its statistics or a saved model."
        )
    if given.continuous_actions:
        raise InputError('"learn" needs discrete actions.')
    evaluator, search = _dealt(evaluator, wishes, seed)
    log: Any = evaluator.log
    count = int(log.fold.max()) + 1
    # The warnings would speak of policies that nobody gets.
    with warnings.catch_warnings(action="ignore", category=TorchupWarning):
        found = []
        for fold in (None, *range(count)):
            found.append(search.candidates(fold))
            if wishes.progress is not None:
                wishes.progress(len(found), count + 1)
        whole, *by_fold = found
        logged, kinds = evaluator.evaluate(LOGGED), [k for k in whole if all(k in x for x in found)]
        viable = _viable(search.judge, kinds, by_fold)
        crossings = {kind: Crossing(parts, log, logged) for kind, parts in viable.items()}
        gains = {kind: each.gain(logged) for kind, each in crossings.items()}
        luck = {x: _luck(x, [*gains], log.n_actions, search.cautious) for x in (*gains, LOGGED)}
        kind = _choose(crossings, gains, luck, search, standards)
    stay = Rules({}, otherwise=LOGGED)
    policy, size = search.handed_over(whole.get(kind, stay)), int(log.repeats.sum())
    by = "transition" if (units := Units.of(log)).are_rows else units.kind
    learning = Learning(
        policy=stamped(policy, given),
        kind=kind,
        candidates=gains,
        split=Split(by, round(size * (count - 1) / count), size, count),
        by_fold=[*(each.get(kind, stay) for each in by_fold), policy],
        luck=luck[kind],
    )
    return learning, evaluator


def evaluated(evaluator: Evaluator, policy: Any) -> Evaluated:
    """Any policy. A `Learning` is judged by the rows that did not choose it."""
    if not isinstance(policy, Learning):
        return evaluator.evaluate(policy)
    # The last one is the policy before it was stamped with this log, which would then refuse it.
    *by_fold, final = policy.by_fold
    whole = evaluator.evaluate(final)
    if policy.kind == LOGGED:
        return whole
    if isinstance(evaluator, CrossFit) and isinstance(whole, Fit):
        from torchup.inference.feature_search import following

        evaluator = following(evaluator, whole)
    with warnings.catch_warnings(action="ignore", category=TorchupWarning):
        parts = _each_once(evaluator, by_fold, {})
    log: Any = evaluator.log
    usual = evaluator.evaluate(LOGGED) if isinstance(evaluator, Table) else None
    return Crossing(parts, log.sample(), usual, policy.luck).handing_over(whole)


def _dealt(evaluator: Any, wishes: Wishes, seed: int) -> tuple[Any, "TableSearch | FeatureSearch"]:
    """The evaluator of rows that know their fold, and its search."""
    if isinstance(evaluator, Table):
        evaluator.check_can_choose()
        log = _with_folds(evaluator.log, FOLDS, seed)
        given: Any = evaluator.given
        table = replace(
            evaluator,
            log=log,
            given=given.with_fields(fold=log.fold) if len(given) == len(log) else log,
        )
        return table, TableSearch(table, log, wishes)
    from torchup.inference.feature_search import FeatureSearch
    from torchup.learners.stages import Stages

    task = evaluator.task
    if task.folds.count < 2:
        raise InputError('"learn" needs at least two folds.')
    # Over many steps, each fold costs a whole fit of its own.
    count = task.folds.count if isinstance(evaluator.recipe, Stages) else 2
    log = task.log.with_fields(fold=torch.from_numpy(task.folds.fold % count))
    if count < task.folds.count:
        log = _with_folds(task.log, count, seed)
    task = replace(task, order=replace(task.order, log=log))
    evaluator = replace(evaluator, given=log, task=task)
    return evaluator, FeatureSearch(evaluator, wishes)


def _with_folds(log: Any, count: int, seed: int) -> Transitions:
    """A row that counts several independent observations is shared out among the folds."""
    if log.count is None or Units.of(log).count is not None:
        return log.with_fields(fold=torch.from_numpy(Folds.of(log, count=count, seed=seed).fold))
    shares = np.random.default_rng(seed).multinomial(log.count.numpy(), np.full(count, 1 / count))
    row, fold = shares.nonzero()
    folds, fold = np.unique(fold, return_inverse=True)
    if len(folds) < 2:
        raise InputError("The log is too short to learn on one part and assess on another.")
    counts = torch.from_numpy(shares[shares > 0])
    return log[torch.from_numpy(row)].with_fields(count=counts, fold=torch.from_numpy(fold))


def _viable(
    judge: Evaluator, kinds: list[str], by_fold: list[dict[str, Any]]
) -> dict[str, list[Evaluated]]:
    found, known = {}, dict[Any, Evaluated]()
    failure: TorchupError = InputError(CANNOT_KEEP)
    for kind in kinds:
        try:
            found[kind] = _each_once(judge, [each[kind] for each in by_fold], known)
        except TorchupError as error:  # Such as episodes that never end.
            failure = error
    if not found:
        raise failure
    return found


def _each_once(evaluator: Any, policies: Sequence[Any], known: dict[Any, Any]) -> list[Evaluated]:
    """Folds often agree on their rules, which are then evaluated once."""
    keys = [repr(policy) if isinstance(policy, Rules) else id(policy) for policy in policies]
    for key, policy in zip(keys, policies, strict=True):
        if key not in known:
            known[key] = evaluator.evaluate(policy)
    return [known[key] for key in keys]


def _choose(
    crossings: Mapping[str, Crossing],
    gains: Mapping[str, Estimate],
    luck: Mapping[str, float],
    search: "TableSearch | FeatureSearch",
    standards: Standards,
) -> str:
    """The simplest kind within one σ of the best (Breiman and others, 1984).

    To replace the logged policy takes a gain of ξσ, unless that policy is a mere lottery. To
    replace a kind that is cautious by itself takes a gain beyond luck, and no worse a verdict.
    """
    if (wishes := search.wishes).search is not None:
        return next(iter(gains))
    may_stay = not (wishes.restricts or search.logged_at_random)
    cautious = search.cautious if search.cautious in gains else None

    @cache
    def survives_the_audit(kind: str) -> bool:
        own: Any = replace(crossings[kind], luck=luck[kind])
        measured = measure(own.log, (own.handing_over(own.parts[0]), own.usual), standards)
        return bool(measured.estimate.interval()[0] > 0)

    def will_do(kind: str) -> bool:
        if cautious is None:
            return not may_stay or bool(gains[kind].value > wishes.xi * gains[kind].std)
        is_clear = bool(gains[kind].value > luck[kind] * gains[kind].std)
        return kind == cautious or (
            is_clear and (survives_the_audit(kind) or not survives_the_audit(cautious))
        )

    best = next(filter(will_do, sorted(gains, key=lambda x: -float(gains[x].value))), None)
    if best is None or (may_stay and gains[best].value < -gains[best].std):
        return LOGGED

    def ties(kind: str) -> bool:
        lead = crossings[best].influence - crossings[kind].influence
        # Nearly equal policies differ with a tiny σ, and one of them often leads by that much.
        least = 0.0 if cautious else float(gains[best].std)
        return bool(lead.value <= spread_of(lead, crossings[best].log).clamp(min=least))

    return next(kind for kind in gains if ties(kind) and will_do(kind))


def _luck(kind: str, kinds: list[str], n_actions: int, cautious: str | None) -> float:
    """By Bonferroni's rule, over the pairs of actions and over the kinds.

    Where no action matters, one fold's noise meets another's twice, as teacher and as judge. That
    doubles the variance of a policy which follows the noise. A cautious kind has no rival, and the
    others only copy it.
    """
    pairs, rivals = max(math.comb(n_actions, 2), 1), len(set(kinds) - {SINGLE} or kinds)
    if kind == SINGLE:
        return normal_quantile(1 - 0.05 / (2 * pairs))
    rivals = 1 if kind == cautious else rivals if cautious in kinds else rivals * pairs
    return 2**0.5 * normal_quantile(1 - 0.05 / rivals)
