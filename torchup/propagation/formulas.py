"""The analytic formulas on plain dense tensors, which `check` holds against autodiff.

q, policy and q_var are (*batch, S, A). p, r and their variances are (*batch, S, A, K), with K = S,
or S + 1 where the last outcome is terminal. Equation numbers are Hans and Udluft's (2010).
"""

import torch
from torch import Tensor

from torchup.propagation.bellman import state_values, targets


def jacobian(
    q: Tensor, p: Tensor, r: Tensor, policy: Tensor, gamma: float | Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Equation 9: ∂Q'/∂Q as (S, A, S, A), and ∂Q'/∂P and ∂Q'/∂R as (S, A, S, A, K)."""
    n_states, n_actions = q.shape[-2:]
    same_pair = torch.eye(n_states * n_actions, dtype=q.dtype, device=q.device)
    same_pair = same_pair.reshape(n_states, n_actions, n_states, n_actions, 1)
    by_q = gamma * p[..., :n_states, None] * policy[..., None, None, :, :]
    g = targets(state_values(q, policy), r, gamma)
    return by_q, same_pair * g[..., None, None, :], same_pair * p[..., None, None, :]


def duipi_sweep(
    q: Tensor,
    q_var: Tensor,
    p: Tensor,
    p_var: Tensor,
    r: Tensor,
    r_var: Tensor,
    policy: Tensor,
    gamma: float | Tensor,
) -> Tensor:
    """Equation 12: the next σQ² = Σ γ² P² σV² + g² σP² + P² σR²."""
    g = targets(state_values(q, policy), r, gamma)
    g_var = targets(state_values(q_var, policy**2), r_var, gamma**2)
    return (p**2 * g_var + g**2 * p_var).sum(-1)
