"""Order policies by a score, and apply a minimum required return."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

import torch
from torch import Tensor

from torchup.assessment.auditing.result import Audit
from torchup.assessment.guards import Guard, standing_guards
from torchup.assessment.learner import Learner, Policy
from torchup.assessment.measuring import AuditOptions, Measured, measure
from torchup.assessment.scores import SCORES, score_of
from torchup.assessment.verdict import pick
from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated, ThinData
from torchup.data.streamed import StreamedLog
from torchup.errors import InputError, TorchupWarning, check_choice, first_few
from torchup.models.arguments import as_number

_UNSUPPORTED = (
    "The model fails the audit, and the log cannot support a correction for these policies, so "
    "their places in the ranking are not to be trusted: {}."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking(Generic[Policy]):
    """The result of `rank`. Every tensor is (P, *batch), with the P policies in the order given.

    Attributes:
        solutions: the evaluated policies, of tables or of networks.
        order: indices of the policies, the best first.
        score, xi, minimum: as passed to `rank`.
        passes: whether a policy reaches the minimum; all true without one.
        guards: for each policy, the named reasons why its score would not be enough to pass.
        audits: each policy's checks against the episodes. `returns` and `scores` follow them.
        thin_decides: whether its score reaches the minimum only by trusting thin data, or a start
            distribution counted from too few episodes.
        optimistic: whether it was found to fit the noise of the data that assess it. Such a
            policy passes no minimum.
    """

    names: tuple[Any, ...]
    solutions: tuple[Policy, ...]
    scores: Tensor
    returns: Estimate
    thin: ThinData
    order: Tensor
    passes: Tensor
    guards: tuple[tuple[Guard, ...], ...]
    audits: tuple[Audit, ...]
    thin_decides: Tensor
    optimistic: Tensor
    score: str
    xi: float
    minimum: float | None

    def __repr__(self) -> str:
        return f"Ranking({len(self.names)} policies by {self.score})"

    @property
    def best(self) -> Any:
        """The name of the best policy that passes, or None; nested tuples of them for a batch."""
        first = torch.where(self.passes, self.scores, -torch.inf).argmax(0)
        return pick((*self.names, None), torch.where(self.passes.any(0), first, -1))

    def leaders(self) -> list[int]:
        """`order`, with the policies that pass before those that do not. Not for a batch."""
        return sorted(self.order.tolist(), key=lambda i: not self.passes[i])

    def held_back_by(self, index: int) -> Guard | None:
        """The guard that keeps a policy from passing, though its score reaches the minimum."""
        if self.minimum is None or self.scores[index] < self.minimum:
            return None
        return next((guard for guard in self.guards[index] if guard.applies), None)


def by_name(policies: Any) -> dict[Any, Any]:
    if isinstance(policies, str) or not hasattr(policies, "__len__") or not len(policies):
        raise InputError("rank needs one or more policies, as a list or as {name: policy}.")
    return dict(policies) if isinstance(policies, Mapping) else dict(enumerate(policies))


def rank_on_learners(
    candidates: Mapping[Any, tuple[Learner[Policy], Any]],
    *,
    score: str,
    xi: float,
    minimum: float | None,
    audit: AuditOptions,
) -> Ranking[Policy]:
    """Evaluate and rank policies, each given by name with the learner of its log."""
    if (xi := as_number("xi", xi)) < 0:
        raise InputError(
            f"xi must not be negative, or uncertainty would raise a score; got {xi:g}."
        )
    evaluated = {
        name: (learner.log, learner.evaluate(policy, "new"))
        for name, (learner, policy) in candidates.items()
    }
    return order_policies(evaluated, score=score, xi=xi, minimum=minimum, audit=audit)


def order_policies(
    candidates: Mapping[Any, tuple[StreamedLog | None, Policy]],
    *,
    score: str,
    xi: float,
    minimum: float | None,
    audit: AuditOptions,
) -> Ranking[Policy]:
    """Rank evaluated policies, each given by name with the rows that it was evaluated on."""
    check_choice("score", score, SCORES)
    minimum = None if minimum is None else as_number("minimum", minimum)
    least = -torch.inf if minimum is None else minimum
    policies = tuple(policy for _, policy in candidates.values())
    measured = [measure(log, [policy], audit) for log, policy in candidates.values()]
    both = list(zip(measured, policies, strict=True))
    scores = _stacked(score_of(policy, each.returns[0], score, xi) for each, policy in both)
    guarded = _stacked(
        _without_thin_data(each, 0 if score == "return" else xi) for each in measured
    )
    optimistic = _stacked(policy.fits_the_noise for policy in policies)
    if optimistic.any():
        _warn_of_reuse(
            [name for name, each in zip(candidates, optimistic, strict=True) if each.any()]
        )
    if unsure := [
        name for name, each in zip(candidates, measured, strict=True) if not each.audit.supported
    ]:
        warnings.warn(_UNSUPPORTED.format(first_few(unsure)), TorchupWarning, stacklevel=3)
    thin_decides = (scores >= least) & (guarded < least)
    guards = tuple(
        _guards(each, policy, optimistic[i], thin_decides[i])
        for i, (each, policy) in enumerate(both)
    )
    held_back = _stacked(_stacked(guard.applies for guard in each).any(0) for each in guards)
    thin = [policy.thin for policy in policies]
    return Ranking(
        names=tuple(candidates),
        solutions=policies,
        scores=scores,
        returns=Estimate.stack([each.returns[0] for each in measured]),
        thin=ThinData(_stacked(each.never for each in thin), _stacked(each.once for each in thin)),
        order=scores.argsort(dim=0, descending=True, stable=True),
        passes=(scores >= least) & ~(held_back & (minimum is not None)),
        guards=guards,
        audits=tuple(each.audit for each in measured),
        thin_decides=thin_decides,
        optimistic=optimistic,
        score=score,
        xi=xi,
        minimum=minimum,
    )


def _stacked(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*tensors))


def _without_thin_data(measured: Measured, xi: float) -> Tensor:
    firm = measured.evidence.without_trusting_thin_data(1)
    return firm.value - xi * (firm.std**2 + measured.evidence.start_variance).sqrt()


def _guards(
    measured: Measured, policy: Evaluated, reused: Tensor, thin_decides: Tensor
) -> tuple[Guard, ...]:
    return (
        Guard("fits the noise", "It fits the noise of this log, so its score is too high.", reused),
        *standing_guards(measured, policy),
        Guard("thin data", "It reaches the minimum only by trusting thin data.", thin_decides),
    )


def _warn_of_reuse(names: list[Any]) -> None:
    warnings.warn(
        f"These policies fit the noise of their log, so they were probably chosen on it, and "
        f"their intervals are optimistic: {first_few(names)}. Assess them on fresh data, or use "
        'compare with --new learn (new="learn" in Python).',
        TorchupWarning,
        stacklevel=4,
    )
