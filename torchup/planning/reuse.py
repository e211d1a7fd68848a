"""Notice a policy that was chosen on the data that now assess it."""

import torch
from torch import Tensor

from torchup.models.backup import backup
from torchup.numerics.safe import safe_sqrt
from torchup.planning.policies import tie_tolerance
from torchup.propagation.fixed_point import FixedPoint

_LEAST_CLOSE_CALLS = 20


@torch.no_grad()
def fits_the_noise(point: FixedPoint) -> Tensor:
    """(*batch,) true where the policy wins every one of at least 20 close calls.

    A close call is a state where the policy's action and its best tried rival differ by less than
    σ. Noise decides those, so a policy from elsewhere loses a fair share of them. This catches
    the greedy policy of a log; it cannot prove that a policy is independent of the log. Under
    a horizon it looks at the first step.
    """
    visits, first = point.model.visits, point.criterion.first
    if visits is None:
        return torch.zeros(point.batch_shape, dtype=torch.bool, device=point.model.device)
    # A backup of its own, so that the point does not keep this Q.
    q = backup(point.model, first(point.continuation)).mean
    u, policy = point.backup.variance, first(point.policy)
    tried, own = (visits > 0).expand_as(policy), policy.argmax(-1, keepdim=True)
    if point.logged is not None:
        tried = tried & ~first(point.logged)[..., None]
    rival_q, rival = torch.where(tried.scatter(-1, own, False), q, -torch.inf).max(-1, keepdim=True)
    own_q = q.gather(-1, own)
    lead = own_q - rival_q
    noise = safe_sqrt(u.gather(-1, own) + u.gather(-1, rival))
    close = (lead.abs() < noise) & (lead.abs() > tie_tolerance(own_q))
    return (close.sum((-2, -1)) >= _LEAST_CLOSE_CALLS) & ~(close & (lead < 0)).any(-2)[..., 0]
