"""The LOG argument and the reading flags that every command shares."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchup.errors import InputError
from torchup.io.files import expand
from torchup.io.options import Bins, ReadOptions

if TYPE_CHECKING:
    from torchup.data.statistics import Statistics
    from torchup.data.transitions import Transitions
    from torchup.io.policies import Policy
    from torchup.io.saved import Saved
    from torchup.models.table import Estimator

_LOG = Annotated[
    list[str],
    typer.Argument(
        metavar="LOG...",
        help="Files or globs that make one log (CSV, gzip, Parquet, npz, Minari), or saved models.",
        show_default=False,
    ),
]
# Each flag's placeholder and help.
_FLAGS = {
    "state": ("COLUMNS", "The state's column, or several as x,y."),
    "action": ("COLUMNS", "The action's column, or several."),
    "reward": ("COLUMN", "The reward's column, or a formula such as '2 * sold - 0.1 * stock'."),
    "cost": ("COLUMN", "A column or formula of costs, which are negative rewards."),
    "next_state": ("COLUMNS", "The next state. Without one, the episode's next row gives it."),
    "terminated": ("COLUMN", "True where the episode finished."),
    "truncated": ("COLUMN", "True where the episode was cut off."),
    "episode": ("COLUMNS", "What tells episodes apart."),
    "time": ("COLUMN", "What orders the rows of an episode. 'none' keeps the file's order."),
    "count": ("COLUMN", "How many times each row was observed."),
    "bins": ("BINS", "Bin the state: 10, speed=10 or cut points as in speed=0,2.5. Repeatable."),
    "episode_end": ("END", "How unmarked episodes end: truncated (default) or terminated."),
    "delimiter": ("CHAR", "The separator, if it is not a comma, semicolon, tab or bar."),
    "decimal": ("MARK", "The decimal mark, '.' or ',', where a number like 1,234 leaves it open."),
    "encoding": ("NAME", "The text encoding, if not UTF-8: cp1252, utf-16 and so on."),
    "time_format": ("FORMAT", "How times are written, as in %d/%m/%Y."),
}


@dataclass(frozen=True)
class LogSource:
    """The files that a command was given, and how to read them."""

    paths: list[Path]
    options: ReadOptions

    def transitions(self) -> "Transitions":
        """The single rows, with labels as states. A saved model has none."""
        from torchup.io.logs import read_log

        return read_log(self.paths, **asdict(self.options))

    def statistics(self) -> "Statistics":
        """The statistics of all the logs and saved models together."""
        from torchup.io.logs import read_statistics

        return read_statistics(self.paths, **asdict(self.options))

    def policy(self, path: str | Path) -> "Policy":
        """A policy file, which may use the log's column names and encoding."""
        from torchup.io.policies import read_policy_beside

        return read_policy_beside(path, self.options)

    @property
    def estimator(self) -> "Estimator | None":
        """The estimator of the first saved model among the files, if there is one."""
        return None if self.saved is None else self.saved.estimator

    @property
    def dead_ends(self) -> str | None:
        """How that model takes states seen only as successors, if it says."""
        return None if self.saved is None else self.saved.dead_ends

    @functools.cached_property
    def saved(self) -> "Saved | None":
        """The first saved model among the files."""
        from torchup.io.container import is_container
        from torchup.io.saved import read_saved

        return next(map(read_saved, filter(is_container, self.paths)), None)


def reads_log(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command LOG... and the reading flags in place of its `source: LogSource` parameter."""

    @functools.wraps(command)
    def run(*, source: list[str], **arguments: Any) -> Any:
        flags = {name: arguments.pop(name) for name in _FLAGS}
        options = ReadOptions(**flags | {"bins": _parse_bins(flags["bins"]), "vector": False})
        return command(source=LogSource(expand(source), options), **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        own.replace(kind=keyword, annotation=_LOG if own.name == "source" else own.annotation)
        for own in inspect.signature(command, eval_str=True).parameters.values()
    ]
    for name, (placeholder, text) in _FLAGS.items():
        flag = typer.Option(
            "--" + name.replace("_", "-"),
            metavar=placeholder,
            help=text,
            rich_help_panel="Reading the log",
            show_default=False,
        )
        kind: Any = list[str] if name == "bins" else str
        annotation = Annotated[kind | None, flag]
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parse_bins(texts: list[str] | None) -> Bins | dict[str, Bins] | None:
    """`10` is a number of bins; `0,10`, `10,` and `0.5` are cut points."""
    bins: dict[str, Bins] = {}
    for text in texts or ():
        column, _, value = text.rpartition("=")
        try:
            cuts = [float(cut) for cut in value.removesuffix(",").split(",")]
            bins[column] = int(value) if value.strip().isdecimal() else cuts
        except ValueError as error:
            raise InputError(
                f"--bins takes 10, COLUMN=10 or cut points as in COLUMN=0,2.5; got {text!r}."
            ) from error
    if "" in bins and len(texts or ()) > 1:
        raise InputError("With several --bins, each must name its column, as in --bins speed=10.")
    return bins.get("", bins or None)
