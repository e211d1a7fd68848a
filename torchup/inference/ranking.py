"""Order policies by a score, and apply a minimum required return."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Generic

import torch
from torch import Tensor

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import ThinData
from torchup.data.folds import Progress
from torchup.data.streamed import StreamedLog
from torchup.errors import InputError, TorchupWarning, check_choice, first_few
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Assessed, advise_horizon, warn_of_cautions
from torchup.inference.evaluators import Evaluator, evaluator_for
from torchup.inference.guards import Guard, pick, standing_guards
from torchup.inference.measuring import Standards, measure
from torchup.inference.scores import SCORES, score_of
from torchup.learners.table import Data
from torchup.models.arguments import as_number

_REUSED = (
    "These policies were chosen on their log, or fit its noise, so their intervals are optimistic: "
    '{}. Assess them on fresh data, or use compare with --new learn (new="learn" in Python).'
)
_FITS_THE_NOISE = "It fits the noise of this log, so its score is too high."
_THIN = "It reaches the minimum only by trusting thin data."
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


def rank(
    log: Data | Sequence[Data] | Mapping[Any, Data],
    policies: Mapping[Any, Any] | Sequence[Any],
    *,
    gamma: float | Tensor | None = None,
    horizon: int | None = None,
    average: bool = False,
    score: str = "bound",
    xi: float = 2.0,
    minimum: float | None = None,
    start: Any = None,
    method: str = "full",
    audit: bool = True,
    ignore: Collection[str] = (),
    learner: Any = "auto",
    folds: int | None = None,
    memory: int | str = "auto",
    randomised: bool = False,
    reward_range: tuple[float, float] | None = None,
    all_states: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Ranking[Any]:
    """Rank policies on one log, or each on its own.

    A policy that was learned on its log looks too good on it; `compare` with "learn" is honest.

    Args:
        log: Transitions, Statistics or a Model; or one for each policy, by position or by name.
        policies: {name: policy}, or a list, whose names are 0, 1, 2, and so on.
        score, xi: the `kind` and `xi` of `score`.
        minimum: the score that a policy must reach, without trusting thin data, to pass.
        all_states: start in every logged state alike.
        gamma, horizon, average, start, method, learner, folds, memory, randomised, reward_range,
            seed: as in `compare`. One log's fits serve all policies.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.rank(log, {"never": [0, 0, 0], "always": [1, 1, 1]}, gamma=0.9).best
    'always'
    """
    if isinstance(policies, str) or not hasattr(policies, "__len__") or not len(policies):
        raise InputError("rank needs one or more policies, as a list or as {name: policy}.")
    named = dict(policies) if isinstance(policies, Mapping) else dict(enumerate(policies))
    standards = Standards(audit, ignore, memory, reward_range)
    if all_states and start is not None:
        raise InputError("Give either --start or --all-states.")
    options |= {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    options |= {"method": method, "learner": learner, "folds": folds, "randomised": randomised}

    def evaluator_of(data: Data) -> Evaluator:
        standards.check(data)
        found = evaluator_for(data, seed=seed, progress=progress, **options)
        return found.from_all_states() if all_states else found

    if isinstance(log, Sequence | Mapping) and not isinstance(log, str):
        evaluators = [*map(evaluator_of, _own_logs(log, named))]
    else:
        evaluators = [evaluator_of(log)] * len(named)
    each = zip(named.items(), evaluators, strict=True)
    candidates = {name: (own.log, own.evaluate(policy)) for (name, policy), own in each}
    ranking = order_policies(candidates, score=score, xi=xi, minimum=minimum, standards=standards)
    for evaluator, found in dict(zip(evaluators, ranking.audits, strict=True)).items():
        advise_horizon(evaluator, found)
    return ranking


def check_one_log_each(logs: int, policies: int) -> None:
    if logs != policies:
        raise InputError(
            f"The number of logs is {logs}, and that of policies {policies}. Pass one log for all, "
            "or one for each."
        )


def _own_logs(logs: Sequence[Data] | Mapping[Any, Data], policies: dict[Any, Any]) -> list[Data]:
    check_one_log_each(len(logs), len(policies))
    if not isinstance(logs, Mapping):
        return list(logs)
    if missing := [name for name in policies if name not in logs]:
        raise InputError(f"There is no log for the policy {first_few(missing)}.")
    return [logs[name] for name in policies]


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
    scores = _stacked(score_of(policy, each.estimate, score, xi) for each, policy in both)
    firm = [each.evidence.without_trusting_thin_data(each.estimate, 1) for each in measured]
    caution = 0 if score == "return" else xi
    thin_decides = (scores >= least) & (_stacked(x.value - caution * x.std for x in firm) < least)
    optimistic = _stacked(policy.fits_the_noise | policy.learned_here for policy in policies)
    guards, passes = [tuple(standing_guards(*each)) for each in both], scores >= least
    for i in range(len(policies)):
        if minimum is not None:
            reuse = Guard("fits the noise", _FITS_THE_NOISE, optimistic[i])
            guards[i] += reuse, Guard("thin data", _THIN, thin_decides[i])
        for guard in guards[i]:
            passes[i] &= ~guard.applies
    unsupported = [not each.audit.supported for each in measured]
    for message, flags in (_REUSED, map(torch.any, optimistic)), (_UNSUPPORTED, unsupported):
        if names := [*compress(candidates, flags)]:
            warnings.warn(message.format(first_few(names)), TorchupWarning, stacklevel=3)
    warn_of_cautions({f"Policy {name!r}": policy for name, (_, policy) in candidates.items()})
    thin = [policy.thin for policy in policies]
    return Ranking(
        names=tuple(candidates),
        solutions=policies,
        scores=scores,
        returns=Estimate.stack([each.estimate for each in measured]),
        thin=ThinData(_stacked(each.never for each in thin), _stacked(each.once for each in thin)),
        order=scores.argsort(dim=0, descending=True, stable=True),
        passes=passes,
        guards=tuple(guards),
        audits=tuple(each.audit for each in measured),
        thin_decides=thin_decides,
        optimistic=optimistic,
        score=score,
        xi=xi,
        minimum=minimum,
    )


def _stacked(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*tensors))
