"""Formulas on plain tensors, the papers' or the user's, against `torch.func.jacrev`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchup.checks.measures import Identity, random_like, relative_error, variance_floor
from torchup.errors import InputError
from torchup.planning.solution import Solution
from torchup.propagation import autodiff
from torchup.propagation.parameters import each_member
from torchup.propagation.sampling import draw_q

_DIAGONAL_SWEEPS = 30


class Formulas:
    """Each method checks one kind of formula on the solution's model and policy."""

    def __init__(self, solution: Solution, operator: Callable[..., Tensor]) -> None:
        self.solution, self.gamma, self.policy = solution, float(solution.gamma), solution.policy
        self.given = next(each_member(solution.point))
        self.p, self.r = self.given.p, self.given.r + solution.model.reward_offset
        self.operator = lambda q, p, r: operator(q, p, r, self.policy, self.gamma)
        self.derivatives = torch.func.jacrev(self.operator, argnums=(0, 1, 2))

    def jacobian(self, formula: Callable[..., Sequence[Tensor]], seed: int) -> Identity:
        q = self.solution.q + random_like(self.solution.q, seed + 1)
        blocks = formula(q, self.p, self.r, self.policy, self.gamma)
        if len(blocks) != 3:
            raise InputError("jacobian must give three tensors: the derivatives by Q, P and R.")
        error = max(map(relative_error, blocks, self.derivatives(q, self.p, self.r)))
        return Identity("jacobian", "The jacrev Jacobian equals the analytic one", error)

    def diagonal(self, formula: Callable[..., Tensor]) -> Identity:
        q = variance = analytic = torch.zeros_like(self.solution.q)
        p_var, r_var, errors = self.given.p_variance, self.given.r_variance, []
        for _ in range(_DIAGONAL_SWEEPS):
            analytic = formula(q, analytic, self.p, p_var, self.r, r_var, self.policy, self.gamma)
            blocks = zip(self.derivatives(q, self.p, self.r), (variance, p_var, r_var), strict=True)
            variance = torch.stack([(d**2 * var).flatten(2).sum(-1) for d, var in blocks]).sum(0)
            q = self.operator(q, self.p, self.r)
            errors.append(relative_error(analytic, variance))
        return Identity(
            "duipi", "Its diagonal propagation equals DUIPI at every sweep", max(errors)
        )

    def covariance(self, formula: Callable[..., Tensor]) -> Identity:
        error = relative_error(*self.beside_recursion(formula), variance_floor(self.solution))
        return Identity("covariance", "The autodiff recursion equals the given covariance", error)

    def sample_q(self, samples: int, seed: int) -> Tensor:
        """Q in models drawn with the errors of P and R, which are all that a formula is told of."""
        none, exact = torch.zeros_like(self.policy), torch.zeros_like(self.given.v)
        given = replace(
            self.given, r=self.r, shift=none, shift_variance=none, v_shift_variance=exact
        )
        return draw_q(given, self.solution.gamma, samples, np.random.default_rng(seed))

    def beside_recursion(self, formula: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
        """What the formula gives at the operator's fixed point, and Cov(Q) by autodiff."""
        given, shape = self.given, self.solution.q.shape
        inputs = (
            autodiff.Input(self.p, given.p_variance, given.times_p_covariance),
            autodiff.Input(self.r, given.r_variance),
        )
        q, reference = autodiff.limit_of(
            autodiff.sweeps(
                lambda q, p, r: self.operator(q.reshape(shape), p, r).flatten(),
                self.solution.q.flatten(),
                inputs,
            )
        )
        f = given.frequencies
        p_cov = given.scale[..., None] * (torch.diag_embed(f) - f[..., None] * f[..., None, :])
        value = formula(
            q.reshape(shape), self.p, p_cov, self.r, given.r_variance, self.policy, self.gamma
        )
        return value, reference
