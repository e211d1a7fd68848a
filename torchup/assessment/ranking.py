"""Order policies by a score, and apply a minimum required return."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchup.assessment import scores
from torchup.assessment.breakdown import Breakdown
from torchup.assessment.reuse import fits_the_noise
from torchup.assessment.sources import Data, as_model
from torchup.assessment.thin import ThinData, thin_shares, without_trusting_thin_data
from torchup.assessment.verdict import pick
from torchup.data.estimate import Estimate
from torchup.errors import InputError, TorchupWarning, check_choice, first_few
from torchup.models.arguments import as_number
from torchup.planning.evaluation import evaluate
from torchup.planning.solution import Solution


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking:
    """The result of `rank`. Every tensor is (P, *batch), with the P policies in the order given.

    Attributes:
        order: indices of the policies, the best first.
        score, xi, minimum: as passed to `rank`.
        passes: whether a policy reaches the minimum; all true without one.
        thin_decides: whether its score reaches the minimum only by trusting thin data, or a start
            distribution counted from too few episodes.
        optimistic: whether it was found to fit the noise of the data that assess it. Such a
            policy passes no minimum.
    """

    names: tuple[Any, ...]
    solutions: tuple[Solution, ...]
    scores: Tensor
    returns: Estimate
    thin: ThinData
    order: Tensor
    passes: Tensor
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


def rank(
    log: Data | Sequence[Data] | Mapping[Any, Data],
    policies: Mapping[Any, Any] | Sequence[Any],
    *,
    gamma: float | Tensor,
    score: str = "bound",
    xi: float = 2.0,
    minimum: float | None = None,
    start: Any = None,
    method: str = "full",
    **options: Any,
) -> Ranking:
    """Rank policies on one log, or each on its own.

    A policy that was learned on its log looks too good on it; `compare` with "learn" is honest.

    Args:
        log: Transitions, Statistics or a Model; or one for each policy, by position or by name.
        policies: {name: policy}, or a list, whose names are 0, 1, 2, and so on.
        score, xi: the `kind` and `xi` of `score`.
        minimum: the score that a policy must reach, without trusting thin data, to pass.
        gamma, start, method: as in `evaluate`.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.
    """
    check_choice("score", score, scores.SCORES)
    xi = as_number("xi", xi)
    if xi < 0:
        raise InputError(
            f"xi must not be negative, or uncertainty would raise a score; got {xi:g}."
        )
    minimum = None if minimum is None else as_number("minimum", minimum)
    named = _by_name(policies)
    if isinstance(log, Sequence | Mapping) and not isinstance(log, str):
        models = [as_model(own, options) for own in _own_logs(log, named)]
    else:
        models = [as_model(log, options)] * len(named)
    solutions = tuple(
        evaluate(model, policy, gamma=gamma, method=method, start=start)
        for model, policy in zip(models, named.values(), strict=True)
    )
    rows = [_assess(solution, score, xi) for solution in solutions]
    columns = [torch.stack(torch.broadcast_tensors(*each)) for each in zip(*rows, strict=True)]
    scored, value, std, never, once, guarded, optimistic = columns
    if optimistic.any():
        _warn_of_reuse([name for name, each in zip(named, optimistic, strict=True) if each.any()])
    least = -torch.inf if minimum is None else minimum
    return Ranking(
        names=tuple(named),
        solutions=solutions,
        scores=scored,
        returns=Estimate(value, std),
        thin=ThinData(never, once),
        order=scored.argsort(dim=0, descending=True, stable=True),
        passes=(scored >= least) & (guarded >= least) & ~(optimistic & (minimum is not None)),
        thin_decides=(scored >= least) & (guarded < least),
        optimistic=optimistic,
        score=score,
        xi=xi,
        minimum=minimum,
    )


def _by_name(policies: Any) -> dict[Any, Any]:
    if isinstance(policies, str) or not hasattr(policies, "__len__") or not len(policies):
        raise InputError("rank needs one or more policies, as a list or as {name: policy}.")
    return dict(policies) if isinstance(policies, Mapping) else dict(enumerate(policies))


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


def _assess(solution: Solution, kind: str, xi: float) -> tuple[Tensor, ...]:
    breakdown = Breakdown((solution,))
    thin = thin_shares(solution.model, breakdown.occupancy(0))
    guarded = without_trusting_thin_data(breakdown, 1)
    return (
        scores.score(solution, kind, xi=xi),
        breakdown.estimate.value,
        breakdown.estimate.std,
        thin.never,
        thin.once,
        guarded.value - (0 if kind == "return" else xi) * guarded.std.hypot(solution.start_std),
        fits_the_noise(solution),
    )


def _warn_of_reuse(names: list[Any]) -> None:
    warnings.warn(
        f"These policies fit the noise of their log, so they were probably chosen on it, and "
        f"their intervals are optimistic: {first_few(names)}. Assess them on fresh data, or use "
        'compare with --new learn (new="learn" in Python).',
        TorchupWarning,
        stacklevel=3,
    )
