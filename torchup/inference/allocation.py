"""The uncertainty budget: where the variance comes from, and where more data would help."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.errors import InputError
from torchup.inference.comparison import Comparison
from torchup.inference.crossing import CrossedSolution
from torchup.inference.scores import from_start
from torchup.inference.wording import sigma
from torchup.models.empirical import Empirical
from torchup.models.model import Model
from torchup.numerics.buffers import trim_heap
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.breakdown import Breakdown
from torchup.planning.solution import Solution

MAX_OBSERVATIONS = 10**12
_NOTICEABLE = 1.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Budget:
    """The result of `budget`. The variance of `estimate` is Σ `variance` + `logged_variance`.

    Attributes:
        subject: the Solution whose return, or the Comparison whose gain, is `estimate`.
        estimate: the model's own, with the σ of independent steps.
        variance: (*batch, S, A), each pair's term.
        logged_variance: (*batch,), the term for not knowing the logged policy exactly. Only more
            of that policy's own data reduces it.
        visits: (*batch, S, A) observations so far.
        extra: (*batch, S, A) integers, how best to spread the further `observations`.
        std_after: (*batch,), the σ to expect with them.
        std_after_logging: (*batch,), the σ to expect from as many more of the log's own kind.
    """

    subject: Solution | Comparison
    estimate: Estimate
    variance: Tensor
    logged_variance: Tensor
    visits: Tensor
    observations: int
    extra: Tensor
    std_after: Tensor
    std_after_logging: Tensor

    def __repr__(self) -> str:
        return f"Budget({self.model}, {self.observations:,} more observations)"

    @property
    def model(self) -> Model:
        return (self.subject.new if isinstance(self.subject, Comparison) else self.subject).model

    @property
    def share(self) -> Tensor:
        """(*batch, S, A) each pair's share of the variance."""
        return safe_divide(self.variance, self.estimate.std[..., None, None] ** 2)

    def limit(self, acted_on: Estimate) -> str:
        """A remark if the σ that is acted on, clustered or corrected, is well above this one."""
        if not acted_on.std > _NOTICEABLE * self.estimate.std:
            return ""
        return (
            f"This budget covers the model's own σ, {sigma(self.estimate.std)}, which takes all "
            "steps as independent. The rest needs more units, or a state that leaves out less."
        )

    def table(self, *, top: int | None = None) -> dict[str, list[Any]]:
        """Columns for the pairs that add variance, the largest first, or for the `top` of them."""
        if self.variance.ndim > 2:
            raise InputError("A batch of budgets has no table. Index its tensors.")
        if top is not None and top < 0:
            raise InputError(f"top must not be negative; got {top}.")
        order = self.variance.flatten().argsort(descending=True, stable=True)
        order = order[self.variance.flatten()[order] > 0][:top]
        model = self.model
        columns = {"visits": self.visits.round().long(), "share": self.share, "extra": self.extra}
        return {
            "state": [model.states[i] for i in (order // model.n_actions).tolist()],
            "action": [model.actions[i] for i in (order % model.n_actions).tolist()],
        } | {name: values.flatten()[order].tolist() for name, values in columns.items()}


@torch.no_grad()
def budget(
    result: Solution | Comparison,
    *,
    observations: int = 0,
    start: Any = None,
    horizon: int | None = None,
    average: bool = False,
) -> Budget:
    """Which pairs make up the variance of a return or a gain, and how to reduce it.

    The advice assumes that any pair can be tried at will.

    Args:
        result: a Solution, for its return, or a Comparison, for its gain.
        observations: how many more observations to plan.
        start: for a Solution, another start distribution than its own.
        horizon, average: the result's own criterion always holds; if given, they must agree.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("trap"), steps=2000, seed=0)
    >>> plan = tu.budget(tu.evaluate(tu.estimate(log), "logged", gamma=0.9), observations=500)
    >>> int(plan.extra.sum()), bool(plan.std_after < plan.estimate.std)
    (500, True)
    """
    if not isinstance(observations, Integral) or not 0 <= observations <= MAX_OBSERVATIONS:
        raise InputError(
            f"observations must be a whole number from 0 to {MAX_OBSERVATIONS:,}; "
            f"got {observations!r}."
        )
    if not isinstance(result, Comparison):
        result = from_start(result, start)
    elif start is not None:
        raise InputError("A comparison has its own start. Pass start to compare.")
    lead, old = (result.new, result.old) if isinstance(result, Comparison) else (result, None)
    if not isinstance(lead, Solution):
        raise InputError(
            "A budget is one of state-action pairs, so it needs a table, not features."
        )
    if horizon not in (None, lead.horizon) or average > lead.average:
        raise InputError(
            "A budget has the criterion of its result. Pass this horizon or average to evaluate, "
            "solve or compare."
        )
    if lead.method == "duipi":
        raise InputError("The budget is that of the full covariance. Use the method full.")
    breakdown, model = lead.breakdown(old), lead.model
    if model.visits is None:
        raise InputError("A budget needs a model with counts, such as one estimated from a log.")
    trim_heap(model.visits)
    estimate = lead.evidence(old).estimate
    if isinstance(lead, CrossedSolution):
        # The terms are those of the policy that is handed over.
        estimate = Estimate(estimate.value, Solution.evidence(lead, old).estimate.std)
    trim_heap(model.visits)
    variance, logged = breakdown.terms
    visits = model.visits.expand_as(variance)
    seen = variance / _relative_variance(model, visits, 0)
    weight = _steadied(seen, breakdown, visits)
    trim_heap(weight)
    extra = _spread(weight, visits, int(observations))

    def forecast(more: Tensor, logged: Tensor) -> Tensor:
        return safe_sqrt((seen * _relative_variance(model, visits, more)).sum((-2, -1)) + logged)

    growth = safe_divide(torch.full_like(logged, observations), visits.sum((-2, -1)))
    return Budget(
        subject=result,
        estimate=estimate,
        variance=variance,
        logged_variance=logged,
        visits=visits,
        observations=int(observations),
        extra=extra,
        std_after=forecast(extra, logged),
        std_after_logging=forecast(visits * growth[..., None, None], logged / (1 + growth)),
    )


def _relative_variance(model: Model, visits: Tensor, more: Tensor | int) -> Tensor:
    """A backup's variance after `more` observations, in units of one outcome's."""
    if isinstance(model.estimator, Empirical):
        return model.estimator.relative_variance(visits + more)
    return 1 / (model.noise.concentration + 1 + more)


def _steadied(seen: Tensor, breakdown: Breakdown, visits: Tensor) -> Tensor:
    """`seen`, each pair's term at one observation, shrunk towards that of a typical outcome.

    Advice that trusted a few observations would pass over the pairs that were lucky and retry
    those that were not. The bias adds up over the pairs, so the more of them share the variance,
    the more observations a pair's own spread needs to count.
    """

    def total(values: Tensor) -> Tensor:
        return values.sum((-2, -1), keepdim=True)

    model = breakdown.model
    sharing = safe_divide(total(seen.sqrt()) ** 2, total(seen))
    squares = visits * breakdown.points[0].first_pair_variance
    squares = squares.div_(_relative_variance(model, visits, 0)).sum(-1, keepdim=True)
    overall = safe_divide(total(squares), total(visits))
    in_state = safe_divide(squares + sharing * overall, visits.sum(-1, keepdim=True) + sharing)
    exposure = breakdown.occupancy(0)
    if len(breakdown.points) > 1:
        exposure = exposure - breakdown.occupancy(1)
    typical = (exposure.square_() * in_state).mul_(seen > 0)
    return typical.lerp_(seen, safe_divide(visits, visits + sharing))


def _spread(weight: Tensor, visits: Tensor, total: int) -> Tensor:
    """The integers k ≥ 0 that sum to `total` and minimise Σ weight / (visits + k).

    Every pair that gets any is filled up to the same multiple of √weight.
    """
    root, have = weight.flatten(-2).double().sqrt(), visits.flatten(-2).double()
    exact = (_level(root, have, total) * root).sub_(have).masked_fill_(root == 0, 0).clamp_(min=0)
    whole = exact.floor()
    closest = exact.neg_().add_(whole).argsort(dim=-1, stable=True)
    place = torch.arange(root.shape[-1], device=root.device)
    first = place < total - whole.sum(-1, keepdim=True)
    rounded_up = first.scatter(-1, closest, first) & (root > 0)
    return whole.long().add_(rounded_up).reshape(weight.shape)


def _level(root: Tensor, have: Tensor, total: int) -> Tensor:
    """(..., 1) that multiple."""
    neediest = (have / root).masked_fill_(root == 0, torch.inf).argsort(-1)
    filled = have.gather(-1, neediest).cumsum_(-1).add_(total)
    return filled.div_(root.gather(-1, neediest).cumsum_(-1)).amin(-1, keepdim=True)
