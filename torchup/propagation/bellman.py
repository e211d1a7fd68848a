"""The Bellman operator."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import pad

from torchup.errors import InputError


def state_values(q: Tensor, policy: Tensor) -> Tensor:
    """V(s) = Σₐ π(s,a) Q(s,a)."""
    return (policy * q).sum(-1)


def targets(v: Tensor, r: Tensor, gamma: float | Tensor) -> Tensor:
    """g(s,a,s') = R(s,a,s') + γ V(s'), with V = 0 at the terminal outcome."""
    return r + gamma * pad(v, (0, r.shape[-1] - v.shape[-1]))[..., None, None, :]


def bellman(
    q: Tensor,
    p: Tensor,
    r: Tensor,
    policy: Tensor,
    gamma: float | Tensor,
    at_next: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """One sweep of the Bellman operator: Hans and Udluft (2010), equation 7.

        Q'(s,a) = Σ P(s'|s,a) (R(s,a,s') + γ V(s')),     V(s) = Σₐ π(s,a) Q(s,a)

    It is pure, so `torch.func` can differentiate it by any argument, and `torch.compile` takes it
    whole. An operator for `evaluate` and `solve` has the same arguments.

    Args:
        q, policy: (*batch, S, A).
        p, r: (*batch, S, A, S), or S + 1 with the last outcome terminal.
        at_next: takes (S,) values of states to each entry of `p`. With it, `p` and `r` may list
            any K outcomes for each pair, which is how a sparse model comes.

    A state that pays 2 and leads to itself, where Q is 10:

    >>> import torch, torchup as tu
    >>> one = torch.ones(1, 1, 1)
    >>> tu.bellman(10 * one[0], one, 2 * one, one[0], 0.5)
    tensor([[7.]])
    """
    if not all(isinstance(x, Tensor) for x in (q, p, r, policy)):
        raise InputError("bellman takes tensors; torch.as_tensor converts an array.")
    pairs = q.shape[-2:]
    if not (
        q.ndim >= 2
        and policy.shape[-2:] == p.shape[-3:-1] == pairs
        and r.shape[-3:] == p.shape[-3:]
        and (at_next is not None or p.shape[-1] - pairs[0] in (0, 1))
    ):
        shapes = ", ".join(str(tuple(x.shape)) for x in (q, p, r, policy))
        raise InputError(
            "bellman takes q and policy as (*batch, S, A), and p and r as (*batch, S, A, S) or "
            f"S + 1; got q, p, r, policy = {shapes}."
        )
    v = state_values(q, policy)
    return (p * (targets(v, r, gamma) if at_next is None else r + at_next(gamma * v))).sum(-1)
