"""What a policy does in some states, in one form for discrete and continuous actions."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Choices:
    """M options in each of N states, in float64 on the CPU.

    Attributes:
        chances: (N, M) probabilities.
        logged: (N,) true where the policy does whatever the log's own does. A policy leaves the
            chances at 0 there, and a task fills in its estimate of the logging policy.
        actions: (N, M, K) equally likely continuous actions, or None for discrete ones.
    """

    chances: Tensor
    logged: Tensor
    actions: Tensor | None = None


# The seam for policies: from (N, ...) states and their (N,) steps to what is done there.
Policy = Callable[[Tensor, Tensor], Choices]
