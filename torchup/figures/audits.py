"""The model beside the episodes."""

from matplotlib.figure import Figure

from torchup.errors import InputError
from torchup.figures.style import (
    BLUE,
    FAINT,
    FONT_SIZE,
    INK,
    MUTED,
    RED,
    ROW_HEIGHT,
    interval_bars,
    label_rows,
    new_figure,
    tidy,
)
from torchup.inference.auditing.result import Audit

_MOST_BINS = 40


def observed_returns(audit: Audit, *, level: float = 0.95) -> Figure:
    """The logged episodes' own returns, and their mean beside the model's for the logged policy."""
    if (found := audit.observed) is None:
        raise InputError("This audit has no returns of episodes: the log has too few, or none.")
    figure = new_figure(2.9, gap=0.12)
    top, bottom = figure.subplots(2, height_ratios=(2, 1))
    returns = found.returns.numpy()
    tidy(top, title=f"Returns of the {len(returns):,} logged episodes")
    distinct = len(set(returns[:10_000].round(9)))
    top.hist(returns, min(distinct, _MOST_BINS), color=FAINT, edgecolor=MUTED, lw=0.4)
    model_colour = BLUE if audit.check("return").passed else RED
    top.axvline(found.observed.value.item(), color=INK, lw=1.4, label="their mean")
    top.axvline(found.model.value.item(), color=model_colour, lw=1.4, ls="--", label="the model")
    top.legend(frameon=False, fontsize=FONT_SIZE)
    tidy(bottom, title="The mean, enlarged", grid="x")
    both = found.observed, found.model
    interval_bars(bottom, both, (INK, model_colour), level)
    label_rows(bottom, ["Episodes", "Model"], map(str, both))
    return figure


def ladder(audit: Audit, *, level: float = 0.95) -> Figure:
    """The model's estimate, each correction that the log supports, and the result."""
    if not audit.ladder:
        raise InputError("This audit has no ladder: nothing was checked, or it is of a batch.")
    rows = [("The model alone", audit.model_estimate, MUTED if audit.rung else BLUE)]
    rows += [
        (rung.name.removeprefix("a ").capitalize(), rung.estimate, MUTED)
        for rung in audit.ladder
        if rung.supported
    ]
    if audit.rung is not None:
        rows.append(("Result", audit.estimate, BLUE))
    names, estimates, colours = zip(*rows, strict=True)
    figure = new_figure(0.7 + ROW_HEIGHT * len(rows))
    axes = tidy(figure.subplots(), title="Estimates that rely less and less on the model", grid="x")
    axes.axvline(audit.model_estimate.value.item(), color=INK, lw=0.8, ls=":")
    interval_bars(axes, estimates, colours, level)
    label_rows(axes, names, map(str, estimates))
    return figure
