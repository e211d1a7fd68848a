"""Notice a policy that is the greedy one of the data that now assess it."""

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtri

from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.policies import tie_tolerance
from torchup.propagation.fixed_point import FixedPoint

# The share of logs on which a test may find a fault by chance, here and in the audit.
SIGNIFICANCE = 0.005


def fits_the_noise(point: FixedPoint) -> Tensor:
    """(*batch,) true where a policy from elsewhere would hardly have won all its close calls.

    Noise decides those, so even the best policy loses a fair share of them. This catches the
    greedy policy of a large model; it cannot prove that a policy is independent of the log.
    """
    leads = _leads(point)
    luck = log_ndtr(leads.amin(-1)).sum(-1)
    return _is_greedy(leads) & (luck.exp() < SIGNIFICANCE)


def log_rivals(point: FixedPoint) -> Tensor:
    """(*batch,) the log of the number of policies that other noise could have made the greedy one.

    It is 0 for a policy that is not greedy. One that takes one action everywhere has only the other
    such policies for rivals.
    """
    leads = _leads(point)
    open_calls = leads < -ndtri(
        SIGNIFICANCE / leads.isfinite().sum((-2, -1), keepdim=True).clamp(min=1)
    )
    first = point.criterion.first(point.policy)
    taken = (first == first.amax(-1, keepdim=True)) & leads.isfinite().any(-1, keepdim=True)
    varies = taken.any(-2).sum(-1) > 1
    rivals = open_calls.sum(-1).double().log1p()
    return _is_greedy(leads) * torch.where(varies, rivals.sum(-1), rivals.amax(-1))


def _is_greedy(leads: Tensor) -> Tensor:
    return (leads > 0).flatten(-2).all(-1)


@torch.no_grad()
def _leads(point: FixedPoint) -> Tensor:
    """(*batch, S, A) by how many σ the policy's action beats each tried rival; else infinite.

    Under a horizon it looks at the first step.
    """
    visits, first = point.model.visits, point.criterion.first
    policy = first(point.policy)
    if visits is None:
        return torch.full_like(policy, torch.inf)
    # A backup of its own, so that the point does not keep this Q.
    q, u = point.model.centred_backup(first(point.continuation)), point.first_pair_variance
    tried, own = (visits > 0).expand_as(policy), policy.argmax(-1, keepdim=True)
    if point.logged is not None:
        tried = tried & ~first(point.logged)[..., None]
    own_q = q.gather(-1, own)
    lead, noise = own_q - q, safe_sqrt(u.gather(-1, own) + u)
    is_call = tried & (lead.abs() > tie_tolerance(own_q)) & ((noise > 0) | (lead < 0))
    return torch.where(is_call, safe_divide(lead, noise), torch.inf)
