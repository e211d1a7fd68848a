"""Is the new policy better than the old one?"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated, ThinData
from torchup.data.rules import Rules, spelled_out
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError, TorchupWarning
from torchup.inference.auditing.result import Audit
from torchup.inference.doubts import Robustness, robustness, unseen_outcome
from torchup.inference.evaluators import Evaluator
from torchup.inference.fit import Fit
from torchup.inference.guards import FITS_THE_NOISE, VERDICTS, Guard, judge, pick, reason_for
from torchup.inference.learning import Learning, Split, is_learn, learn
from torchup.inference.measuring import Measured, Standards, measure
from torchup.inference.side_results import Further, SideResult
from torchup.inference.wishes import LOGGED, Wishes
from torchup.inference.wording import learned_text, method_text
from torchup.learners.table import Table

Assessed = TypeVar("Assessed", bound=Evaluated)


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
    _evaluator: Evaluator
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
        if not isinstance(self._evaluator, Table):
            raise InputError("Vector states have no labels. Call new.policy(states) instead.")
        found = self._evaluator.by_label(self.new)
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


def compare_on(
    evaluator: Evaluator,
    new: Any,
    old: Any,
    *,
    standards: Standards,
    further: Further | None = None,
    seed: int = 0,
    wishes: Wishes | None = None,
) -> Comparison[Any]:
    """All of `compare`, once the log has its evaluator. The `wishes` are for "learn"."""
    if is_learn(old):
        raise InputError('Only the new policy can be "learn".')
    further = further or Further()
    further.check(evaluator.given)
    standards, assessing, learning = further.passing_over_outcomes(standards), evaluator, None
    searched = [may_be_searched(new), may_be_searched(old)]
    if is_learn(new):
        learning, assessing = learn(evaluator, wishes or Wishes(), seed=seed, standards=standards)
        new = learning
    before = assessing.evaluate(old)
    after = assessing.evaluate(new)
    measured = measure(assessing.log, (after, before), standards)
    claim, guards = judge(measured, (after, before), standards.level, searched=searched)
    if learning is not None and learning.kind == LOGGED and before.logged:
        guards = (Guard("nothing learned", learned_text(learning), claim == 0), *guards)
    fits_the_noise = (after.fits_the_noise & searched[0]) | (before.fits_the_noise & searched[1])
    if fits_the_noise.any() and not any(x.name in _REUSE and x.applies.all() for x in guards):
        warnings.warn(FITS_THE_NOISE, TorchupWarning, stacklevel=3)
    warn_of_cautions({"The new policy": after, "The old policy": before}, guards)
    also, by = further.results(assessing, (new, old), standards, searched)
    return Comparison(
        gain=measured.estimate,
        direction=claim,
        guards=guards,
        level=standards.level,
        new=after,
        old=before,
        new_return=measured.returns[0],
        old_return=measured.returns[1],
        audit=measured.audit,
        optimistic=fits_the_noise | after.learned_here | before.learned_here,
        learning=learning,
        also=also,
        by=by,
        _evaluator=evaluator,
        _measured=measured,
        stated=learning.policy if learning else spelled_out(new),
    )


_REUSE = ("reused log", "fits the noise")


def may_be_searched(policy: Any) -> bool:
    """A few rules cannot follow the noise of each state, and "learn" is assessed on other rows."""
    return not (is_learn(policy) or isinstance(spelled_out(policy), Rules))


def warn_of_cautions(policies: Mapping[str, Evaluated], guards: tuple[Guard, ...] = ()) -> None:
    """Each caution that the verdict's reason does not give already."""
    said = next((guard.sentence for guard in guards if guard.applies.any()), "")
    for name, policy in policies.items():
        for caution in policy.cautions if isinstance(policy, Fit) else ():
            if caution.sentence != said:
                warnings.warn(f"{name}: {caution.sentence}", TorchupWarning, stacklevel=4)
