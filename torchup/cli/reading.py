"""The LOG argument and the reading flags that every command shares."""

import functools
from dataclasses import asdict, dataclass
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


def _flag(name: str, metavar: str, explanation: str) -> Any:
    return typer.Option(name, metavar=metavar, help=explanation, rich_help_panel="Reading the log")


Text = str | None


def open_source(
    log: Annotated[
        list[str],
        typer.Argument(
            metavar="LOG",
            help="Files or globs that make one log (CSV, Excel, JSON Lines, Parquet, npz, "
            "Minari), or saved models.",
        ),
    ],
    state: Annotated[
        Text,
        _flag("--state", "COLUMNS", "The state's column, or several as x,y; none for a bandit."),
    ] = None,
    action: Annotated[
        Text, _flag("--action", "COLUMNS", "The action's column, or several; none for a chain.")
    ] = None,
    reward: Annotated[
        Text, _flag("--reward", "COLUMN", "The reward's column, or a formula: '2 * sold - stock'.")
    ] = None,
    cost: Annotated[
        Text, _flag("--cost", "COLUMN", "A column or formula of costs: negative rewards.")
    ] = None,
    next_state: Annotated[
        Text, _flag("--next-state", "COLUMNS", "Without one, the episode's next row gives it.")
    ] = None,
    terminated: Annotated[
        Text, _flag("--terminated", "COLUMN", "Column or formula: the episode finished.")
    ] = None,
    truncated: Annotated[
        Text, _flag("--truncated", "COLUMN", "Column or formula: the episode was cut off.")
    ] = None,
    episode: Annotated[Text, _flag("--episode", "COLUMNS", "What tells episodes apart.")] = None,
    time: Annotated[
        Text,
        _flag("--time", "COLUMNS", "What orders an episode's rows; none keeps the file's order."),
    ] = None,
    count: Annotated[
        Text, _flag("--count", "COLUMN", "How many times each row was observed.")
    ] = None,
    unit: Annotated[
        Text, _flag("--unit", "COLUMNS", "Who owns several episodes, such as a customer.")
    ] = None,
    propensity: Annotated[
        Text,
        _flag("--propensity", "COLUMN", "The logged action's chance: column, number or formula."),
    ] = None,
    weight: Annotated[
        Text, _flag("--weight", "COLUMN", "Sampling weights. They add no observations.")
    ] = None,
    empty_reward: Annotated[
        Text,
        _flag(
            "--empty-reward",
            "WORD",
            "zero: nothing was earned. missing: it was not seen. "
            "missing-at-end: zero, but missing in an episode's last row.",
        ),
    ] = None,
    lags: Annotated[
        int, _flag("--lags", "K", "Add the last K steps' states and actions to the state.")
    ] = 0,
    continuous_actions: Annotated[
        bool,
        _flag(
            "--continuous-actions",
            "",
            "With --features: the action's columns are amounts, even if they take few values.",
        ),
    ] = False,
    wide: Annotated[
        bool, _flag("--wide", "", "One row an episode, with numbered columns for the stages.")
    ] = False,
    exact_labels: Annotated[
        bool, _flag("--exact-labels", "", "Labels such as Low and low are different.")
    ] = False,
    where: Annotated[
        Text, _flag("--where", "FORMULA", "Keep only these rows: \"age >= 18 and site != 'test'\".")
    ] = None,
    terminal_states: Annotated[
        list[str] | None,
        _flag(
            "--terminal-states",
            "LABELS",
            "States in which episodes end, as in won,lost. Repeatable.",
        ),
    ] = None,
    autoreset: Annotated[
        Text,
        _flag("--autoreset", "MODE", "Of a vector environment: next-step, same-step or disabled."),
    ] = None,
    bins: Annotated[
        list[str] | None,
        _flag("--bins", "BINS", "Bin the state: 10, speed=10 or speed=0,2.5. Repeatable."),
    ] = None,
    episode_end: Annotated[
        Text, _flag("--episode-end", "END", "How unmarked episodes end: truncated or terminated.")
    ] = None,
    delimiter: Annotated[
        Text, _flag("--delimiter", "CHAR", "The separator, if not a comma, semicolon, tab or bar.")
    ] = None,
    decimal: Annotated[
        Text,
        _flag("--decimal", "MARK", "The decimal mark, where a number like 1,234 leaves it open."),
    ] = None,
    encoding: Annotated[
        Text, _flag("--encoding", "NAME", "The encoding, if not UTF-8: cp1252, utf-16.")
    ] = None,
    time_format: Annotated[
        Text, _flag("--time-format", "FORMAT", "How times are written, as in %d/%m/%Y.")
    ] = None,
    sheet: Annotated[Text, _flag("--sheet", "NAME", "The workbook's sheet with the log.")] = None,
) -> LogSource:
    flags = {name: value for name, value in locals().items() if name != "log"}
    flags["bins"] = _parse_bins(bins)
    if terminal_states:
        # The commas of a tuple or a bin are its own.
        each = (
            [text] if text.startswith(("(", "[")) else text.split(",") for text in terminal_states
        )
        flags["terminal_states"] = [label.strip() for labels in each for label in labels]
    return LogSource(expand(log), ReadOptions(**flags, vector=continuous_actions))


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
