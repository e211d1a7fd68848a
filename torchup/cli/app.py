"""Collects the commands, and turns a user's mistake into one message and exit status 2."""

import atexit
import functools
import gc
import importlib
import io
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer
from rich.text import Text

import torchup
from torchup.cli import commands, output
from torchup.errors import TorchupError, TorchupWarning
from torchup.numerics.memory import is_out_of_memory

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.say(f"torchup {torchup.__version__}")
        raise typer.Exit


@app.callback()
def _torchup(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Error bars for reinforcement learning: from a log of transitions to Q ± σQ."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    # Other libraries colour their warnings; ours quote labels, which stay as written.
    ours = isinstance(message, TorchupWarning)
    output.warn(str(message) if ours else Text.from_ansi(str(message)).plain)


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        output.warned.clear()
        with warnings.catch_warnings():
            warnings.simplefilter("always", TorchupWarning)
            warnings.showwarning = _show_warning
            try:
                command(*args, **kwargs)
            except BrokenPipeError:
                raise
            except (TorchupError, OSError) as error:
                output.complain(str(error))
                raise typer.Exit(2) from error
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                output.complain(
                    "Out of memory. Use fewer states, rows or trials, --dtype float32, or a "
                    "device with more memory."
                )
                raise typer.Exit(2) from error

    return run


for _found in pkgutil.iter_modules(commands.__path__):
    _module = importlib.import_module(f"{commands.__name__}.{_found.name}")
    app.command(_found.name)(_guarded(_module.command))


def main() -> None:
    # Importing torch makes a million lasting objects. Searching them for garbage, on the way and
    # again at the exit, takes longer than a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # A pipe on Windows has an encoding without σ.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app(prog_name="torchup")
