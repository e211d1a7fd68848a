"""Read a log."""

import dataclasses
import warnings
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from torchup.data.statistics import Statistics
from torchup.data.streamed import ROWS_WORTH_HOLDING, StreamedLog
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning, first_few
from torchup.io.container import is_container
from torchup.io.options import ReadOptions
from torchup.io.reader import read_sources
from torchup.io.roles import ColumnRoles
from torchup.io.saved import load_statistics
from torchup.io.sources import list_sources
from torchup.io.vocabulary import of_one_type


def read_log(source: Any, **options: Any) -> Transitions:
    """Read observed transitions. Columns with a usual spelling need not be named.

    Args:
        source: a path, a glob or a list of them (CSV, Excel, JSON Lines, Parquet, .npz, HDF5, a
            Minari folder, a folder of partitions); a pandas, polars or Arrow table; a dict of
            arrays; or a Minari data set.
        state, action, next_state, episode: a column, or a list of them. Several make a tuple.
            Without a next-state column, the next row of the episode gives it.
            `action="none"` reads a Markov chain, and `state="none"` a bandit.
        reward, cost: a column, or a formula of columns such as `"0.1 * x + 5 * (a == 'fix')"`.
            A cost is a negative reward.
        terminated, truncated: a column or a formula. `"none"` ignores a column that was found.
        count: a column, or `"none"`.
        unit: the owner of several episodes.
        propensity: the chance of the logged action: a column, a number or a formula.
        weight: a column or formula of sampling weights.
        empty_reward: `"zero"` if an empty reward means nothing earned, `"missing"` if it was not
            seen, or `"missing-at-end"` for the latter in an episode's last row alone.
        lags: add so many earlier states and actions to the state, as `x_lag1` and so on.
        wide: each row is an episode, with numbered columns such as `dose_1` for its stages.
        exact_labels: labels that differ only in letter case or spacing are different.
        one_decision: unless the file shows episodes, each row is one of its own.
        keep: columns that `other_columns` must have, whatever they hold.
        where: a formula for the rows to keep.
        terminal_states: the labels of states in which episodes end.
        autoreset: `"next-step"`, `"same-step"` or `"disabled"`, as the vector environment had it.
        study_end_is_cut: the question has a horizon. If all episodes stop at one length, they were
            cut off there, and their last rewards stay in the log.
        time: a column, or a date's and a clock time's, or `"none"`.
        bins: a number of equal bins or a list of cut points, for all the state's columns or in a
            dict by column.
        vector: read the state as a float vector. By default a 2-D float array is one.
        features: read the state as a vector of named numbers and categories, with empty cells.
        continuous_actions: read the action as a float vector too. With `features`, numbers that
            have fractions and twenty or more values are so read anyway.
        episode_end: `"terminated"` if every episode not marked as truncated finished at its last
            row. By default one that is not marked as terminated was cut off.
        delimiter, decimal, encoding, time_format, sheet: how the file is written.

    >>> import torchup as tu
    >>> rows = {"wear": [0, 1, 0], "action": ["keep", "replace", "keep"], "next_wear": [1, 0, 1]}
    >>> log = tu.read_log(rows, state="wear", cost="wear + 10 * (action == 'replace')")
    >>> log.reward.tolist()
    [0.0, -11.0, 0.0]
    """
    return read_sources(list_sources(source), ReadOptions(**options), hold=True)[0].whole()


def stream_log(source: Any, options: ReadOptions) -> tuple[StreamedLog, list[ColumnRoles]]:
    """The rows, and how each file's columns were understood.

    They are `Transitions` if they are worth holding; else they wait in a temporary file.
    """
    log, files = read_sources(list_sources(source), options)
    return log.whole() if len(log) <= ROWS_WORTH_HOLDING else log, files


def read_statistics(source: Any, **options: Any) -> Statistics:
    """The statistics of `read_log(source, **options)`, without holding the rows in memory.

    Saved models may be among the paths. Their statistics are merged in.
    """
    return read_with_roles(source, ReadOptions(**options))[0]


def read_with_roles(source: Any, options: ReadOptions) -> tuple[Statistics, list[ColumnRoles]]:
    """The statistics, and how each log's columns were understood."""
    if options.vector:
        raise InputError("Vector states have no statistics. Use read_log, or bin them.")
    sources = list_sources(source)
    saved = [item for item in sources if isinstance(item, Path) and is_container(item)]
    logs = [item for item in sources if not (isinstance(item, Path) and item in saved)]
    bins = options.bins.values() if isinstance(options.bins, Mapping) else [options.bins]
    if saved and any(isinstance(each, Integral) for each in bins):
        raise InputError(
            "A number of bins would cut this log elsewhere than the saved model was cut. "
            "Give --bins the cut points, which the model's labels show."
        )
    if not logs and (options.where or options.terminal_states or options.lags):
        raise InputError("--where, --lags and --terminal-states need the log, not a saved model.")
    parts = [load_statistics(path) for path in saved]
    files: list[ColumnRoles] = []
    if logs:
        log, files = read_sources(logs, options, others=False)
        parts.append(log.statistics())
    if len(parts) == 1:
        return parts[0], files
    _check_mergeable(parts)
    merged = parts[0].merge(*parts[1:])
    states, actions = of_one_type(merged.states), of_one_type(merged.actions)
    return dataclasses.replace(merged, states=states, actions=actions), files


def _check_mergeable(parts: list[Statistics]) -> None:
    """A saved model does not know which flags its log was read with; its labels give a hint."""
    for part in parts[1:]:
        for kind in ("states", "actions"):
            old, new = getattr(parts[0], kind), getattr(part, kind)
            shown = f"{first_few(old, 3)} against {first_few(new, 3)}"
            widths = {len(label) if isinstance(label, tuple) else 1 for label in (old[0], new[0])}
            if len(widths) > 1:
                raise InputError(
                    f"The {kind} of the saved model have another number of columns: {shown}. "
                    "Read the new log with the flags that the model was saved with."
                )
            if not any(label in old for label in new):
                warnings.warn(
                    f"The saved model has no {kind} in common with what is added: {shown}. "
                    "Were both read with the same flags?",
                    TorchupWarning,
                    stacklevel=3,
                )
