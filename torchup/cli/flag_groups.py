"""Flags that several commands take together."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def flag_group(name: str, group: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that shows typer the fields of `group` in place of the parameter `name`."""
    fields = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            values = {field: given.pop(field) for field in fields}
            command(**given, **{name: group(**values)})

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        shown = [p.replace(kind=p.KEYWORD_ONLY) for p in (*kept, *fields.values())]
        vars(run)["__signature__"] = inspect.Signature(shown)
        run.__annotations__ = {p.name: p.annotation for p in shown}
        return run

    return decorate
