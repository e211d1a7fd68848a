"""How well the data cover a policy, and where its uncertainty comes from."""

import torch
from matplotlib.figure import Figure

from torchup.errors import InputError, counted
from torchup.figures.focus import Focus, Result, as_table
from torchup.figures.style import (
    AMBER,
    BLUE,
    FONT_SIZE,
    INK,
    MUTED,
    RED,
    label_rows,
    new_figure,
    tidy,
)
from torchup.inference.reliance import time_shares
from torchup.inference.wording import action_text, percent, shorten, state_text
from torchup.numerics.safe import safe_divide
from torchup.planning.solution import Solution

MOST_PAIRS = 10
# The most observations of each class but the last, its name, and its colour.
_CLASS_LIMITS = (0, 1, 9, 99)
_CLASSES = (
    ("never", RED),
    ("once", AMBER),
    ("2 to 9 times", "#cfe3f1"),
    ("10 to 99 times", "#7fb8d8"),
    ("100 times or more", BLUE),
)
_LEAST_LABELLED = 0.05
_NEGLIGIBLE = 5e-4


def coverage(result: Result | Focus) -> Figure:
    """Each policy's discounted steps, split by how often the log shows their state and action."""
    policies = Focus.of(result).policies
    shares = torch.stack([_by_visits(as_table(each)) for each in policies.values()]).numpy()
    figure = new_figure(0.85 + 0.36 * len(policies))
    axes = tidy(figure.subplots())
    lefts = shares.cumsum(1) - shares
    for share, left, (name, colour) in zip(shares.T, lefts.T, _CLASSES, strict=True):
        bars = axes.barh(range(len(policies)), share, 0.72, left, color=colour, label=name)
        axes.bar_label(
            bars,
            [percent(each) if each >= _LEAST_LABELLED else "" for each in share],
            label_type="center",
            fontsize=FONT_SIZE,
            color="white" if colour in (RED, BLUE) else INK,
        )
    label_rows(axes, [*map(shorten, policies)])
    axes.set(xlim=(0, 1), xticks=[])
    axes.spines[:].set_visible(False)
    figure.legend(
        title="Share of the policy's steps whose state and action the log shows …",
        loc="outside upper center",
        ncols=len(_CLASSES),
        frameon=False,
        fontsize=FONT_SIZE,
        title_fontsize=FONT_SIZE + 1,
        handlelength=1,
    )
    return figure


def _by_visits(policy: Solution) -> torch.Tensor:
    visits, time = policy.model.visits, time_shares(policy)
    if visits is None:
        raise InputError("Coverage needs a model with counts, such as one estimated from a log.")
    classes = torch.bucketize(visits.detach().flatten(), visits.new_tensor(_CLASS_LIMITS))
    return time.new_zeros(len(_CLASSES)).index_add(0, classes, time.flatten()).cpu()


def budget(result: Result | Focus) -> Figure:
    """The ten pairs that add most to the variance of the return, or of a comparison's gain."""
    plan = Focus.of(result).budget
    table = plan.table(top=MOST_PAIRS)
    states, actions = plan.model.states, plan.model.actions

    def pair(state: object, action: object) -> str:
        name = action_text(actions, actions.index(action))
        return f"{shorten(state_text(states, states.index(state)), 40)} → {shorten(name, 14)}"

    rows = [
        (pair(state, action), share, f"seen {visits:,}×", BLUE)
        for state, action, share, visits in zip(
            table["state"], table["action"], table["share"], table["visits"], strict=True
        )
    ]
    if others := int((plan.variance > 0).sum()) - len(rows):
        rest = plan.share.sum().item() - sum(table["share"])
        rows.append((counted(others, "other pair"), rest, "", MUTED))
    logged = safe_divide(plan.logged_variance, plan.estimate.std**2).item()
    if logged > _NEGLIGIBLE:
        rows.append(("estimating the logged policy", logged, "", MUTED))
    names, shares, notes, colours = zip(*rows or [("no uncertainty", 0, "", MUTED)], strict=True)

    figure = new_figure(0.65 + 0.24 * len(names))
    axes = tidy(figure.subplots(), title="Share of the variance, by state → action", grid="x")
    bars = axes.barh(range(len(names)), shares, 0.68, color=colours)
    axes.bar_label(bars, list(map(percent, shares)), padding=3, fontsize=FONT_SIZE, color=INK)
    axes.set_xlim(0, 1.2 * max(shares) or 1)
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.locator_params("x", nbins=6, steps=[1, 2, 5])
    label_rows(axes, names, notes)
    return figure
