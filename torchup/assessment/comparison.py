"""Is the new policy better than the old one? Tables and networks share this judge."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic

from torch import Tensor

from torchup.assessment.auditing.result import Audit
from torchup.assessment.clusters import Units
from torchup.assessment.guards import REUSED, Guard, guarded_direction, reason_for
from torchup.assessment.learner import Learner, Policy
from torchup.assessment.measuring import AuditOptions, measure
from torchup.assessment.side_results import NOTHING_FURTHER, Further, SideResult
from torchup.assessment.splitting import Split, halve
from torchup.assessment.verdict import verdict
from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import ThinData
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Generic[Policy]):
    """The result of `compare`, for a table or a network. Every tensor is (*batch,).

    Attributes:
        gain: the new policy's expected return less the old one's, with its paired σ. Like the two
            returns, it is the figure to act on: clustered, and corrected if a check failed.
        audit: the checks against the episodes, and what the model alone says.
        direction: the verdict as a number: 1 for better, −1 for worse, 0 for cannot tell.
        guards: the named reasons to withhold a verdict, each with where it applies.
        new, old: the two policies, evaluated on the data that assess them.
        level: the probability that the verdict's interval holds.
        optimistic: whether a policy was found to fit the noise of these data.
        split: how the log was halved for "learn"; otherwise None.
        also, by: the gain in each further outcome, and in each subgroup, that was asked for.
    """

    gain: Estimate
    audit: Audit
    direction: Tensor
    guards: tuple[Guard, ...]
    level: float
    new: Policy
    old: Policy
    new_return: Estimate
    old_return: Estimate
    new_thin: ThinData
    old_thin: ThinData
    optimistic: Tensor
    split: Split | None
    also: Mapping[str, SideResult]
    by: Mapping[Any, SideResult]
    _learner: Learner[Policy]

    def __repr__(self) -> str:
        if self.direction.ndim:
            return f"Comparison(batch {tuple(self.direction.shape)})"
        return f"Comparison({self.verdict}: gain {self.gain.value:+.4g} ± {self.gain.std:.2g})"

    @property
    def verdict(self) -> Any:
        """`better`, `worse` or `cannot tell`; nested tuples of them for a batch."""
        return verdict(self.direction)

    @property
    def reason(self) -> Any:
        """Why, in a sentence: the first guard's that applies. It is nested like `verdict`."""
        return reason_for(self.direction, self.guards)

    @property
    def units(self) -> Units:
        """What σ takes to be independent, and how many of them there are."""
        return self.audit.units

    def policy_by_label(self) -> dict[Any, dict[Any, float]]:
        """The new policy as {state: {action: probability}}, for the states of the whole log."""
        return self._learner.by_label(self.new)


def is_learn(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "learn"


def judge(
    learner: Learner[Policy],
    new: Any,
    old: Any,
    *,
    level: float,
    seed: int,
    audit: AuditOptions,
    further: Further = NOTHING_FURTHER,
) -> Comparison[Policy]:
    """Compare two policies. A new one that is "learn" is learned on half of the log."""
    normal_quantile(level)
    if is_learn(old):
        raise InputError('Only the new policy can be "learn".')
    further.check(learner.log)
    assessing, split, audit = learner, None, further.passing_over_outcomes(audit)
    if is_learn(new):
        if not isinstance(learner.log, Transitions):
            raise InputError(
                '"learn" splits the log, so it needs the transitions, not their statistics or a '
                "model."
            )
        parts, split = halve(learner.log, seed)
        learning, assessing = map(learner.on, parts)
    before = assessing.evaluate(old, "old")
    policies = (new if split is None else learning.learn(before)), old
    after = assessing.evaluate(policies[0], "new")

    measured = measure(assessing.log, (after, before), audit)
    reused = after.fits_the_noise & (split is None), before.fits_the_noise
    claim, guards = guarded_direction(measured, (after, before), reused, level)
    if (optimistic := reused[0] | reused[1]).any():
        warnings.warn(REUSED, TorchupWarning, stacklevel=3)
    also, by = further.results(assessing, policies, level, audit, reused)
    return Comparison(
        gain=measured.evidence.estimate,
        direction=claim,
        guards=guards,
        level=level,
        new=after,
        old=before,
        new_return=measured.returns[0],
        old_return=measured.returns[1],
        new_thin=after.thin,
        old_thin=before.thin,
        audit=measured.audit,
        optimistic=optimistic,
        split=split,
        also=also,
        by=by,
        _learner=learner,
    )
