"""Returns, gains and Q-values with their error bars."""

from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.figure import Figure

from torchup.errors import InputError
from torchup.figures.focus import NOTABLE_PROBABILITY, Focus, Result
from torchup.figures.style import (
    AMBER,
    BLUE,
    FONT_SIZE,
    GREEN,
    INK,
    MUTED,
    RED,
    ROW_HEIGHT,
    interval_bars,
    label_rows,
    new_figure,
    percent,
    shorten,
    tidy,
)
from torchup.inference.comparison import Comparison
from torchup.inference.groups import gain_curve
from torchup.inference.ranking import Ranking
from torchup.inference.side_results import SideResult
from torchup.inference.wording import action_text, state_text
from torchup.planning.solution import Solution

MOST_PANELS = 6
MOST_ACTIONS = 5
# The characters of a state and an action that fit beside a second panel.
_HALF_ROW = 30
_VERDICT_COLOURS = {"better": GREEN, "worse": RED, "cannot tell": AMBER}


def returns(result: Result | Focus, *, level: float | None = None) -> Figure:
    """Each policy's expected return, and a comparison's gain.

    Thick bars are ± σ, and thin ones the interval at `level` (0.95, or a comparison's own).
    """
    focus = Focus.of(result, level)
    count, subject = len(focus.policies), focus.subject
    height = 0.7 + ROW_HEIGHT * count
    if isinstance(subject, Comparison):
        figure = new_figure(height + 0.9 + ROW_HEIGHT, gap=0.2)
        top, axes = figure.subplots(2, height_ratios=(1, count))
        tidy(top, title="Gain of the new policy over the old", grid="x")
        top.axvline(0, color=INK, lw=1)
        interval_bars(top, [subject.gain], [_VERDICT_COLOURS[subject.verdict]], focus.level)
        label_rows(top, ["New − old"], [focus.text(subject.gain)])
    else:
        figure = new_figure(height)
        axes = figure.subplots()
    title = "Expected return"
    if isinstance(ranking := focus.result, Ranking):
        scores = [ranking.scores[ranking.names.index(each.name)].item() for each in focus.policies]
        axes.plot(scores, range(count), "D", color=INK, ms=4.5, zorder=3)
        title += ", and the score (◆)"
        if ranking.minimum is not None:
            axes.axvline(ranking.minimum, color=INK, lw=1, ls="--")
            title += " against its minimum (dashed)"
    tidy(axes, title=title, grid="x")
    estimates = [policy.expected_return for policy in focus.policies]
    interval_bars(axes, estimates, [BLUE] + [MUTED] * (count - 1), focus.level)
    label_rows(axes, [shorten(each.name) for each in focus.policies], map(focus.text, estimates))
    return figure


def gain_by_share(result: Comparison[Any]) -> Figure:
    """For one decision on features: the gain as more and more cases get another action.

    The cases come in the order of their expected gain, by fits that did not see them.
    """
    if (curve := gain_curve(result)) is None:
        raise InputError("This needs one decision on features, with every action possible for all.")
    figure, share = new_figure(2.9), curve.share
    axes = figure.subplots()
    axes.set_xlabel(f"Share of the cases that get {shorten(curve.other)}")
    tidy(axes, title=f"Gain over giving everyone {shorten(curve.baseline)}", grid="y")
    axes.fill_between(share, *curve.gain.interval(result.level), color=BLUE, alpha=0.15, lw=0)
    axes.plot(share, curve.gain.value, color=BLUE, label="those who gain most first")
    axes.plot(
        [0, 1], [0, float(curve.gain.value[-1])], color=MUTED, ls="--", lw=1, label="at random"
    )
    axes.axvline(curve.own_share, color=INK, lw=1, ls=":", label="the new policy's share")
    axes.axhline(0, color=INK, lw=0.6)
    axes.margins(x=0.02)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:.0%}")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=FONT_SIZE)
    return figure


def subgroups(results: Mapping[Any, SideResult], *, title: str = "") -> Figure:
    """The estimate in each subgroup that has one, as in `Comparison.by`, with its own interval."""
    known = {label: each for label, each in results.items() if each.estimate is not None}
    if not known:
        raise InputError("No subgroup has an estimate to show.")
    estimates = [each.estimate for each in known.values() if each.estimate is not None]
    first = next(iter(known.values()))
    figure = new_figure(0.7 + ROW_HEIGHT * len(known))
    axes = tidy(figure.subplots(), title=title, grid="x")
    colours = [BLUE] * len(known)
    if len(first.returns) > 1:
        axes.axvline(0, color=INK, lw=1)
        colours = [_VERDICT_COLOURS[each.verdict] for each in known.values()]
    interval_bars(axes, estimates, colours, first.level)
    label_rows(axes, [*map(shorten, known)], map(str, estimates))
    return figure


def q_values(result: Result | Focus, *, level: float | None = None) -> Figure:
    """Q ± σQ in the six states where the policy spends most time. σ is exact at any model size.

    A panel shows up to five actions: the policy's own in blue, with their probabilities, and then
    the best of the others. The bars are those of `returns`. Under a horizon, it is the first step.
    """
    focus = Focus.of(result, level)
    solution, time = focus.lead.table.at_step(0), focus.lead.time.sum(-1)
    states = time.argsort(descending=True, stable=True)[: int((time > 0).sum())][:MOST_PANELS]
    panels = {state: _actions_to_show(solution, state) for state in states.tolist()}
    titles = {state: shorten(state_text(solution.model.states, state), 48) for state in panels}
    names = {
        state: [shorten(action_text(solution.model.actions, action), 20) for action in actions]
        for state, actions in panels.items()
    }
    fit = all(len(titles[state]) + max(map(len, names[state])) <= _HALF_ROW for state in panels)
    columns = 2 if fit and len(panels) > 1 else 1
    rows = -(-len(panels) // columns) or 1
    most = max(map(len, panels.values()), default=1)
    figure = new_figure(rows * (0.8 + 0.22 * most), gap=0.14)
    for place, (state, actions) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        tidy(axes, title=f"{titles[state]} · {percent(time[state])} of the time", grid="x")
        shares = solution.policy[state, actions].tolist()
        taken = [share >= min(NOTABLE_PROBABILITY, max(shares)) for share in shares]
        with torch.no_grad():
            estimates = [solution.pair_q(state, action) for action in actions]
        colours = [BLUE if each else MUTED for each in taken]
        interval_bars(axes, estimates, colours, focus.level, ticks=4)
        notes = [percent(share) if each else "" for share, each in zip(shares, taken, strict=True)]
        label_rows(axes, names[state], notes, rows=most)
    return figure


def _actions_to_show(solution: Solution, state: int) -> list[int]:
    q, shares = solution.q[state].tolist(), solution.policy[state].tolist()
    offered = (solution.model.available[state] | (solution.policy[state] > 0)).nonzero()[:, 0]
    order = sorted(offered.tolist(), key=lambda a: (-round(shares[a], 2), -q[a]))
    return sorted(order[:MOST_ACTIONS])
