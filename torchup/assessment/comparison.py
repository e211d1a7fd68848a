"""Is the new policy better than the old one? Tables and networks share this judge."""

import warnings
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from torchup.assessment.auditing.result import Audit
from torchup.assessment.clusters import Units
from torchup.assessment.guards import REUSED, Guard, comparison_guards
from torchup.assessment.measuring import AuditOptions, measure
from torchup.assessment.splitting import Split, halve
from torchup.assessment.verdict import direction, pick, verdict
from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import Evaluated, ThinData
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning

Policy = TypeVar("Policy", bound=Evaluated)

_INTERVALS = (
    "The whole interval of the gain lies below zero.",
    "The interval of the gain includes zero.",
    "The whole interval of the gain lies above zero.",
)


class Learner(Protocol[Policy]):
    """A way to evaluate and to learn policies on some data: a table, or a network."""

    @property
    def log(self) -> StreamedLog | None:
        """The rows of those data, if it has them."""

    def on(self, part: Transitions) -> "Learner[Policy]":
        """The same on a part of the log. Returns still start where the whole log's do."""

    def evaluate(self, policy: Any, role: str) -> Policy:
        """`role` is "new" or "old"."""

    def learn(self, old: Policy) -> Any:
        """A policy, as `evaluate` takes it, that is meant to beat `old`."""

    def by_label(self, evaluated: Policy) -> dict[Any, dict[Any, float]]:
        """The policy as {state: {action: probability}}."""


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
        sentences, chosen = list(_INTERVALS), self.direction + 1
        for guard in reversed(self.guards):
            chosen = torch.where(guard.applies, len(sentences), chosen)
            sentences.append(guard.sentence)
        return pick(sentences, chosen)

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
    learner: Learner[Policy], new: Any, old: Any, *, level: float, seed: int, audit: AuditOptions
) -> Comparison[Policy]:
    """Compare two policies. A new one that is "learn" is learned on half of the log."""
    normal_quantile(level)
    if is_learn(old):
        raise InputError('Only the new policy can be "learn".')
    assessing, split = learner, None
    if is_learn(new):
        if not isinstance(learner.log, Transitions):
            raise InputError(
                '"learn" splits the log, so it needs the transitions, not their statistics or a '
                "model."
            )
        parts, split = halve(learner.log, seed)
        learning, assessing = map(learner.on, parts)
    before = assessing.evaluate(old, "old")
    after = assessing.evaluate(new if split is None else learning.learn(before), "new")

    measured = measure(assessing.log, (after, before), audit)
    gain = measured.evidence.estimate
    claim = direction(gain, level, measured.evidence.rounding)
    reused = after.fits_the_noise & (split is None), before.fits_the_noise
    guards = comparison_guards(measured, (after, before), reused, claim, level)
    for guard in guards:
        claim = torch.where(guard.applies, 0, claim)
    if (optimistic := reused[0] | reused[1]).any():
        warnings.warn(REUSED, TorchupWarning, stacklevel=3)
    return Comparison(
        gain=gain,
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
        _learner=learner,
    )
