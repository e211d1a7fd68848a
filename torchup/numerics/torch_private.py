"""Every use of torch's private functions, so that an upgrade of torch has one file to check."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack


def forward_mode_depth() -> int:
    """How many of the `torch.func` transforms around the caller are of forward mode."""
    levels = torch._C._functorch.get_interpreter_stack() or []
    return sum(level.key().name == "Jvp" for level in levels)


def inside_transforms() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


def outside_transforms() -> AbstractContextManager[Any]:
    """Suspends the `torch.func` transforms around the caller."""
    return temporarily_clear_interpreter_stack()


def assert_in_graph(holds: Tensor, message: str) -> None:
    """A check that `torch.compile` keeps in its graph, whose C++ source takes ASCII only."""
    torch._assert_async(holds, message)


def standard_gamma(shape: Tensor, generator: torch.Generator) -> Tensor:
    """Gamma variates. `torch.distributions` takes no generator."""
    return torch._standard_gamma(shape, generator=generator)
