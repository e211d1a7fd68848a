"""Order policies by a score, and apply a minimum required return."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

import torch
from torch import Tensor

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import Evaluated, ThinData
from torchup.data.streamed import StreamedLog
from torchup.errors import InputError, TorchupWarning, check_choice, first_few
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Assessed, warn_of_cautions
from torchup.inference.guards import Guard, pick, standing_guards
from torchup.inference.measuring import Measured, Standards, measure
from torchup.inference.scores import SCORES, score_of
from torchup.models.arguments import as_number

_UNSUPPORTED = (
    "The model fails the audit, and the log cannot support a correction for these policies, so "
    "their places in the ranking are not to be trusted: {}."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking(Generic[Assessed]):
    """The result of `rank`. Every tensor is (P, *batch), with the P policies in the order given.

    Attributes:
        solutions: the evaluated policies, of tables or of features.
        order: indices of the policies, the best first.
        score, xi, minimum: as passed to `rank`.
        passes: whether a policy reaches the minimum; without one, whether it can be judged.
        guards: for each policy, the named reasons why its score would not be enough to pass.
        audits: each policy's checks against the episodes. `returns` and `scores` follow them.
        thin_decides: whether its score reaches the minimum only by trusting thin data.
        optimistic: whether it was found to fit the noise of the data that assess it. Such a
            policy passes no minimum.
    """

    names: tuple[Any, ...]
    solutions: tuple[Assessed, ...]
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

    def best_interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        """The interval of the return of the policy that leads, allowing for how it was picked.

        The winner's own interval is too hopeful, as luck helps to win. This one is as wide as it
        takes for the intervals of all P policies to hold together: each has the level
        1 − (1 − level)/P, by Bonferroni's rule.

        >>> import torchup as tu
        >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
        >>> ranking = tu.rank(log, {"never": [0, 0, 0], "always": [1, 1, 1]}, gamma=0.9)
        >>> bool(ranking.best_interval()[0] < ranking.returns.interval()[0][1])
        True
        """
        normal_quantile(level)
        low, high = self.returns.interval(1 - (1 - level) / len(self.names))
        eligible = self.passes | ~self.passes.any(0)
        first = torch.where(eligible, self.scores, -torch.inf).argmax(0, keepdim=True)
        return low.gather(0, first)[0], high.gather(0, first)[0]

    def leaders(self) -> list[int]:
        """`order`, with the policies that pass before those that do not. Not for a batch."""
        return sorted(self.order.tolist(), key=lambda i: not self.passes[i])

    def held_back_by(self, index: int) -> Guard | None:
        """The guard that keeps a policy from passing, though its score reaches the minimum."""
        if self.passes[index] or (self.minimum is not None and self.scores[index] < self.minimum):
            return None
        return next((guard for guard in self.guards[index] if guard.applies), None)


def by_name(policies: Any) -> dict[Any, Any]:
    if isinstance(policies, str) or not hasattr(policies, "__len__") or not len(policies):
        raise InputError("rank needs one or more policies, as a list or as {name: policy}.")
    return dict(policies) if isinstance(policies, Mapping) else dict(enumerate(policies))


def order_policies(
    candidates: Mapping[Any, tuple[StreamedLog | None, Assessed]],
    *,
    score: str,
    xi: float,
    minimum: float | None,
    standards: Standards,
) -> Ranking[Assessed]:
    """Rank evaluated policies, each given by name with the rows that it was evaluated on."""
    check_choice("score", score, SCORES)
    if (xi := as_number("xi", xi)) < 0:
        raise InputError(
            f"xi must not be negative, or uncertainty would raise a score; got {xi:g}."
        )
    minimum = None if minimum is None else as_number("minimum", minimum)
    least = -torch.inf if minimum is None else minimum
    policies = tuple(policy for _, policy in candidates.values())
    measured = [measure(log, [policy], standards) for log, policy in candidates.values()]
    both = list(zip(measured, policies, strict=True))
    scores = _stacked(score_of(policy, each.returns[0], score, xi) for each, policy in both)
    guarded = _stacked(
        _without_thin_data(each, 0 if score == "return" else xi) for each in measured
    )
    optimistic = _stacked(policy.fits_the_noise | policy.learned_here for policy in policies)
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
    standing = ([x.applies for x in standing_guards(*each)] for each in both)
    void = _stacked(_stacked([held_back[0] & False, *each]).any(0) for each in standing)
    warn_of_cautions({f"Policy {name!r}": policy for name, (_, policy) in candidates.items()})
    thin = [policy.thin for policy in policies]
    return Ranking(
        names=tuple(candidates),
        solutions=policies,
        scores=scores,
        returns=Estimate.stack([each.returns[0] for each in measured]),
        thin=ThinData(_stacked(each.never for each in thin), _stacked(each.once for each in thin)),
        order=scores.argsort(dim=0, descending=True, stable=True),
        passes=(scores >= least) & ~(void if minimum is None else held_back),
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
    firm = measured.evidence.without_trusting_thin_data(measured.estimate, 1)
    return firm.value - xi * firm.std


def _guards(
    measured: Measured, policy: Evaluated, reused: Tensor, thin_decides: Tensor
) -> tuple[Guard, ...]:
    return (
        *standing_guards(measured, policy),
        Guard("fits the noise", "It fits the noise of this log, so its score is too high.", reused),
        Guard("thin data", "It reaches the minimum only by trusting thin data.", thin_decides),
    )


def _warn_of_reuse(names: list[Any]) -> None:
    warnings.warn(
        f"These policies were chosen on their log, or fit its noise, so "
        f"their intervals are optimistic: {first_few(names)}. Assess them on fresh data, or use "
        'compare with --new learn (new="learn" in Python).',
        TorchupWarning,
        stacklevel=4,
    )
