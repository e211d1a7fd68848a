"""The parts of a log that a column tells apart."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchup.data.derived import column_of, is_formula
from torchup.data.labels import Labels
from torchup.data.streamed import StreamedLog, transformed
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError, TooLargeError, TorchupWarning

MAX_SUBGROUPS = 30
_MISSING = "(missing)"


def subgroups(log: StreamedLog, text: str) -> dict[Any, tuple[int, StreamedLog]]:
    """By label, how many of the log's units each subgroup has, and its rows.

    An episode belongs, whole, to the subgroup of its first row. What a column shows later may be a
    result of the actions, and grouping by that would bias the gain. Without episodes, each row goes
    by its own value.
    """
    beginnings = [*filter(len, (x if x.episode is None else x[x.first] for x in log.pieces()))]
    labels = Labels.union([_values(text, piece)[0] for piece in beginnings])
    if len(labels) > MAX_SUBGROUPS:
        raise TooLargeError(
            f"{text!r} makes {len(labels):,} subgroups; the limit is {MAX_SUBGROUPS}. "
            'A formula makes two, as in --by "age >= 60".'
        )
    if len(labels) < 2:
        raise InputError(f"{text!r} makes no subgroups: every episode begins with {labels[0]!r}.")

    def by_row(piece: Transitions) -> Tensor:
        """(N,) the subgroup of each row's own value; −1 if there is none."""
        own, index = _values(text, piece)
        return index.new_tensor([-1 if (i := labels.find(x)) is None else i for x in own])[index]

    if episodes := [piece.episode for piece in beginnings if piece.episode is not None]:
        episode = torch.cat(episodes)
        of_episode = episode.new_full((int(episode.max()) + 1,), -1)
        of_episode[episode] = torch.cat([*map(by_row, beginnings)])

    def group(piece: Transitions) -> Tensor:
        return by_row(piece) if piece.episode is None else of_episode[piece.episode]

    def rows_of(index: int) -> StreamedLog:
        return transformed(log, lambda piece: piece[group(piece) == index])

    if any((by_row(piece) != group(piece)).any() for piece in log.pieces()):
        message = f"{text!r} changes within episodes. Each counts for its first value."
        warnings.warn(message, TorchupWarning, stacklevel=5)
    sizes = _sizes(log, group, len(labels))
    return {label: (sizes[i], rows_of(i)) for i, label in enumerate(labels)}


def _values(text: str, piece: Transitions) -> tuple[Labels, Tensor]:
    """The labels that these rows have, and each row's index into them."""
    column = column_of(text, piece).as_labels()
    present, index = column.values.unique(return_inverse=True)
    labels: list[Any] = [*(column.labels or ()), _MISSING]
    if is_formula(text) and set(labels) <= {0, 1, _MISSING}:
        labels = [{0: "no", 1: "yes"}.get(label, label) for label in labels]
    return Labels(labels[i] for i in present.tolist()), index


def _sizes(log: StreamedLog, group: Callable[[Transitions], Tensor], count: int) -> list[int]:
    if (units := Units.of(log)).kind == "step":
        each = [group(piece).bincount(piece.repeats.double(), count) for piece in log.pieces()]
        return torch.stack(each).sum(0).long().tolist()
    keys, done = [], 0
    for piece in log.pieces():
        keys.append((units.number(piece, done) * count + group(piece)).unique())
        done += len(piece)
    return (torch.cat(keys).unique() % count).bincount(minlength=count).tolist()
