"""Error bars for reinforcement learning.

The public names are the imports in `__init__.pyi`. Each loads on first use, so that
`torchup --help` does not import torch.
"""

import ast
import importlib
from importlib.resources import files
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    alias.name: node.module
    for node in ast.parse(files(__name__).joinpath("__init__.pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchup' has no attribute {name!r}")
    home = _HOMES[name]
    if home is None:
        value = importlib.import_module(f".{name}", __name__)
    else:
        value = getattr(importlib.import_module(f".{home}", __name__), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
