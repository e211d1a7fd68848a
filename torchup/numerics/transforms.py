"""Looking at values from inside `torch.func` transforms, for checks and stopping rules."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from torchup.errors import InputError
from torchup.numerics.torch_private import assert_in_graph, forward_mode_depth, outside_transforms


def peek(tensor: Tensor) -> Tensor:
    """The plain values. Under `vmap` they have its extra dimensions, so reduce over all."""
    return torch.func.debug_unwrap(tensor).detach()


def is_tracked(tensor: Tensor) -> bool:
    """Whether a derivative or a `torch.func` transform may pass through it."""
    return tensor.requires_grad or _is_transformed(tensor)


def is_only_recorded(tensor: Tensor) -> bool:
    """Whether plain reverse mode tracks it, and nothing else does."""
    return tensor.requires_grad and not _is_transformed(tensor)


def _is_transformed(tensor: Tensor) -> bool:
    return torch.func.debug_unwrap(tensor) is not tensor or unpack_dual(tensor).tangent is not None


def anywhere(mask: Tensor) -> bool:
    """`mask.any()`, also across the members of a `vmap`."""
    return bool(peek(mask).any())


def refuse(where: Tensor, message: str) -> None:
    """Raise `InputError` if the mask holds anywhere. Compiled code raises torch's own error."""
    if torch.compiler.is_compiling():
        assert_in_graph(~where.any(), message)
    elif anywhere(where):
        raise InputError(message)


def largest(values: Tensor) -> float:
    """The largest magnitude, also across the members of a `vmap`."""
    return float(peek(values.abs().max()).max())


@contextmanager
def plain_autograd() -> Iterator[None]:
    """Leaves `no_grad`, inference mode and `torch.func`, for work that needs its own gradients."""
    with outside_transforms(), torch.inference_mode(False), torch.enable_grad():
        yield


def refuse_nested_forward_mode() -> None:
    """torch drops terms, in silence, when it nests forward mode through a custom Function."""
    if forward_mode_depth() > 1:
        raise InputError(
            "jacfwd(jacfwd(...)) cannot be right on a sparse model. Use torch.func.hessian or "
            'jacrev(jacrev(...)), or build the model with storage="dense".'
        )
