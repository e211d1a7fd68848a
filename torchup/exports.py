"""Load a package's public names on first use."""

import ast
import importlib
import sys
from collections.abc import Callable
from importlib.resources import files
from typing import Any


def lazy_exports(package: str) -> tuple[list[str], Callable[[str], Any]]:
    """`__all__` and `__getattr__` for the names that the package's `__init__.pyi` imports."""
    homes = {
        alias.name: node.module
        for node in ast.parse(files(package).joinpath("__init__.pyi").read_bytes()).body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f".{homes[name] or name}", package)
        value = module if homes[name] is None else getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return sorted(homes), load
