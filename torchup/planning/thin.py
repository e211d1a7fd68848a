"""How far a result rests on pairs seen never or once."""

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evidence, ThinData
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.breakdown import Breakdown
from torchup.propagation.bellman import state_values
from torchup.propagation.criterion import after_step
from torchup.propagation.fixed_point import FixedPoint

# A share of the steps without data that is worth a remark, and one that a verdict must survive.
NOTABLE_SHARE, WIDESPREAD = 0.05, 0.1


def seen_at_most(model: Model, times: int) -> Tensor:
    """(*batch, S, A). An exact model and a terminal state need no observations."""
    if model.visits is None:
        return torch.zeros_like(model.available)
    return (model.visits <= times) & ~model.terminal[..., None]


def thin_shares(model: Model, occupancy: Tensor) -> ThinData:
    occupancy = occupancy.detach().clamp(min=0) * ~model.terminal[..., None]
    never, thin = seen_at_most(model, 0), seen_at_most(model, 1)
    total = occupancy.sum((-2, -1))
    shares = ((occupancy * pairs).sum((-2, -1)) for pairs in (never, thin & ~never))
    return ThinData(*(safe_divide(share, total) for share in shares))


def evidence_of(breakdown: Breakdown, estimate: Estimate) -> Evidence:
    """The estimate, with what it would lose if the thin pairs turned against it.

    It loses all that those pairs earn beyond the alternative in their states. Where they hold
    more than a tenth of a policy's occupancy, it also loses one σ of each: they share a prior, so
    their errors need not average out. If nothing in the log varies, that σ has no scale, and the
    loss no limit.
    """
    model, pairs = breakdown.model, breakdown.terms[0]
    thin = seen_at_most(model, 1)
    policies = [each.policy for each in breakdown.points]
    if len(policies) == 1:
        credit = _credit(breakdown, 0, _well_known_choice(model, policies[0], thin), thin)
    else:
        credit = _credit(breakdown, 0, policies[1], thin) - _credit(breakdown, 1, policies[0], thin)
    shares = [thin_shares(model, breakdown.occupancy(i)).share for i in range(len(policies))]
    widespread = torch.maximum(shares[0], shares[-1]) > WIDESPREAD
    risk = widespread * (safe_sqrt(pairs) * thin).sum((-2, -1))
    return Evidence(
        estimate=estimate,
        rounding=breakdown.rounding,
        start_variance=breakdown.start_variance,
        thin_variance=(pairs * thin).sum((-2, -1)),
        thin_credit=credit,
        thin_risk=torch.where(widespread & _nothing_varies(breakdown.points[0]), torch.inf, risk),
    )


def _nothing_varies(point: FixedPoint) -> Tensor:
    rounding = torch.finfo(point.v.dtype).eps * point.criterion.first(point.v).abs().amax(-1)
    return point.first_pair_variance.amax((-2, -1)) <= (16 * rounding) ** 2


def _well_known_choice(model: Model, policy: Tensor, thin: Tensor) -> Tensor:
    """The logged policy without its thin pairs; `policy` in states that have no others."""
    if model.visits is None:
        return policy
    known = model.visits * ~thin
    total = known.sum(-1, keepdim=True)
    return torch.where(total > 0, safe_divide(known, total), policy)


def _credit(breakdown: Breakdown, which: int, alternative: Tensor, thin: Tensor) -> Tensor:
    """What a policy earns by taking thin pairs in place of the alternative's actions."""
    point = breakdown.points[which]
    q, d = point.centred_q, breakdown.occupancy_by_step(which)
    if point.criterion.horizon:
        ndim = max(q.ndim, alternative.ndim)
        q, d, alternative = (after_step(each, ndim) for each in (q, d, alternative))
    advantage = q - state_values(q, alternative)[..., None]
    return point.criterion.total(d * advantage * thin).sum((-2, -1))
