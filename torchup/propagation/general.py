"""First-order propagation through the user's own function or fixed point."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_tensor
from torchup.models.model import check_dense_size
from torchup.numerics.caching import cached_property
from torchup.numerics.safe import safe_sqrt
from torchup.numerics.transforms import anywhere, refuse
from torchup.propagation.contraction import (
    MAX_SWEEPS,
    PRODUCTS_A_SOLVE,
    Contraction,
    Map,
    chunk_size,
    jacobian,
)

_NO_COVARIANCE = "cov is no covariance: it must be symmetric and positive semidefinite."
_FEWER = "`of` gives the σ of a function of it, such as a return or a few entries, at any size."


class Propagated(NamedTuple):
    """A value of any shape, and the (n, n) covariance of its n flattened entries."""

    value: Tensor
    covariance: Tensor

    @property
    def std(self) -> Tensor:
        """σ, in the shape of the value."""
        return safe_sqrt(self.covariance.diagonal()).reshape(self.value.shape)


def propagate(f: Callable[[Tensor], Tensor], mean: Any, cov: Any) -> Propagated:
    """Carry uncertain inputs through a function, to first order.

    With the Jacobian D = ∂f/∂x at the mean, which autodiff supplies,

        Cov(f(x)) = D Cov(x) Dᵀ

    Args:
        f: any torch function of one tensor.
        mean: n numbers, in any shape.
        cov: their variances, in the shape of `mean`; their (n, n) covariance; (..., K, K) blocks
            along its diagonal, each for K numbers in a row; or a function that multiplies a
            tensor like `mean` by it.

    Independent errors of 3 and 4 add up to one of 5:

    >>> import torchup as tu
    >>> tu.propagate(lambda x: x.sum(), mean=[1.0, 2.0], cov=[9.0, 16.0]).std.item()
    5.0
    """
    mean = as_tensor("mean", mean)
    weigh, exact = _read_covariance(cov, mean)
    value = _one_tensor(f(mean))
    size = value.numel() * max(value.numel(), mean.numel())
    check_dense_size(size, "The Jacobian or covariance", "Propagate to fewer outputs.")
    with torch.enable_grad():
        slopes = jacobian(f, mean, value.numel())
    return _propagated(value, slopes, weigh, exact)


def fixed_point(
    operator: Callable[[Tensor], Tensor], initial: Tensor, *, max_sweeps: int = MAX_SWEEPS
) -> Tensor:
    """The x with x = operator(x), for a contraction, differentiable in what the operator uses.

    The sweeps from `initial` are not recorded. A derivative by θ is one linear solve instead,

        dx/dθ = (I − ∂T/∂x)⁻¹ ∂T/∂θ

    which needs only products with the Jacobian of the operator T. Memory is that of a few sweeps,
    and derivatives are exact up to the third. An operator that does not contract raises
    `ConvergenceError`.

    A reward of 1 for ever is worth 1 / (1 − γ), whose slope is 1 / (1 − γ)²:

    >>> import torch, torchup as tu
    >>> gamma = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    >>> v = tu.fixed_point(lambda v: 1 + gamma * v, torch.zeros_like(gamma))
    >>> v.item(), torch.autograd.grad(v, gamma)[0].item()
    (2.0, 4.0)
    """
    max_sweeps = check_whole("max_sweeps", max_sweeps)
    return Contraction(operator, as_tensor("initial", initial), max_sweeps).value


@dataclass(frozen=True, eq=False, repr=False)
class PropagatedFixedPoint:
    """The result of `propagate_fixed_point`. Each σ is computed on first use.

    It unpacks into its value and covariance, as `Propagated` does.
    """

    _operator: Callable[[Tensor, Tensor], Tensor]
    _mean: Tensor
    _point: Contraction
    # Multiplies flat rows by the parameters' covariance; and which of them have no error.
    _weigh: Map
    _exact: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.value, self.covariance))

    def __repr__(self) -> str:
        return f"PropagatedFixedPoint({self.value.numel():,} values)"

    @property
    def value(self) -> Tensor:
        """The fixed point."""
        return self._point.value

    def of(self, f: Callable[[Tensor], Tensor]) -> Propagated:
        """A function of the fixed point and its covariance, at one solve for each output."""
        value = _one_tensor(f(self.value))
        size = value.numel() * max(value.numel(), self.value.numel(), self._mean.numel())
        check_dense_size(size, "The Jacobian or covariance", "Propagate to fewer outputs.")
        weights = jacobian(f, self.value, value.numel()).reshape(-1, *self.value.shape)
        return _propagated(value, torch.cat([*self.gradients(weights)]), self._weigh, self._exact)

    @cached_property
    def std(self) -> Tensor:
        """σ of every value, at one solve for each parameter or each value, whichever are fewer."""
        n, m = self.value.numel(), self._mean.numel()
        check_dense_size(n * min(n, m), "The Jacobian of the fixed point", _FEWER)
        parts = [self._slopes] if self._few_parameters else self.gradients(_units(self.value))
        variance = torch.cat([(self._weigh(rows) * rows).sum(-1) for rows in parts])
        return safe_sqrt(variance).reshape(self.value.shape)

    @cached_property
    def covariance(self) -> Tensor:
        """(n, n), for the n flattened values."""
        n = self.value.numel()
        check_dense_size(n * n, "The covariance of the fixed point", _FEWER)
        if self._few_parameters:
            return _propagated(self.value, self._slopes, self._weigh, self._exact).covariance
        weighted = map(self._weigh, self.gradients(_units(self.value)))
        covariance = self.responses(weighted).reshape(n, n)
        return (covariance + covariance.T) / 2

    @cached_property
    def _slopes(self) -> Tensor:
        """(n, m) the whole Jacobian, by one solve for each parameter."""
        return self.responses(_units(self._mean).split(self._chunk)).flatten(1).T

    @property
    def _few_parameters(self) -> bool:
        return self.value.numel() > max(self._mean.numel(), PRODUCTS_A_SOLVE)

    def gradients(self, weights: Tensor) -> Iterator[Tensor]:
        """The flat gradients by θ of Σ weights·x, for (k, *x.shape) weights, a few at a time."""
        pull = torch.vmap(torch.func.vjp(self._at_the_point, self._mean)[1])
        for rows in self._point.solve(weights, adjoint=True).split(self._chunk):
            yield _finite(pull(rows)[0].reshape(len(rows), -1), self._exact)

    def responses(self, changes: Iterable[Tensor]) -> Tensor:
        """(k, *x.shape) how x moves with k changes of θ, which come a few at a time."""

        def push(change: Tensor) -> Tensor:
            mean = self._mean.contiguous()
            return torch.func.jvp(self._at_the_point, (mean,), (change.reshape(mean.shape),))[1]

        moved = torch.cat([torch.vmap(push)(rows) for rows in changes])
        return self._point.solve(_finite(moved), adjoint=False)

    def _at_the_point(self, parameters: Tensor) -> Tensor:
        return self._operator(self.value, parameters)

    @property
    def _chunk(self) -> int:
        return chunk_size(self.value.numel() ** 2, self._mean.numel())


def propagate_fixed_point(
    operator: Callable[[Tensor, Tensor], Tensor],
    mean: Any,
    cov: Any,
    *,
    initial: Tensor,
    max_sweeps: int = MAX_SWEEPS,
) -> PropagatedFixedPoint:
    """The fixed point of x ← operator(x, θ), a contraction, with the error that θ gives it.

    For one figure f(x), a single solve gives the gradient g by θ, and no Jacobian is stored:

        λ = ∇f + (∂T/∂x)ᵀ λ,     g = (∂T/∂θ)ᵀ λ,     Var f = gᵀ Cov(θ) g

    The result's `of(f)` does that at any size. Its `std` and `covariance` are those of all of x.

    Args:
        mean, cov: θ and its covariance, in any form that `propagate` takes.
        initial: the first x.

    A thousand states earn independent rewards of 1 ± 0.1 for ever, at γ = 0.5:

    >>> import torch, torchup as tu
    >>> r = torch.ones(1000, dtype=torch.float64)
    >>> v = tu.propagate_fixed_point(lambda v, r: r + 0.5 * v, r, 0.01 * r, initial=0 * r)
    >>> first = v.of(lambda v: v[:100].mean())
    >>> print(f"{first.value:.2f} ± {first.std:.2f}")
    2.00 ± 0.02
    """
    mean, max_sweeps = as_tensor("mean", mean), check_whole("max_sweeps", max_sweeps)
    weigh, exact = _read_covariance(cov, mean)
    point = Contraction(
        lambda x: operator(x, mean), as_tensor("initial", initial, mean), max_sweeps
    )
    return PropagatedFixedPoint(operator, mean, point, weigh, exact)


def _read_covariance(cov: Any, mean: Tensor) -> tuple[Map, Tensor]:
    """The product of (k, n) rows with it, and the (n,) mask of the inputs that have no error."""
    n = mean.numel()
    if callable(cov):
        return _by_function(cov, mean), mean.new_zeros(n, dtype=torch.bool)
    cov = as_tensor("cov", cov, mean)
    if cov.shape == mean.shape:
        refuse(cov < 0, _NO_COVARIANCE)
        return lambda rows: rows * cov.flatten(), cov.flatten() == 0
    if cov.ndim < 2 or cov.shape[-1] != cov.shape[-2] or cov.shape[:-1].numel() != n:
        raise InputError(
            f"cov must be variances of the shape {tuple(mean.shape)}, ({n}, {n}), blocks (..., K, "
            f"K) of {n} rows in all, or a function; got {tuple(cov.shape)}."
        )
    blocks = cov.reshape(-1, *cov.shape[-2:])
    plain = blocks.detach()
    variances, size = plain.diagonal(dim1=-2, dim2=-1), plain.abs().max()
    slack = 1e-4 * variances.abs() + torch.finfo(cov.dtype).eps * size + 1e-30
    refuse((plain - plain.mT).abs() > 1e-4 * size, _NO_COVARIANCE)
    refuse(torch.linalg.cholesky_ex(plain + torch.diag_embed(slack))[1] != 0, _NO_COVARIANCE)

    def weigh(rows: Tensor) -> Tensor:
        return torch.einsum("kbi,bij->kbj", rows.unflatten(1, blocks.shape[:2]), blocks).flatten(1)

    return weigh, variances.flatten() == 0


def _by_function(cov: Map, mean: Tensor) -> Map:
    """Such a covariance shows its faults only in what it gives."""

    def product(row: Tensor) -> Tensor:
        found = cov(row.reshape(mean.shape))
        if not isinstance(found, Tensor) or found.shape != mean.shape:
            raise InputError(f"cov must give a tensor of the shape {tuple(mean.shape)}.")
        return found.flatten()

    def weigh(rows: Tensor) -> Tensor:
        weighted = torch.stack([product(row) for row in rows])
        # Any direction without a pattern tells the size of the covariance, and so of its rounding.
        size = product(torch.arange(1, mean.numel() + 1, device=mean.device).to(mean).sin()).abs()
        refuse(~((rows * (weighted + 1e-4 * size.max() * rows)).sum(-1) >= 0), _NO_COVARIANCE)
        return weighted

    return weigh


def _propagated(value: Tensor, slopes: Tensor, weigh: Map, exact: Tensor) -> Propagated:
    if not (torch.compiler.is_compiling() or anywhere(slopes != 0)):
        warnings.warn(
            "The Jacobian of f is zero, so σ is 0. If f does depend on its argument, it breaks the "
            "graph: build tensors with torch.stack, not with torch.tensor, float or NumPy.",
            TorchupWarning,
            stacklevel=3,
        )
    slopes = _finite(slopes, exact)
    return Propagated(_finite(value), weigh(slopes) @ slopes.mT)


def _finite(slopes: Tensor, exact: Tensor | None = None) -> Tensor:
    """The slope at an exact input does not matter, and may be infinite."""
    if exact is not None:
        slopes = torch.where(exact & ~slopes.isfinite(), 0, slopes)
    refuse(~slopes.isfinite(), "The function or its Jacobian is not finite at the mean.")
    return slopes


def _one_tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise InputError(f"f must return one tensor; got {type(value).__name__}.")
    return value


def _units(like: Tensor) -> Tensor:
    return torch.eye(like.numel(), dtype=like.dtype, device=like.device).view(-1, *like.shape)
