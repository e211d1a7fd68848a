"""Improve on the logged policy, and leave it only where the counts allow.

A search finds the pairs whose few observations were lucky, and luck also shrinks a pair's own σ.
So the risk here uses the counts and one pooled spread s of the outcomes, which luck cannot move:

    risk = s · (Σ d(s) max(π − π_logged, 0) / √n  +  8 Σ d² / n / Σ d)

The first term charges each visit moved onto a pair by the standard error of that pair. The second
charges for returning to the same few observations again and again.
"""

from torch import Tensor

from torchup.errors import InputError
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.mirror_ascent import mirror_ascent
from torchup.planning.policies import logged_policy
from torchup.planning.problem import Problem
from torchup.propagation.fixed_point import FixedPoint

# Chosen on wet-chicken-2d, so that ξ = 1 balances the mean and the worst 5% of outcomes.
_REUSE_WEIGHT = 8


def safe_improvement(problem: Problem) -> FixedPoint:
    """Maximise J − ξ·risk by mirror ascent."""
    visits = problem.model.visits
    if visits is None:
        raise InputError("The scheme safe needs a model that was estimated from a log.")
    logged, n = logged_policy(problem.model), visits.clamp(min=1)
    backups = problem.point(logged).pair_variance
    spread = safe_sqrt(safe_divide(_total(backups * visits**2 * (visits > 1)), _total(visits)))
    live = ~problem.model.terminal[..., None]

    def risk(point: FixedPoint) -> Tensor:
        in_state = point.state_occupancy(problem.start)[..., None] * live
        occupancy = in_state * point.policy
        moved = _total(in_state * (point.policy - logged).relu() / n.sqrt())
        reused = safe_divide(_total(occupancy**2 / n), _total(occupancy))
        return spread * (moved + _REUSE_WEIGHT * reused)

    return mirror_ascent(problem, risk)


def _total(values: Tensor) -> Tensor:
    return values.sum((-2, -1))
