"""Flags that several commands take together."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

Command = Callable[..., Any]


def flag_group(
    name: str, group: Command, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that shows typer the fields of `group` in place of the parameter `name`."""
    fields = {k: v for k, v in inspect.signature(group).parameters.items() if k not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> Any:
            values = {field: given.pop(field) for field in fields}
            return command(**given, **{name: group(**values)})

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        shown = [p.replace(kind=p.KEYWORD_ONLY) for p in (*kept, *fields.values())]
        vars(run)["__signature__"] = inspect.Signature(shown)
        run.__annotations__ = {p.name: p.annotation for p in shown}
        return run

    return decorate


def given_flags(group: Any) -> list[str]:
    """Those of a dataclass that differ from their default, as they are typed."""
    changed = (x.name for x in dataclasses.fields(group) if getattr(group, x.name) != x.default)
    return [f"--{name.replace('_', '-')}" for name in changed]
