"""Is the new policy better than the old one?"""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated, ThinData
from torchup.data.folds import Progress
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError, TorchupWarning
from torchup.inference.auditing.result import Audit
from torchup.inference.doubts import Robustness, robustness, unseen_outcome
from torchup.inference.evaluators import Evaluator, evaluator_for
from torchup.inference.fit import Fit
from torchup.inference.guards import FITS_THE_NOISE, VERDICTS, Guard, judge, pick, reason_for
from torchup.inference.learning import Learning, Split, evaluated, is_learn, learn, may_be_searched
from torchup.inference.measuring import Measured, Standards, measure
from torchup.inference.side_results import (
    SideResult,
    by_outcome,
    by_subgroup,
    check_side_questions,
    outcome_columns,
)
from torchup.inference.wishes import LOGGED, Wishes
from torchup.inference.wording import learned_text, method_text
from torchup.learners.table import Data, Table
from torchup.planning.solution import Solution
from torchup.policies.rules import spelled_out

Assessed = TypeVar("Assessed", bound=Evaluated)
REUSE_GUARDS = ("reused log", "fits the noise")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Generic[Assessed]):
    """The result of `compare`, on a table or on features. Every tensor is (*batch,).

    Attributes:
        gain: the new policy's expected return less the old one's, with its paired σ. Like the two
            returns, it is the figure to act on.
        audit: the checks, what the interval allows for, and what the model alone says.
        direction: the verdict as a number: 1 for better, −1 for worse, 0 for cannot tell.
        guards: the named reasons to withhold a verdict, each with where it applies.
        new, old: the two policies, evaluated on the data that assess them. Their own
            `expected_return()` is not audited, so act on `new_return` and `old_return`.
        level: the probability that the verdict's interval holds.
        optimistic: whether a policy was learned on these data, or fits their noise.
        learning: what "learn" found, with the `policy` to use; otherwise None.
        stated: the new policy as it was given, or as it was learned.
        also, by: the gain in each further outcome, and in each subgroup, that was asked for.
    """

    gain: Estimate
    audit: Audit
    direction: Tensor
    guards: tuple[Guard, ...]
    level: float
    new: Assessed
    old: Assessed
    new_return: Estimate
    old_return: Estimate
    optimistic: Tensor
    learning: Learning | None
    stated: Any
    also: Mapping[str, SideResult]
    by: Mapping[Any, SideResult]
    _measured: Measured

    def __repr__(self) -> str:
        if self.direction.ndim:
            return f"Comparison(batch {tuple(self.direction.shape)})"
        return f"Comparison({self.verdict}: gain {self.gain}, by {self.method})"

    @property
    def verdict(self) -> Any:
        """`better`, `worse` or `cannot tell`; nested tuples of them for a batch."""
        return pick(VERDICTS, self.direction + 1)

    @property
    def reason(self) -> Any:
        """Why, in a sentence: the first guard's that applies. It is nested like `verdict`."""
        return reason_for(self.direction, self.guards, assumes_markov=self.audit.assumes_markov)

    @property
    def method(self) -> str:
        """What supplied Q and the weights, in words."""
        return method_text(self.new)

    @property
    def learned(self) -> Any:
        """The policy that "learn" hands over: `Rules`, a table by label, or a flexible one."""
        return self.learning and self.learning.policy

    @property
    def split(self) -> Split | None:
        """How "learn" dealt the log to folds."""
        return None if self.learning is None else self.learning.split

    @property
    def units(self) -> Units:
        """What σ takes to be independent, and how many of them there are."""
        return self.audit.units

    @property
    def new_thin(self) -> ThinData:
        """How much of the new policy's steps the log shows never or once."""
        return self.new.thin

    @property
    def old_thin(self) -> ThinData:
        """The same for the old policy."""
        return self.old.thin

    @cached_property
    def robustness(self) -> Robustness | None:
        """How strong a hidden cause must be to undo a verdict; None if the chances are known."""
        return robustness(self._measured, self.level) if self._has_one_verdict else None

    @property
    def doubts(self) -> list[str]:
        """What could still undo a verdict: a hidden cause, and an outcome that was never seen."""
        if not self._has_one_verdict:
            return []
        hidden = self.robustness.sentence if self.robustness else ""
        return [*filter(None, (hidden, unseen_outcome(self._measured, self.level)))]

    def policy_by_label(self) -> dict[Any, dict[Any, float]]:
        """The new policy as {state: {action: probability}}, for the states of the whole log."""
        if not isinstance(self.new, Solution):
            raise InputError("Vector states have no labels. Call new.policy(states) instead.")
        found = self.new.policy_by_label()
        vars(found)["learned_on"] = getattr(self.stated, "learned_on", None)
        return found

    @property
    def rows(self) -> Transitions | None:
        """Those that assess the policies, if all are in memory. It is the engine's own."""
        rows = self._measured.rows
        return rows if rows is not None and len(rows) == self.units.n_rows else None

    @property
    def _has_one_verdict(self) -> bool:
        return not self.direction.ndim and bool(self.direction)


def compare(
    log: Data,
    new: Any,
    old: Any,
    *,
    gamma: float | Tensor | None = None,
    horizon: int | None = None,
    average: bool = False,
    start: Any = None,
    level: float = 0.95,
    method: str = "full",
    xi: float = 1.5,
    seed: int = 0,
    min_count: int | None = None,
    forbid: Any = None,
    depth: int | None = None,
    limit: Any = None,
    progress: Progress | None = None,
    also: str | Iterable[str] = (),
    by: str | None = None,
    audit: bool = True,
    ignore: Collection[str] = (),
    learner: Any = "auto",
    folds: int | None = None,
    memory: int | str = "auto",
    randomised: bool = False,
    reward_range: tuple[float, float] | None = None,
    **options: Any,
) -> Comparison[Any]:
    """The gain of one policy over another, its interval, and a verdict.

    Each return is J + Σ wδ: a learner's own figure, corrected by its TD errors δ with the weights w
    that turn the logged rows into the policy's. σ is the spread of that sum over independent units.
    The interval is honest only for policies that were not chosen on this log; "learn" sees to that.

    Args:
        log: Transitions, with labels or real numbers as states. For a table, Statistics or a Model
            also do, except for "learn".
        new, old: "logged", "always=ACTION", `Rules`, or on a table any policy that `evaluate`
            takes, and on real-valued states a function from a batch of them to (N, A)
            probabilities. `new` may be "learn".
        gamma, horizon, average, start, method: as in `evaluate`. Under a horizon, the end of a
            study, at which all terminated episodes stop, counts as a cut. On real-valued states,
            `start` is a batch of them.
        learner, folds: on real-valued states, what supplies Q, and over how many folds. It is
            "auto", another name, a scikit-learn regressor or a torch module.
        memory: how many past steps may matter beside the state. 0 declares the state Markov, and
            "all" takes whole episodes. "auto" allows for what the log is too small to rule out.
        randomised: the actions were drawn with chances that depend on nothing.
        reward_range: the lowest and the highest reward that could occur, seen or not.
        xi, min_count, forbid: for "learn", as in `solve`: its caution, and what it may not choose.
        depth: for "learn", the greatest depth of a tree, which is then all that it may find.
        limit: for "learn", the largest share of an action, as in "treat<=20%", or a list of those.
        seed: that of the folds and of the learner.
        also: further outcomes: names of the log's `other_columns`, or formulas of them.
            "cost per conversion" is the ratio of two.
        by: one such column or formula, whose values at the episodes' starts make subgroups.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.compare(log, {0: 1, 1: 1, 2: 1}, "logged", gamma=0.9).verdict
    'better'
    >>> import numpy as np
    >>> age, treated = np.linspace(20, 80, 400), np.arange(400) % 2
    >>> trial = tu.Transitions({"age": age}, treated, age / 10 + 2 * treated + np.sin(age**2))
    >>> tu.compare(trial, "always=1", "always=0", horizon=1, learner="linear").verdict
    'better'
    """
    wishes = Wishes(xi, depth, limit, forbid, min_count, progress)
    if wishes.restricts and not is_learn(new):
        raise InputError(
            'depth, limit, min_count and forbid restrict what is learned, so they need new="learn".'
        )
    if is_learn(old):
        raise InputError('Only the new policy can be "learn".')
    also, ignore = ([each] if isinstance(each, str) else [*each] for each in (also, ignore))
    if not all(isinstance(text, str) for text in (*also, "" if by is None else by)):
        raise InputError("also and by take the names of the log's other_columns, or formulas.")
    standards = Standards(audit, [*ignore, *outcome_columns(also)], memory, reward_range, level)
    standards.check(log)
    options |= {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    options |= {"method": method, "learner": learner, "folds": folds, "randomised": randomised}
    evaluator: Evaluator = evaluator_for(log, seed=seed, progress=progress, **options)
    check_side_questions(evaluator.given, also, by)
    learning = None
    if is_learn(new):
        learning, evaluator = learn(evaluator, wishes, seed=seed, standards=standards)
    policies = learning or new, old
    before, after = evaluator.evaluate(old), evaluated(evaluator, policies[0])
    measured = measure(evaluator.log, (after, before), standards)
    searched = [*map(may_be_searched, policies)]
    claim, guards = judge(measured, (after, before), level, searched=searched)
    if learning is not None and learning.kind == LOGGED and before.logged:
        guards = (Guard("nothing learned", learned_text(learning), claim == 0), *guards)
    fits_the_noise = (after.fits_the_noise & searched[0]) | (before.fits_the_noise & searched[1])
    if fits_the_noise.any() and not any(x.name in REUSE_GUARDS and x.applies.all() for x in guards):
        warnings.warn(FITS_THE_NOISE, TorchupWarning, stacklevel=2)
    warn_of_cautions({"The new policy": after, "The old policy": before}, guards)
    advise_horizon(evaluator, measured.audit)
    return Comparison(
        gain=measured.estimate,
        direction=claim,
        guards=guards,
        level=level,
        new=after,
        old=before,
        new_return=measured.returns[0],
        old_return=measured.returns[1],
        audit=measured.audit,
        optimistic=fits_the_noise | after.learned_here | before.learned_here,
        learning=learning,
        also=by_outcome(evaluator, policies, standards, also),
        by=by_subgroup(evaluator, policies, standards, by),
        _measured=measured,
        stated=learning.policy if learning else spelled_out(new),
    )


def warn_of_cautions(policies: Mapping[str, Evaluated], guards: tuple[Guard, ...] = ()) -> None:
    """Each caution that the verdict's reason does not give already."""
    said = next((guard.sentence for guard in guards if guard.applies.any()), "")
    for name, policy in policies.items():
        for caution in policy.cautions if isinstance(policy, Fit) else ():
            if caution.sentence != said:
                warnings.warn(f"{name}: {caution.sentence}", TorchupWarning, stacklevel=3)


def advise_horizon(evaluator: Evaluator, audit: Audit) -> None:
    """A table warns of a study's end that it takes for a risk, unless the audit has found that."""
    if isinstance(evaluator, Table) and "clock" not in (check.name for check in audit.failures):
        evaluator.advise_horizon()
