"""Write tables, logs and policies as CSV, gzipped CSV or Parquet."""

import csv
import gzip
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchup.data.columns import as_array
from torchup.data.labels import Labels, label_text
from torchup.data.names import simplify
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.io.conventions import SPELLINGS
from torchup.io.files import PathLike, atomic_write
from torchup.io.plain_cells import protect, scannable
from torchup.policies.forms import ByStep
from torchup.policies.rules import Rules

_OWN_COLUMNS = {"step", "when", "if", "condition", "q", "qstd", "learnedon"}.union(
    *(SPELLINGS[role] for role in ("state", "action", "probability"))
)
_OTHER_FORMATS = r".*\.(xlsx?|jsonl?|np[yz]|pkl|pt|h5|hdf5|safetensors|zip|zst|html)"


def write_table(path: PathLike, columns: Mapping[str, Any]) -> None:
    """Write named columns atomically. The suffix chooses .parquet, .tsv, .gz or else CSV.

    In a text file, a label that a spreadsheet would run as a formula gets an apostrophe in front,
    which torchup's readers take off again.
    """
    name = Path(path).name.lower()
    if re.fullmatch(_OTHER_FORMATS, name):
        raise InputError(f"Cannot write {path}: a table goes to .csv, .tsv, .csv.gz or .parquet.")
    as_text = not name.endswith((".parquet", ".pq"))
    arrays = {
        protect(key) if as_text else key: _column(key, values, as_text)
        for key, values in columns.items()
    }
    if len({array.shape for array in arrays.values()}) != 1:
        shapes = {key: array.shape for key, array in arrays.items()}
        raise InputError(f"A table needs columns of one length; got {shapes}.")
    separator = ("\t" if name.endswith((".tsv", ".tsv.gz")) else ",") if as_text else None
    with atomic_write(path) as temporary:
        try:
            _write_with_duckdb(temporary, arrays, separator, gzipped=name.endswith(".gz"))
        except ImportError as error:
            # A bare GPU image has no duckdb, and `explore` must keep its observations there.
            if separator is None:
                raise InputError(f"Writing {path} needs duckdb. Name a .csv file.") from error
            opener: Any = gzip.open if name.endswith(".gz") else open
            with opener(temporary, "wt", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=separator, lineterminator="\n")
                writer.writerow(arrays)
                writer.writerows(zip(*arrays.values(), strict=True))


def _write_with_duckdb(
    path: Path, arrays: dict[str, np.ndarray], separator: str | None, *, gzipped: bool
) -> None:
    """Text with the separator, or Parquet without one."""
    import duckdb

    from torchup.io.database import Database, as_utf8, first_line

    with Database() as database:
        database.connection.register("output", arrays)
        table, target = database.connection.table("output"), as_utf8(str(path))
        try:
            if separator:
                compression = "gzip" if gzipped else "none"
                table.write_csv(
                    target, sep=separator, compression=compression, header=True, use_tmp_file=False
                )
            else:
                table.write_parquet(target, use_tmp_file=False)
        except duckdb.IOException as error:
            raise OSError(first_line(error)) from error


def write_policy(path: PathLike, policy: Mapping[Any, Any] | ByStep | Rules) -> None:
    """Write `Rules`, {state: action} or {state: {action: probability}} as `read_policy` reads it.

    A `ByStep` of such mappings gets a column `step`, and a learned policy the column `learned_on`.
    """
    steps: Any = policy.policies if isinstance(policy, ByStep) else [policy]
    if isinstance(policy, Rules):
        listed = [[*policy.rules, ("otherwise", policy.otherwise)]]
    elif all(isinstance(each, Mapping) for each in steps):
        listed = [each.items() for each in steps]
    else:
        raise InputError("write_policy takes rules, or a policy as policy_by_label() gives it.")
    rows = [
        (step, state, action, float(probability))
        for step, each in enumerate(listed)
        for state, choice in each
        for action, probability in (choice if isinstance(choice, Mapping) else {choice: 1}).items()
        if action is not None
    ]
    if not rows:
        raise InputError("The policy is empty.")
    step, state, action, probability = zip(*rows, strict=True)
    columns: dict[str, Any] = {"step": np.array(step)} if isinstance(policy, ByStep) else {}
    if isinstance(policy, Rules):
        columns |= {"when": state, "action": [*map(label_text, action)]}
    else:
        names = getattr(steps[0], "columns", ())
        named = named_parts(state, names)
        columns |= named if len(named) > 1 else named | _label_columns("state", state)
        columns |= _label_columns("action", action)
    if not isinstance(policy, Rules) or min(probability) < 1:
        columns["probability"] = np.array(probability)
    write_table(path, with_record(columns, getattr(policy, "learned_on", None)))


def named_parts(states: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    """A column of the states for each of their names, unless a policy file needs one of those."""
    parts = list(_label_columns("state", states).values())
    if len(parts) != len(names) or not _OWN_COLUMNS.isdisjoint(map(simplify, names)):
        return {}
    return dict(zip(names, parts, strict=True))


def with_record(columns: dict[str, Any], learned_on: str | None) -> dict[str, Any]:
    """The record of a policy's log stands once, in the first row."""
    size = len(next(iter(columns.values())))
    return columns | {"learned_on": [learned_on, *[None] * (size - 1)]} if learned_on else columns


def write_log(path: PathLike, log: Transitions) -> None:
    """Write transitions as `read_log` reads them. Tuples and vectors take a column a part.

    Counts, units, weights and propensities read back by name, as with `unit="unit"`. A reward that
    was not seen is empty, and so is the next state of a row that is `open_ended`.
    """

    def values(name: str) -> np.ndarray:
        return as_array(name, getattr(log, name))

    def labelled(name: str, labels: Labels) -> dict[str, np.ndarray]:
        indices = values(name)
        if log.features and name != "action" and indices.ndim > 1:
            named = log.state_columns(getattr(log, name)).items()
            return {name.removesuffix("state") + key: _cells(key, column) for key, column in named}
        if indices.ndim > 1:
            flat = indices.reshape(len(indices), -1)
            return {f"{name}_{i}": column for i, column in enumerate(flat.T)}
        return {key: part[indices] for key, part in _label_columns(name, labels).items()}

    columns = {} if log.episode is None else {"episode": values("episode")}
    states = labelled("state", log.states)
    if taken := states.keys() & {"episode", "action", "reward", "terminated", "truncated"}:
        raise InputError(f"A log has its own column {min(taken)!r}. Rename that feature.")
    columns |= states | labelled("action", log.actions)
    columns["reward"] = _without(values("reward"), log.unseen)
    following = labelled("next_state", log.states).items()
    columns |= {name: _without(cells, log.open_ended) for name, cells in following}
    if log.marks_termination:
        columns["terminated"] = values("terminated").view(np.int8)
    if log.truncated.any():
        columns["truncated"] = values("truncated").view(np.int8)
    if log.unit is not None:
        columns |= labelled("unit", log.units)
    optional = ("count", "time", "propensity", "weight")
    for name in (name for name in optional if getattr(log, name) is not None):
        # A feature may well be called weight.
        columns[f"row_{name}" if name in columns else name] = values(name)
    for name, other in log.other_columns.items():
        columns.setdefault(name, _cells(name, other))
    write_table(path, columns)


def _cells(name: str, column: Column) -> np.ndarray:
    if column.labels is None:
        return column.values.numpy()
    return as_array(name, (*map(label_text, column.labels), None))[column.values.numpy()]


def _without(cells: np.ndarray, rows: Any) -> np.ndarray:
    return cells if rows is None else np.where(rows.numpy(), np.array(None), cells)


def _label_columns(name: str, labels: Any) -> dict[str, np.ndarray]:
    widths = {len(label) if isinstance(label, tuple) else 0 for label in labels}
    if len(widths) > 1 or widths == {0}:
        return {name: _column(name, tuple(labels), as_text=False)}
    parts = enumerate(zip(*labels, strict=True))
    return {f"{name}_{i}": _column(name, part, as_text=False) for i, part in parts}


def _column(name: str, values: Any, as_text: bool) -> np.ndarray:
    array = as_array(name, tuple(values) if isinstance(values, Labels) else values)
    if array.ndim > 1:
        raise InputError(f"The column {name!r} must have one value a row; got {array.shape}.")
    if array.dtype == object and all(isinstance(x, int | float | np.number) for x in array):
        array = np.array(array.tolist())
    array = scannable(array)
    if as_text and array.dtype == object:
        safe = {text: text and protect(text) for text in set(array)}
        array = np.fromiter(map(safe.__getitem__, array), dtype=object, count=len(array))
    return array
