"""Caching that cannot cut a gradient."""

import functools
from typing import Any, TypeVar

import torch

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """What is computed under `no_grad` has no graph, so it is reused under `no_grad` only."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        name = self.attrname if torch.is_grad_enabled() else f"{self.attrname} without grad"
        if name not in vars(instance):
            vars(instance)[name] = self.func(instance)
        return vars(instance)[name]
