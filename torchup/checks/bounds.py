"""Formulas that give a variance a pair, and claim only to bound the true one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup.checks.analytic import Formulas
from torchup.checks.measures import TOLERANCE, relative_error, variance_floor

CLAIMS = ("upper", "lower", "equal")
# The sampled variance may be off by so many of its standard errors.
_SAMPLING_ERRORS = 4


class Ratios(NamedTuple):
    """A formula's variances over a reference's, among the pairs where either is not 0.

    Attributes:
        worst: the (state, action) that is nearest to breaking the claim, or breaks it most.
        holds: whether the claim does at every pair, within the error of the reference.
    """

    smallest: float
    largest: float
    worst: tuple[Any, Any]
    holds: bool


@dataclass(frozen=True)
class Bound:
    """How a formula stands to first-order `autodiff`, and to posterior `sampling`."""

    claim: str
    autodiff: Ratios
    sampling: Ratios

    @property
    def passed(self) -> bool:
        return self.autodiff.holds and self.sampling.holds

    def __str__(self) -> str:
        return "\n".join(
            f"{'ok    ' if each.holds else 'FAILED'} {self.claim}: {each.smallest:.3g} to "
            f"{each.largest:.3g} times the variance by {name}; the worst pair is {each.worst}"
            for name, each in (("autodiff", self.autodiff), ("sampling", self.sampling))
        )


def check_bound(
    own: Formulas, formula: Callable[..., Tensor], claim: str, samples: int, seed: int
) -> Bound:
    solution = own.solution
    value, covariance = own.beside_recursion(formula)
    first_order = covariance.diagonal().reshape(solution.q.shape)
    # Raises, with the shape that is needed, if the formula gave another.
    relative_error(value, first_order)
    drawn = own.sample_q(samples, seed)
    squares = (drawn - drawn.mean(0)) ** 2
    sampled, error = drawn.var(0), _SAMPLING_ERRORS * squares.std(0) / samples**0.5
    rounding = TOLERANCE * variance_floor(solution)

    def ratios(reference: Tensor, slack: Tensor) -> Ratios:
        zero = (reference <= rounding) & (value.abs() <= rounding)
        ratio = torch.where(zero, 1, value / reference)
        excess = {"upper": -ratio, "lower": ratio, "equal": (ratio - 1).abs()}[claim]
        broken = {"upper": reference - value, "lower": value - reference}.get(
            claim, (value - reference).abs()
        )
        worst = int(excess.nan_to_num(torch.inf).masked_fill(zero, -torch.inf).argmax())
        state, action = divmod(worst, solution.model.n_actions)
        shown = ratio if zero.all() else ratio[~zero]
        pair = solution.model.states[state], solution.model.actions[action]
        holds = bool((broken <= slack + rounding).all())
        return Ratios(float(shown.min()), float(shown.max()), pair, holds)

    return Bound(claim, ratios(first_order, TOLERANCE * first_order), ratios(sampled, error))
