"""Results go to standard output; progress, warnings and errors to standard error.

All text is printed as it is: a label is never read as markup or as a terminal code.
"""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from torchup.errors import InputError

# A pipe has no width, and a table in one should not be folded.
_PIPE_WIDTH = 10_000
# What the running command has warned of. Its JSON and its report repeat that.
warned: list[str] = []


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _text(content: object, style: str = "") -> Text:
    shown = (c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(content))
    return Text("".join(shown), style=style)


def say(line: str = "", *, bold: bool = False) -> None:
    _console().print(_text(line, "bold" if bold else ""))


def warn(message: str) -> None:
    """Each warning is shown once."""
    if message not in warned:
        warned.append(message)
        _console(stderr=True).print(_text("Warning:", "bold yellow"), _text(message))


def complain(message: str) -> None:
    _console(stderr=True).print(_text("Error:", "bold red"), _text(message))


def print_json(result: dict[str, Any]) -> None:
    """Tensors and arrays become numbers and lists. `warnings` has those shown so far."""
    result = result | {"warnings": warned}
    try:
        text = json.dumps(result, allow_nan=False, default=lambda value: value.tolist())
    except ValueError as error:
        raise InputError(
            "The result has an infinite or undefined number, which JSON cannot hold. Are the "
            "rewards, or --reward-max, too large for the precision?"
        ) from error
    print(text)


@contextmanager
def ignoring_failure() -> Iterator[None]:
    """For the report of work that is done, whose exit status a closed pipe must not change."""
    try:
        yield
        sys.stdout.flush()
    except (OSError, SystemExit):
        # Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """`right` names the columns of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(_text(name), justify="right" if name in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    _console().print(table)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A `progress(done, total)` callback, shown as a bar if standard error is a terminal."""
    console = _console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
