"""A search for a policy is not differentiated, so it runs on plain copies of its inputs."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from torch import Tensor

from torchup.errors import InputError
from torchup.numerics.pattern import Pattern
from torchup.numerics.transforms import is_tracked, peek


def untracked(value: Any) -> Any:
    """A tensor, or a dataclass of them, without derivatives; the same object if it has none."""
    if isinstance(value, Tensor):
        return _plain(value)
    if isinstance(value, Pattern) and (value.starts.is_inference() or value.columns.is_inference()):
        return Pattern(value.starts.clone(), value.columns.clone(), value.shape[1])
    if not is_dataclass(value) or isinstance(value, type):
        return value
    parts = {field.name: untracked(getattr(value, field.name)) for field in fields(value)}
    changed = {name: part for name, part in parts.items() if part is not getattr(value, name)}
    return replace(value, **changed) if changed else value


def _plain(tensor: Tensor) -> Tensor:
    if is_tracked(tensor):
        if peek(tensor).shape != tensor.shape:
            raise InputError("vmap cannot pass through solve. Give the model batch dimensions.")
        tensor = peek(tensor)
    return tensor.clone() if tensor.is_inference() else tensor
