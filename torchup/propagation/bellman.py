"""The Bellman operator."""

from torch import Tensor
from torch.nn.functional import pad

from torchup.errors import InputError


def state_values(q: Tensor, policy: Tensor) -> Tensor:
    """V(s) = Σₐ π(s,a) Q(s,a)."""
    return (policy * q).sum(-1)


def targets(v: Tensor, r: Tensor, gamma: float | Tensor) -> Tensor:
    """g(s,a,s') = R(s,a,s') + γ V(s'), with V = 0 at the terminal outcome."""
    return r + gamma * pad(v, (0, r.shape[-1] - v.shape[-1]))[..., None, None, :]


def bellman(q: Tensor, p: Tensor, r: Tensor, policy: Tensor, gamma: float | Tensor) -> Tensor:
    """One sweep, Q'(s,a) = Σ P(s'|s,a) (R(s,a,s') + γ V(s')): Hans and Udluft (2010), equation 7.

    It is pure, so `torch.func` can differentiate it with respect to any argument.

    Args:
        q, policy: (*batch, S, A).
        p, r: (*batch, S, A, S), or S + 1 with the last outcome terminal.
    """
    if not all(isinstance(x, Tensor) for x in (q, p, r, policy)):
        raise InputError("bellman takes tensors; torch.as_tensor converts an array.")
    pairs = q.shape[-2:]
    if not (
        q.ndim >= 2
        and policy.shape[-2:] == p.shape[-3:-1] == pairs
        and r.shape[-3:] == p.shape[-3:]
        and p.shape[-1] - pairs[0] in (0, 1)
    ):
        shapes = ", ".join(str(tuple(x.shape)) for x in (q, p, r, policy))
        raise InputError(
            "bellman takes q and policy as (*batch, S, A), and p and r as (*batch, S, A, S) or "
            f"S + 1; got q, p, r, policy = {shapes}."
        )
    return (p * targets(state_values(q, policy), r, gamma)).sum(-1)
