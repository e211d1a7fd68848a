"""First-order propagation through the user's own function, model or operator."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup.errors import ConvergenceError, InputError, TorchupWarning
from torchup.models.arguments import as_tensor
from torchup.models.model import check_dense_size
from torchup.numerics.dense import Factored
from torchup.numerics.safe import safe_sqrt
from torchup.numerics.transforms import anywhere, largest, peek


class Propagated(NamedTuple):
    """A value of any shape, and the (n, n) covariance of its n flattened entries."""

    value: Tensor
    covariance: Tensor

    @property
    def std(self) -> Tensor:
        """σ, in the shape of the value."""
        return safe_sqrt(self.covariance.diagonal()).reshape(self.value.shape)


def propagate(f: Callable[[Tensor], Tensor], mean: Any, cov: Any) -> Propagated:
    """f(mean) and D cov Dᵀ, with the Jacobian D from autodiff.

    Args:
        f: any torch function of one tensor.
        mean: n numbers, in any shape.
        cov: their (n, n) covariance, or their variances in the shape of `mean`.

    >>> import torchup as tu
    >>> tu.propagate(lambda x: x.sum(), mean=[1.0, 2.0], cov=[9.0, 16.0]).std.item()
    5.0
    """
    mean = as_tensor("mean", mean)
    cov = _as_covariance(cov, mean)
    value = f(mean)
    if not isinstance(value, Tensor):
        raise InputError(f"f must return one tensor; got {type(value).__name__}.")
    size = value.numel() * max(value.numel(), mean.numel())
    check_dense_size(size, "The Jacobian or covariance", "Propagate to fewer outputs.")
    jacobian = torch.func.jacrev(f)(mean).reshape(value.numel(), mean.numel())
    depends = anywhere(jacobian != 0)
    # The slope at an exact input does not matter, and may be infinite.
    exact = (cov.flatten() if cov.shape == mean.shape else cov.diagonal()) == 0
    jacobian = torch.where(exact & ~jacobian.isfinite(), 0, jacobian)
    if anywhere(~jacobian.isfinite()) or anywhere(~value.isfinite()):
        raise InputError("f or its Jacobian is not finite at the mean, so σ is undefined there.")
    if not depends:
        warnings.warn(
            "The Jacobian of f is zero, so σ is 0. If f does depend on its argument, it breaks the "
            "graph: build tensors with torch.stack, not with torch.tensor, float or NumPy.",
            TorchupWarning,
            stacklevel=2,
        )
    weighted = jacobian * cov.flatten() if cov.shape == mean.shape else jacobian @ cov
    return Propagated(value, weighted @ jacobian.mT)


def _as_covariance(cov: Any, mean: Tensor) -> Tensor:
    cov, n = as_tensor("cov", cov, mean), mean.numel()
    if cov.shape not in (mean.shape, (n, n)):
        raise InputError(
            f"cov must be ({n}, {n}), or variances of shape {tuple(mean.shape)}; "
            f"got {tuple(cov.shape)}."
        )
    if cov.shape == mean.shape:
        valid = not anywhere(cov < 0)
    else:
        slack = 1e-4 * cov.diagonal().abs() + torch.finfo(cov.dtype).eps * largest(cov) + 1e-30
        symmetric = largest(cov - cov.mT) <= 1e-4 * largest(cov)
        failed = torch.linalg.cholesky_ex(cov.detach() + torch.diag(slack.detach())).info
        valid = symmetric and not anywhere(failed != 0)
    if not valid:
        raise InputError("cov is no covariance: it must be symmetric and positive semidefinite.")
    return cov


def fixed_point(
    operator: Callable[[Tensor], Tensor], initial: Tensor, *, max_sweeps: int = 100_000
) -> Tensor:
    """The x with operator(x) = x, for a contraction, differentiable in what the operator uses.

    The sweeps are not recorded. Two Newton steps from their result are, which makes the
    derivatives exact up to the third.
    """
    x = as_tensor("initial", initial).detach()
    check_dense_size(x.numel() ** 2, "The operator's Jacobian", "Use a Model and evaluate.")
    for _ in range(max_sweeps):
        previous, x = x, operator(x).detach()
        if x.shape != previous.shape:
            raise InputError(
                f"The operator must keep the shape {tuple(previous.shape)}; got {tuple(x.shape)}."
            )
        residual = largest(x - previous)
        if not peek(x).isfinite().all():
            raise ConvergenceError("The sweeps diverged: the operator is not a contraction.")
        if residual <= torch.finfo(x.dtype).eps ** 0.75 * largest(x):
            return _newton_step(operator, _newton_step(operator, x))
    raise ConvergenceError(
        f"The operator still moved x by {residual:.1e} after {max_sweeps:,} sweeps. "
        "Raise max_sweeps, or check that it is a contraction."
    )


def _newton_step(operator: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    system = Factored(torch.func.jacrev(operator)(x).reshape(x.numel(), x.numel()))
    if anywhere(system.singular):
        raise ConvergenceError("The fixed point is not unique: the operator is not a contraction.")
    return x + system.solve((operator(x) - x).reshape(-1, 1)).reshape(x.shape)


def propagate_fixed_point(
    operator: Callable[[Tensor, Tensor], Tensor],
    mean: Any,
    cov: Any,
    *,
    initial: Tensor,
    max_sweeps: int = 100_000,
) -> Propagated:
    """The fixed point of x ← operator(x, parameters), a contraction, and its covariance.

    `mean` and `cov` describe the parameters, as in `propagate`. `initial` is the first x.
    """
    mean = as_tensor("mean", mean)
    near = fixed_point(
        lambda x: operator(x, mean), as_tensor("initial", initial, mean), max_sweeps=max_sweeps
    )
    return propagate(lambda given: fixed_point(lambda x: operator(x, given), near), mean, cov)
