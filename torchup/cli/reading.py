"""The LOG argument and the reading flags that every command shares."""

import functools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchup.cli.flag_groups import flag_group
from torchup.errors import InputError
from torchup.io.files import expand
from torchup.io.options import Bins, ReadOptions

if TYPE_CHECKING:
    from torchup.data.statistics import Statistics
    from torchup.data.streamed import StreamedLog
    from torchup.data.transitions import Transitions
    from torchup.io.roles import ColumnRoles
    from torchup.io.saved import Saved
    from torchup.models.model import Model
    from torchup.models.table import Estimator


@dataclass(frozen=True)
class LogSource:
    """The files that a command was given, and how to read them."""

    paths: list[Path]
    options: ReadOptions

    def transitions(self) -> "Transitions":
        """The single rows, with labels as states. A saved model has none."""
        from torchup.io.logs import read_log

        return read_log(self.paths, **asdict(self.options))

    def log(self) -> "StreamedLog | None":
        """The rows: `Transitions` unless they are too many, and None beside a saved model."""
        return self._reading[0]

    def exact_model(self, device: Any) -> "Model | None":
        """The model, if the files give probabilities. Else they are read, as by `log`."""
        from torchup.io.column_checks import ModelNotLogError
        from torchup.io.probabilities import read_model

        try:
            self.log()
        except ModelNotLogError as error:
            options = asdict(self.options)
            return read_model(self.paths, probability=error.column, device=device, **options)
        return None

    def statistics(self) -> "Statistics":
        """The statistics of all the logs and saved models together."""
        return self._statistics

    @functools.cached_property
    def _reading(self) -> "tuple[StreamedLog | None, list[ColumnRoles]]":
        from torchup.io.logs import stream_log

        return (None, []) if self.saved else stream_log(self.paths, self.options)

    @functools.cached_property
    def _statistics(self) -> "Statistics":
        from torchup.io.logs import read_statistics

        if "_reading" in vars(self) and (log := self.log()):
            return log.statistics()
        return read_statistics(self.paths, **asdict(self.options))

    @property
    def outcome(self) -> tuple[str, bool]:
        """The reward's column or formula, and whether it is a cost."""
        if files := vars(self).get("_reading", (None, []))[1]:
            return files[0].names("reward")[0], files[0].is_cost
        return self.options.cost or self.options.reward or "reward", self.options.cost is not None

    @property
    def estimator(self) -> "Estimator | None":
        """The estimator of the first saved model among the files, if there is one."""
        return None if self.saved is None else self.saved.estimator

    @property
    def dead_ends(self) -> str | None:
        """How that model takes states seen only as successors, if it says."""
        return None if self.saved is None else self.saved.dead_ends

    @property
    def available(self) -> str | None:
        """Its rule for the actions that may be chosen, if that is not its estimator's."""
        rule = None if self.saved is None else self.saved.available
        return rule if isinstance(rule, str) else None

    @functools.cached_property
    def saved(self) -> "Saved | None":
        """The first saved model among the files."""
        from torchup.io.container import is_container
        from torchup.io.saved import read_saved

        return next(map(read_saved, filter(is_container, self.paths)), None)


# The metavar and the help of each option of `read_log` that is a flag.
_FLAGS = {
    "state": ("COLUMNS", "The state's column, or several as x,y; none for a bandit."),
    "action": ("COLUMNS", "The action's column, or several; none for a chain."),
    "reward": ("COLUMN", "The reward's column, or a formula: '2 * sold - stock'."),
    "cost": ("COLUMN", "A column or formula of costs: negative rewards."),
    "next_state": ("COLUMNS", "Without one, the episode's next row gives it."),
    "terminated": ("COLUMN", "Column or formula: the episode finished."),
    "truncated": ("COLUMN", "Column or formula: the episode was cut off."),
    "episode": ("COLUMNS", "What tells episodes apart."),
    "time": ("COLUMNS", "What orders an episode's rows; none keeps the file's order."),
    "count": ("COLUMN", "How many times each row was observed."),
    "unit": ("COLUMNS", "Who owns several episodes, such as a customer."),
    "propensity": ("COLUMN", "The logged action's chance: column, number or formula."),
    "weight": ("COLUMN", "Sampling weights. They add no observations."),
    "empty_reward": (
        "WORD",
        "zero: nothing was earned. missing: it was not seen. missing-at-end: zero, but missing in "
        "an episode's last row.",
    ),
    "lags": ("K", "Add the last K steps' states and actions to the state."),
    "continuous_actions": (
        "",
        "With --features: the action's columns are amounts, even if they take few values.",
    ),
    "wide": ("", "One row an episode, with numbered columns for the stages."),
    "exact_labels": ("", "Labels such as Low and low are different."),
    "where": ("FORMULA", "Keep only these rows: \"age >= 18 and site != 'test'\"."),
    "terminal_states": ("LABELS", "States in which episodes end, as in won,lost. Repeatable."),
    "autoreset": ("MODE", "Of a vector environment: next-step, same-step or disabled."),
    "bins": ("BINS", "Bin the state: 10, speed=10 or speed=0,2.5. Repeatable."),
    "episode_end": ("END", "How unmarked episodes end: truncated or terminated."),
    "delimiter": ("CHAR", "The separator, if not a comma, semicolon, tab or bar."),
    "decimal": ("MARK", "The decimal mark, where a number like 1,234 leaves it open."),
    "encoding": ("NAME", "The encoding, if not UTF-8: cp1252, utf-16."),
    "time_format": ("FORMAT", "How times are written, as in %d/%m/%Y."),
    "sheet": ("NAME", "The workbook's sheet with the log."),
}
_LOG = (
    "Files or globs that make one log (CSV, Excel, JSON Lines, Parquet, npz, Minari), or saved "
    "models."
)


def open_source(log: list[str], **flags: Any) -> LogSource:
    flags["bins"] = _parse_bins(flags.get("bins"))
    if texts := flags.get("terminal_states"):
        # The commas of a tuple or a bin are its own.
        each = ([text] if text.startswith(("(", "[")) else text.split(",") for text in texts)
        flags["terminal_states"] = [label.strip() for labels in each for label in labels]
    vector = flags.get("continuous_actions", False)
    return LogSource(expand(log), ReadOptions(**flags, vector=vector))


def _parameters() -> Iterator[Parameter]:
    """Those that typer is shown for `open_source`."""
    argument = Annotated[list[str], typer.Argument(metavar="LOG", help=_LOG)]
    yield Parameter("log", Parameter.POSITIONAL_OR_KEYWORD, annotation=argument)
    for name, (metavar, text) in _FLAGS.items():
        default, flag = getattr(ReadOptions, name), "--" + name.replace("_", "-")
        kind: Any = str | None if default is None else type(default)
        kind = list[str] | None if name in ("terminal_states", "bins") else kind
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading the log")
        yield Parameter(
            name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
        )


vars(open_source)["__signature__"] = Signature(list(_parameters()))
reads_log = flag_group("source", open_source)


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
