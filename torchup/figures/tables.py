"""Figures of whole (S, A) tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from torchup.errors import InputError
from torchup.figures.style import FAINT, FONT_SIZE, PALETTE, PLAIN, as_array, new_figure, tidy
from torchup.inference.wording import shorten

_MOST_COLUMNS = 250
_MOST_ROWS = 100
_MOST_NAMED_ROWS = 12
_MOST_MARKERS = 40


def q_bands(
    q: Any,
    q_std: Any,
    *,
    states: Sequence[Any] | None = None,
    actions: Sequence[Any] | None = None,
    title: str = "Q ± σQ",
) -> Figure:
    """A line for each action over the states, in a band of one σ. `q` and `q_std` are (S, A).

    A large table is thinned to 250 evenly spaced states and the 8 actions that are most often
    the best. NaN leaves a gap.
    """
    mean, states, actions = _table(q, states, actions)
    std = _table(q_std, states, actions)[0]
    shown = _evenly(len(states), _MOST_COLUMNS)
    wins = np.bincount(np.nan_to_num(mean, nan=-np.inf).argmax(1), minlength=len(actions))
    drawn = np.sort(np.argsort(-wins, kind="stable")[: len(PALETTE)])

    figure = new_figure(3.6)
    axes = tidy(figure.subplots(), title=title, grid="y")
    marker = "o" if len(shown) <= _MOST_MARKERS else ""
    lines = []
    for action, colour in zip(drawn, PALETTE, strict=False):
        centre, width = mean[shown, action], std[shown, action]
        axes.fill_between(shown, centre - width, centre + width, color=colour, alpha=0.18, lw=0)
        lines += axes.plot(shown, centre, color=colour, lw=1.4, marker=marker, ms=3.5)
    _name_states(axes, states)
    axes.set_xlabel("state" + _part(len(shown), len(states)))
    legend = figure.legend(
        lines,
        [shorten(actions[action], 16) for action in drawn],
        title="action" + _part(len(drawn), len(actions)),
        loc="outside right upper",
        frameon=False,
        fontsize=FONT_SIZE,
        title_fontsize=FONT_SIZE,
    )
    for text in legend.get_texts():
        text.set(**PLAIN)
    return figure


def heat_map(
    values: Any,
    *,
    states: Sequence[Any] | None = None,
    actions: Sequence[Any] | None = None,
    title: str = "",
    log_scale: bool = False,
) -> Figure:
    """An (S, A) table in colour, with the states from left to right.

    Past 250 states or 100 actions, a cell is the mean of its neighbours. NaN is grey, and so is
    0 under `log_scale`, which suits counts.
    """
    table, states, actions = _table(values, states, actions)
    cells = _block_means(_block_means(table, _MOST_COLUMNS).T, _MOST_ROWS)
    figure = new_figure(1.4 + 0.22 * min(len(actions), _MOST_NAMED_ROWS))
    axes = tidy(figure.subplots(), title=title)
    positive = cells[cells > 0]
    limits = (positive.min(), max(positive.max(), 2 * positive.min())) if positive.size else (1, 2)
    image = axes.imshow(
        cells,
        aspect="auto",
        interpolation="none",
        extent=(-0.5, len(states) - 0.5, len(actions) - 0.5, -0.5),
        cmap=colormaps["viridis"].with_extremes(bad=FAINT),
        norm=LogNorm(*limits) if log_scale else None,
    )
    bar = figure.colorbar(image, aspect=12, pad=0.02)
    bar.outline.set(visible=False)
    bar.ax.tick_params(labelsize=FONT_SIZE, length=0, which="both")
    if log_scale:
        bar.ax.yaxis.set_major_formatter("{x:,g}")
        bar.ax.yaxis.set_minor_formatter(LogFormatter())
    _name_states(axes, states)
    rows = _evenly(len(actions), _MOST_NAMED_ROWS)
    axes.set_yticks(rows, [shorten(actions[row], 16) for row in rows], **PLAIN)
    axes.set_xlabel("state" if len(states) <= _MOST_COLUMNS else "state (neighbours averaged)")
    axes.set_ylabel("action" if len(actions) <= _MOST_ROWS else "action (neighbours averaged)")
    return figure


def _table(
    values: Any, states: Sequence[Any] | None, actions: Sequence[Any] | None
) -> tuple[np.ndarray, Sequence[Any], Sequence[Any]]:
    table = as_array(values)
    if table.ndim != 2 or table.size == 0:
        raise InputError(
            f"A figure shows one (states, actions) table, not the shape {table.shape}. "
            "Pick one member of a batch."
        )
    states = range(table.shape[0]) if states is None else states
    actions = range(table.shape[1]) if actions is None else actions
    if table.shape != (len(states), len(actions)):
        raise InputError(
            f"A table of shape {table.shape} does not fit {len(states):,} states and "
            f"{len(actions):,} actions."
        )
    return np.where(np.isfinite(table), table, np.nan), states, actions


def _block_means(table: np.ndarray, most: int) -> np.ndarray:
    """Average neighbouring rows, leaving out NaN, until at most `most` remain."""
    blocks = min(len(table), most)
    firsts = np.arange(blocks) * len(table) // blocks
    known = np.add.reduceat(~np.isnan(table), firsts, dtype=float)
    return np.add.reduceat(np.nan_to_num(table), firsts) / np.where(known > 0, known, np.nan)


def _part(shown: int, total: int) -> str:
    return "" if shown == total else f" ({shown:,} of {total:,})"


def _name_states(axes: Axes, labels: Sequence[Any]) -> None:
    """Label positions 0, 1, ... of the horizontal axis, as many as fit in 80 characters."""
    width = max(len(shorten(labels[i], 14)) for i in _evenly(len(labels), 50))
    locator = MaxNLocator(max(80 // (width + 2), 1), steps=[1, 2, 5], integer=True, min_n_ticks=1)
    ticks = locator.tick_values(0, len(labels) - 1)
    shown = [int(tick) for tick in ticks if 0 <= tick < len(labels) and tick == int(tick)]
    axes.set_xticks(shown, [shorten(labels[i], 14) for i in shown], **PLAIN)


def _evenly(count: int, most: int) -> list[int]:
    """At most `most` of the indices below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
