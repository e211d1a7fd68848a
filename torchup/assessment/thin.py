"""How far a result rests on pairs seen never or once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchup.assessment.breakdown import Breakdown, from_start
from torchup.data.estimate import Estimate
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.solution import Solution
from torchup.propagation.bellman import state_values

_WIDESPREAD = 0.1


@dataclass(frozen=True, eq=False)
class ThinData:
    """The (*batch,) shares of a policy's occupancy on pairs seen `never` and `once`."""

    never: Tensor
    once: Tensor

    @property
    def share(self) -> Tensor:
        """Both together, from 0 to 1."""
        return self.never + self.once


def thin_data(solution: Solution, *, start: Any = None) -> ThinData:
    """How much of a policy's discounted occupancy rests on pairs seen never or once."""
    solution = from_start(solution, start)
    return thin_shares(solution.model, solution.occupancy())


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


def without_trusting_thin_data(breakdown: Breakdown, sign: Tensor | int) -> Estimate:
    """The estimate after the thin pairs have turned against a claim that it is high (`sign` 1).

    It loses all that those pairs earn beyond the alternative in their states. Where they hold
    more than a tenth of a policy's occupancy, it also loses one σ of each: they share a prior, so
    their errors need not average out. If nothing in the log varies, that σ has no scale, and the
    loss no limit. The σ that remains is that of the other pairs.
    """
    model, (pairs, logged) = breakdown.model, breakdown.terms
    thin = seen_at_most(model, 1)
    policies = [each.policy for each in breakdown.solutions]
    if len(policies) == 1:
        credit = _credit(breakdown, 0, _well_known_choice(model, policies[0], thin), thin)
    else:
        credit = _credit(breakdown, 0, policies[1], thin) - _credit(breakdown, 1, policies[0], thin)
    shares = [thin_shares(model, breakdown.occupancy(i)).share for i in range(len(policies))]
    widespread = torch.maximum(shares[0], shares[-1]) > _WIDESPREAD
    stake = (sign * credit).relu() + widespread * (safe_sqrt(pairs) * thin).sum((-2, -1))
    unlimited = widespread & _nothing_varies(breakdown.solutions[0]) & (sign != 0)
    stake = torch.where(unlimited, torch.inf, stake)
    rest = (pairs * ~thin).sum((-2, -1)) + logged
    return Estimate(breakdown.estimate.value - sign * stake, safe_sqrt(rest))


def _nothing_varies(solution: Solution) -> Tensor:
    point = solution.point
    rounding = torch.finfo(point.v.dtype).eps * point.v.abs().amax(-1)
    return point.pair_variance.amax((-2, -1)) <= (16 * rounding) ** 2


def _well_known_choice(model: Model, policy: Tensor, thin: Tensor) -> Tensor:
    """The logged policy without its thin pairs; `policy` in states that have no others."""
    if model.visits is None:
        return policy
    known = model.visits * ~thin
    total = known.sum(-1, keepdim=True)
    return torch.where(total > 0, safe_divide(known, total), policy)


def _credit(breakdown: Breakdown, which: int, alternative: Tensor, thin: Tensor) -> Tensor:
    """What a policy earns by taking thin pairs in place of the alternative's actions."""
    q = breakdown.solutions[which].point.centred_q
    advantage = q - state_values(q, alternative)[..., None]
    return (breakdown.occupancy(which) * advantage * thin).sum((-2, -1))
