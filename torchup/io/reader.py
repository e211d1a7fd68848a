"""Read the tables of one log, in stages that each run once.

sources.py     a file or table, with the names of its columns
roles.py       the part that each column plays
typed.py       the cells, stored, checked and typed
ordering.py    each episode's rows together, in order of time
steps.py       episodes and next states, a piece at a time
spool.py       the transitions, in memory or on disk

On the way, the checks of columns, steps and labels apply the rule of doubts.py.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, cast

import torch

from torchup.data.labels import Labels, check_size
from torchup.data.lags import with_lags
from torchup.data.streamed import ROWS_WORTH_HOLDING, PiecewiseLog
from torchup.data.study_end import with_study_end_as_cut
from torchup.data.transitions import Transitions
from torchup.errors import InputError, first_few
from torchup.io import cells
from torchup.io.bins import cut_points
from torchup.io.columns import numbers_in
from torchup.io.database import Database
from torchup.io.doubts import note, refusal, weigh
from torchup.io.label_checks import are_amounts, usual_spellings
from torchup.io.limits import MAX_TRANSITIONS, check_limit
from torchup.io.options import ReadOptions
from torchup.io.roles import ENDS, ColumnRoles, find_roles, log_request
from torchup.io.sources import open_tables
from torchup.io.spool import KeptSteps, Spool
from torchup.io.steps import StepStream
from torchup.io.typed import TypedTable
from torchup.io.vocabulary import of_one_type
from torchup.io.wide import find_stages
from torchup.numerics.memory import check_fits


def read_sources(
    sources: Sequence[Any], options: ReadOptions, *, hold: bool = False, others: bool = True
) -> tuple[PiecewiseLog, list[ColumnRoles]]:
    """A log, and how the columns of each of its files were understood.

    `hold` keeps all rows in memory. Without `others`, the unused columns are not kept.
    """
    parts, files = _read(sources, options, hold, others)
    kept = {name for roles in files for name in roles.names("keep")}
    single = options.one_decision or any(roles.one_decision for roles in files)
    said = options.episode_end == "terminated" or options.terminal_states is not None
    ends = single or said or any("terminated" in roles for roles in files)
    has_episodes = all(part.has_episodes for part in parts)

    def pieces(all_others: bool) -> Iterator[Transitions]:
        episodes = 0
        for part in parts:
            names = [name for name in part.others if all_others or name in kept]
            yield from part.pieces(episodes if has_episodes else None, names, ends)
            episodes += part.n_episodes

    log = PiecewiseLog(pieces, sum(part.n_rows for part in parts))
    if options.features and are_amounts(next(log.pieces()).actions):
        amounts = replace(options, continuous_actions=True)
        return read_sources(sources, amounts, hold=hold, others=others)
    checked = "state" if options.continuous_actions else ("state", "action")
    for kind in [kind for kind in parts[0].labels if kind.startswith(checked)]:
        old = parts[0].labels[kind]
        new = usual_spellings(log, kind, old, files[0])
        for part in parts if new and new != list(old) else ():
            part.relabel(kind, Labels(Labels.ordered(new), old.columns), Labels(new))
    if options.lags:
        _check_rows(files, True, options.features)
        lagged = with_lags(log.whole(), options.lags)
        log = replace(log, read=lambda _: [lagged])
    if options.one_decision and not has_episodes:
        read = log.read
        log = replace(log, read=lambda others: _one_by_one(read(others)))
    if options.study_end_is_cut and not (single or options.features):
        log = cast(PiecewiseLog, with_study_end_as_cut(log))
    return log, files


def _one_by_one(pieces: Iterable[Transitions]) -> Iterator[Transitions]:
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


def _read(
    sources: Sequence[Any], options: ReadOptions, hold: bool, others: bool
) -> tuple[list[KeptSteps], list[ColumnRoles]]:
    spool = Spool(math.inf if hold else ROWS_WORTH_HOLDING)
    with Database() as database:
        files = [
            (find_stages if options.wide and table.sequence is None else find_roles)(table, options)
            for table in open_tables(sources, log_request(database, options))
        ]
        vector = options.vector
        if vector is None:
            vector = hold and options.bins is None and _holds_vectors(files[0])
        _check_alike(files, options)
        _check_rows(files, hold, vector)
        typed: list[TypedTable] = []
        for roles in files:
            typed.append(TypedTable(roles, vector, like=next(iter(typed), None)))
        _check_rows(files, hold, vector)
        kinds = _shared_columns(typed) if others else {}
        cuts = cut_points(files, options.bins)
        parts, finals = [], set()
        for group in _groups(typed, options):
            stream = StepStream(group, cuts, kinds)
            parts.append((KeptSteps(stream, spool), stream.name))
            finals |= stream.final_states_found
    empty = [name for part, name in parts if not part.n_transitions]
    if not (filled := [part for part, _ in parts if part.n_transitions]):
        chosen = "" if options.where is None else " that --where keeps"
        raise InputError(
            f"The log is empty: there are no transitions in {', '.join(empty[:5])}{chosen}."
        )
    if empty:
        note(first_few(empty), "there are no transitions.")
    _share_labels(filled, files)
    if unknown := [name for name in options.terminal_states or () if name not in finals]:
        raise InputError(
            f"--terminal-states names {first_few(unknown)}, but the log's states are "
            f"{first_few(filled[0].labels['state'])}."
        )
    return filled, files


def _groups(typed: list[TypedTable], options: ReadOptions) -> list[list[TypedTable]]:
    """Episodes may run on through files that have the same parts, with ids and times."""
    fixed = ("state", "action", "next_state", "episode", "time", "count")
    shapes = {tuple(len(file.roles.of(role)) for role in fixed) for file in typed}
    if len(shapes) == 1 and "episode" in typed[0].roles and "time" in typed[0].roles:
        return [typed]
    if len(typed) > 1 and options.time is None and not options.wide:
        _weigh_split_episodes([file.roles for file in typed])
    return [[file] for file in typed]


def _shared_columns(typed: list[TypedTable]) -> dict[str, bool]:
    each = [file.other_columns() for file in typed]
    shared = [name for name in each[0] if all(name in kinds for kinds in each)]
    return {name: all(kinds[name] for kinds in each) for name in shared}


def _share_labels(parts: Sequence[KeptSteps], files: list[ColumnRoles]) -> None:
    n_transitions = int(sum(part.n_transitions for part in parts))
    check_limit(n_transitions, MAX_TRANSITIONS, "transitions", "Is the count column right?")
    for name in parts[0].labels:
        labels = Labels.union([part.labels[name] for part in parts])
        labels = of_one_type(labels) if len(parts) > 1 and len(labels) else labels
        if name in ("state", "action"):
            labels = Labels(labels, files[0].names(name))
        for part in parts:
            part.relabel(name, labels)
    check_size(len(parts[0].labels.get("state", ())), len(parts[0].labels["action"]))


def _holds_vectors(roles: ColumnRoles) -> bool:
    """Whether the state is a float array of several values."""
    floats = all(cells.is_float(roles.table.types[column]) for column in roles.of("state"))
    return len(roles.of("state")) > 1 and floats and None not in numbers_in(roles.names("state"))


def _check_rows(files: list[ColumnRoles], hold: bool, vector: bool) -> None:
    """The rows are held three times at the peak: as read, as pieces, and joined."""
    n_rows = sum(roles.table.rows for roles in files)
    width = 6 + len(files[0].others) + 2 * vector * len(files[0].of("state"))
    remedy = "Statistics need no rows in memory: use read_statistics, or `torchup save`."
    check_fits(hold * 20 * width * n_rows, f"Holding {n_rows:,} rows", remedy)


def _check_alike(files: Sequence[ColumnRoles], options: ReadOptions) -> None:
    for roles, role in product(files[1:], ("state", "action")):
        if len(roles.of(role)) != len(files[0].of(role)):
            raise InputError(
                f"The {role} is {files[0].names(role)} in {files[0].table.name}, but "
                f"{roles.names(role)} in {roles.table.name}."
            )
    ending = {"terminated" in roles: roles for roles in files}
    if len(ending) > 1 and options.episode_end is None and options.terminal_states is None:
        raise refusal(
            ending[False].table.name,
            f"there is no column like {ending[True].names('terminated')[0]!r} of "
            f"{ending[True].table.name}. Add it, or say with --episode-end how its episodes end.",
        )


def _weigh_split_episodes(files: Sequence[ColumnRoles]) -> None:
    """Without times, each file's episodes are its own. That may cut some in two."""
    database = files[0].table.database
    ids = database.store("SELECT '' AS id, true AS ended LIMIT 0")
    for roles in (roles for roles in files if "episode" in roles and roles.derives_next_state):
        key = " || ', ' || ".join(cells.trimmed(f"c{c}") for c in roles.of("episode"))
        ended = f"bool_or({cells.any_flag(roles.table, roles.of(*ENDS))})"
        database.run(f"INSERT INTO {ids} SELECT {key}, {ended} FROM {roles.table.view} GROUP BY 1")
    n_split, n_ids = database.first(
        f"""SELECT count(*) FILTER (split), count(*) FROM (SELECT count(*) > 1 AND
        NOT arg_min(ended, rowid) AS split FROM {ids} GROUP BY id)"""
    )
    doubt = (
        f"{n_split:,} id(s) in {files[0].names('episode')} come again in another file. If those "
        "episodes run on, name a column with --time; if each file has its own, pass --time none."
    )
    weigh(files[0].table.name, doubt, n_split, n_ids)
