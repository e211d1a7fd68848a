"""What a user can catch, and the phrases that the messages share."""

import difflib
import importlib
from collections.abc import Collection, Iterable
from itertools import islice
from types import ModuleType


class TorchupError(Exception):
    """Base of every error that torchup raises on purpose."""


class InputError(TorchupError, ValueError):
    """A log, policy, file or option cannot be used as given."""


class ConvergenceError(TorchupError, RuntimeError):
    """An iteration diverged or stopped short of its tolerance."""


class TooLargeError(TorchupError):
    """The job is past a stated size limit."""


class MissingExtraError(TorchupError, ImportError):
    """An optional dependency is not installed."""


class TorchupWarning(UserWarning):
    """The result stands, but may not mean what the user thinks."""


def first_few(items: Collection[object], limit: int = 5) -> str:
    """List the first items, and say how many more there are."""
    shown = ", ".join(repr(item) for item in islice(items, limit))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """Such as `1 step` and `2,000 steps`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def did_you_mean(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for an unknown name."""
    choices = list(known)
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{hint} Choose from {', '.join(choices)}."


def check_choice(kind: str, name: object, known: Collection[str]) -> None:
    """Raise unless `name` is one of `known`."""
    if not isinstance(name, str) or name not in known:
        raise InputError(did_you_mean(kind, name, known))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module}. In your clone of torchup, run: pip install ".[{extra}]"'
        ) from error
