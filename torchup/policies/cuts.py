"""Where a tree may cut a column, and how a rule says so."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from torchup.data.formula import number_spans
from torchup.data.labels import label_text
from torchup.data.names import quoted
from torchup.data.other_columns import Column
from torchup.errors import InputError

Array = np.ndarray

# A column with more values is cut once between neighbouring quantiles. Rarer categories are pooled.
MOST_BINS = 64
# With up to so many categories, each may also stand alone against the others.
_FEW_CATEGORIES = 8


class Axis(NamedTuple):
    """One order of a column's values.

    Attributes:
        bins: (N,) each row's place in it.
        sides: for a bin, the formulas that hold up to it, and after it.
    """

    bins: Array
    sides: Callable[[int], tuple[str, str]]


def axes_of(columns: Mapping[str, Column], scores: Array, mass: Array, ordered: bool) -> list[Axis]:
    """Categories are ordered by how much each action gains in them, going by the (N, A) scores.

    With `ordered`, labels that are numbers or bins keep their own order.
    """
    axes: list[Axis] = []
    for name, column in columns.items():
        with suppress(InputError):  # It holds text.
            if ordered or column.labels is None:
                axes += _numbers(quoted(name), *number_spans(name, column))
                continue
        axes += _categories(quoted(name), column, scores, mass)
    return [axis for axis in axes if axis.bins.min() < axis.bins.max()]


def roundest(above: float, up_to: float) -> float:
    """The number with the fewest digits in this range, of which a last 5 counts as half.

    >>> roundest(0.344, 0.375), roundest(17, 18), roundest(-3.2, 40)
    (0.35, 18.0, 0.0)
    """
    if above < 0 <= up_to:
        return 0.0
    top = int(np.log10(max(abs(above), abs(up_to)))) + 1
    for power in range(top, max(top - 17, -300), -1):
        for digit in (5, 1):
            count = int(up_to / (digit * 10.0**power))
            for near in (count + 1, count, count - 1):
                if above < (number := float(f"{near * digit}e{power}")) <= up_to:
                    return number
    return float(up_to)


def _numbers(name: str, low: Array, high: Array) -> Iterator[Axis]:
    """A row lies between `low` and `high`. They differ where it is a bin, which no cut may part."""
    empty = np.isnan(low)
    values, first, counts = np.unique(low[~empty], return_index=True, return_counts=True)
    knots = np.arange(len(values))
    if len(values) > MOST_BINS:
        quantiles = np.searchsorted(counts.cumsum(), np.linspace(0, counts.sum(), MOST_BINS + 1))
        common = knots[counts * MOST_BINS > counts.sum()]
        knots = np.intersect1d(knots, [*quantiles, *(common - 1), *(common + 1)])
    ends = high[~empty][first]
    is_binned = (ends > values).any()
    cuts = [values[j] if is_binned else roundest(values[i], values[j]) for i, j in pairwise(knots)]
    bins, texts = np.searchsorted(cuts, low, "right"), [_number_text(cut) for cut in cuts]
    if not empty.any():
        if values.tolist() == [0, 1] and not is_binned:
            yield Axis(bins, lambda _: (f"{name} == 0", f"{name} == 1"))
        else:
            yield Axis(bins, lambda b: (f"{name} < {texts[b]}", f"{name} >= {texts[b]}"))
        return

    def with_empty(b: int, side: str, other: str) -> tuple[str, str]:
        if not b:
            return f"empty({name})", f"not empty({name})"
        cut = texts[b - 1 if side == "<" else -b]
        return f"(empty({name}) or {name} {side} {cut})", f"{name} {other} {cut}"

    yield Axis(np.where(empty, 0, 1 + bins), lambda b: with_empty(b, "<", ">="))
    yield Axis(np.where(empty, 0, 1 + len(cuts) - bins), lambda b: with_empty(b, ">=", "<"))


def _number_text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _categories(name: str, column: Column, scores: Array, mass: Array) -> Iterator[Axis]:
    """The last group holds empty cells, the rarest categories, and those that are yet to come."""
    assert column.labels is not None
    labels, codes = column.labels, column.values.numpy()
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    named = np.argsort(-counts, kind="stable")[: min(MOST_BINS, np.count_nonzero(counts))]
    group = np.full(len(labels) + 1, len(named))
    group[named] = np.arange(len(named))
    group, size = group[codes], len(named) + 1
    has_rest = bool((group == len(named)).any())

    def axis(place: Array) -> Axis:
        def sides(b: int) -> tuple[str, str]:
            below = place[:-1] <= b
            lists_lower = place[-1] > b if has_rest else 2 * below.sum() <= len(below)
            texts = [repr(label_text(labels[i])) for i in np.sort(named[below == lists_lower])]
            inside, outside = (
                (f"{name} == {texts[0]}", f"{name} != {texts[0]}")
                if len(texts) == 1
                else (f"{name} {word} ({', '.join(texts)})" for word in ("in", "not in"))
            )
            return (inside, outside) if lists_lower else (outside, inside)

        return Axis(place[group], sides)

    present = len(named) + has_rest
    if present <= _FEW_CATEGORIES:
        for alone in range(1 if present == 2 else present):
            yield axis(1 * (np.arange(size) != alone))
    if present > 3:
        gains = scores - scores.mean(1, keepdims=True)
        for gain in gains.T[scores.shape[1] == 2 :]:
            total = np.bincount(group, mass, size)
            mean = np.bincount(group, gain, size) / np.where(total, total, 1)
            yield axis(mean.argsort().argsort())
