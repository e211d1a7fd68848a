"""Looking at values from inside `torch.func` transforms, for checks and stopping rules."""

import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.numerics.torch_private import forward_mode_depth


def peek(tensor: Tensor) -> Tensor:
    """The plain values. Under `vmap` they have its extra dimensions, so reduce over all."""
    return torch.func.debug_unwrap(tensor).detach()


def anywhere(mask: Tensor) -> bool:
    """`mask.any()`, also across the members of a `vmap`."""
    return bool(peek(mask).any())


def largest(values: Tensor) -> float:
    """The largest magnitude, also across the members of a `vmap`."""
    return float(peek(values.abs().max()).max())


def refuse_nested_forward_mode() -> None:
    """torch drops terms, in silence, when it nests forward mode through a custom Function."""
    if forward_mode_depth() > 1:
        raise InputError(
            "jacfwd(jacfwd(...)) cannot be right on a sparse model. Use torch.func.hessian or "
            'jacrev(jacrev(...)), or build the model with storage="dense".'
        )
