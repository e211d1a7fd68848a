"""What all figures share: colours, a quiet frame, and labels that stay text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from torchup.data.estimate import Estimate
from torchup.data.labels import label_text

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


def shorten(label: object, width: int = 28) -> str:
    """A label on one line, with its middle left out if it is long."""
    text = "".join(c if c.isprintable() else " " for c in label_text(label))
    if len(text) <= width:
        return text
    return text[: width // 2] + "…" + text[len(text) - (width - 1) // 2 :]


def percent(share: Any) -> str:
    """A share, which shows as 0% or 100% only if it is."""
    share = float(share)
    if 1e-9 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1 - 1e-6:
        return ">99.9%"
    return (
        f"{share:.1%}" if 0.001 <= share < 0.0995 or 0.99 < share <= 0.999 else f"{abs(share):.0%}"
    )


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


def interval_bars(
    axes: Axes, estimates: Sequence[Estimate], colours: Sequence[str], level: float, ticks: int = 6
) -> None:
    """A row for each: a dot, a thick bar of ± σ, and a thin one for the interval."""
    for row, (estimate, colour) in enumerate(zip(estimates, colours, strict=True)):
        value, std = estimate.value.item(), estimate.std.item()
        low, high = (end.item() for end in estimate.interval(level))
        axes.plot([low, high], [row, row], color=colour, lw=1.4)
        axes.plot([value - std, value + std], [row, row], color=colour, lw=5, solid_capstyle="butt")
        axes.plot([value], [row], "o", color="white", mec=colour, mew=1.6, ms=6.5)
    axes.margins(x=0.08)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5]))
    axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 10))


def name_ticks(axis: Axis, labels: Sequence[Any], *, room: int) -> None:
    """Label positions 0, 1, ... of a horizontal axis, as many as fit in `room` characters."""
    width = max(len(shorten(labels[i], 14)) for i in spread(len(labels), 50))
    locator = MaxNLocator(max(room // (width + 2), 1), steps=[1, 2, 5], integer=True, min_n_ticks=1)
    ticks = locator.tick_values(0, len(labels) - 1)
    shown = [int(tick) for tick in ticks if 0 <= tick < len(labels) and tick == int(tick)]
    axis.set_ticks(shown, [shorten(labels[i], 14) for i in shown], **PLAIN)


def spread(count: int, most: int) -> list[int]:
    """At most `most` of the indices below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def as_array(values: Any) -> np.ndarray:
    """A float64 array from a tensor on any device, an array or a list."""
    return torch.as_tensor(values, device="cpu", dtype=torch.float64).detach().numpy()
