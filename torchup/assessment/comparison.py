"""Is the new policy better than the old one?"""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchup.assessment.breakdown import Breakdown
from torchup.assessment.reuse import fits_the_noise
from torchup.assessment.sources import Data, as_model, model_of_part
from torchup.assessment.splitting import Split, halve
from torchup.assessment.thin import ThinData, seen_at_most, thin_shares, without_trusting_thin_data
from torchup.assessment.verdict import direction, pick, verdict
from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.models.model import Model
from torchup.planning.evaluation import evaluate, read_problem
from torchup.planning.policies import as_policy, by_label
from torchup.planning.problem import Progress
from torchup.planning.solution import Solution, start_variance
from torchup.planning.solving import solve

_REUSED = (
    "A policy fits the noise of this log, so it was probably chosen on it, and the interval is "
    'optimistic. Assess it on fresh data, or use --new learn (new="learn" in Python).'
)
_REASONS = (
    "The whole interval of the gain lies below zero.",
    "The interval of the gain includes zero.",
    "The whole interval of the gain lies above zero.",
    "Thin data decides the outcome: it rests on state-action pairs seen never or once.",
    _REUSED,
    "The gain depends on the start state, and the log has too few episodes to tell how often each "
    "one occurs. Name the start, if you know it.",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """The result of `compare`. Every tensor is (*batch,).

    Attributes:
        gain: the new policy's expected return less the old one's, with its paired σ.
        direction: the verdict as a number: 1 for better, −1 for worse, 0 for cannot tell.
        new, old: the two policies, evaluated on the data that assess them.
        level: the probability that the verdict's interval holds.
        optimistic: whether a policy was found to fit the noise of these data.
        split: how the log was halved for "learn"; otherwise None.
    """

    gain: Estimate
    direction: Tensor
    level: float
    new: Solution
    old: Solution
    new_return: Estimate
    old_return: Estimate
    new_thin: ThinData
    old_thin: ThinData
    optimistic: Tensor
    split: Split | None
    _reason: Tensor
    _whole: Model
    _breakdown: Breakdown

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
        """Why, in a sentence; nested like `verdict`."""
        return pick(_REASONS, self._reason)

    def policy_by_label(self) -> dict[Any, dict[Any, float]]:
        """The new policy as {state: {action: probability}}, for the states of the whole log."""
        return by_label(self._whole, self.new.policy)


def compare(
    log: Data,
    new: Any,
    old: Any,
    *,
    gamma: float | Tensor,
    start: Any = None,
    level: float = 0.95,
    method: str = "full",
    xi: float = 1.5,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """The gain of one policy over another, its interval, and a verdict.

    The interval is honest only for policies that were not chosen on this log. "learn" sees to
    that: it learns a cautious policy on half of the log and assesses it on the other half.

    Args:
        log: Transitions; Statistics or a Model also do, except for "learn".
        new, old: policies as `evaluate` takes them, "logged" included. `new` may be "learn".
        gamma, start, method: as in `evaluate`.
        xi, seed, progress: for "learn": the caution of `solve(scheme="safe")`, the seed of the
            split, and a callback.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.
    """
    normal_quantile(level)
    if _is_learn(old):
        raise InputError('Only the new policy can be "learn".')
    if _is_learn(new) and not isinstance(log, Transitions):
        raise InputError(
            '"learn" splits the log, so it needs the transitions, not their statistics or a model.'
        )
    whole = as_model(log, options)
    _, start = read_problem(whole, gamma, method, start)
    if not (_is_learn(new) and isinstance(log, Transitions)):
        both = (
            evaluate(whole, each, gamma=gamma, method=method, start=start) for each in (new, old)
        )
        return _judge(Breakdown(tuple(both)), level, None, whole, start)

    parts, split = halve(log.ending_at_dead_ends() if whole.dead_ends == "terminal" else log, seed)
    learning, assessing = (model_of_part(part, whole, options) for part in parts)
    old = old if isinstance(old, str) else as_policy(whole, old, start)
    before = evaluate(assessing, old, gamma=gamma, method=method, start=start)
    learned = solve(learning, gamma=gamma, xi=xi, scheme="safe", start=start, progress=progress)
    never_seen = seen_at_most(learning, 0).all(-1, keepdim=True)
    policy = torch.where(never_seen, before.policy, learned.policy)
    after = evaluate(assessing, policy, gamma=gamma, method=method, start=start)
    return _judge(Breakdown((after, before)), level, split, whole, start)


def _is_learn(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "learn"


def _judge(
    breakdown: Breakdown, level: float, split: Split | None, whole: Model, start: Tensor
) -> Comparison:
    (new, old), gain, model = breakdown.solutions, breakdown.estimate, breakdown.model
    claim = direction(gain, level, breakdown.rounding)
    survives = direction(without_trusting_thin_data(breakdown, claim), level) == claim
    thin_variance = (breakdown.terms[0] * seen_at_most(model, 1)).sum((-2, -1))
    thin_decides = torch.where(claim == 0, thin_variance > gain.std**2 / 2, ~survives)
    new_reused, old_reused = fits_the_noise(new) & (split is None), fits_the_noise(old)
    flattered = (new_reused & (claim > 0)) | (old_reused & (claim < 0))
    optimistic = new_reused | old_reused
    of_start = start_variance(whole, start, new.point.centred_v - old.point.centred_v)
    unsure_start = Estimate(gain.value, (gain.std**2 + of_start).sqrt())
    start_decides = (claim != 0) & (direction(unsure_start, level) == 0)
    reason = claim + 1
    for index, applies in ((5, start_decides), (3, thin_decides), (4, flattered)):
        reason = torch.where(applies, index, reason)
    if optimistic.any():
        warnings.warn(_REUSED, TorchupWarning, stacklevel=3)
    return Comparison(
        gain=gain,
        direction=torch.where(thin_decides | flattered | start_decides, 0, claim),
        level=level,
        new=new,
        old=old,
        new_return=breakdown.expected_return(0),
        old_return=breakdown.expected_return(1),
        new_thin=thin_shares(model, breakdown.occupancy(0)),
        old_thin=thin_shares(model, breakdown.occupancy(1)),
        optimistic=optimistic,
        split=split,
        _reason=reason,
        _whole=whole,
        _breakdown=breakdown,
    )
