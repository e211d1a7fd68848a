"""What all figures share: colours, a quiet frame, and labels that stay text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from torchup.data.estimate import Estimate

INK = "#1f2933"
MUTED = "#7b8794"
FAINT = "#e4e7eb"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
BLUE, RED, GREEN, _, AMBER = PALETTE[:5]
WIDTH = 8.0
FONT_SIZE = 9
ROW_HEIGHT = 0.3
# Without this, a label such as $x_1$ would be typeset, or fail to be.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_figure(height: float, *, gap: float = 0.02) -> Figure:
    """A figure that pyplot does not know of, so it needs no display and no closing."""
    return Figure(figsize=(WIDTH, height), layout=ConstrainedLayoutEngine(hspace=gap, wspace=gap))


def tidy(axes: Axes, *, title: str = "", grid: str | None = None) -> Axes:
    """Drop the box, and add a title and grid lines along the axis `grid`."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(colors=INK, labelsize=FONT_SIZE, length=0, which="both")
    axes.set_title(title, loc="left", fontsize=FONT_SIZE + 1, color=INK, **PLAIN)
    axes.set_axisbelow(True)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        axis.label.set(fontsize=FONT_SIZE, color=INK, **PLAIN)
        if grid == name:
            axis.grid(color=FAINT)
    return axes


def label_rows(
    axes: Axes, names: Sequence[str], notes: Iterable[str] | None = None, *, rows: int = 0
) -> None:
    """Name rows 0, 1, ... from the top down, with `notes` on the right and room for `rows`."""
    axes.set_yticks(range(len(names)), names, **PLAIN)
    axes.set_ylim(max(rows, len(names)) - 0.45, -0.55)
    axes.spines["left"].set_visible(False)
    if notes is not None:
        right = axes.secondary_yaxis("right")
        right.set_yticks(range(len(names)), list(notes), **PLAIN)
        right.tick_params(colors=INK, labelsize=FONT_SIZE, length=0)
        right.spines["right"].set_visible(False)


def interval_rows(
    axes: Axes,
    title: str,
    rows: Sequence[tuple[str, Estimate, str]],
    level: float,
    *,
    notes: Iterable[str] | None = None,
    room: int = 0,
) -> None:
    """For each name, estimate and colour: a dot, a thick bar of ± σ, a thin one for the interval.

    On the right stand the estimates, or else the `notes`. A small panel has `room` for so
    many rows.
    """
    tidy(axes, title=title, grid="x")
    for row, (_, estimate, colour) in enumerate(rows):
        value, std = estimate.value.item(), estimate.std.item()
        low, high = (end.item() for end in estimate.interval(level))
        axes.plot([low, high], [row, row], color=colour, lw=1.4)
        # An interval that was widened on one side has a larger σ than its other side.
        below, above = (
            (std, std) if estimate.sides is None else estimate.sides.clamp(max=std).tolist()
        )
        axes.plot(
            [value - below, value + above], [row, row], color=colour, lw=5, solid_capstyle="butt"
        )
        axes.plot([value], [row], "o", color="white", mec=colour, mew=1.6, ms=6.5)
    axes.margins(x=0.08)
    axes.xaxis.set_major_locator(MaxNLocator(4 if room else 6, steps=[1, 2, 5]))
    axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 10))
    names, estimates, _ = zip(*rows, strict=True)
    label_rows(axes, names, map(str, estimates) if notes is None else notes, rows=room)


def as_array(values: Any) -> np.ndarray:
    """A float64 array from a tensor on any device, an array or a list."""
    return torch.as_tensor(values, device="cpu", dtype=torch.float64).detach().numpy()
