"""Read the tables of one log, in stages that each run once.

sources.py     a file or table, with the names of its columns
roles.py       the part that each column plays
typed.py       the cells, stored, checked and typed
ordering.py    each episode's rows together, in order of time
steps.py       episodes and next states, a piece at a time
spool.py       the transitions, or only their statistics
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch

from torchup.data.labels import Labels, check_size
from torchup.data.piecewise import ROWS_WORTH_HOLDING, PiecewiseLog
from torchup.data.statistics import Statistics
from torchup.data.study_end import with_study_end_as_cut
from torchup.data.transitions import Transitions
from torchup.errors import InputError, first_few
from torchup.io import cells
from torchup.io.bins import cut_points
from torchup.io.column_checks import refuse_model, warn_of_columns
from torchup.io.columns import is_numbered
from torchup.io.database import Database
from torchup.io.limits import MAX_TRANSITIONS, check_limit
from torchup.io.options import ReadOptions
from torchup.io.roles import ColumnRoles, find_roles, wanted_in_log
from torchup.io.sources import open_tables
from torchup.io.spool import KeptSteps, PooledSteps, Spool, SpooledSteps
from torchup.io.steps import StepStream
from torchup.io.table import warn
from torchup.io.typed import TypedTable
from torchup.io.vocabulary import of_one_type, warn_of_odd_labels
from torchup.numerics.memory import check_fits

Kept = TypeVar("Kept", bound=KeptSteps)


@dataclass(frozen=True)
class Reading:
    """A log, and how the columns of each of its files were understood."""

    log: PiecewiseLog
    files: list[ColumnRoles]


def read_sources(sources: Sequence[Any], options: ReadOptions, *, hold: bool = False) -> Reading:
    """`hold` keeps all rows in memory."""
    spool = Spool(math.inf if hold else ROWS_WORTH_HOLDING)
    parts, files = _read(sources, options, partial(SpooledSteps, spool=spool), hold, others=True)
    kept = {name for roles in files for name in roles.names("keep")}
    ends = _marks_termination(files, options)

    def pieces(all_others: bool) -> Iterator[Transitions]:
        episodes = 0 if all(part.has_episodes for part in parts) else None
        for part in parts:
            yield from part.pieces(
                episodes, [n for n in part.others if all_others or n in kept], ends
            )
            episodes = None if episodes is None else episodes + part.n_episodes

    log = PiecewiseLog(pieces, sum(part.n_rows for part in parts))
    if options.one_decision and not all(part.has_episodes for part in parts):
        return Reading(replace(log, read=lambda others: _one_by_one(pieces(others))), files)
    if options.study_end_is_cut and not any(roles.one_decision for roles in files):
        return Reading(with_study_end_as_cut(log), files)
    return Reading(log, files)


def _one_by_one(pieces: Iterator[Transitions]) -> Iterator[Transitions]:
    """Each row as an episode of its own."""
    n_rows = 0
    for piece in pieces:
        always = torch.ones_like(piece.first)
        yield piece.with_fields(
            next_state=piece.state,
            episode=torch.arange(n_rows, n_rows := n_rows + len(piece), device="cpu"),
            first=always,
            terminated=always,
            truncated=~always,
            open_ended=None,
            marks_termination=True,
        )


def pool_sources(
    sources: Sequence[Any], options: ReadOptions
) -> tuple[Statistics, list[ColumnRoles]]:
    """The statistics alone, and how the columns of each file were understood."""
    if options.study_end_is_cut or options.one_decision:
        reading = read_sources(sources, options)
        return reading.log.statistics(), reading.files
    parts, files = _read(sources, options, PooledSteps, hold=False, others=False)
    has_episodes = all(part.has_episodes for part in parts)
    each = [part.statistics(has_episodes, _marks_termination(files, options)) for part in parts]
    return each[0].merge(*each[1:]) if len(each) > 1 else each[0], files


def _read(
    sources: Sequence[Any],
    options: ReadOptions,
    keep: Callable[[StepStream], Kept],
    hold: bool,
    others: bool,
) -> tuple[list[Kept], list[ColumnRoles]]:
    with Database() as database:
        tables = open_tables(database, sources, options, wanted_in_log(options))
        files = [find_roles(table, options) for table in tables]
        _check_alike(files)
        vector = options.vector
        if vector is None:
            vector = hold and options.bins is None and _holds_vectors(files[0])
        _check_rows(files, hold, vector)
        typed: list[TypedTable] = []
        for roles in files:
            typed.append(TypedTable(roles, options, vector, like=next(iter(typed), None)))
        _check_rows(files, hold, vector)
        for roles in files:
            if options.count is None:
                refuse_model(roles)
            warn_of_columns(roles, options)
        kinds = _shared_columns(typed) if others else {}
        cuts = cut_points(files, options.bins)
        parts, empty, finals = [], [], set()
        for group in _groups(typed):
            stream = StepStream(group, options, cuts, kinds)
            part = keep(stream)
            finals |= stream.final_states_found
            parts += [part] * bool(part.n_transitions)
            empty += [file.table.name for file in group if not part.n_transitions]
    if not parts:
        chosen = " that --where keeps" * (options.where is not None)
        raise InputError(
            f"The log is empty: there are no transitions in {', '.join(empty[:5])}{chosen}."
        )
    if empty:
        warn(f"No transitions in {first_few(empty)}.")
    _share_labels(parts, files, options)
    if unknown := [name for name in options.terminal_states or () if name not in finals]:
        raise InputError(
            f"--terminal-states names {first_few(unknown)}, but the log's states are "
            f"{first_few(parts[0].labels['state'])}."
        )
    return parts, files


def _marks_termination(files: list[ColumnRoles], options: ReadOptions) -> bool:
    said = options.episode_end == "terminated" or options.terminal_states is not None
    return said or any("terminated" in roles or roles.one_decision for roles in files)


def _groups(typed: list[TypedTable]) -> list[list[TypedTable]]:
    """Episodes may run on through files that have the same parts, with ids and times."""
    fixed = ("state", "action", "next_state", "episode", "time", "count")
    shapes = {tuple(len(file.roles.of(role)) for role in fixed) for file in typed}
    if len(shapes) == 1 and "episode" in typed[0].roles and "time" in typed[0].roles:
        return [typed]
    _warn_of_split_episodes([file.roles for file in typed])
    return [[file] for file in typed]


def _shared_columns(typed: list[TypedTable]) -> dict[str, bool]:
    each = [file.other_columns() for file in typed]
    shared = [name for name in each[0] if all(name in kinds for kinds in each)]
    return {name: all(kinds[name] for kinds in each) for name in shared}


def _share_labels(
    parts: Sequence[KeptSteps], files: list[ColumnRoles], options: ReadOptions
) -> None:
    n_transitions = int(sum(part.n_transitions for part in parts))
    check_limit(n_transitions, MAX_TRANSITIONS, "transitions", "Is the count column right?")
    for name in parts[0].labels:
        labels = Labels.union([part.labels[name] for part in parts])
        labels = of_one_type(labels) if len(parts) > 1 and len(labels) else labels
        if name in ("state", "action"):
            labels = Labels(labels, files[0].names(name))
            warn_of_odd_labels(name, labels, labels.columns, n_transitions)
        for part in parts:
            part.relabel(name, labels)
    check_size(len(parts[0].labels.get("state", ())), len(parts[0].labels["action"]))


def _holds_vectors(roles: ColumnRoles) -> bool:
    """Whether the state is a float array of several values."""
    floats = all(cells.is_float(roles.table.types[column]) for column in roles.of("state"))
    return len(roles.of("state")) > 1 and floats and all(map(is_numbered, roles.names("state")))


def _check_rows(files: list[ColumnRoles], hold: bool, vector: bool) -> None:
    """The rows are held three times at the peak: as read, as pieces, and joined."""
    n_rows = sum(roles.table.rows for roles in files)
    width = 6 + len(files[0].others) + 2 * vector * len(files[0].of("state"))
    remedy = "Statistics need no rows in memory: use read_statistics, or `torchup save`."
    check_fits(hold * 20 * width * n_rows, f"Holding {n_rows:,} rows", remedy)


def _check_alike(files: Sequence[ColumnRoles]) -> None:
    for roles in files[1:]:
        for role in ("state", "action"):
            if len(roles.of(role)) != len(files[0].of(role)):
                raise InputError(
                    f"The {role} is {files[0].names(role)} in {files[0].table.name}, but "
                    f"{roles.names(role)} in {roles.table.name}."
                )
    ending = [roles.table.name for roles in files if "terminated" in roles]
    if 0 < len(ending) < len(files):
        warn(
            f"Only some files have a terminal column ({first_few(ending)}). "
            "No transition of the others ends its episode."
        )


def _warn_of_split_episodes(files: Sequence[ColumnRoles]) -> None:
    """Without times, each file's episodes are its own. Say so where that may cut one in two."""
    derived = [roles for roles in files if "episode" in roles and "next_state" not in roles]
    if len(derived) < 2:
        return
    database = derived[0].table.database
    ids = database.store("SELECT '' AS id")
    for roles in derived:
        key = " || ', ' || ".join(cells.trimmed(f"c{c}") for c in roles.of("episode"))
        database.run(f"INSERT INTO {ids} SELECT DISTINCT {key} FROM {roles.table.view}")
    if shared := database.first(
        f"SELECT id FROM {ids} GROUP BY id HAVING count(*) > 1 ORDER BY id"
    ):
        warn(
            f"Several files have an episode {shared[0]!r}, and each counts as its own. If episodes "
            "run on from one file to the next, name a time column with --time, or join the files."
        )
