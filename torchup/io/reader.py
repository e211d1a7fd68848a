"""Read the tables of one log, as single transitions or as their statistics."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchup.data.columns import as_array
from torchup.data.labels import Labels
from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning, first_few
from torchup.io import cells
from torchup.io.bins import cut_points
from torchup.io.columns import is_numbered
from torchup.io.database import Database
from torchup.io.doubts import warn_of_doubts
from torchup.io.layout import Layout, find_layout, wanted_in_log
from torchup.io.limits import MAX_ROWS_IN_MEMORY, MAX_TRANSITIONS, check_limit
from torchup.io.options import ReadOptions
from torchup.io.rows import Rows, names_of
from torchup.io.scan import Scan, Scanned
from torchup.io.sources import open_table
from torchup.io.vocabulary import encode, of_one_type, warn_of_odd_labels

_MARKS = ("terminated", "truncated", "first", "kept", "lost", "tied", "moved", "jumps", "broken")


class LogReader:
    """Opens every source and settles its columns before any is read through."""

    def __init__(self, database: Database, sources: Sequence[Any], options: ReadOptions) -> None:
        self._database, self._options = database, options
        wanted = wanted_in_log(options)
        tables = [open_table(database, source, options, wanted) for source in sources]
        self.layouts = [find_layout(table, options) for table in tables]
        _check_alike(self.layouts)
        for layout in self.layouts:
            warn_of_doubts(layout, options)

    def statistics(self) -> Statistics:
        """Aggregate in duckdb, so that memory follows the distinct transitions, not the rows."""
        merged: list[Statistics] = []
        for scan, scanned in self._scan(_grouped, vector=False):
            merged.append(self._fetch_statistics(scan, scanned))
            # Merging only once the new entries outnumber the old keeps the work near linear.
            if sum(len(part.count) for part in merged[1:]) > len(merged[0].count):
                merged = [merged[0].merge(*merged[1:])]
        statistics = merged[0].merge(*merged[1:]) if len(merged) > 1 else merged[0]
        n_rows = int(statistics.count.sum())
        states, actions = self._final_labels(statistics.states, statistics.actions, n_rows)
        return dataclasses.replace(statistics, states=states, actions=actions)

    def transitions(self) -> Transitions:
        """Every transition. The rows of an episode come together, in order of time."""
        _check_rows(sum(layout.table.rows for layout in self.layouts))
        vector = self._options.vector
        if vector is None:
            vector = self._options.bins is None and _holds_vectors(self.layouts[0])
        logs = [self._fetch_log(*found, vector) for found in self._scan(_listed, vector)]
        log = logs[0] if len(logs) == 1 else Transitions.concatenate(logs)
        n_rows = len(log) if log.count is None else int(log.count.sum())
        states, actions = self._final_labels(log.states, log.actions, n_rows)
        return log.with_fields(states=states, actions=actions)

    def _scan(
        self, reduce: Callable[[Layout, str, str | None], str], vector: bool
    ) -> Iterator[tuple[Scan, Scanned]]:
        cuts = cut_points(self.layouts, self._options.bins)
        parts = [Rows(layout, self._options, cuts, vector) for layout in self.layouts]
        shapes = {tuple(map(len, lay.roles.values())) + tuple(lay.roles) for lay in self.layouts}
        run_on = len(shapes) == 1 and {"episode", "time"} <= self.layouts[0].roles.keys()
        empty = []
        for group in [parts] if run_on else [[part] for part in parts]:
            scan = Scan(group, self._options)
            scanned = scan.run(reduce, any_order=reduce is _grouped)
            (total,) = self._database.first(
                f"SELECT sum(size::HUGEINT * repeats) FROM {scanned.name}"
            )
            if total:
                check_limit(total, MAX_TRANSITIONS, "transitions", "Is the count column right?")
                yield scan, scanned
            else:
                empty += [part.table.name for part in group]
            self._database.run(f"DROP TABLE {scanned.name}")
        if len(empty) == len(parts):
            raise InputError(
                f"The log is empty: there are no transitions in {', '.join(empty[:5])}."
            )
        if not run_on:
            _warn_of_split_episodes(self.layouts)
        if empty:
            warnings.warn(f"No transitions in {first_few(empty)}.", TorchupWarning, stacklevel=2)

    def _fetch(self, scanned: Scanned, *columns: str) -> list[np.ndarray]:
        found = self._database.run(f"SELECT {', '.join(columns)} FROM {scanned.name}").fetchnumpy()
        return [np.asarray(column) for column in found.values()]

    def _encode(self, scan: Scan, scanned: Scanned, *kinds: str) -> tuple[Labels, list[np.ndarray]]:
        width = len(scan.layout.roles[kinds[0]])
        groups = [[f"{kind}{i}" for i in range(width)] for kind in kinds]
        protected = any(part.table.is_text for part in scan.parts)
        return encode(self._database, scanned.name, groups, protected=protected)

    def _marks_termination(self, layout: Layout) -> bool:
        return "terminated" in layout.roles or self._options.episode_end == "terminated"

    def _fetch_statistics(self, scan: Scan, scanned: Scanned) -> Statistics:
        states, (state, following) = self._encode(scan, scanned, "state", "next")
        actions, (action,) = self._encode(scan, scanned, "action")
        terminated, first, count, mean, variance = map(
            torch.from_numpy,
            self._fetch(scanned, "terminated", "first", "size * repeats", "mean", "variance"),
        )
        (largest,) = self._database.first(f"SELECT max(largest) FROM {scanned.name} WHERE repeats")
        first &= scanned.has_episodes
        index = torch.from_numpy(state)
        return Statistics.from_entries(
            state=index,
            action=torch.from_numpy(action),
            outcome=torch.from_numpy(following).masked_fill(terminated, len(states)),
            count=count,
            reward_mean=mean,
            reward_ss=variance * count,
            states=states,
            actions=actions,
            start_counts=count.new_zeros(len(states)).index_add_(0, index[first], count[first]),
            largest_reward=largest,
            marks_termination=self._marks_termination(scan.layout),
        )

    def _fetch_log(self, scan: Scan, scanned: Scanned, vector: bool) -> Transitions:
        layout = scan.layout
        _check_rows(self._database.first(f"SELECT count(*) FROM {scanned.name}")[0])
        names = ("reward", "terminated", "truncated", "repeats", "first", "place")
        rows: dict[str, Any] = dict(zip(names, self._fetch(scanned, *names), strict=True))
        actions, (rows["action"],) = self._encode(scan, scanned, "action")
        states = None
        if vector:
            here = names_of(layout, "state")
            there = [f"coalesce(next{i}, 'nan'::DOUBLE)" for i in range(len(here))]
            state, following = (np.stack(self._fetch(scanned, *c), axis=1) for c in (here, there))
            unnamed = np.isnan(following).any(axis=1, keepdims=True)
        else:
            states, (state, following) = self._encode(scan, scanned, "state", "next")
            unnamed = following < 0
        rows |= {"state": state, "next_state": np.where(unnamed, state, following)}

        extra = {"time": "moment", "propensity": "propensity"}
        rows |= {k: self._fetch(scanned, v)[0] for k, v in extra.items() if k in layout.roles}
        if "unit" in layout.roles:
            units, (unit,) = self._encode(scan, scanned, "unit")
            rows["unit"] = as_array("unit", tuple(units))[unit]
        others = {layout.table.columns[c]: f"other{i}" for i, c in enumerate(scan.parts[0].others)}
        for name, cell in list(others.items()):
            text = f"nullif({cells.trimmed(cell)}, '')"
            number = f"try_cast({text} AS DOUBLE)"
            query = f"SELECT count({text}), count({number}), count(DISTINCT {text})"
            filled, numbers, distinct = self._database.first(f"{query} FROM {scanned.name}")
            if filled and filled == numbers:
                (rows[cell],) = self._fetch(scanned, f"coalesce({number}, 'nan'::DOUBLE)")
            elif filled and distinct <= max(filled / 2, 100):
                (found,) = self._fetch(scanned, f"coalesce({text}, '')")
                rows[cell] = np.where(found == "", None, found)
            else:
                del others[name]

        first, place = rows["first"], rows.pop("place")
        if scanned.has_episodes and place.any():
            # Sorted episodes go back to the order in which the file starts them.
            order = np.argsort(place[first][first.cumsum() - 1], kind="stable")
            rows = {name: column[order] for name, column in rows.items()}
        first, repeats, terminated = (rows.pop(name) for name in ("first", "repeats", "terminated"))
        if scanned.has_episodes:
            rows["episode"] = first.cumsum() - 1
            if "next_state" not in layout.roles:
                rows["truncated"] |= np.append(first[1:], True) & ~terminated
        other_columns = {name: rows.pop(cell) for name, cell in others.items()}
        return Transitions(
            **rows,
            other_columns=other_columns,
            terminated=terminated if self._marks_termination(layout) else None,
            count=repeats if "count" in layout.roles else None,
            states=states,
            actions=actions,
        )

    def _final_labels(self, states: Labels, actions: Labels, n_rows: int) -> list[Labels]:
        final = []
        for kind, labels in (("state", states), ("action", actions)):
            if len(labels):
                labels = of_one_type(labels) if len(self.layouts) > 1 else labels
                warn_of_odd_labels(kind, labels, self.layouts[0].names(kind), n_rows)
            final.append(Labels(labels, self.layouts[0].names(kind)))
        return final


def _grouped(layout: Layout, steps: str, _order: str | None) -> str:
    """One row for each distinct step, with the moments of its rewards."""
    keys = ", ".join(_label_columns(layout) + ["repeats"] * ("count" in layout.roles))
    # One small key groups faster than nine, and marks that cannot be set need not be carried.
    unset = ["tied", "moved", "jumps"] * ("time" not in layout.roles)
    unset += ["broken"] * ("episode" in layout.roles)
    bits = [(mark, 1 << bit) for bit, mark in enumerate(_MARKS) if mark not in unset]
    packed = " | ".join(f"({mark}::SMALLINT * {bit})" for mark, bit in bits)
    unpacked = ", ".join(f"marks & {1 << bit} > 0 AS {mark}" for bit, mark in enumerate(_MARKS))
    # Equal rewards must keep their value and a spread of zero, whatever the rounding.
    equal = "sqrt(var_pop(reward)) <= 1e-15 * abs(favg(reward))"
    return f"""SELECT *, {unpacked} {", 1 AS repeats" * ("count" not in layout.roles)} FROM (
        SELECT {keys}, {packed} AS marks, count(*) AS size, max(abs(reward)) AS largest,
            CASE WHEN {equal} THEN sign(favg(reward)) * largest ELSE favg(reward) END AS mean,
            CASE WHEN {equal} THEN 0 ELSE var_pop(reward) END AS variance
        FROM ({steps}) GROUP BY {keys}, marks)"""


def _listed(layout: Layout, steps: str, order: str | None) -> str:
    """One row for each step. `place` is where a sorted one stood in the files."""
    columns = "*, 1 AS size"
    if order is None:
        return f"SELECT {columns}, 0 AS place FROM ({steps})"
    return f"SELECT {columns}, file * {10**12} + position AS place FROM ({steps}) ORDER BY {order}"


def _label_columns(layout: Layout) -> list[str]:
    states = names_of(layout, "state")
    return [*states, *names_of(layout, "action"), *(f"next{i}" for i in range(len(states)))]


def _holds_vectors(layout: Layout) -> bool:
    """Whether the state is a float array of several values."""
    table, columns = layout.table, layout.roles["state"]
    floats = all(cells.is_float(table.types[column]) for column in columns)
    return len(columns) > 1 and floats and all(map(is_numbered, layout.names("state")))


def _check_rows(n_rows: int) -> None:
    remedy = "Statistics have no such limit: use read_statistics, or `torchup save`."
    check_limit(n_rows, MAX_ROWS_IN_MEMORY, "single rows in memory", remedy)


def _check_alike(layouts: Sequence[Layout]) -> None:
    for layout in layouts[1:]:
        for role in ("state", "action"):
            if len(layout.roles[role]) != len(layouts[0].roles[role]):
                raise InputError(
                    f"The {role} is {layouts[0].names(role)} in {layouts[0].table.name}, but "
                    f"{layout.names(role)} in {layout.table.name}."
                )
    ending = [layout.table.name for layout in layouts if "terminated" in layout.roles]
    if 0 < len(ending) < len(layouts):
        warnings.warn(
            f"Only some files have a terminal column ({first_few(ending)}). "
            "No transition of the others ends its episode.",
            TorchupWarning,
            stacklevel=2,
        )


def _warn_of_split_episodes(layouts: Sequence[Layout]) -> None:
    """Without times, each file's episodes are its own. Say so where that may cut one in two."""
    derived = [lay for lay in layouts if "episode" in lay.roles and "next_state" not in lay.roles]
    if len(derived) < 2:
        return
    database = derived[0].table.database
    database.run(f"CREATE TEMP TABLE {(ids := database.new_name())} (id VARCHAR)")
    for layout in derived:
        key = " || ', ' || ".join(cells.trimmed(f"c{c}") for c in layout.roles["episode"])
        database.run(f"INSERT INTO {ids} SELECT DISTINCT {key} FROM {layout.table.view}")
    query = f"SELECT id FROM {ids} WHERE id <> '' GROUP BY id HAVING count(*) > 1 ORDER BY id"
    if shared := database.first(query):
        warnings.warn(
            f"Several files have an episode {shared[0]!r}, and each counts as its own. If episodes "
            "run on from one file to the next, name a time column with --time, or join the files.",
            TorchupWarning,
            stacklevel=2,
        )
